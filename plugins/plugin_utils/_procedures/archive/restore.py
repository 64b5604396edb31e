"""cert_restore: it puts the archive's data and files in place, and then repairs the cluster until that works."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ....module_utils._checks import identity
from ....module_utils._codes import Code
from ....module_utils._findings import Finding, Problem, errors_in, listed
from ....module_utils._model import archive
from ....module_utils._model.archive import Contents
from ....module_utils._model.archive_steps import (
    AwaitNodes,
    CheckFitness,
    DiscardNewData,
    EndRestore,
    OpenInbox,
    PutBackFiles,
    ReceivePart,
    RecordBackup,
    ReplaceData,
    StopControlPlane,
)
from ....module_utils._model.components import KUBELET
from ....module_utils._model.control_plane_steps import ListNodes
from ....module_utils._model.records import Restoring
from ....module_utils._model.snapshot import LastBackup
from ....module_utils._model.steps import Edit, Restart, Restore, Step, Sweep, Write
from ....module_utils._times import rfc3339
from .. import changing, encryption_keys
from ..base import BackupSuffix, Procedure
from ..repair.actions import ALL, Action
from ..repair.procedure import Repair
from ..state import Ending, Round, State, round_of
from . import earlier_runs
from .placement import Placement

AFTER_A_SNAPSHOT = (Action.COPIES, Action.STALE_PODS)
"""The actions that bring a snapshot's objects and pods in line with the hosts' authorities."""
_NODES, _NODES_WORK_SINCE = "the restored Nodes", "when the Nodes worked again"
_REVISIONS_A_SECOND = 1_000_000
_USUAL_BUMP = 10**9
_SETTLE_BY_THEMSELVES = (
    Code.APISERVICE_UNAVAILABLE,
    Code.KUBELET_UNREACHABLE,
    Code.REFUSED,
    Code.TIMEOUT,
    Code.API_ERROR,
)
_SETTLING_SECONDS = 90
_BEFORE_THE_FIRST_CHANGE = (CheckFitness, OpenInbox, Sweep, Restore)
"""The last two clear up after a killed repair."""


def _revision_bump(contents: Contents, now: float) -> int:
    """Brings the revision up to the time in microseconds. No etcd writes that fast, so no client has seen it before.

    A fixed bump would give a second restore the revisions of the first, and the kubelets' watches would hang.
    """
    bump = int(now) * _REVISIONS_A_SECOND - min(snapshot.revision for snapshot in contents.snapshots)
    return bump if bump > 0 else _USUAL_BUMP  # The controller's clock has gone back.


@dataclass(frozen=True)
class RestoreCluster(Procedure):
    job = "restore"
    backup_suffix = BackupSuffix.RESTORE

    cluster: str
    file: str
    identity: str
    restores_etcd: bool
    ignored: tuple[str, ...] = ()
    contents: Contents | None = None
    """What the archive holds, once the controller has verified it."""
    run_name: str = ""
    began: float = 0

    def reading_round(self, state: State) -> Round | None:
        """No plan can be made before each host has said what it lacks."""
        placement = _Stages(self, state).placement
        placement.lineage.require_present_cas()
        placement.lineage.require_the_same_cluster(self.cluster)
        placement.require_the_hosts()
        return placement.checking_round()

    def preface(self, state: State) -> Iterator[str]:
        return _Stages(self, state).notices()

    def next_round(self, state: State) -> Round | None:
        stages = _Stages(self, state)
        if state.failures:
            return stages.round_after_a_failure()
        for stage in stages.in_order():
            if planned := stage():
                return planned
        return None

    def ending(self, state: State) -> Ending:
        if state.is_predicted or state.failures:
            return Ending()
        stages = _Stages(self, state)
        ending = stages.repair().ending(state)
        return ending._replace(notes=(*stages.notes(), *ending.notes))

    def old_keys(self, state: State) -> str:
        return "They still work: a restore replaces no authority that the hosts hold."


class _Stages:
    """The stages of a restore in one state. Each returns its next round, or None if it has no work."""

    def __init__(self, goal: RestoreCluster, state: State) -> None:
        if not goal.contents:
            raise AssertionError("The archive has not been verified.")
        self._goal = goal
        self._state = state
        self._contents = goal.contents
        self.placement = Placement(state, goal.contents, restores_etcd=goal.restores_etcd)

    def in_order(self) -> list[Callable[[], Round | None]]:
        in_the_plan: list[Callable[[], Round | None]] = [
            self._send_parts,
            self._stop_control_plane,
            self._replace_data,
            self._put_back_files,
        ]
        if self._state.is_predicted:  # What is left to repair shows only once the files are back.
            return in_the_plan
        return [*in_the_plan, self._repair_round, self._register_nodes, self._await_nodes, self._let_settle, self._end]

    @property
    def _members(self) -> list[str]:
        return [name for name in self.placement.hosts if self.placement.fitness_of(name).members]

    @property
    def _has_data_from_an_earlier_run(self) -> bool:
        earlier = earlier_runs.unfinished_restore(self._state)
        if not earlier or earlier.archive_id != self._contents.id:
            return False
        if any(self.placement.fitness_of(name).without_data for name in self._members):
            return False
        return earlier_runs.has_reached(self._state, earlier, self._members)

    @property
    def _is_under_way(self) -> bool:
        """Whether this run has gone past checking the hosts and opening their inboxes."""
        steps = [step for host_steps in self._state.taken.values() for step in host_steps]
        return not all(isinstance(step, _BEFORE_THE_FIRST_CHANGE) for step in steps)

    @property
    def _replaces_data(self) -> bool:
        """The data stays if a run that was killed has given every member this archive's. That is decided only once."""
        if self._is_under_way:
            return any(step.new_members for step in self._state.all_taken(ReceivePart))
        return self._goal.restores_etcd and not self._has_data_from_an_earlier_run

    def notices(self) -> Iterator[str]:
        taken = rfc3339(self._contents.taken)
        yield f"The archive is whole. It was made at {taken}, of {listed(node.name for node in self._contents.nodes)}."
        if self._replaces_data:
            yield f"The API stops, and the cluster goes back to {taken}. etcd's present data is moved aside."
        elif self._goal.restores_etcd:
            yield "etcd keeps its data, since an earlier run has restored it from this archive. This run finishes that one."
        if only_archived := self.placement.lineage.only_in_the_archive():
            yield (
                f"No host shows whether these were replaced after the backup: {listed(only_archived)}. "
                "If they were, the old ones come back, so replace them again afterwards."
            )
        replaced = self.placement.lineage.superseded() - {archive.ROTATION}
        if newer := [name for name in self._contents.authorities if name in replaced]:
            yield f"The hosts hold newer authorities than the archive, and those stay: {listed(newer)}."
        if self._replaces_data and self.placement.absent_nodes:
            absent = listed(node.name for node in self.placement.absent_nodes)
            yield f"These nodes of the archive are not in the play, and will be no members of etcd: {absent}."
        yield "After the plan's steps, a repair renews what has expired and starts what is down."

    def _part_for(self, name: str) -> tuple[str, ...]:
        """Returns the names of the archive's members that the host needs."""
        placement = self.placement
        names = list(map(archive.key_name, placement.encryption_keys_for(name)))
        if node := placement.node_of(name):
            files = [file for file in placement.files_for(name) if not file.is_folder]
            names += (node.name_of(path) for file in files for path in (file.path, file.partner) if path)
        if self._replaces_data:
            names += (archive.snapshot_name(member.snapshot.store) for member in placement.new_members_on(name))
        return tuple(dict.fromkeys(names))

    def _receiving_step(self, name: str) -> Step:
        goal = self._goal
        label = f"{name}: inbox"
        if label not in self._state.outputs:
            return OpenInbox(label)
        return ReceivePart(
            archive=goal.file,
            identity=goal.identity,
            archive_id=self._contents.id,
            inbox=self._state.outputs[label],
            names=self._part_for(name),
            new_members=self.placement.new_members_on(name) if self._replaces_data else (),
            token=goal.run_name,
            revision_bump=_revision_bump(self._contents, goal.began),
        )

    def _hosts_yet_to(self, kind: type) -> list[str]:
        return [name for name in self.placement.hosts if not self._state.has_taken(name, kind)]

    def _send_parts(self) -> Round | None:
        if self._is_under_way:
            return None
        if not self._goal.restores_etcd and (mixed := earlier_runs.half_restored(self._state, self._members)):
            raise Problem(mixed)
        self.placement.require_fitness()
        if self._replaces_data:
            self.placement.require_room()
        return round_of((name, self._receiving_step(name)) for name in self.placement.hosts if self._part_for(name))

    def _stop_control_plane(self) -> Round | None:
        if not self._replaces_data:
            return None
        return round_of((name, StopControlPlane()) for name in self._hosts_yet_to(StopControlPlane))

    def _data_folders_on(self, name: str) -> tuple[str, ...]:
        return tuple(member.settings.data_folder for member in self.placement.new_members_on(name))

    def _replace_data(self) -> Round | None:
        if not self._replaces_data:
            return None
        record = Restoring(self._contents.id, self._goal.run_name, is_data_in_place=True)
        members = filter(self._data_folders_on, self._hosts_yet_to(ReplaceData))
        return round_of((name, ReplaceData(self._data_folders_on(name), record)) for name in members)

    def _put_back_files(self) -> Round | None:
        placement = self.placement
        if self._state.all_taken(PutBackFiles):
            return None
        steps = []
        for name in placement.hosts:
            step = PutBackFiles(placement.node_of(name), placement.files_for(name), placement.encryption_keys_for(name))
            if step.files or step.encryption_keys:
                steps.append((name, step))
        return round_of(steps)

    def _restarts_on(self, name: str) -> tuple[str, ...]:
        """What is down is started, and what uses a file that has come back is restarted. Each happens once."""
        state = self._state
        host = state.cluster.hosts[name]
        steps = state.taken.get(name, ())
        paths = {file.path for step in steps if isinstance(step, PutBackFiles) for file in step.files}
        due = {service.component for service in host.services if not service.pid and not service.is_foreign}
        due |= changing.users_of(host, paths)
        due |= {use.component for use in host.uses if use.component and use.location.path in paths}
        for step in steps:
            if isinstance(step, Write):
                due.difference_update(step.restart)
        return changing.in_order(due)

    def _key_edits_on(self, name: str) -> tuple[Edit, ...]:
        """The snapshot's keys are added before the API servers start, since they could not become ready without."""
        if not self._goal.restores_etcd or not self._state.is_down:
            return ()
        return tuple(encryption_keys.edits_to_read(self._state, name, self._contents.stored))

    def repair(self) -> Repair:
        hosts = self.placement.hosts
        return Repair(
            actions=(*ALL, *AFTER_A_SNAPSHOT) if self._goal.restores_etcd else ALL,
            ignored=self._goal.ignored,
            fixes_all=True,
            more_edits={name: self._key_edits_on(name) for name in hosts},
            more_restarts={name: self._restarts_on(name) for name in hosts},
        )

    def _repair_round(self) -> Round | None:
        return self.repair().next_round(self._state)

    def _node_names(self) -> dict[str, str]:
        hosts = {name: self._state.cluster.hosts[name] for name in self._state.present}
        return {name: identity.node_name_of(host) for name, host in hosts.items() if host.kubelet}

    def _register_nodes(self) -> Round | None:
        """A kubelet that joined after the backup makes its Node again only when it starts."""
        state = self._state
        if not self._goal.restores_etcd or not state.administrator:
            return None
        if _NODES not in state.outputs:
            return Round({state.administrator: (ListNodes(_NODES),)})
        registered = {node.name for node in state.outputs[_NODES]}
        unknown = [name for name, node in self._node_names().items() if node not in registered]
        return changing.write(state, {}, {name: (KUBELET,) for name in unknown if not state.has_taken(name, Write)})

    def _await_nodes(self) -> Round | None:
        state = self._state
        if not state.administrator or _NODES_WORK_SINCE in state.outputs:
            return None
        step = AwaitNodes(_NODES_WORK_SINCE, tuple(self._node_names().values()), self._contents.taken)
        return Round({state.administrator: (step,)}, looks_at_all=True)

    def _settling_faults(self) -> Iterator[Finding]:
        for findings in self.repair().ending(self._state).findings.values():
            yield from (finding for finding in errors_in(findings) if finding.code in _SETTLE_BY_THEMSELVES)

    def _let_settle(self) -> Round | None:
        """Webhooks and aggregated API servers answer only once their pods run again."""
        nodes_work_since = self._state.outputs.get(_NODES_WORK_SINCE)
        if not nodes_work_since or self._state.now > nodes_work_since + _SETTLING_SECONDS:
            return None
        fault = next(self._settling_faults(), None)
        return Round({}, awaits=fault, pause=8) if fault else None

    def _end(self) -> Round | None:
        """While the API is down the restore has not ended, so that the next run goes on and does not replace the data again."""
        state = self._state
        if not state.administrator or state.all_taken(EndRestore) or earlier_runs.half_restored(state, self._members):
            return None
        steps: list[tuple[str, Step]] = []
        for name in self.placement.hosts:
            record = state.host_records[name].restoring
            if record and not record.has_ended:
                steps.append((name, EndRestore(record._replace(has_ended=True))))
            if not state.cluster.hosts[name].last_backup and not state.has_taken(name, RecordBackup):
                steps.append((name, RecordBackup(LastBackup(self._contents.cluster_id, self._contents.taken))))
        return round_of(steps)

    def _discard_new_data(self) -> Round | None:
        state = self._state
        received = [name for name in self._hosts_yet_to(DiscardNewData) if state.has_taken(name, ReceivePart)]
        with_new_data = filter(self._data_folders_on, received)
        return round_of((name, DiscardNewData(self._data_folders_on(name))) for name in with_new_data)

    def _start_on_the_old_data(self) -> Round | None:
        state = self._state
        stopped = [name for name in self._hosts_yet_to(Restart) if state.has_taken(name, StopControlPlane)]
        steps = []
        for name in stopped:
            services = state.cluster.hosts[name].services
            down = [service.component for service in services if not service.pid and not service.is_foreign]
            if down:
                steps.append((name, Restart(changing.in_order(down))))
        return round_of(steps)

    def round_after_a_failure(self) -> Round | None:
        """Once the API works the restore ends, since a later run must not take its record for unfinished work."""
        state = self._state
        if self._replaces_data and not state.all_taken(ReplaceData):
            return self._discard_new_data() or self._start_on_the_old_data()
        return changing.settle(state) or self._end()

    def notes(self) -> Iterator[str]:
        state = self._state
        taken = rfc3339(self._contents.taken)
        if replaced := state.all_taken(ReplaceData):
            yield f"etcd holds the data of {taken}."
            folders = listed(dict.fromkeys(folder for step in replaced for folder in step.data_folders))
            yield f"Any former data lies in member.before-{self._goal.run_name}-restore, in {folders}. Delete it once you are sure."
        elif self._goal.restores_etcd:
            yield f"An earlier run had given etcd the data of {taken}, and this run has finished its work."
        count = sum(not file.is_folder for step in state.all_taken(PutBackFiles) for file in step.files)
        yield f"{count or 'No'} {'file was' if count == 1 else 'files were'} put back from the archive."
        in_play = set(self._node_names().values())
        if unread := [node.name for node in state.outputs.get(_NODES, ()) if node.name not in in_play]:
            yield f"These Nodes are on no host of the play, so they were not checked: {listed(unread)}."
