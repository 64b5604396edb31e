"""The action `bindings`: restores kubeadm's ClusterRoleBinding for a certificate that the API has just refused."""

from __future__ import annotations

from ....module_utils import _commands
from ....module_utils._checks import rights
from ....module_utils._codes import Code
from ....module_utils._findings import error, listed, problem
from ....module_utils._model.bindings import ADMINISTRATORS, binding_for
from ....module_utils._model.steps import Bind
from ..state import Round, State


def _wait_for_kubelets(state: State) -> Round | None:
    """A kubelet remembers for 30 s that it has refused the API server, so a new binding does not work at once."""
    if state.is_predicted or not state.all_taken(Bind):
        return None
    for host in state.cluster.api_server_hosts.values():
        trials = host.api_server.trials if host.api_server else None
        calls = trials.nodes.kubelets if trials and trials.nodes else ()
        if refusing := [call.node for call in calls if call.is_forbidden]:
            message = "These kubelets still refuse the API server."
            refusal = error(Code.KUBELET_UNREACHABLE, listed(refusing), message, _commands.RUN_PREFLIGHT)
            return Round({}, awaits=refusal, pause=8)
    return None


def next_round(state: State) -> Round | None:
    if not state.administrator:
        return None
    missing = {}
    for host in state.cluster.api_server_hosts.values():
        for pair in rights.pairs_without_rights(host):
            if binding := binding_for(pair.leaf):
                missing[binding] = Bind(binding)
    if ADMINISTRATORS in missing and rights.is_replacing_the_ca(state.cluster):
        message = "The cluster's CA is being replaced. Until it is retired, this binding would let every old admin.conf in again."
        raise problem(Code.ROTATION_IN_PROGRESS, ADMINISTRATORS.name, message, "Finish the rotation first.")
    steps = [step for step in missing.values() if step not in state.all_taken(Bind)]
    return Round({state.administrator: tuple(steps)}) if steps else _wait_for_kubelets(state)
