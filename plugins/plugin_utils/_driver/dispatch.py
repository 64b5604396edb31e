"""Spreads the driver's work over the role's tasks.

One task makes calls in turn, each item of its loop on the host that the item before chose. Calls that must go side by
side, or that are many, go to a task of the callers: as many hosts as there are forks, each with a share to delegate.
The other hosts are in neither task, so a round costs nothing for a host that has no part in it.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils._codes import Code
from ...module_utils._findings import problem
from ...module_utils._model import (
    archive,
    archive_steps,
    calls,
    census,
    cluster,
    codec,
    control_plane_steps,
    host_records,
    records,
    steps,
)
from ...module_utils._model.calls import Call
from ...module_utils._x509 import issuing
from .._procedures import state, wording
from .._procedures.state import Round
from . import cluster_run, goals, handovers, issuers, plan, replies, transfers
from .cluster_run import ClusterRun
from .driver import Calls, Driver, Voice
from .handovers import Handover, HandoverKind
from .run_folder import Job, RunFolder

_MOST_CALLS_IN_TURN = 4
_LONGEST_PAUSE_BEFORE_A_CALL = 5
"""A longer pause takes items of its own, so that it does not count against a call's task timeout."""
_STEPS_THAT_WAIT = (
    steps.Restart,
    steps.Confirm,
    steps.Restore,
    archive_steps.ReceivePart,
    archive_steps.StopControlPlane,
)
"""Hosts that take these in one round may wait for each other, as etcd's members do, or take long."""
_MOST_RESTARTS_IN_AN_INCLUDE = 8
_MOST_TURNS_IN_AN_INCLUDE = 16


def _must_go_side_by_side(by_host: Mapping[str, Call]) -> bool:
    waiting = [call for call in by_host.values() if any(isinstance(step, _STEPS_THAT_WAIT) for step in call.steps)]
    return len(waiting) > 1 or len(by_host) > _MOST_CALLS_IN_TURN


def _label_of(run: ClusterRun, call: Call) -> str:
    if not call.steps:
        return "read"
    if isinstance(call.steps[0], steps.Release):
        return "unlock"
    return f"step {run.progress.position}" if run.progress.done else "prepare"


@dataclass
class Dispatcher:
    """All that one run of the role remembers between its tasks."""

    run_id: str
    runs: tuple[ClusterRun, ...]
    module_options: Mapping[str, Mapping[str, Any]]
    """Each host's own options for the module _pki_host."""
    callers: tuple[str, ...]
    issued: Calls | None = None
    """The calls whose replies the driver has not yet got."""
    queue: tuple[str, ...] = ()
    """The hosts that are still to be called in turn."""
    handover: Handover | None = None
    handovers_made: int = 0
    turns_taken: int = 0
    is_deciding: bool = False
    """Stays true if Ansible ends a task in the middle of a decision."""
    unsaid: tuple[tuple[str, bool], ...] = ()
    """Lines for the operator, each with whether it is a detail. They wait until Ansible has printed the last call."""

    def say(self, line: str) -> None:
        self.unsaid += ((line, False),)

    def add_detail(self, line: str) -> None:
        self.unsaid += ((line, True),)

    def speak(self, voice: Voice) -> None:
        for line, is_detail in self.unsaid:
            if is_detail:
                voice.add_detail(line)
            else:
                voice.say(line)
        self.unsaid = ()

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.run_id)

    @property
    def driver(self) -> Driver:
        return Driver(self.runs, self, time.time)

    @property
    def is_over(self) -> bool:
        return all(run.is_over for run in self.runs)

    @property
    def seconds_to_wait(self) -> float:
        return max(0, self.issued.not_before - time.time()) if self.issued else 0

    def save(self) -> None:
        self.folder.path.mkdir(exist_ok=True)
        self.folder.state_file.write_text(codec.encode(self), encoding="utf-8")

    def _put_jobs(self, by_host: Mapping[str, Call]) -> None:
        for run in self.runs:
            for host in by_host.keys() & run.state.host_records.keys():
                call = by_host[host]
                description = wording.summary(Round({host: call.steps})) if call.steps else ""
                job = Job(
                    options={**self.module_options[host], "call": codec.encode(call)},
                    label=_label_of(run, call),
                    description=run.with_its_name(description or f"{host} to answer"),
                    position=run.progress.position if run.progress.done else "",
                    run_began=run.progress.began,
                    transfers=codec.encode([step for step in call.steps if isinstance(step, transfers.KINDS)]),
                )
                self.folder.put_job(host, job)

    def _give_replies_to_driver(self, issued: Calls, task_timeout: int) -> None:
        by_host = {}
        for host, call in issued.by_host.items():
            result = self.folder.take_result(host) or replies.lost_result(host, task_timeout)
            by_host[host] = replies.reply_of(host, result, took_steps=bool(call.steps))
        self.driver.take_replies(by_host)

    def _decide(self, task_timeout: int) -> None:
        if self.is_deciding:
            message = "Ansible ended a task while the next step was being decided. Its output above says why."
            fix = "If the task timed out, raise Ansible's task_timeout. Then run the same command again."
            raise problem(Code.REPAIR_FAILED, "the controller", message, fix)
        self.is_deciding = True
        if self.issued:
            self._give_replies_to_driver(self.issued, task_timeout)
        work = self.driver.next_work()
        self.issued = work if isinstance(work, Calls) else None
        if self.issued:
            self._put_jobs(self.issued.by_host)
            self.queue = tuple(self.issued.by_host)
        elif isinstance(work, Handover):
            self.handover = work
            self.handovers_made += 1
        self.is_deciding = False

    def _shares_of_callers(self) -> dict[str, list[str]]:
        shares: dict[str, list[str]] = {}
        for number, host in enumerate(self.queue):
            shares.setdefault(self.callers[number % len(self.callers)], []).append(host)
        return shares

    def _another_turn(self, shares: Mapping[str, list[str]]) -> dict[str, Any]:
        """A long run includes ever more turns at once, so that its includes nest only a few deep."""
        self.turns_taken += 1
        count = min(_MOST_TURNS_IN_AN_INCLUDE, 1 + self.turns_taken // 4)
        return {"shares": shares, "turns": count}

    def _directions_for(self, handover: Handover) -> dict[str, Any]:
        by_host: Mapping[str, Any] = handover.by_host
        count = 1
        if handover.kind is HandoverKind.RESTARTS:
            runs = [run for run in self.runs if run.state.restarts_by_tasks]
            restarts_ahead = sum(outline.has_restart for run in runs for outline in run.progress.ahead)
            count = min(_MOST_RESTARTS_IN_AN_INCLUDE, 1 + restarts_ahead)
        elif handover.kind is not HandoverKind.APPROVALS:
            by_host = {host: list(map(issuers.as_variable, requests)) for host, requests in by_host.items()}
        return {
            handover.kind.value: by_host,
            "issuer_tasks_file": handover.issuer_tasks,
            "handover_id": f"{self.run_id} {self.handovers_made}",
            "handovers": [handover.kind.value] * count,
        }

    def advance(self, *, items_left: int, task_timeout: int) -> dict[str, Any]:
        """Returns `next_host` for the loop's next item, which is empty during a wait, or else `next` for the role."""
        while not (self.queue or self.seconds_to_wait or self.handover or self.is_over):
            self._decide(task_timeout)
        if self.handover:
            return {"next": self._directions_for(self.handover)}
        if self.is_over:
            return {"next": {}}
        # The loop's last item makes no call, so that no task timeout can keep it from saying what comes next.
        if items_left <= 1:
            return {"next": self._another_turn({})}
        side_by_side = bool(self.issued and _must_go_side_by_side(self.issued.by_host))
        longest_pause = 0 if side_by_side or not self.queue else _LONGEST_PAUSE_BEFORE_A_CALL
        if self.seconds_to_wait > longest_pause or not self.queue:
            return {"next_host": ""}
        if side_by_side:
            shares = self._shares_of_callers()
            self.queue = ()
            return {"next": self._another_turn(shares)}
        next_host = self.queue[0]
        self.queue = self.queue[1:]
        return {"next_host": next_host}


decode = codec.Decoder(
    sys.modules[__name__], archive, archive_steps, calls, census, cluster, cluster_run, control_plane_steps, goals, handovers, host_records, issuing, plan,
    records, state, steps,
)  # fmt: skip
"""Reads an encoded dispatcher, or any part of one."""


@functools.cache
def dispatcher_of(run_id: str) -> Dispatcher:
    """The items of a loop share a process, and so one dispatcher. A task saves it when the task is done with it."""
    dispatcher: Dispatcher = decode(RunFolder(run_id).state_file.read_text(encoding="utf-8"))
    return dispatcher
