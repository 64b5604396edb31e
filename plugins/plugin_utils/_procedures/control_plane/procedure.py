"""The role control_plane: it removes first, and then adds, one node at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....module_utils import _commands
from ....module_utils._codes import Code
from ....module_utils._distributions.catalog import distribution_of
from ....module_utils._findings import Problem, errors_in, listed, problem
from ....module_utils._model.components import CA_ROLES, ENCRYPTION, KUBELET, SERVICE_ACCOUNT
from ....module_utils._model.control_plane_steps import (
    ConfirmJoin,
    DeleteNode,
    Dismantle,
    Drain,
    Join,
    ReceiveSharedFiles,
    RemoveMember,
    StopServing,
    Uncordon,
)
from ....module_utils._model.steps import Restart
from .. import changing
from ..base import BackupSuffix, Procedure
from ..state import Ending, Round, State, as_node_names
from .adding import Addition
from .removing import Removal
from .roster import Roster


def _require_distinct(additions: Sequence[Addition]) -> None:
    """The Nodes are listed only once, so they do not show a newcomer that has joined in the same run."""
    claims = [
        claim
        for addition in additions
        for claim in dict.fromkeys((addition.newcomer.node_name, addition.newcomer.address))
    ]
    if shared := [claim for claim, count in Counter(claims).items() if claim and count > 1]:
        message = f"Two of these hosts would have the same name or address: {listed(shared)}."
        fix = "Give each its own host name, or its own JoinConfiguration."
        raise problem(Code.NOT_READY_TO_JOIN, "control_plane_add", message, fix)


@dataclass(frozen=True)
class ChangeControlPlane(Procedure):
    job = "change"
    backup_suffix = BackupSuffix.NODES

    remove: tuple[str, ...]
    """Names of Nodes."""
    add: tuple[str, ...]
    """Names in the inventory."""
    joins: bool = True
    join_config: str = ""

    def _additions(self, roster: Roster) -> list[Addition]:
        hosts = [name for name in self.add if name in roster.state.batch]
        for name in hosts:
            if name in roster.state.cluster.unread:
                raise Problem(roster.state.cluster.unread[name])
        return [Addition(roster, name, self.join_config, joins=self.joins) for name in hosts]

    def _is_rebuilt_already(self, roster: Roster, name: str) -> bool:
        """A node that is named in both lists must not be removed again once it is back."""
        state = roster.state
        for host in self.add:
            records = state.host_records.get(host)
            if not records:
                continue
            is_joining = records.joining is not None and records.joining.node_name == name
            has_joined = any(step.node_name == name for step in state.all_taken(Join))
            addition = Addition(roster, host, self.join_config, joins=self.joins)
            is_back = roster.host_of(name) == host and addition.is_in_the_control_plane
            if is_joining or has_joined or is_back:
                return True
        return False

    def _removal_round(self, roster: Roster) -> Round | None:
        leavers = [roster.leaver(name) for name in self.remove if not self._is_rebuilt_already(roster, name)]
        # A dead node goes first, since the quorum may not be able to spare a living one before that.
        working = roster.state.working_api_server_hosts
        is_begun = {leaver.name: roster.state.has_taken(leaver.host, StopServing) for leaver in leavers}
        leavers.sort(key=lambda leaver: leaver.host in working and not is_begun[leaver.name])
        for leaver in leavers:
            removal = Removal(roster, leaver)
            if removal.has_work and (planned := removal.next_round()):
                return planned
        return None

    def _round_after_a_failure(self, roster: Roster) -> Round | None:
        state = roster.state
        if settling := changing.settle(state):
            return settling
        for name in state.present:
            restart = Restart((KUBELET,))
            is_only_stopped = state.has_taken(name, StopServing) and not state.has_taken(name, Dismantle)
            if is_only_stopped and restart not in state.taken[name]:
                return Round({name: (restart,)})
            is_confirmed = state.has_taken(name, ConfirmJoin) and not state.host_records[name].joining
            if name in state.failures and state.has_taken(name, Join) and not is_confirmed:
                return Addition(roster, name, self.join_config, joins=self.joins).undoing_round()
        for drain in state.all_taken(Drain):
            uncordon = Uncordon(drain.node_name)
            host = roster.host_of(drain.node_name)
            is_left = host and not state.has_taken(host, Dismantle)
            if is_left and not roster.is_taken(uncordon) and state.administrator:
                return Round({state.administrator: (uncordon,)})
        return None

    def _require_kubeadm(self, roster: Roster) -> None:
        distribution = distribution_of(roster.state.cluster.hosts[roster.administrator])
        if not distribution.has_kubeadm_pki:
            message = f"{distribution.name} does not use kubeadm, so its nodes are not ours to change."
            raise problem(Code.MANUAL_REPAIR, "the control plane", message, "Follow that distribution's own procedure.")

    def reading_round(self, state: State) -> Round | None:
        """No plan can be made before the Nodes are listed and the newcomers are checked."""
        roster = Roster(state, self.remove)
        self._require_kubeadm(roster)
        additions = self._additions(roster)
        if listing := roster.listing_round():
            return listing
        return next(filter(None, (addition.checking_round() for addition in additions)), None)

    def next_round(self, state: State) -> Round | None:
        roster = Roster(state, self.remove)
        if state.failures:
            return self._round_after_a_failure(roster)
        additions = self._additions(roster)
        _require_distinct(additions)
        if planned := changing.settle(state) or self._removal_round(roster):
            return planned
        for addition in additions:
            if planned := addition.next_round():
                return planned
        return None

    def _removed(self, state: State) -> list[str]:
        steps: list[DeleteNode | RemoveMember] = [*state.all_taken(DeleteNode), *state.all_taken(RemoveMember)]
        return list(dict.fromkeys(step.node_name for step in steps if not step.undoes_join))

    def _notes_on_keys(self, state: State, removed: list[str]) -> Iterator[str]:
        host = state.cluster.hosts[Roster(state, self.remove).administrator]
        files = {name: host.ca_file(host.authorities.get(role)) for name, role in CA_ROLES.items()}
        authorities = [name for name, file in files.items() if file and file.key_path]
        authorities.append(SERVICE_ACCOUNT)
        if host.encryption and host.encryption.path:
            authorities.append(ENCRYPTION)
        yield (
            f"The disk of {listed(removed)} held an administrator's kubeconfig and these keys, which still work: "
            f"{listed(authorities)}. A member's disk also held a copy of etcd's data."
        )
        command = _commands.rotate(f"removed-{removed[0]}"[:80], authorities, "retire")
        yield f"Wipe that disk. If someone else may have read it, replace the keys: {command}"

    def _notes(self, state: State) -> Iterator[str]:
        roster = Roster(state, self.remove)
        distribution = distribution_of(state.cluster.hosts[roster.administrator])
        removed = self._removed(state)
        if removed:
            yield f"Removed: {listed(removed)}."
            yield from self._notes_on_keys(state, removed)
        joined = [name for name in self.add if state.has_taken(name, ConfirmJoin)]
        prepared = [name for name in self.add if state.has_taken(name, ReceiveSharedFiles) and name not in joined]
        if gone := [name for name in removed if name not in map(roster.node_name_of, joined)]:
            yield f"Take {listed(gone)} out of the inventory and of the load balancer. {distribution.after_a_removal}".strip()
        read = set(map(roster.node_name_of, state.cluster.hosts))
        unread = [name for name in roster.nodes if name not in read]
        if removed and unread:
            yield f"These nodes were not read, so their kubeconfigs may still name a removed one: {listed(unread)}."
        if unknown := [name for name in self.remove if name not in removed and not roster.host_of(name)]:
            yield f"The cluster has no Node and no etcd member called {listed(unknown)}, so nothing was removed for that."
        if joined:
            yield f"Added: {listed(joined)}. Make sure that the load balancer has each new address."
        if prepared:
            command = distribution.command_to_join or "kubeadm join --control-plane, with no certificate key"
            yield f"{listed(prepared)} now has every shared file. Join it with: {command}"
        if unchanged := [name for name in self.add if name in state.batch and name not in (*joined, *prepared)]:
            yield f"In the control plane already, and working: {listed(unchanged)}."
        yield from (f"{component}: {quorum}" for component, quorum in state.quorums.items() if quorum.members)

    def ending(self, state: State) -> Ending:
        if state.is_predicted or state.failures:
            return Ending()
        joined = [name for name in self.add if state.has_taken(name, ConfirmJoin)]
        findings = {name: tuple(errors_in(state.findings.get(name, ()))) for name in joined}
        return Ending(findings, tuple(self._notes(state)))

    def allows_absence_of(self, host: str, *, has_stopped: bool) -> bool:
        """A node that is being removed for good may be dead."""
        return host not in self.add and not as_node_names(host).isdisjoint(self.remove)

    def old_keys(self, state: State) -> str:
        return "They still work: this role replaces no authority."
