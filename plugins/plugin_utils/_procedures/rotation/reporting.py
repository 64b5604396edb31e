"""Says where a rotation stands, for cert_rotate_status and for the operator."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from ....module_utils import _commands
from ....module_utils._codes import NETWORK_CODES, Code
from ....module_utils._distributions.catalog import distribution_of
from ....module_utils._findings import WARNING, Finding, errors_in, listed
from ....module_utils._location import STATE
from ....module_utils._model.records import Phase, Rotation
from ..state import State
from . import blockers, encryption_notes
from .catalog import authorities_of
from .request import RotationRequest

_HEALTH_CODES = (*NETWORK_CODES, Code.ETCD_UNHEALTHY)
"""These are shown as warnings. Each restart has been proved, so one slow answer at the end does not undo a phase."""


def faults_left(state: State, rotation: Rotation | None, ignored: Collection[str]) -> dict[str, tuple[Finding, ...]]:
    """Returns what the hosts show against calling the phase complete, whatever the record says."""
    if state.is_predicted and state.has_changed_anything:
        return {}
    errors = [(name, finding) for name, findings in state.findings.items() for finding in errors_in(findings)]
    if rotation and rotation.is_finished:
        for authority in authorities_of(rotation):
            errors += authority.relapses(state, rotation)
    of_others = state.judgement.of_others
    faults: dict[str, tuple[Finding, ...]] = {}
    for name, finding in errors:
        if finding.code in ignored or name in state.cluster.unread:
            continue
        reporter = name if name in state.batch else state.batch[0]
        is_harmless = finding.code in _HEALTH_CODES or (name, finding) in of_others
        fault = finding.softened(WARNING) if is_harmless else finding
        faults[reporter] = (*faults.get(reporter, ()), fault)
    return faults


def has_errors(faults: Mapping[str, tuple[Finding, ...]]) -> bool:
    return any(errors_in(findings) for findings in faults.values())


def status(state: State, rotation: Rotation, request: RotationRequest) -> dict[str, dict[str, object]]:
    faults = faults_left(state, rotation, request.ignored_codes)
    # To the operator, `revert` is a rollback that is not yet complete.
    is_reverting = rotation.phase is Phase.REVERT
    phase = Phase.ROLLBACK if is_reverting else rotation.phase
    is_complete = rotation.is_reached and not is_reverting and not has_errors(faults)
    found = blockers.by_authority(state, rotation, request) if rotation.phase is Phase.SWITCH else {}
    by_name: dict[str, dict[str, object]] = {}
    for authority in authorities_of(rotation):
        old, new = authority.fingerprints(rotation)
        by_name[authority.name] = {
            "phase": str(phase),
            "is_complete": is_complete,
            "old": old,
            "new": new,
            "blockers": [blocker.description for blocker in found.get(authority.name, ())],
        }
    return by_name


def old_keys(state: State, rotation: Rotation | None) -> str:
    """Says whether the old keys still work. The text follows the label "Old keys:", which is its subject."""
    if not rotation:
        return "They still work, a leaked one too. The rotation has not begun."
    if rotation.phase is not Phase.RETIRE:
        return f"They still work, a leaked one too. The rotation {rotation.id} is in its {rotation.phase} phase."
    trusting_hosts = []
    for name, findings in state.findings.items():
        if any(finding.code is Code.RETIRED_AUTHORITY for finding in findings):
            trusting_hosts.append(name)
    if trusting_hosts:
        return f"They work again on {listed(trusting_hosts)}, a leaked one too."
    if rotation.is_finished:
        return "They no longer work."
    return "They may still work, a leaked one too, until retire has reached every host."


def notes(state: State, rotation: Rotation, request: RotationRequest) -> Iterator[str]:
    """Yields what the operator reads once the phase is complete."""
    phase = rotation.phase
    authorities = authorities_of(rotation)
    yield f"{rotation.id}: {phase} is complete for {listed(rotation.names)}."
    if phase is Phase.SWITCH:
        yield "The old authorities still work. Run this again with cert_rotate_until set to retire, or to rollback."
        installers = [distribution_of(host) for host in state.cluster.api_server_hosts.values()]
        for name in dict.fromkeys(installer.name for installer in installers if installer.replaces_a_ca_without_key):
            yield f"Do not run {name} before that, since it would write its own manifests."
        if found := blockers.of_retire(state, rotation, request):
            yield "These still depend on the old authorities:"
            yield from (f"  {line}" for line in blockers.in_lines(found))
    for authority in authorities:
        yield from authority.notes(state, rotation)
    if phase is Phase.RETIRE and not rotation.encryption:
        yield from encryption_notes.of_keys_not_dropped(state)
    if phase in (Phase.RETIRE, Phase.ROLLBACK):
        hosts = listed(name for name in state.present if state.host_records[name].backups)
        yield f"Keys that are out of use remain in {STATE}/backups on {hosts}, and in any backup of your own. The repair's prune_backups removes ours."
    if left_behind := [name for name in request.absent if name not in state.host_records]:
        yield f"Left behind: {listed(left_behind, len(left_behind))}."
        if any(authority.is_held_by_workers for authority in authorities):
            yield f"When they are back, run: {_commands.adopt(left_behind)}"
