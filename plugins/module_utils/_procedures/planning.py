"""Runs a procedure: its next round under the gates, or all its rounds on predicted states."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from .._codes import Code
from .._findings import Problem, problem
from . import changing, gates, prediction
from .state import Ending, Round, State

_ROUNDS_FOR_A_HOST = 100


class Procedure(Protocol):
    def next_round(self, state: State) -> Round | None:
        """From the observed state alone, so that any run can go on where another stopped. Raises a refusal."""

    def ending(self, state: State) -> Ending: ...


def next_round(procedure: Procedure, state: State) -> Round | None:
    planned = changing.recover(state) or procedure.next_round(state)
    refusal = planned and gates.refusal(state, planned)
    if refusal and refusal.code is Code.QUORUM_AT_RISK and state.taken and not state.is_predicted:
        return Round({}, awaits=refusal)  # it passed in the plan, so a member may only be slow
    if refusal:
        raise Problem(refusal)
    return planned


class Planned(NamedTuple):
    before: State
    round: Round


def plan(procedure: Procedure, state: State) -> Iterator[Planned]:
    """Every round to the end, as far as it can be foreseen."""
    for _round in range(_ROUNDS_FOR_A_HOST * (1 + len(state.cluster.masters) + len(state.cluster.etcd_hosts))):
        planned = next_round(procedure, state)
        if not planned:
            return
        yield Planned(state, planned)
        state = prediction.after(state, planned)
    raise problem(
        Code.REPAIR_FAILED, "the plan", "It does not come to an end.", "Report this, with the preflight's output."
    )
