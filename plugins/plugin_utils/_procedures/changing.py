"""How every change to files is made: a host whose turn it is writes, restarts, and then confirms or restores."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ...module_utils._model.components import API_SERVER, COMPONENTS, CONTROLLERS, ETCDS, KUBELET, Loading, Role
from ...module_utils._model.records import WRITING
from ...module_utils._model.snapshot import HostSnapshot
from ...module_utils._model.steps import (
    Confirm,
    Edit,
    MakeKey,
    MoveFlags,
    NewKubeconfig,
    PutBack,
    Reissue,
    Restart,
    Restore,
    SetBundle,
    SetChain,
    SetFlag,
    Sign,
    Step,
    Sweep,
    Write,
)
from ...module_utils._x509.issuing import public_key_of
from . import delivery, gates, issuer, signing, turns
from .state import Round, State, round_of

_AnyEdit = TypeVar("_AnyEdit", bound=Edit)
_Taken = TypeVar("_Taken")


def in_order(components: Iterable[str]) -> tuple[str, ...]:
    """Sorts components into the order of their restarts. Other static pods come last, by name."""
    ranks = {name: rank for rank, name in enumerate(COMPONENTS)}
    return tuple(sorted(set(components), key=lambda name: (ranks.get(name, len(ranks)), name)))


def users_of(host: HostSnapshot, paths: Collection[str]) -> set[str]:
    """Returns the components that must restart to load these files."""
    components = set()
    for use in host.uses:
        if use.loading is not Loading.AT_ONCE and use.location.path in paths:
            components.add(use.component)
    for service in host.services:
        # A static pod that is already down is someone else's fault, and must not fail the host.
        if service.pid and service.component in host.pod_files:
            pod_paths = host.pod_files[service.component].values()
            if any(path in paths for path in pod_paths):
                components.add(service.component)
    if host.encryption and host.encryption.path in paths:
        components.add(API_SERVER)
    for kubeconfig in host.kubeconfigs:
        if kubeconfig.path in paths:
            components.update(kubeconfig.components)
    components.discard("")  # A kubeconfig that people use has no component.
    return components


def _paths_to_reload(edits: Sequence[Edit]) -> set[str]:
    """A new chain or a new order of CAs is worth no restart, and an undo names its restarts itself."""
    paths = set()
    for edit in edits:
        if isinstance(edit, (SetChain, PutBack)):
            continue
        if isinstance(edit, SetBundle) and edit.is_reordering:
            continue
        paths.add(edit.location.path)
    return paths


def _servers_down(state: State, name: str) -> set[str]:
    down = set()
    api_server = state.cluster.hosts[name].api_server
    if api_server and api_server.listener and api_server.listener.failure:
        down.add(API_SERVER)
    for component, quorum in state.quorums.items():
        if name in quorum.members and quorum.members[name].is_healthy is False:
            down.add(component)
    return down


def _users_of_lost_files(host: HostSnapshot, edits: Sequence[Edit]) -> set[str]:
    """No component reloads a file that was lost. Its container may even have a folder mounted that no longer exists."""
    paths = _paths_to_reload(edits)
    if paths.isdisjoint(host.lost_files) and not any(pair.key.path in host.lost_files for pair in host.pairs):
        return set()
    components = set()
    for use in host.uses:
        signer = host.ca_file(use.location) if use.role is Role.SIGNS else None
        if use.location.path in paths or (signer and signer.key_path in paths):
            components.add(use.component)
    components.update(edit.component for edit in edits if isinstance(edit, NewKubeconfig))
    if host.kubelet and host.kubelet.kubeconfig in paths:
        components.add(KUBELET)
    components.discard("")
    return components


def _restarts_for(state: State, name: str, edits: Sequence[Edit]) -> set[str]:
    host = state.cluster.hosts[name]
    paths = _paths_to_reload(edits)
    components = users_of(host, paths) | _users_of_lost_files(host, edits)
    # A server that is down reloads nothing, and may be minutes from its next try.
    down = _servers_down(state, name)
    for use in host.uses:
        if use.component in down and use.location.path in paths:
            components.add(use.component)
    for edit in edits:
        if isinstance(edit, MoveFlags):
            components.add(CONTROLLERS)
        elif isinstance(edit, SetFlag):
            components.add(API_SERVER)
    return components


def _key_label(host: str, edit: Reissue) -> str:
    return f"{host}: {edit.label}"


def _certificate_label(host: str, edit: Reissue) -> str:
    return f"signed {_key_label(host, edit)}"


def signing_round(state: State, wanted: Mapping[str, Sequence[Edit]]) -> Round | None:
    """Returns the next round towards the certificates that another host must sign.

    A key is made on the host that will use it, and only its public half goes to the host that has the CA's key.
    """
    signing.require_allowed(state, wanted)
    key_steps: list[tuple[str, Step]] = []
    sign_steps: list[tuple[str, Step]] = []
    for host, edits in wanted.items():
        for edit in edits:
            if not isinstance(edit, Reissue) or edit.issuer.host in (host, ""):
                continue
            key_label = _key_label(host, edit)
            certificate_label = _certificate_label(host, edit)
            if key_label not in state.outputs:
                make_key = MakeKey(key_label, public_key_of(edit.order.template), edit.order.key_type)
                key_steps.append((host, make_key))
            elif certificate_label not in state.outputs:
                sign = Sign(certificate_label, edit.order, state.outputs[key_label], edit.issuer, host)
                sign_steps.append((edit.issuer.host, sign))
    return round_of(key_steps or sign_steps)


def with_certificate(state: State, host: str, edit: _AnyEdit) -> _AnyEdit:
    """Returns the edit with the certificate that another host or the issuer has signed for it, if it needs one."""
    if not isinstance(edit, Reissue):
        return edit
    if edit.issuer.host:
        leaf = state.outputs.get(_certificate_label(host, edit))
    else:
        leaf = issuer.leaf_for(state, host, edit)
    return replace(edit, signed=leaf)


def _write_step(state: State, name: str, edits: Sequence[Edit], more_restarts: Collection[str]) -> Write:
    signed_edits = tuple(delivery.with_file(state, name, with_certificate(state, name, edit)) for edit in edits)
    restart = _restarts_for(state, name, signed_edits).union(more_restarts)
    return Write(
        edits=signed_edits,
        restart=in_order(restart),
        was_running=in_order(turns.working_components(state, name)),
        is_in_wave=turns.is_working_worker(state, name),
    )


def write(
    state: State, edits: Mapping[str, Sequence[Edit]], restarts: Mapping[str, Collection[str]] | None = None
) -> Round | None:
    """Returns the next round towards these edits. `restarts` are made besides those that the edits need."""
    restarts = restarts or {}
    with_work = {name for name in state.batch if edits.get(name) or restarts.get(name)}
    turn = turns.whose_turn(state, with_work.difference(state.failures))
    if not turn:
        return None
    edits_in_turn = {name: edits.get(name, ()) for name in turn}
    if signatures := signing_round(state, edits_in_turn):
        return signatures
    if sealing := delivery.files_round(state, edits_in_turn):
        return sealing
    return round_of((name, _write_step(state, name, edits_in_turn[name], restarts.get(name, ()))) for name in turn)


def recover(state: State) -> Round | None:
    """Clears up after a run that was killed while it wrote."""
    steps: list[tuple[str, Step]] = []
    for name in state.present:
        if name in state.failures:
            continue
        records = state.host_records[name]
        if records.leftovers:
            steps.append((name, Sweep(records.leftovers)))
        if records.unfinished and records.unfinished.phase == WRITING:
            steps.append((name, Restore(is_half_written=True)))
    return round_of(steps)


def _taken_since_last_write(state: State, name: str, kind: type[_Taken]) -> Iterator[_Taken]:
    """Yields the host's steps of that kind, the latest first. A restore counts as a write."""
    for step in reversed(state.taken.get(name, ())):
        if isinstance(step, (Write, Restore)):
            return
        if isinstance(step, kind):
            yield step


def _not_yet_restarted(state: State, name: str) -> tuple[str, ...]:
    """Where only etcd can show that the API server may restart, and etcd does not answer, that restarts first."""
    records = state.host_records[name]
    if not state.restarts or not records.unfinished:
        return ()
    restarted = {component for step in _taken_since_last_write(state, name, Restart) for component in step.components}
    due = []
    for component in records.unfinished.restart:
        service = state.cluster.hosts[name].service(component)
        if component not in restarted and (not service or (service.started or 0) <= records.written_at):
            due.append(component)
    members = [component for component in due if component in ETCDS]
    if members and API_SERVER in due and gates.needs_etcd_before_a_restart(state, name):
        return tuple(members)
    return tuple(due)


def _can_come_up(state: State, name: str) -> bool:
    """While the cluster is down, only a run that has the whole control plane in its batch can bring that back."""
    if not state.is_down:
        return True
    control_plane = (*state.cluster.api_server_hosts, *state.cluster.etcd_hosts)
    return state.cluster.is_control_plane(name) and all(host in state.batch for host in control_plane)


def _confirm_step(state: State, name: str) -> Confirm:
    unfinished = state.host_records[name].unfinished
    restarted = unfinished.restart if unfinished and state.restarts else ()
    return Confirm(restarted, _can_come_up(state, name))


def was_restored(state: State, name: str) -> bool:
    """Whether this run has put the host's old files back after a failure."""
    return any(isinstance(step, Restore) and not step.is_half_written for step in state.taken.get(name, ()))


def settle(state: State) -> Round | None:
    """Carries written hosts through their restarts, or back to their old files if they have failed."""
    unfinished = [name for name in state.present if state.host_records[name].unfinished]
    failed = [name for name in unfinished if name in state.failures]
    to_restore = [name for name in failed if not was_restored(state, name)]
    if to_restore:
        return round_of((name, Restore(is_half_written=False)) for name in to_restore)

    # A host that has failed gets one try on its old files. After a failure in the control plane, no other host begins.
    waiting = [name for name in failed if not list(_taken_since_last_write(state, name, Confirm))]
    if not waiting and not state.has_control_plane_failure:
        waiting = [name for name in unfinished if name not in state.failures]
    restarts_due = {name: _not_yet_restarted(state, name) for name in waiting}
    turn = turns.whose_turn(state, waiting, restarts_due)
    to_restart = [name for name in turn if restarts_due[name]]
    if to_restart:
        return round_of((name, Restart(restarts_due[name])) for name in to_restart)
    return round_of((name, _confirm_step(state, name)) for name in turn)
