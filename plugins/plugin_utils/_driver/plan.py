"""What a run will do, worked out before its first change. A refusal anywhere in the plan stops the run there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._findings import listed
from ...module_utils._model.archive_steps import PutBackFiles, StopControlPlane
from ...module_utils._model.control_plane_steps import Dismantle, StopServing
from ...module_utils._model.steps import ONLY_READ, Restart, RestartReaders, RestartWorkloads, Write
from .._procedures import changing, gates, planning, prediction, repetition, wording
from .._procedures.base import Procedure
from .._procedures.state import Round, State

Say = Callable[[str], None]
_STOP_COMPONENTS = (StopServing, Dismantle, StopControlPlane, PutBackFiles, RestartWorkloads)


class Outline(NamedTuple):
    """What a planned round and the real one have in common."""

    phase: str
    kinds_of_steps: tuple[str, ...]
    first_host: str
    has_restart: bool


def outline_of(planned: Round) -> Outline:
    kinds = {type(step) for steps in planned.steps.values() for step in steps}
    names = tuple(sorted(kind.__name__ for kind in kinds))
    return Outline(planned.phase, names, min(planned.steps, default=""), has_restart=Restart in kinds)


@dataclass
class Plan:
    changed: tuple[str, ...] = ()
    """The hosts that have any step to take."""
    written: tuple[str, ...] = ()
    """The hosts whose files change."""
    outlines: tuple[Outline, ...] = ()
    """One for each step that the operator will see."""


def _restarts_in_words(components_by_host: Mapping[str, set[str]]) -> str:
    hosts_by_components: dict[tuple[str, ...], list[str]] = {}
    for host, components in components_by_host.items():
        if components:
            hosts_by_components.setdefault(changing.in_order(components), []).append(host)
    parts = [f"{listed(components)} on {listed(hosts, 4)}" for components, hosts in hosts_by_components.items()]
    return f"restarts {listed(parts, 6, '; ')}" if parts else "restarts nothing"


@dataclass
class _Draft:
    """Collects a plan, round by round."""

    changed: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    outlines: list[Outline] = field(default_factory=list)
    restarts_by_phase: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    stops_components: bool = False
    """Whether a step stops a component, or leads to a restart that the plan cannot show."""

    def add(self, state: State, planned: Round) -> None:
        self.notices += [gates.warning(state, planned), *planned.notices]
        if planned.steps:
            self.outlines.append(outline_of(planned))
        restarts = self.restarts_by_phase.setdefault(planned.phase, {})
        for host, components in gates.restarts_in(planned):
            restarts.setdefault(host, set()).update(components)
        for host, steps in planned.steps.items():
            if not isinstance(steps[0], ONLY_READ):
                self.changed.add(host)
            if isinstance(steps[0], Write):
                self.written.add(host)
            for step in steps:
                self.stops_components |= isinstance(step, _STOP_COMPONENTS)
                if isinstance(step, RestartReaders):
                    for _subject, workloads in step.workloads:
                        restarts.setdefault("their nodes", set()).update(workloads)

    def lines(self) -> Iterator[str]:
        if self.outlines:
            count = len(self.outlines)
            yield f"The plan has {count} {'step' if count == 1 else 'steps'}."
            with_restarts = {phase: restarts for phase, restarts in self.restarts_by_phase.items() if restarts}
            if not with_restarts and not self.stops_components:
                with_restarts = {"": {}}
            for phase, restarts in with_restarts.items():
                subject = f"The phase {phase}" if phase else "The plan"
                yield f"{subject} {_restarts_in_words(restarts)}."
        yield from dict.fromkeys(filter(None, self.notices))


def make(goal: Procedure, state: State, say: Say, *, in_full: bool) -> tuple[Plan, State]:
    """Tells the operator of the plan. Returns it, with the state that it would leave."""
    draft = _Draft()
    details: list[str] = []
    rounds_planned = 0
    while planned := planning.next_round(goal, state):
        repetition.require_an_end(state, rounds_planned)
        rounds_planned += 1
        draft.add(state, planned)
        if in_full:
            details += wording.details(planned)
        state = prediction.after(state, planned)
    for line in (*draft.lines(), *details):
        say(line)
    return Plan(tuple(sorted(draft.changed)), tuple(sorted(draft.written)), tuple(draft.outlines)), state
