"""report.prom, for node_exporter's textfile collector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from ...module_utils._findings import printable
from ...module_utils._times import from_rfc3339
from .report import Report, certificates

Labels = tuple[tuple[str, str], ...]


def _labels(cluster: str, **others: str) -> Labels:
    """The label `cluster` is left out for a cluster that has no name."""
    labels = {"cluster": cluster, **others} if cluster else others
    return tuple(labels.items())


def _escaped(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"')


def _gauge(name: str, meaning: str, samples: Mapping[Labels, float]) -> Iterator[str]:
    yield f"# HELP {name} {meaning}"
    yield f"# TYPE {name} gauge"
    for labels, value in samples.items():
        pairs = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels)
        yield f"{name}{{{pairs}}} {value:.0f}" if pairs else f"{name} {value:.0f}"


def _expiries(report: Report) -> dict[Labels, float]:
    """If a bundle holds two CAs of one name, the later expiry counts."""
    expiries: dict[Labels, float] = {}
    for host, certificate in certificates(report):
        labels = _labels(certificate["cluster"], host=host, path=certificate["path"], subject=certificate["subject"])
        expiry = from_rfc3339(certificate["not_after"])
        expiries[labels] = max(expiry, expiries.get(labels, expiry))
    return expiries


def _last_backups(report: Report) -> dict[Labels, float]:
    """A cluster that has no backup gets 0, so that an alert on the age fires for it too."""
    latest: dict[Labels, float] = {}
    for row in report["hosts"].values():
        if row["is_control_plane"] and row["layout"]:
            labels = _labels(row.get("cluster", ""))
            taken = from_rfc3339(row["last_backup"]) if "last_backup" in row else 0
            latest[labels] = max(taken, latest.get(labels, 0))
    return latest


def render(report: Report) -> str:
    findings = Counter(
        _labels(finding.get("cluster", ""), host=finding["host"], code=finding["code"], severity=finding["severity"])
        for finding in report["findings"]
    )
    expiries = _expiries(report)
    last_run = from_rfc3339(report["generated"])
    lines = (
        *_gauge("kubetrust_certificate_not_after_seconds", "When the certificate expires, in Unix time.", expiries),
        *_gauge("kubetrust_findings", "How many findings the last preflight had.", findings),
        *_gauge("kubetrust_last_backup_seconds", "When the last backup was made, in Unix time.", _last_backups(report)),
        *_gauge("kubetrust_last_run_seconds", "When the preflight last ran, in Unix time.", {(): last_run}),
    )
    return "\n".join(lines) + "\n"
