"""Clears the blockers that the operator has allowed us to clear: it replaces pods, and makes token Secrets anew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._findings import Problem
from ....module_utils._model.records import Rotation
from ....module_utils._model.steps import Evict, UpdateCopy
from .. import copies
from ..state import Round, State
from . import blockers, token_key
from .authority import Blocker, blocked
from .request import RotationRequest
from .rounds import as_administrator


def refusal(state: State, phase: str, side: str, found: Sequence[Blocker], request: RotationRequest) -> Problem:
    """`side` names the keys that the phase would take out, "old" or "new"."""
    finding = blocked(phase, f"These still depend on the {side} keys:", blockers.fix_for(state, found, request)).finding
    return Problem(replace(finding, items=tuple(blockers.in_lines(found))))


def _renew_tokens(state: State, rotation: Rotation, found: Sequence[Blocker]) -> Round | None:
    """Tokens are renewed as late as possible, since the old token stops working at once."""
    secrets = token_key.secrets_signed_by(state.outputs[copies.CENSUS], rotation.old_token_keys, rotation.switched_at)
    blocking_copies = {blocker.subject for blocker in found if blocker.is_copy}
    subjects = blocking_copies & {f"Secret/{secret.name}" for secret in secrets}
    renewals = [UpdateCopy(subject, renews_token=True) for subject in sorted(subjects)]
    taken = set(state.all_taken(UpdateCopy))
    due = [step for step in renewals if step not in taken]
    if not due:
        return None
    planned = as_administrator(state, *due)
    if not planned.steps:
        return planned  # This round waits for a host that can use the API.
    administrator = next(iter(planned.steps))
    renewed = [holder for holder in copies.stored_in(state).holders if holder.subject in subjects]
    return copies.with_restarts(planned, administrator, renewed)


def _may_evict(blocker: Blocker, request: RotationRequest) -> bool:
    return request.restarts_pods or (blocker.is_copy and request.carrying.updates_copies)


def evict_pods(state: State, found: Sequence[Blocker], request: RotationRequest) -> Round | None:
    """Returns None if this run has already tried every pod that it may evict."""
    pods = dict.fromkeys(blocker.pod for blocker in found if blocker.pod and _may_evict(blocker, request))
    tried = {pod for step in state.all_taken(Evict) for pod in step.pods}
    if tried.issuperset(pods):
        return None
    return as_administrator(state, Evict(tuple(pods)))


def next_round(state: State, rotation: Rotation, found: Sequence[Blocker], request: RotationRequest) -> Round:
    """Returns the next round towards `retire`, or raises if nothing is left that we may do."""
    if eviction := evict_pods(state, found, request):
        return eviction
    # An old token is worth giving up only if `retire` can then follow.
    are_only_copies_left = all(blocker.is_copy and not blocker.reissue_entry for blocker in found)
    if request.carrying.updates_copies and are_only_copies_left:
        renewal = _renew_tokens(state, rotation, found)
        if renewal:
            return renewal
    raise refusal(state, "retire", "old", found, request)
