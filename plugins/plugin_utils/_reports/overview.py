"""What the terminal and the page say first: the verdict, the counts and the next expiry, also for each cluster."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils._checks.result import PASSED, Check
from ...module_utils._findings import ERROR, SEVERITIES, UNCHECKED, WARNING
from ...module_utils._model.cluster import WHOLE_CLUSTER
from . import expiries
from .cures import Fault, faults_in
from .expiries import Expiry
from .report import Report, cluster_of

_VERDICTS = {
    ERROR: "Not healthy",
    WARNING: "Needs attention",
    UNCHECKED: "Healthy as far as checked",
    PASSED: "Healthy",
}


class Gap(NamedTuple):
    """A check that was not made in full on these hosts, and that no finding of its own explains."""

    cluster: str
    check: str
    hosts: list[str]


@dataclass(frozen=True)
class Overview:
    """The state of a whole report, or of one of its clusters."""

    host_count: int
    faults: list[Fault]
    gaps: list[Gap]
    ignored_count: int
    next_expiry: Expiry | None

    @property
    def tally(self) -> Counter[str]:
        """How many items a report shows of each severity."""
        tally = Counter(fault.finding["severity"] for fault in self.faults)
        tally[UNCHECKED] += len(self.gaps)
        return tally

    @property
    def state(self) -> str:
        tally = self.tally
        return next((severity for severity in SEVERITIES if tally[severity]), PASSED)

    @property
    def verdict(self) -> str:
        if self.state == PASSED and self.ignored_count:
            return "Healthy apart from what is ignored"
        return _VERDICTS[self.state]

    @property
    def counts(self) -> str:
        """A line such as "3 hosts: 1 error, 2 warnings, 0 unchecked"."""
        tally = self.tally
        parts = [
            _with_noun(tally[ERROR], "error"),
            _with_noun(tally[WARNING], "warning"),
            f"{tally[UNCHECKED]} unchecked",
        ]
        if self.ignored_count:
            parts.append(f"{self.ignored_count} ignored")
        return f"{_with_noun(self.host_count, 'host')}: {', '.join(parts)}"


def _with_noun(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _gaps(report: Report) -> list[Gap]:
    explained = {(cluster_of(finding), finding["host"], finding.get("check")) for finding in report["findings"]}
    hosts_with_findings = {finding["host"] for finding in report["findings"]}
    gaps: dict[tuple[str, str], Gap] = {}
    for host, row in report["hosts"].items():
        cluster = cluster_of(row)
        is_wholly_unchecked = not row["layout"] or set(row["checks"].values()) == {UNCHECKED}
        if is_wholly_unchecked and host in hosts_with_findings:
            continue
        for check, state in row["checks"].items():
            if state != UNCHECKED or (cluster, host, check) in explained:
                continue
            shows_clusters_state = row["is_control_plane"] or check == Check.CONNECTION
            if shows_clusters_state and (cluster, WHOLE_CLUSTER, check) in explained:
                continue
            gaps.setdefault((cluster, check), Gap(cluster, check, [])).hosts.append(host)
    return list(gaps.values())


def of_report(report: Report) -> Overview:
    return Overview(
        host_count=len(report["hosts"]),
        faults=faults_in(report["findings"]),
        gaps=_gaps(report),
        ignored_count=len(faults_in(report["ignored"])),
        next_expiry=expiries.next_of(expiries.timeline(report)),
    )


def _part_of(report: Report, cluster: str) -> Report:
    part = {**report, "hosts": {host: row for host, row in report["hosts"].items() if cluster_of(row) == cluster}}
    for key in ("findings", "ignored", "objects"):
        part[key] = [row for row in report.get(key, ()) if cluster_of(row) == cluster]
    return part


def of_each_cluster(report: Report) -> dict[str, Overview]:
    """Returns the clusters by name, the worst first and then by the next expiry. One unnamed cluster gets no entry."""
    names = report.get("clusters", {})
    if not any(names):
        return {}
    overviews = {name: of_report(_part_of(report, name)) for name in names}

    def rank(name: str) -> tuple[bool, bool, float, str]:
        cluster = overviews[name]
        days_left = cluster.next_expiry.days_left if cluster.next_expiry else math.inf
        return not cluster.tally[ERROR], not cluster.tally[WARNING], days_left, name

    return {name: overviews[name] for name in sorted(overviews, key=rank)}
