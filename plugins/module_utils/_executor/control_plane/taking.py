"""Takes one of the steps that remove and add control-plane nodes."""

from __future__ import annotations

from ..._collect.trials.nodes import facts_of
from ..._key_material import sealing
from ..._model import control_plane_steps as steps
from ..._model.steps import assert_never, transport_label
from ..means import Means
from . import etcd_removal, joining, leaving, newcomer, shared_files


def take(means: Means, step: steps.ControlPlaneStep) -> object:
    """Returns the step's output, or None if the step has none."""
    tree, call = means.tree, means.call
    if isinstance(step, steps.ListNodes):
        return tuple(map(facts_of, means.connect().items("/api/v1/nodes")))
    if isinstance(step, steps.CheckNewcomer):
        return newcomer.check(tree, step)
    if isinstance(step, steps.SealSharedFiles):
        return sealing.seal(shared_files.pack(tree, means.read_host()), step.recipient)
    if isinstance(step, steps.ReceiveSharedFiles):
        return shared_files.unpack(
            tree, means.private_keys.opened(step.sealed, transport_label(call.host)), call.backup
        )
    if isinstance(step, steps.Join):
        joining.join(tree, step)
    elif isinstance(step, steps.ConfirmJoin):
        joining.confirm(tree, means.read_host(), means.connect, step, call.wait_timeout)
    elif isinstance(step, steps.Drain):
        leaving.drain(means.connect(), step.node_name, call.wait_timeout)
    elif isinstance(step, steps.Uncordon):
        leaving.uncordon(means.connect(), step.node_name)
    elif isinstance(step, steps.StopServing):
        leaving.stop_serving(means.read_host(), call.wait_timeout)
    elif isinstance(step, steps.RemoveMember):
        etcd_removal.remove(means.read_host(), step, call.wait_timeout)
    elif isinstance(step, steps.Dismantle):
        leaving.dismantle(tree, means.read_host(), call.backup, call.wait_timeout)
    elif isinstance(step, steps.DeleteNode):
        leaving.delete_node(means.connect(), step.node_name)
    else:
        assert_never(step)
    return None
