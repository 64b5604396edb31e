"""When the report's certificates expire, and which of them the operator must see to next."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...module_utils._times import DAY, from_rfc3339
from .report import Report, certificates


class Expiry(NamedTuple):
    """A file that expires on the same day on each of these hosts."""

    date: str
    days_left: int
    path: str
    cluster: str
    severity: str
    """The severity of the finding about this expiry. It is empty if there is no such finding."""
    rotates: bool
    hosts: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        """The path without the field of a kubeconfig or an object."""
        return self.path.partition(" (")[0]

    @property
    def when(self) -> str:
        if self.days_left < 0:
            return f"{self.date} (expired)"
        if self.days_left == 0:
            return f"{self.date} (in less than a day)"
        if self.days_left == 1:
            return f"{self.date} (in 1 day)"
        return f"{self.date} (in {self.days_left} days)"


def timeline(report: Report) -> list[Expiry]:
    """Returns every expiry, the soonest first."""
    now = from_rfc3339(report["generated"])
    severities = {}
    for finding in report["findings"]:
        if finding["code"] in ("expired", "expiring"):
            severities[finding["host"], finding["subject"]] = finding["severity"]
    hosts_by_expiry: dict[Expiry, dict[str, None]] = {}
    for host, certificate in certificates(report):
        expiry = Expiry(
            date=certificate["not_after"][:10],
            days_left=int((from_rfc3339(certificate["not_after"]) - now) // DAY),
            path=certificate["path"],
            cluster=certificate["cluster"],
            severity=severities.get((host, certificate["path"]), ""),
            rotates=certificate["rotates"],
        )
        hosts_by_expiry.setdefault(expiry, {})[host] = None
    return sorted(expiry._replace(hosts=tuple(hosts)) for expiry, hosts in hosts_by_expiry.items())


def next_of(expiries: Iterable[Expiry]) -> Expiry | None:
    """Passes over a certificate that renews itself, or has expired unneeded, unless a finding is about it."""
    for expiry in expiries:
        if expiry.severity or (expiry.days_left >= 0 and not expiry.rotates):
            return expiry
    return None
