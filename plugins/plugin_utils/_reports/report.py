"""The content of report.json, from which every other form of the report is made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._checks.judge import Judgement, judge
from ...module_utils._checks.result import PASSED, Check
from ...module_utils._findings import ERROR, SEVERITIES, UNCHECKED, WARNING, listed
from ...module_utils._model import summary
from ...module_utils._model.cluster import WHOLE_CLUSTER
from ...module_utils._times import rfc3339
from .._clusters import Cluster
from . import inventory, links

VERSION = 1
NOT_APPLICABLE = "n/a"
_STATES_WORST_FIRST = (*SEVERITIES, PASSED, NOT_APPLICABLE)
_FAILING = {"never": (), "error": (ERROR,), "warning": (ERROR, WARNING), "unchecked": SEVERITIES}
"""The severities that fail a host, for each value of fail_on."""

Report = dict[str, Any]
Row = Mapping[str, Any]


def cluster_of(row: Row) -> str:
    """A row has the key `cluster` only if its cluster has a name."""
    name: str = row.get("cluster", "")
    return name


def _host_rows(cluster: Cluster, judgement: Judgement) -> dict[str, dict[str, Any]]:
    snapshot = cluster.snapshot
    grid = {name: dict.fromkeys(map(str, Check), NOT_APPLICABLE) for name in (*snapshot.hosts, *snapshot.unread)}
    for result in judgement.results:
        if result.host in grid:
            checks = grid[result.host]
            checks[result.check] = min(result.state, checks[result.check], key=_STATES_WORST_FIRST.index)
    rows = {}
    for name, checks in grid.items():
        host = snapshot.hosts.get(name)
        held = summary.certificates(host) if host else []
        rows[name] = {
            "layout": host.layout if host else None,
            "is_control_plane": snapshot.is_control_plane(name),
            "checks": checks,
            "certificates": [
                summary.row(str(location), certificate, rotates) for location, certificate, rotates in held
            ],
        }
        if host and host.last_backup:
            rows[name]["last_backup"] = rfc3339(host.last_backup.taken)
    return rows


def certificates(report: Report) -> Iterator[tuple[str, Row]]:
    """Yields each certificate with its host. Those in the cluster's objects have WHOLE_CLUSTER for a host."""
    for host, row in report["hosts"].items():
        for certificate in row["certificates"]:
            yield host, {**certificate, "cluster": cluster_of(row)}
    for certificate in report.get("objects", ()):
        yield WHOLE_CLUSTER, {"cluster": "", **certificate}


def _worst_first(findings: Iterable[Row]) -> list[Row]:
    def rank(finding: Row) -> tuple[int, str, str]:
        return SEVERITIES.index(finding["severity"]), cluster_of(finding), finding["host"]

    return sorted(findings, key=rank)


def _finding_rows(judgement: Judgement) -> Iterator[dict[str, Any]]:
    of_others = judgement.of_others
    checks = {(result.host, result.finding): result.check for result in judgement.results if result.finding}
    for host, finding in judgement.findings:
        row: dict[str, Any] = {"host": host, **finding.as_dict()}
        if (host, finding) in of_others:
            row["holder"] = True
        if finding.severity == UNCHECKED:
            row["check"] = str(checks[host, finding])
        yield row


def _endpoint_url(cluster: Cluster) -> str | None:
    endpoint = cluster.snapshot.endpoint
    return endpoint.url if endpoint else None


def conclude(clusters: Sequence[Cluster], *, now: float, ignore: Sequence[str] = ()) -> Report:
    """Judges the clusters, and returns the report. `ignore` holds the codes of the findings to set aside."""
    problems = dict.fromkeys(cluster.problem for cluster in clusters if cluster.problem)
    findings: list[dict[str, Any]] = [{"host": WHOLE_CLUSTER, **finding.as_dict()} for finding in problems]
    hosts: dict[str, Row] = {}
    link_rows = []
    object_rows = []
    for cluster in clusters:
        judgement = judge(cluster.snapshot)
        label = {"cluster": cluster.name} if cluster.name else {}
        findings += [row | label for row in _finding_rows(judgement)]
        object_rows += [row | label for row in cluster.objects.get("certificates", ())]
        hosts |= {name: row | label for name, row in _host_rows(cluster, judgement).items()}
        link_rows += [row | label for row in (*links.of_components(judgement), *links.of_holders(cluster))]
    report = {
        "version": VERSION,
        "generated": rfc3339(now),
        "endpoint": _endpoint_url(clusters[0]) if len(clusters) == 1 else None,
        "findings": _worst_first(finding for finding in findings if finding["code"] not in ignore),
        "ignored": [finding for finding in findings if finding["code"] in ignore],
        "hosts": hosts,
        "links": link_rows,
        "objects": object_rows,
        "clusters": {cluster.name: {"endpoint": _endpoint_url(cluster)} for cluster in clusters},
    }
    is_audit = any(host.key_search for cluster in clusters for host in cluster.snapshot.hosts.values())
    if is_audit:
        report["audit"] = inventory.of(clusters)
    return report


def _still_stands(finding: Row, earlier: Report, latest: Report) -> bool:
    """Whether a finding of an earlier batch is about something that the latest batch has not looked at again."""
    row = latest["hosts"].get(finding["host"])
    if not row:
        return finding["host"] in earlier["hosts"] or cluster_of(finding) not in latest["clusters"]
    is_about_connection = finding["subject"].startswith("https://")
    return bool(is_about_connection and row["checks"][Check.CONNECTION] == UNCHECKED)


def _merged_findings(earlier: Report, latest: Report, key: str) -> list[Row]:
    standing = [finding for finding in earlier[key] if _still_stands(finding, earlier, latest)]
    not_repeated = [finding for finding in standing if finding not in latest[key]]
    return _worst_first([*latest[key], *not_repeated])


def _merged_hosts(earlier: Report, latest: Report) -> dict[str, Row]:
    """A host that was read again, but whose connections were not checked again, keeps their earlier result."""
    rows = {**earlier["hosts"], **latest["hosts"]}
    for host in earlier["hosts"].keys() & latest["hosts"].keys():
        row = rows[host]
        if row["layout"] and row["checks"][Check.CONNECTION] == UNCHECKED:
            earlier_state = earlier["hosts"][host]["checks"][Check.CONNECTION]
            rows[host] = {**row, "checks": {**row["checks"], str(Check.CONNECTION): earlier_state}}
    return rows


def merged(earlier: Report, latest: Report) -> Report:
    """Under `serial`, the report keeps the hosts of earlier batches, and what they saw of their own connections."""
    clusters = earlier.get("clusters", {}) | latest["clusters"]
    other_objects = [row for row in earlier.get("objects", ()) if cluster_of(row) not in latest["clusters"]]
    report = {
        **latest,
        "endpoint": latest["endpoint"] if len(clusters) == 1 else None,
        "findings": _merged_findings(earlier, latest, "findings"),
        "ignored": _merged_findings(earlier, latest, "ignored"),
        "hosts": _merged_hosts(earlier, latest),
        "links": links.merged(earlier.get("links", ()), latest["links"], latest["hosts"]),
        "objects": [*other_objects, *latest["objects"]],
        "clusters": clusters,
    }
    if "audit" in earlier and "audit" in latest:
        report["audit"] = inventory.merged(earlier["audit"], latest["audit"])
    elif "audit" in earlier:
        report["audit"] = earlier["audit"]
    return report


def failures(report: Report, fail_on: str) -> dict[str, str]:
    """Says why each host fails: for its own findings, and for its control plane's, which every host depends on."""
    worker_codes: dict[str, list[str]] = {}
    shared_codes_by_cluster: dict[str, dict[str, list[str]]] = {}
    for finding in report["findings"]:
        if finding["severity"] not in _FAILING[fail_on]:
            continue
        row = report["hosts"].get(finding["host"])
        if row and not row["is_control_plane"]:
            codes_by_host = worker_codes
        else:
            codes_by_host = shared_codes_by_cluster.setdefault(cluster_of(finding), {})
        codes = codes_by_host.setdefault(finding["host"], [])
        if finding["code"] not in codes:
            codes.append(finding["code"])
    reasons = {}
    for host, row in report["hosts"].items():
        cluster = cluster_of(row)
        culprits = {host: worker_codes[host]} if host in worker_codes else {}
        culprits |= shared_codes_by_cluster.get(cluster, {})
        if cluster.startswith("("):
            # We split this cluster off the hosts that have no kubetrust_cluster, so their shared findings apply too.
            culprits |= shared_codes_by_cluster.get("", {})
        if culprits:
            reasons[host] = listed((f"{culprit} ({listed(codes)})" for culprit, codes in culprits.items()), 4)
    return reasons
