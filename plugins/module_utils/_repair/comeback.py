"""Whether the components that ran before a repair run after it."""

from __future__ import annotations

from collections.abc import Collection

from .._findings import Finding, error, unchecked
from .._layouts import API_SERVER, CONTROLLERS, ETCD, KUBELET, KUBELET_PORT, SCHEDULER

PORTS = {ETCD: 2379, CONTROLLERS: 10257, SCHEDULER: 10259, KUBELET: KUBELET_PORT}


def running(listening: set[str], *, is_server_ready: bool) -> list[str]:
    # Without an API server, these two can keep running but cannot be expected to start.
    return sorted(listening | {API_SERVER} if is_server_ready else listening - {CONTROLLERS, SCHEDULER})


def judge(before: Collection[str], after: Collection[str], restarted: Collection[str]) -> list[Finding]:
    findings = []
    # The API server loads a new serving certificate with no restart, so it is always watched.
    for name in sorted({API_SERVER, *restarted}.difference(after)):
        state = "healthy" if name == API_SERVER else f"up on port {PORTS[name]}"
        if name in before:
            message = f"It was {state} before the repair, and is not now."
            findings.append(error("repair_failed", name, message, "Read its log, and check the restart tasks."))
        elif name in restarted:
            message = f"It was not seen {state} before the repair or after, so its restart is not confirmed."
            findings.append(unchecked("not_checked", name, message, "Check that it runs."))
    return findings
