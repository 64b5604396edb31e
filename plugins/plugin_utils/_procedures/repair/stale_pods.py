"""The action `stale_pods`: it restarts the workloads whose pods may have started with a former CA."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._findings import Finding
from ....module_utils._model.steps import RestartWorkloads
from .. import copies
from ..state import Round, State


def _urgency(workload: str) -> tuple[bool, bool, str]:
    """Other pods need kube-proxy and the network plugin in order to start, and those are DaemonSets."""
    kind, namespace, _name = workload.split("/")
    return kind != "DaemonSet", namespace != "kube-system", workload


def findings_of_restarts(state: State) -> Iterator[Finding]:
    for step in state.all_taken(RestartWorkloads):
        yield from state.outputs.get(step.label) or ()


def next_round(state: State, administrator: str) -> Round | None:
    """A Job's pod and a pod with no controller are left alone, and the repair's ending names those that fail."""
    restarted = {workload for step in state.all_taken(RestartWorkloads) for workload in step.workloads}
    workloads = {pod.workload for pod in copies.stored_in(state).old_pods if pod.workload} - restarted
    host = state.cluster.hosts[administrator]
    cluster_ca = host.ca_file(host.authorities.get("cluster"))
    if not workloads or not cluster_ca:
        return None
    label = f"restarts after the first {len(restarted)} workloads"
    step = RestartWorkloads(label, tuple(sorted(workloads, key=_urgency)), cluster_ca.certificates)
    return Round({administrator: (step,)})
