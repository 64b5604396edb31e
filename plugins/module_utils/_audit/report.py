"""The preflight's conclusion: the content of report.json, and its summary for the play."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .._findings import ERROR, SEVERITIES, UNCHECKED, WARNING, Finding, listed, printable, unchecked
from .._pki.names import checked_names
from .._times import rfc3339
from . import blame, drift
from .topology import Info, Located, Topology, was_read

VERSION = 1
CHECKS = ("certificates", "kubeconfigs", "connection", "authorities", "service accounts", "clock")
PASSED, NOT_APPLICABLE = "ok", "n/a"
WHOLE_CLUSTER = "(cluster)"
_CHECK_OF_CODE = {"ca_mismatch": "authorities", "sa_key_mismatch": "service accounts", "clock_skew": "clock"}
_FAILING = {"never": (), "error": (ERROR,), "warning": (ERROR, WARNING), "unchecked": SEVERITIES}
_SUMMARY_ENTRIES = 15

Report = dict[str, Any]


def _check_of(finding: Finding, info: Info) -> str:
    if finding.code in _CHECK_OF_CODE:
        return _CHECK_OF_CODE[finding.code]
    if finding.subject.startswith("https://"):
        return "connection"
    return (
        "kubeconfigs"
        if finding.subject.partition(" (")[0].endswith((".conf", "kubeconfig"))
        or any(finding.subject.startswith(file["path"]) for file in info["kubeconfigs"])
        else "certificates"
    )


def _grid_row(info: Info, findings: Sequence[Finding], was_probed: bool, has_masters: bool) -> dict[str, str]:
    if not was_read(info) or any(finding.code == "no_layout" for finding in findings):
        return dict.fromkeys(CHECKS, UNCHECKED)
    row = {
        "certificates": PASSED if info["certificates"] else NOT_APPLICABLE,
        "kubeconfigs": PASSED if info["kubeconfigs"] else NOT_APPLICABLE,
        "connection": PASSED if was_probed else UNCHECKED,
        "authorities": PASSED if has_masters else UNCHECKED,
        "service accounts": PASSED if info["service_accounts"] else NOT_APPLICABLE,
        "clock": PASSED if info.get("clock_offset") else UNCHECKED,
    }
    for finding in sorted(findings, key=lambda one: -SEVERITIES.index(one.severity)):
        row[_check_of(finding, info)] = finding.severity
    return row


def _gaps(hosts: Mapping[str, Info], probes: Mapping[str, Info], topology: Topology) -> list[Located]:
    gaps = []
    if not topology.masters:
        fix = "Name the masters in cert_preflight_control_plane."
        gaps.append(
            (
                WHOLE_CLUSTER,
                unchecked("not_checked", "control plane", "No master was read, so nothing was compared with one.", fix),
            )
        )
    if offline := [host for host, info in hosts.items() if was_read(info) and not info["is_live"]]:
        message = f"Only files were read on {listed(offline, 3)}: no connection was tried from there."
        gaps.append(
            (
                WHOLE_CLUSTER,
                unchecked("not_checked", "connections", message, "Run it on the hosts, with cert_preflight_live."),
            )
        )
    for host, result in probes.items():
        if "probes" not in result and not result.get("skipped"):
            message = f"Its connections could not be tried: {str(result.get('msg'))[:300]}"
            gaps.append((host, unchecked("not_checked", "https://(the API)", message, "Run kubeconfig_verify on it.")))
    return gaps


def conclude(
    hosts: Mapping[str, Info],
    probes: Mapping[str, Info],
    topology: Topology,
    *,
    now: float,
    extra_names: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Report:
    results = [*((host, info) for host, info in hosts.items() if was_read(info)), *probes.items()]
    found: list[Located] = [(host, Finding(**one)) for host, result in results for one in result.get("findings") or ()]
    found += drift.compare(hosts, topology, checked_names(extra_names, "extra_names"))
    found += blame.assign({host: result.get("probes") or () for host, result in probes.items()}, topology, found)
    found = list(dict.fromkeys(found + _gaps(hosts, probes, topology)))
    by_host: dict[str, list[Finding]] = {host: [] for host in hosts}
    for host, finding in found:
        by_host.get(host, []).append(finding)
    rows = {
        host: {
            "layout": info.get("layout"),
            "is_control_plane": host in topology.expected,
            "checks": _grid_row(info, by_host[host], bool(probes.get(host, {}).get("probes")), bool(topology.masters)),
            "certificates": [
                {key: one[key] for key in ("path", "subject", "not_after", "fingerprint", "rotates")}
                for one in info.get("certificates", ())
            ],
        }
        for host, info in hosts.items()
    }
    kept, ignored = (
        [{"host": host, **one.as_dict()} for host, one in found if (one.code in ignore) == wanted]
        for wanted in (False, True)
    )
    endpoint = topology.endpoint and topology.endpoint.url
    return {
        "version": VERSION,
        "generated": rfc3339(now),
        "endpoint": endpoint,
        "findings": _ordered(kept),
        "ignored": ignored,
        "hosts": rows,
    }


def _ordered(findings: Sequence[Mapping[str, str]]) -> list[Mapping[str, str]]:
    return sorted(findings, key=lambda one: (SEVERITIES.index(one["severity"]), one["host"]))


def merged(earlier: Report, latest: Report) -> Report:
    """Under `serial`, the report keeps the hosts of earlier batches, and what they saw of their own connections."""

    def still_stands(finding: Mapping[str, str]) -> bool:
        row = latest["hosts"].get(finding["host"])
        if not row:
            return finding["host"] in earlier["hosts"]
        return finding["subject"].startswith("https://") and row["checks"]["connection"] == UNCHECKED

    rows = {**earlier["hosts"], **latest["hosts"]}
    for host in earlier["hosts"].keys() & latest["hosts"].keys():
        if rows[host]["layout"] and rows[host]["checks"]["connection"] == UNCHECKED:
            rows[host] = {
                **rows[host],
                "checks": {**rows[host]["checks"], "connection": earlier["hosts"][host]["checks"]["connection"]},
            }
    lists = {
        key: _ordered([*latest[key], *(one for one in earlier[key] if still_stands(one) and one not in latest[key])])
        for key in ("findings", "ignored")
    }
    return {**latest, **lists, "hosts": rows}


def failures(report: Report, fail_on: str) -> dict[str, str]:
    """Why each host fails: for its own findings, and for the control plane's, which every host depends on."""
    codes: dict[str, dict[str, None]] = {}
    for finding in report["findings"]:
        if finding["severity"] in _FAILING[fail_on]:
            codes.setdefault(finding["host"], {})[finding["code"]] = None
    common = [host for host in codes if report["hosts"].get(host, {"is_control_plane": True})["is_control_plane"]]
    culprits = {host: list(dict.fromkeys([*([host] if host in codes else []), *common])) for host in report["hosts"]}
    return {
        host: listed((f"{one} ({listed(codes[one])})" for one in named), 4) for host, named in culprits.items() if named
    }


def counts(report: Report) -> str:
    tally = Counter(finding["severity"] for finding in report["findings"])
    ignored = f", {len(report['ignored'])} ignored" if report["ignored"] else ""
    hosts, errors, warnings = (
        f"{number} {noun}{'' if number == 1 else 's'}"
        for number, noun in ((len(report["hosts"]), "host"), (tally[ERROR], "error"), (tally[WARNING], "warning"))
    )
    return f"{hosts}: {errors}, {warnings}, {tally[UNCHECKED]} unchecked{ignored}"


def grouped(findings: Sequence[Mapping[str, str]]) -> list[tuple[list[str], Mapping[str, str]]]:
    """Each distinct finding, with the hosts that have it."""
    groups: dict[tuple[str, ...], tuple[list[str], Mapping[str, str]]] = {}
    for finding in findings:
        key = tuple(finding[part] for part in ("severity", "code", "subject", "message"))
        groups.setdefault(key, ([], finding))[0].append(finding["host"])
    return list(groups.values())


def summary(report: Report) -> list[str]:
    groups, lines = grouped(report["findings"]), []
    for hosts, finding in groups[:_SUMMARY_ENTRIES]:
        lines.append(
            f"{finding['severity'].upper()} {listed(hosts, 4)}  {finding['code']}  {finding['subject']}: {finding['message']}"
        )
        lines.append(f"          fix: {finding['fix']}")
    if len(groups) > _SUMMARY_ENTRIES:
        lines.append(f"...and {len(groups) - _SUMMARY_ENTRIES} more, in the report and in cert_preflight_findings.")
    return [printable(line) for line in (*lines, counts(report))]
