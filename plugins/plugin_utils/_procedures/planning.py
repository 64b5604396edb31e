"""Asks a procedure for its next round, and puts that round through the gates."""

from __future__ import annotations

from ...module_utils._codes import Code
from ...module_utils._findings import Problem
from ...module_utils._model.steps import Restart, Write
from . import changing, gates, prediction, repetition
from .base import Procedure
from .state import Round, State

_WORTH_WAITING_FOR = (Code.QUORUM_AT_RISK, Code.ENCRYPTION_KEY_MISSING)
"""The refusals that may end by themselves in the middle of a run."""


def next_round(procedure: Procedure, state: State) -> Round | None:
    planned = changing.recover(state) or procedure.next_round(state)
    if not planned:
        return None
    repetition.require_progress(state, planned)
    refusal = gates.refusal(state, planned)
    if not refusal:
        return _with_following_steps(state, planned)
    is_under_way = bool(state.taken) and not state.is_predicted
    if is_under_way and refusal.code in _WORTH_WAITING_FOR:
        # The gate let this round through in the plan, so a member may only be slow.
        return Round({}, awaits=refusal)
    raise Problem(refusal)


def _with_following_steps(state: State, planned: Round) -> Round:
    """Adds the restart and the confirmation that follow a write on the same hosts, since each round costs seconds."""
    if state.is_down or state.restarts_by_tasks:
        return planned
    steps = [step for _name, step in planned.each_step()]
    if not steps or not all(isinstance(step, (Write, Restart)) for step in steps):
        return planned
    after = prediction.after(state, planned)
    following = changing.settle(after)
    if not following or following.steps.keys() != planned.steps.keys():
        return planned
    if gates.refusal(after, following):
        return planned
    following = _with_following_steps(after, following)
    joined = {name: host_steps + following.steps[name] for name, host_steps in planned.steps.items()}
    return planned._replace(steps=joined)
