"""The summary that a play prints. It ends in the verdict and the next expiry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...module_utils._checks.result import PASSED
from ...module_utils._findings import ERROR, UNCHECKED, WARNING, listed, printable
from . import overview
from .cures import Cure, Fault, cures_for
from .expiries import Expiry
from .report import Report, cluster_of

_MOST_FAULTS = 15
_MOST_FURTHER_CURES = 8
_COLORS = {ERROR: "red", WARNING: "yellow", UNCHECKED: "cyan", PASSED: "green"}

Line = tuple[str, "str | None"]
"""A text with its colour."""


def _tag(cluster: str) -> str:
    return f"[{cluster}] " if cluster else ""


def _fault_line(fault: Fault) -> Line:
    finding = fault.finding
    heading = f"{finding['severity'].upper()} {listed(fault.hosts, 4)}  {finding['code']}"
    text = f"{heading}  {_tag(cluster_of(finding))}{finding['subject']}: {finding['message']}"
    return text, _COLORS[finding["severity"]]


def _cure_lines(cure: Cure, label: str) -> Iterator[Line]:
    """The command has a line to itself, from which it is easy to copy."""
    heading = f"{label}:"
    for text in filter(None, (*cure.advice, cure.command)):
        yield f"{heading:>14} {text}", None
        heading = ""


def _fault_lines(faults: Sequence[Fault]) -> Iterator[Line]:
    shown = cures_for(faults[:_MOST_FAULTS])
    for cure in shown:
        yield from map(_fault_line, cure.faults)
        yield from _cure_lines(cure, "fix")
    if len(faults) > _MOST_FAULTS:
        yield f"...and {len(faults) - _MOST_FAULTS} more, in the report and in cert_preflight_findings.", None
        # The one cure that helps may belong to a fault that was cut off.
        further = cures_for(faults)[len(shown) :]
        commands_first = sorted(further, key=lambda cure: "ansible-playbook" not in cure.command)
        for cure in commands_first[:_MOST_FURTHER_CURES]:
            yield from _cure_lines(cure, "fix for some")


def _cluster_lines(report: Report) -> Iterator[Line]:
    clusters = overview.of_each_cluster(report)
    width = max(map(len, clusters), default=0)
    for name, cluster in clusters.items():
        expiry = cluster.next_expiry.when if cluster.next_expiry else "unknown"
        yield f"{name:{width}}  {cluster.verdict}. {cluster.counts}. Next expiry: {expiry}", _COLORS[cluster.state]


def _expiry_line(expiry: Expiry | None) -> Line:
    if not expiry:
        return "Next expiry: unknown. No valid certificate that needs renewing by hand was read.", None
    place = f"{_tag(expiry.cluster)}{expiry.file} on {listed(expiry.hosts, 4)}"
    return f"Next expiry: {expiry.when}, {place}", _COLORS.get(expiry.severity)


def summary(report: Report, report_line: str = "") -> list[Line]:
    """`report_line` says where the report was saved."""
    whole = overview.of_report(report)
    lines = list(_fault_lines(whole.faults))
    for gap in whole.gaps:
        lines.append(
            (f"Not checked in full: {_tag(gap.cluster)}{gap.check}, on {listed(gap.hosts, 4)}", _COLORS[UNCHECKED])
        )
    if report_line:
        lines.append((report_line, None))
    lines += _cluster_lines(report)
    lines.append((f"{whole.verdict}. {whole.counts}", _COLORS[whole.state]))
    lines.append(_expiry_line(whole.next_expiry))
    return [(printable(text), color) for text, color in lines]
