"""report.html: one file, with no script and nothing to fetch."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from ...module_utils._checks.result import PASSED
from ...module_utils._findings import ERROR, UNCHECKED, WARNING, listed, printable
from . import expiries, inventory, overview
from .cures import cures_for
from .links import SIDES
from .report import NOT_APPLICABLE, Report

_TICKS = ((0, "now"), (7, "7 d"), (30, "30 d"), (365, "1 y"), (3650, "10 y"))
_IN_BACKTICKS = re.compile(r"`([^`]+)`")


def _position(days: float) -> str:
    """Returns how far along the logarithmic time axis a number of days lies, as a CSS percentage."""
    days_of_axis = _TICKS[-1][0]
    share = math.log1p(max(days, 0)) / math.log1p(days_of_axis)
    return f"{100 * min(1, share):.1f}%"


def _grid(report: Report) -> list[tuple[str, Any]]:
    """Returns the hosts with their rows: the control plane first, and within each group the worst first."""

    def rank(host: str) -> tuple[bool, ...]:
        row = report["hosts"][host]
        states = set(row["checks"].values())
        is_all_well = states <= {PASSED, NOT_APPLICABLE}
        return not row["is_control_plane"], ERROR not in states, WARNING not in states, is_all_well

    return [(host, report["hosts"][host]) for host in sorted(report["hosts"], key=rank)]


def _channels(report: Report) -> list[dict[str, Any]]:
    """The whole links of a channel are drawn as one arrow. Other links get an arrow for each presenter and reason."""
    arrows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for link in report.get("links", ()):
        is_whole = link["state"] == PASSED
        presenter_path = "" if is_whole else link["presenter"]["path"]
        key = (is_whole, link.get("cluster", ""), link["channel"], link["reason"], presenter_path)
        arrow = arrows.setdefault(key, {**link, "presenter": {}, "verifier": {}})
        for side in SIDES:
            hosts_by_path = arrow[side]
            hosts_by_path.setdefault(link[side]["path"], set()).update(link[side]["hosts"])
    return [arrows[key] for key in sorted(arrows)]


def _text_and_code(text: str) -> list[str]:
    """Splits a text at its backticks, so that every second piece is code. The template escapes each piece."""
    return _IN_BACKTICKS.split(text)


def _inventory(audit: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Rows that differ only in their host are joined into one."""
    tables = {}
    for table, columns in inventory.TABLES.items():
        rows: dict[tuple[str, ...], dict[str, Any]] = {}
        for row in audit[table]:
            key = (row["cluster"], *(row[column] for column in columns if column != "host"))
            joined = rows.setdefault(key, {**row, "hosts": []})
            joined["hosts"].append(row["host"])
        tables[table] = list(rows.values())
    return tables


def _printable_unless_markup(value: object) -> object:
    """The output of the template's own macros is markup, and must keep its line breaks and stay unescaped."""
    return value if hasattr(value, "__html__") else printable(str(value))


def render(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_printable_unless_markup
    )
    environment.filters |= {"listed": listed, "position": _position, "text_and_code": _text_and_code}
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"))
    whole = overview.of_report(report)
    return template.render(
        report=report,
        whole=whole,
        clusters=overview.of_each_cluster(report),
        cures=cures_for(fault for fault in whole.faults if fault.finding["severity"] != UNCHECKED),
        cures_of_unchecked=cures_for(fault for fault in whole.faults if fault.finding["severity"] == UNCHECKED),
        checks=list(dict.fromkeys(check for row in report["hosts"].values() for check in row["checks"])),
        grid=_grid(report),
        channels=_channels(report),
        timeline=expiries.timeline(report),
        ticks=_TICKS,
        inventory=_inventory(report["audit"]) if "audit" in report else None,
    )
