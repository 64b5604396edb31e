"""Waits until a restored cluster works. The snapshot says that every Node is Ready, so only a new Lease counts."""

from __future__ import annotations

import time
from collections.abc import Iterator

from ... import _commands
from ..._codes import Code
from ..._collect.trials.nodes import facts_of
from ..._findings import Problem, listed, problem
from ..._io.api import Api
from ..._model.archive_steps import AwaitNodes
from ..._times import from_rfc3339
from ..waiting import wait_until

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_LEASE_SECONDS = 40


def _faults(api: Api, step: AwaitNodes) -> Iterator[str]:
    ready = {node.name for node in map(facts_of, api.items("/api/v1/nodes")) if node.is_ready}
    renewed_after = max(step.renewed_after, time.time() - _LEASE_SECONDS)
    alive = set()
    for lease in api.items(_LEASES):
        renewed = lease["spec"].get("renewTime")
        if renewed and from_rfc3339(renewed) > renewed_after:
            alive.add(lease["metadata"]["name"])
    for name in step.names:
        if name not in alive:
            yield f"the kubelet of {name} has not reported"
        elif name not in ready:
            yield f"{name} is not Ready"


def await_nodes(api: Api, step: AwaitNodes, timeout: float) -> float:
    faults: list[str] = []

    def works() -> bool:
        try:
            api.call("/api/v1/secrets", {"limit": 20})
            faults[:] = _faults(api, step)
        except Problem as failure:
            faults[:] = [failure.finding.message]
        time.sleep(1 if faults else 0)
        return not faults

    if not wait_until(timeout, works):
        message = f"The control plane is back, but after {timeout:.0f} s {listed(faults, 8, ', and ')}."
        raise problem(Code.NOT_READY, "the Nodes", message, _commands.RUN_PREFLIGHT)
    return time.time()
