"""One cluster's way through a procedure: it gives out the next round, and takes in what the hosts reply."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ...module_utils._findings import ERROR, Finding, Problem
from ...module_utils._model import archive_steps, control_plane_steps, steps
from ...module_utils._model.calls import Call, Reply
from ...module_utils._model.components import API_SERVER, ETCDS
from .._invocation import Invocation
from .._procedures import gates, planning, prediction, repetition, turns
from .._procedures.base import Procedure
from .._procedures.state import Ending, Round, State
from . import plan
from .locks import Locks
from .plan import Plan, Say
from .progress import Progress

_NEED_NO_LOOK = (
    steps.Restart, steps.MakeKey, steps.Sign, steps.Seal, *steps.ONLY_READ, steps.RestartReaders,
    steps.DeleteUploadedKeys, steps.Release, steps.MakeRequest, steps.SealFile,
    control_plane_steps.SealSharedFiles, control_plane_steps.Drain, control_plane_steps.DeleteNode,
    steps.RestartWorkloads, archive_steps.PackNode, archive_steps.WriteArchive, archive_steps.SaveArchive,
    archive_steps.RecordBackup, archive_steps.OpenInbox, archive_steps.ReceivePart, archive_steps.DiscardNewData,
)  # fmt: skip
"""The next round does not depend on seeing the effect of these steps."""
_SEEN_BY_OTHERS = (
    steps.Write, steps.Confirm, steps.Restore, steps.Publish, steps.MoveMember, steps.Rewrite, steps.Bind,
    control_plane_steps.RemoveMember, control_plane_steps.Join,
)  # fmt: skip
"""On a host of the control plane, these steps can change what the other hosts see."""
_LEAST_PATIENCE_SECONDS = 90
"""Some waits take a minute whatever the operator's timeout is, such as that for pods to read new tokens."""


def _has_any(planned: Round, kinds: tuple[type, ...], hosts: Collection[str]) -> bool:
    return any(isinstance(step, kinds) for host in hosts for step in planned.steps.get(host, ()))


def _restarts_a_server(planned: Round) -> bool:
    restarted = {component for _host, components in gates.restarts_in(planned) for component in components}
    return not restarted.isdisjoint({API_SERVER, *ETCDS})


@dataclass
class ClusterRun:
    name: str
    goal: Procedure
    state: State
    common: Call
    """What every call of this run holds."""
    progress: Progress
    invocation: Invocation
    check_mode: bool = False
    refusal: Finding | None = None
    """Why the whole run has stopped, where no single host is the cause."""
    locks: Locks = field(default_factory=Locks)
    issuer_tasks: str = ""
    """The path of the operator's tasks, if those are the issuer."""
    plan: Plan | None = None
    foreseen_ending: Ending | None = None
    """In check mode, what would be left after the plan."""
    current: Round | None = None
    """The round that is being taken."""
    pending_looks: Mapping[str, Call] = field(default_factory=dict)
    """The calls that must observe hosts before the next round can be decided."""
    remarks: dict[str, tuple[Finding, ...]] = field(default_factory=dict)
    """Each host's findings, beside its first error."""
    waiting_since: float | None = None
    outdated: tuple[str, ...] = ()
    """The hosts of the control plane that were not observed after the last round."""
    rounds_taken: int = 0
    is_over: bool = False

    @property
    def has_stopped(self) -> bool:
        return bool(self.refusal or turns.halting_hosts(self.state))

    @property
    def control_plane(self) -> list[str]:
        return [host for host in self.state.host_records if self.state.cluster.is_control_plane(host)]

    def with_its_name(self, line: str) -> str:
        return f"{self.name}: {line}" if self.name else line

    def _choose_backup(self) -> Round | None:
        """Returns the look in which an undo's hosts are read again, now with the backup that is to be put back."""
        if self.common.undo:
            return None
        backup = self.goal.backup_to_put_back(self.state)
        if not backup:
            return None
        self.common = self.common._replace(undo=backup)
        return Round({}, looks_at_all=True)

    def _read_for_the_plan(self) -> Round | None:
        if self.plan or self.state.failures:
            return None
        return self.goal.reading_round(self.state)

    def _make_plan(self, say: Say) -> None:
        if not self.state.failures:
            for line in self.goal.preface(self.state):
                say(line)
        self.plan, foreseen_state = plan.make(self.goal, self.state, say, in_full=self.check_mode)
        self.progress.ahead = self.plan.outlines
        if self.check_mode:
            self.foreseen_ending = self.goal.ending(foreseen_state)

    def _decide(self, say: Say) -> Round | None:
        if look := self.locks.next_round(self.state) or self._choose_backup() or self._read_for_the_plan():
            return look
        planned = planning.next_round(self.goal, self.state)
        if not self.plan:
            if planned and _has_any(planned, steps.ONLY_READ, planned.steps):
                return planned  # Such a step changes nothing, and the plan is the better for it.
            self._make_plan(say)
        if not planned or self.check_mode:
            return None
        if self.outdated and _restarts_a_server(planned):
            return Round({})  # The quorum is judged on a fresh look.
        return planned

    def _require_an_end(self, planned: Round, now: float) -> None:
        """Raises if a wait has lasted too long, or the run is far past its plan."""
        if not planned.awaits:
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = now
        elif now > self.waiting_since + max(self.common.wait_timeout, _LEAST_PATIENCE_SECONDS):
            raise Problem(planned.awaits)
        if repetition.counts_against_the_plan(planned):
            self.rounds_taken += 1
            rounds_planned = len(self.plan.outlines) if self.plan else 0
            repetition.require_near_the_plan(self.rounds_taken, rounds_planned, planned)

    def next_round(self, say: Say, now: float) -> Round:
        """The last round gives up the locks."""
        try:
            if not self.refusal and (planned := self._decide(say)):
                self._require_an_end(planned, now)
                return planned
        except Problem as stop:
            self.refusal = stop.finding
        if self.has_stopped and self.outdated:
            return Round({})  # The operator must hear how the cluster stands now.
        locked_hosts = () if self.check_mode else self.state.host_records
        return Round(dict.fromkeys(locked_hosts, (steps.Release(),)), is_last=True)

    def _call(self, host: str, host_steps: tuple[steps.Step, ...], *, observes: bool) -> Call:
        machine = self.state.host_records[host].machine
        return self.common._replace(
            host=host, machine=machine, steps=host_steps, observes=observes, abandoned=self.locks.abandoned
        )

    def calls_to_take(self, planned: Round) -> dict[str, Call]:
        """A host is observed in the same call as its steps, since each call costs a module's start."""
        calls = {}
        for host, host_steps in planned.steps.items():
            needs_look = not all(isinstance(step, _NEED_NO_LOOK) for step in host_steps)
            calls[host] = self._call(host, host_steps, observes=planned.looks_at_all or needs_look)
        return calls

    def _plan_looks(self, planned: Round, replies: Mapping[str, Reply]) -> None:
        """The other hosts that the round can have changed are observed, and so are those whose reply was lost."""
        control_plane = self.control_plane
        seen = {host for host, reply in replies.items() if reply.snapshot}
        wanted = [host for host, call in self.calls_to_take(planned).items() if call.observes]
        if planned.looks_at_all:
            wanted = list(self.state.host_records)
        elif not planned.steps or _has_any(planned, _SEEN_BY_OTHERS, control_plane):
            wanted += control_plane
            if len(planned.steps) > 1:  # Each host saw the others in the middle of their steps.
                seen.difference_update(control_plane)
        self.outdated = tuple(host for host in control_plane if host not in wanted)
        unseen = [host for host in wanted if host in self.state.host_records and host not in seen]
        self.pending_looks = {host: self._call(host, (), observes=True) for host in unseen}

    def _note(self, host: str, finding: Finding) -> None:
        if finding.severity == ERROR and host not in self.state.failures:
            self.state = replace(self.state, failures={**self.state.failures, host: finding})
        elif finding != self.state.failures.get(host):
            self.remarks[host] = (*self.remarks.get(host, ()), finding)

    def _see(self, replies: Mapping[str, Reply]) -> None:
        for host, reply in replies.items():
            if reply.unread:
                self._note(host, reply.unread)
        self.state = self.state.after_seeing(replies)

    def _finish_round(self, planned: Round, replies: Mapping[str, Reply]) -> None:
        if planned.is_last:  # A lock that could not be given up is taken over by the next run.
            self.is_over = True
            return
        outputs = {label: output for reply in replies.values() for label, output in reply.outputs.items()}
        self.state = prediction.with_round_remembered(self.state, planned, outputs)
        for host, reply in replies.items():
            for finding in reply.findings:
                self._note(host, finding)
        self._see(replies)
        self._plan_looks(planned, replies)

    def take_replies(self, replies: Mapping[str, Reply]) -> None:
        """Takes in the replies to this run's round or to its looks, and ignores those of other clusters' hosts."""
        if self.current:
            planned = self.current
            self.current = None
            self._finish_round(planned, {host: replies[host] for host in planned.steps if host in replies})
        elif self.pending_looks:
            self._see({host: replies[host] for host in self.pending_looks})
            self.pending_looks = {}
