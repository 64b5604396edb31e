"""report.html: one file, with no script and nothing to fetch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape

from ..module_utils._audit.report import CHECKS, NOT_APPLICABLE, PASSED, Report, counts, grouped
from ..module_utils._findings import listed, printable
from ..module_utils._times import DAY, from_rfc3339

_OPEN_ROWS = 25
_TICKS = ((0, "now"), (7, "7 d"), (30, "30 d"), (365, "1 y"), (3650, "10 y"))
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --dim: #777; --error: #c62828; --warning: #a85f00; --unchecked: #5c6bc0; --ok: #2e7d32 }
@media (prefers-color-scheme: dark) { :root { --dim: #aaa; --error: #ff8a80; --warning: #ffb74d; --unchecked: #9fa8da; --ok: #81c784 } }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { margin: 1.8rem 0 .6rem } p { margin: .2rem 0 } code { font-size: .9em }
table { border-collapse: collapse; width: 100%; table-layout: fixed }
th, td { text-align: left; padding: .25rem .5rem; border-bottom: 1px solid var(--line) }
article { border-left: 4px solid var(--tone); padding: .3rem .8rem; margin: .6rem 0; background: #8881 }
.error { --tone: var(--error) } .warning { --tone: var(--warning) } .unchecked { --tone: var(--unchecked) } .ok { --tone: var(--ok) }
td[class], article b:first-child { color: var(--tone, var(--dim)) } td.error, td.warning { font-weight: 600 }
.dim { color: var(--dim) } summary { cursor: pointer; margin: .6rem 0 }
.axis { position: relative; height: 1.4em; margin-right: 2rem } .axis > * { position: absolute }
.axis span { transform: translateX(-50%); white-space: nowrap; font-size: .75em; font-weight: 400 }
.axis i { height: .6em; top: .4em; min-width: 3px; border-radius: 2px; background: var(--tone) }
"""


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _table(head: str, rows: list[str], rest: str) -> str:
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{{}}</tbody></table>".split("{}")
    shown, folded = ("".join(part).join(table) for part in (rows[:_OPEN_ROWS], rows[_OPEN_ROWS:]))
    return shown + (
        f"<details><summary>{len(rows) - _OPEN_ROWS} more {rest}</summary>{folded}</details>"
        if rows[_OPEN_ROWS:]
        else ""
    )


def _findings(report: Report) -> Iterator[str]:
    if not report["findings"]:
        yield "<p>Nothing is wrong.</p>"
    for hosts, finding in grouped(report["findings"]):
        everyone = (
            f"<details><summary>All {len(hosts)} hosts</summary>{_text(', '.join(hosts))}</details>"
            if len(hosts) > 8
            else ""
        )
        yield (
            f'<article class="{_text(finding["severity"])}"><p><b>{_text(finding["severity"].upper())}</b> <b>{_text(listed(hosts))}</b> '
            f'<code>{_text(finding["code"])}</code> <span class="dim">{_text(finding["subject"])}</span></p>'
            f"<p>{_text(finding['message'])}</p><p><em>Fix:</em> {_text(finding['fix'])}</p>{everyone}</article>"
        )


def _grid(report: Report) -> str:
    def urgency(host: str) -> tuple[bool, ...]:
        row = report["hosts"][host]
        states = set(row["checks"].values())
        is_fine = states <= {PASSED, NOT_APPLICABLE}
        return not row["is_control_plane"], "error" not in states, "warning" not in states, is_fine

    rows = []
    for host in sorted(report["hosts"], key=urgency):
        row = report["hosts"][host]
        cells = "".join(
            f'<td class="{_text(row["checks"][check])}">{_text(row["checks"][check])}</td>' for check in CHECKS
        )
        kind = f"{row['layout'] or 'unread'} {'master' if row['is_control_plane'] else 'node'}"
        rows.append(f'<tr><th>{_text(host)}</th><td class="dim">{_text(kind)}</td>{cells}</tr>')
    return _table(
        "".join(f"<th>{name.capitalize()}</th>" for name in ("host", "layout", *CHECKS)), rows, "hosts, the worst above"
    )


def _position(days: float) -> str:
    return f"{100 * min(1, math.log1p(max(days, 0)) / math.log1p(_TICKS[-1][0])):.1f}%"


def _timeline(report: Report) -> str:
    now = from_rfc3339(report["generated"])
    flagged = {
        (one["host"], one["subject"]): one["severity"] for one in report["findings"] if one["code"].startswith("expir")
    }
    groups: dict[tuple[str, float, str, str], list[str]] = {}
    for host, row in report["hosts"].items():
        for one in row["certificates"]:
            days = (from_rfc3339(one["not_after"]) - now) // DAY
            tone = flagged.get((host, one["path"]), PASSED if days >= 0 else "unchecked")
            groups.setdefault((one["not_after"][:10], days, one["path"], tone), []).append(host)
    rows = []
    for (day, days, path, tone), hosts in sorted(groups.items()):
        rows.append(
            f'<tr><td title="{_text(path)}"><code>{_text(path.partition(" (")[0])}</code></td><td>{_text(listed(hosts, 3))}</td>'
            f'<td class="{tone}">{_text(day)} ({"expired" if days < 0 else f"{days:.0f} d"})</td>'
            f'<td><div class="axis {tone}"><i style="width:{_position(days)}"></i></div></td></tr>'
        )
    axis = "".join(f'<span style="left:{_position(days)}">{label}</span>' for days, label in _TICKS)
    head = f'<th style="width:35%">Certificate</th><th>Hosts</th><th style="width:16%">Expires</th><th style="width:26%"><div class="axis">{axis}</div></th>'
    return _table(head, rows, "that expire later")


def render(report: Report) -> str:
    endpoint = f" · {_text(report['endpoint'])}" if report["endpoint"] else ""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>Cluster trust report</title><style>{_STYLE}</style><h1>Cluster trust report</h1>"
        f'<p class="dim">{_text(counts(report))}{endpoint} · {_text(report["generated"])}</p>'
        f"<h2>Findings</h2>{''.join(_findings(report))}<h2>Hosts</h2>{_grid(report)}<h2>Expiry</h2>{_timeline(report)}</html>\n"
    )
