"""cert_repair: a list of stages, of which the first that has work gives the next round."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ....module_utils._findings import Finding
from ....module_utils._model.steps import Edit, Reissue, target_of
from .. import changing, copies, encryption_keys, issuer, policy, signing
from ..base import Procedure
from ..extension import Extensions
from ..state import Ending, Round, State
from . import (
    address,
    bindings,
    cluster_objects,
    files,
    housekeeping,
    kubeconfigs,
    kubelets,
    names,
    renew,
    restarts,
    serving_certificates,
    stale_pods,
)
from .actions import Action
from .ending import Conclusion
from .host import Fix, HostRepair
from .housekeeping import Pruning
from .stale_copies import StaleCopies


def _identity(edit: Edit) -> tuple[object, ...]:
    """Returns a value that is equal for two tries at the same edit."""
    more_names = edit.order.more_names if isinstance(edit, Reissue) else None
    return type(edit), target_of(edit), more_names


def _edits_still_to_make(host: HostRepair, fixes: Iterable[Fix]) -> list[Edit]:
    """Each edit is made once in a run. If its fault is still there afterwards, the ending says so."""
    made = {_identity(edit) for edit in host.state.edits_made(host.name)}
    wanted = {_identity(fix): fix for fix in fixes if not isinstance(fix, Finding)}
    return [edit for identity, edit in wanted.items() if identity not in made]


@dataclass(frozen=True)
class Repair(Procedure):
    job = "repair"
    is_all_or_nothing = False

    actions: tuple[Action, ...]
    ignored: tuple[str, ...] = ()
    fixes_all: bool = False
    adopted: tuple[str, ...] = ()
    pruning: Pruning = field(default_factory=Pruning)
    more_edits: Mapping[str, Sequence[Edit]] = field(default_factory=dict)
    """Each host's further edits, which a restore wants made with the repair's own."""
    more_restarts: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def asks_rights(self) -> bool:
        return self.has_action(Action.BINDINGS)

    def has_action(self, *actions: Action) -> bool:
        """Whether the operator has asked for any of these actions."""
        return any(action in self.actions for action in actions)

    def _require_a_sound_request(self, state: State) -> None:
        if self.has_action(Action.RENEW):
            renew.require_sound_policy(state)
        if self.has_action(Action.ENDPOINT):
            kubeconfigs.require_endpoint_and_whole_control_plane(state)
        if self.has_action(Action.RENEW) and not self.has_action(Action.EXTEND_CAS):
            renew.require_valid_cas(state)

    def next_round(self, state: State) -> Round | None:
        if reverting := serving_certificates.reverting_round(state):
            return reverting
        if state.has_control_plane_failure:
            return changing.settle(state)
        self._require_a_sound_request(state)
        for stage in _Stages(self, state).in_order():
            if planned := stage():
                return planned
        return None

    def ending(self, state: State) -> Ending:
        conclusion = Conclusion(state, self.actions, self.ignored, fixes_all=self.fixes_all)
        return conclusion.ending(_Stages(self, state).hosts)

    def old_keys(self, state: State) -> str:
        return "They still work: a repair replaces no authority."


class _Stages:
    """The stages of a repair in one state. Each returns its next round, or None if it has no work."""

    def __init__(self, repair: Repair, state: State) -> None:
        self._repair = repair
        self._state = state
        self._extensions = Extensions(state) if repair.has_action(Action.EXTEND_CAS) else None
        self.hosts = self._hosts_to_repair()

    def in_order(self) -> list[Callable[[], Round | None]]:
        return [
            self._take_census_for_the_plan,
            self._put_back_encryption_keys,
            self._restore_bindings,
            self._extend_cas,
            self._change_files,
            self._point_kubeconfigs_at_servers,
            self._move_etcd_member,
            self._follow_moved_node,
            self._approve_csrs,
            self._sign_serving_certificates,
            # Objects come after the nodes, since a webhook on a broken node can refuse a write.
            self._update_cluster_objects,
            self._store_policy,
            # A copy's readers can be restarted only once the pods of the network work.
            self._restart_stale_pods,
            # Copies come late, so that nobody else's file or object holds up the cluster's own.
            self._refresh_copies,
            self._do_housekeeping,
            self._take_census_for_the_ending,
        ]

    def _hosts_to_repair(self) -> list[HostRepair]:
        repair = self._repair
        state = self._state
        without_adopt = [action for action in repair.actions if action is not Action.ADOPT]
        hosts = []
        for name in state.present:
            if name in state.failures:
                continue
            # A renamed worker is left as it is, since a restart would make its kubelet take the new name.
            if kubelets.rename_findings(state, name) and not state.cluster.is_control_plane(name):
                continue
            actions = repair.actions if name in repair.adopted else without_adopt
            hosts.append(HostRepair(state, name, actions, repair.ignored, self._extensions))
        return hosts

    def _take_census(self) -> Round | None:
        state = self._state
        if not state.administrator or copies.CENSUS in state.outputs:
            return None
        return Round({state.administrator: (copies.take_census(state, lists_pods=False),)})

    def _take_census_for_the_plan(self) -> Round | None:
        """A census before any other step lets the plan name the copies."""
        if not self._repair.has_action(Action.COPIES, Action.STALE_PODS) or self._state.taken:
            return None
        return self._take_census()

    def _put_back_encryption_keys(self) -> Round | None:
        if not self._repair.has_action(Action.ENCRYPTION_KEYS):
            return None
        return encryption_keys.put_back_round(self._state)

    def _restore_bindings(self) -> Round | None:
        if not self._repair.has_action(Action.BINDINGS):
            return None
        return bindings.next_round(self._state)

    def _extend_cas(self) -> Round | None:
        if not self._extensions:
            return None
        return self._extensions.making()

    def _change_files(self) -> Round | None:
        state = self._state
        edits = {host.name: _edits_still_to_make(host, files.fixes(host)) for host in self.hosts}
        for name in edits:
            edits[name] += self._repair.more_edits.get(name, ())
        signing.require_allowed(state, edits)
        if asking := issuer.leaves_round(state, edits):
            return asking
        restarts_due = {host.name: restarts.components_due(host) for host in self.hosts}
        for name in restarts_due:
            restarts_due[name].update(self._repair.more_restarts.get(name, ()))
        writing = changing.write(state, edits, restarts_due)
        # A cluster that is down comes back only when enough of its control-plane nodes have been written.
        has_control_plane_edits = any(edits[name] for name in edits if state.cluster.is_control_plane(name))
        if writing and state.is_down and has_control_plane_edits:
            return writing
        return changing.settle(state) or writing

    def _point_kubeconfigs_at_servers(self) -> Round | None:
        edits = {host.name: _edits_still_to_make(host, kubeconfigs.server_fixes(host)) for host in self.hosts}
        return changing.write(self._state, edits)

    def _move_etcd_member(self) -> Round | None:
        if not self._repair.has_action(Action.ETCD_SANS, Action.ADDRESS):
            return None
        return names.member_move_round(self._state)

    def _approve_csrs(self) -> Round | None:
        return kubelets.approval_round(self._state, self.hosts)

    def _follow_moved_node(self) -> Round | None:
        """This comes before the approvals, since a node's network plugin may need kube-proxy to reach the API."""
        if not self._repair.has_action(Action.ADDRESS):
            return None
        return address.objects_round(self._state) or address.kubelets_round(self._state)

    def _sign_serving_certificates(self) -> Round | None:
        if not self._repair.has_action(Action.SERVING_CERTIFICATES):
            return None
        state = self._state
        if planned := serving_certificates.next_round(state, self.hosts):
            return planned
        return serving_certificates.storing_round(state)

    def _update_cluster_objects(self) -> Round | None:
        if not self._repair.has_action(Action.CLUSTER_OBJECTS, Action.ENDPOINT):
            return None
        return cluster_objects.next_round(self._state, self._repair.actions)

    def _store_policy(self) -> Round | None:
        if not self._repair.has_action(Action.RENEW):
            return None
        return policy.storing(self._state)

    def _restart_stale_pods(self) -> Round | None:
        administrator = self._state.administrator
        if not self._repair.has_action(Action.STALE_PODS) or not administrator:
            return None
        return self._take_census() or stale_pods.next_round(self._state, administrator)

    def _refresh_copies(self) -> Round | None:
        state = self._state
        if not self._repair.has_action(Action.COPIES) or not state.cluster.api_server_hosts:
            return None
        wanted = StaleCopies(state).edits
        edits = {name: list(copies.file_edits(state, name, wanted)) for name in state.present}
        if planned := changing.write(state, edits):
            return planned
        if planned := copies.update_personal_files(state, wanted):
            return planned
        if not state.administrator:
            return None
        if planned := self._take_census():
            return planned
        return copies.update_objects(state, state.administrator, wanted)

    def _do_housekeeping(self) -> Round | None:
        return housekeeping.next_round(self._state, self._repair.actions, self._repair.pruning)

    def _take_census_for_the_ending(self) -> Round | None:
        """The ending judges the copies that the API holds."""
        if not self._repair.fixes_all and not self._repair.has_action(Action.ENDPOINT, Action.ADOPT):
            return None
        return self._take_census()
