"""A round is refused if it would break a link, leave stored data unreadable, or restart what the cluster cannot spare."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...module_utils import _commands
from ...module_utils._checks import certificates, encryption, identity, links
from ...module_utils._codes import Code
from ...module_utils._findings import ERROR, Finding, error, listed
from ...module_utils._key_material.encryption_ids import shown
from ...module_utils._model.cluster import EXTENSION_AUTHENTICATION, ClusterSnapshot
from ...module_utils._model.components import API_SERVER, ETCDS, KUBELET, Channel
from ...module_utils._model.snapshot import HostSnapshot
from ...module_utils._model.steps import Publish, ReplaceAddress, Restart, Step, Write
from . import prediction
from .archive import earlier_runs
from .state import Round, State

_BRING_BACK = "Bring the others back first. If one is gone for good, remove it from etcd and from the inventory."


def restarts_in(planned: Round) -> list[tuple[str, tuple[str, ...]]]:
    """Returns each restart of the round, as its host and its components."""
    return [(name, step.components) for name, step in planned.each_step() if isinstance(step, Restart)]


def _hosts_restarting(planned: Round, component: str) -> list[str]:
    return [name for name, components in restarts_in(planned) if component in components]


def _is_lost(state: State, end: links.End) -> bool:
    host = state.cluster.hosts.get(end.host)
    return host is not None and end.location.path in host.lost_files


def _newly_broken_link(state: State, planned: Round, after: ClusterSnapshot) -> Finding | None:
    broken_after = links.broken(after)
    if not broken_after:
        return None
    edits = [edit for host_edits in planned.edits.values() for edit in host_edits]
    former_addresses = tuple(f" {edit.old}" for edit in edits if isinstance(edit, ReplaceAddress))
    publishes = any(isinstance(step, Publish) for _name, step in planned.each_step())
    broken_now = links.broken(state.cluster)
    broken_now_by_host = {(channel, presenter.host, verifier) for channel, presenter, verifier in broken_now}
    for (channel, presenter, verifier), reason in broken_after.items():
        if (channel, presenter, verifier) in broken_now:
            continue
        if reason.endswith(former_addresses):  # Nothing answers at such an address, so its clients lose nothing.
            continue
        if verifier.location.path == EXTENSION_AUTHENTICATION and not publishes:
            continue  # An API server adds its own CAs to that ConfigMap as soon as it has loaded them.
        if _is_lost(state, presenter) or _is_lost(state, verifier):
            continue
        # A kubeconfig that gives up a bad certificate for another bad one has lost nothing.
        is_used_now = any(use.location == presenter.location for use in state.cluster.hosts[presenter.host].uses)
        if not is_used_now and (channel, presenter.host, verifier) in broken_now_by_host:
            continue
        message = (
            f"The next step was refused. After it, {verifier.location} on {verifier.host} "
            f"would not accept this file on {presenter.host}: {reason}."
        )
        fix = f"First fix what this finds: {_commands.playbook('preflight')}"
        return error(Code.UNTRUSTED, str(presenter.location), message, fix)
    return None


def _new_signer_bundle(state: State, planned: Round, after: ClusterSnapshot) -> Finding | None:
    for name in planned.steps:
        count_now = len(certificates.signer_bundles(state.cluster.hosts[name]))
        added = certificates.signer_bundles(after.hosts[name])[count_now:]
        if added:
            message = "The next step was refused, since it would put several certificates in the signer's file."
            fix = "Give the signer a file of its own first."
            return error(Code.SIGNER_BUNDLE, str(added[0].location), message, fix)
    return None


def _quorum_at_risk(state: State, component: str, hosts: list[str]) -> Finding | None:
    quorum = state.quorums[component]
    if len(quorum.members) < 2 or quorum.can_spare(hosts):
        return None
    unknown = [name for name, member in quorum.members.items() if member.is_healthy is None]
    if state.is_predicted and state.is_down and any(name in state.host_records for name in unknown):
        # An expired client certificate hides the members' health. The gate asks again once that is renewed.
        return None
    subject = f"{component} on {listed(hosts)}"
    if not quorum.down and not unknown:
        message = f"{component} would have to restart, and its quorum needs all {len(quorum.members)} members."
        return error(Code.QUORUM_AT_RISK, subject, message, "Add a third member, or remove one, and run this again.")
    message = f"{component} would have to restart. {quorum}"
    if quorum.down:
        message += f" Not healthy: {listed(quorum.down)}."
    if unknown:
        message += f" Health unknown: {listed(unknown)}."
    return error(Code.QUORUM_AT_RISK, subject, message, _BRING_BACK)


def _last_api_server(state: State, hosts: list[str]) -> Finding | None:
    others = [name for name in state.cluster.expected_api_server_hosts if name not in hosts]
    working = set(state.working_api_server_hosts)
    if not others or not working or not working.issubset(hosts):
        return None
    message = f"This API server would have to restart, and is the last that works. Not working: {listed(others)}."
    return error(Code.QUORUM_AT_RISK, f"{API_SERVER} on {listed(hosts)}", message, _BRING_BACK)


def _cannot_spare(state: State, planned: Round) -> Finding | None:
    for component in ETCDS:
        if finding := _quorum_at_risk(state, component, _hosts_restarting(planned, component)):
            return finding
    return _last_api_server(state, _hosts_restarting(planned, API_SERVER))


def _unreadable_data(name: str, host: HostSnapshot, peers: Iterable[HostSnapshot]) -> Finding | None:
    """Returns why this host's API server must not be restarted with these files."""
    if missing := encryption.missing_key(host, peers):
        return replace(missing, message=f"The API server on {name} was not restarted. {missing.message}")
    if host.encryption and host.encryption.is_broken:
        message = f"This file cannot be read on {name}, so that API server was not restarted: it would not start again."
        fix = "Restore the file from another control-plane node."
        return error(Code.ENCRYPTION_KEY_MISSING, host.encryption.path, message, fix)
    return None


def _needed_keys_unknown(name: str, host: HostSnapshot, cause: str) -> Finding:
    """Returns the refusal for a host from which etcd could not be read, so that any key may still be needed."""
    message, fix = encryption.why_unread(host)
    path = host.encryption.path if host.encryption else ""
    return error(Code.ENCRYPTION_KEY_MISSING, f"{path} on {name}", f"{cause}. {message}", fix)


def _dropped_key(name: str, host: HostSnapshot, host_after: HostSnapshot) -> Finding | None:
    old = host.encryption
    new = host_after.encryption
    if not old or not new or old.is_broken:
        return None
    for resource in {*old.keys, *new.keys}:
        writer = old.writer_of(resource)
        if writer not in new.keys_for(resource):  # The API server may write with that key until it has restarted.
            message = f"The next step was refused. On {name} it would drop {shown(writer)}, which writes {resource}."
            return error(Code.ENCRYPTION_KEY_MISSING, old.path, message, "Use cert_rotate to replace a key.")
        dropped = set(old.keys_for(resource)).difference(new.keys_for(resource))
        if dropped and host.stored is None:
            return _needed_keys_unknown(name, host, "The next step would drop a key")
    return None


def _data_at_risk_by_write(state: State, planned: Round, after: ClusterSnapshot) -> Finding | None:
    for name, step in planned.each_step():
        if not isinstance(step, Write) or API_SERVER not in step.restart:
            continue
        if finding := _unreadable_data(name, after.hosts[name], after.api_server_hosts.values()):
            return finding
        if finding := _dropped_key(name, state.cluster.hosts[name], after.hosts[name]):
            return finding
    return None


def _has_unloaded_encryption_file(host: HostSnapshot) -> bool:
    service = host.service(API_SERVER)
    if not service or not service.pid:
        return False
    path = host.encryption.path if host.encryption else ""
    return (service.started or 0) < host.written.get(path, 0)


def _has_proven_twin(state: State, name: str) -> bool:
    """Whether another API server works with the same encryption keys, and has seen that they open all that etcd holds."""
    own = state.cluster.hosts[name].encryption
    for other in state.working_api_server_hosts:
        peer = state.cluster.hosts[other]
        has_same_keys = own and peer.encryption and peer.encryption.keys == own.keys
        if has_same_keys and peer.stored is not None and not encryption.unreadable_data(peer):
            return True
    return False


def needs_etcd_before_a_restart(state: State, name: str) -> bool:
    """Whether the API server would load other encryption keys, and nothing shows yet that they decrypt etcd's data."""
    host = state.cluster.hosts[name]
    return host.stored is None and _has_unloaded_encryption_file(host) and not _has_proven_twin(state, name)


def _data_at_risk_by_restart(state: State, planned: Round) -> Finding | None:
    for name in _hosts_restarting(planned, API_SERVER):
        host = state.cluster.hosts[name]
        if finding := _unreadable_data(name, host, state.cluster.api_server_hosts.values()):
            return finding
        if state.is_predicted and state.is_down:
            # An expired client certificate hides etcd from a plan. The gate asks again once that is renewed.
            continue
        if needs_etcd_before_a_restart(state, name):
            cause = "This file has changed since the API server started, so that was not restarted"
            return _needed_keys_unknown(name, host, cause)
    return None


def _codes_that_forbid_restarts(state: State, name: str, steps: Iterable[Step]) -> set[Code]:
    components: set[str] = set()
    for step in steps:
        if isinstance(step, Write):
            components.update(step.restart)
        elif isinstance(step, Restart):
            components.update(step.components)
    codes = set()
    if components - {KUBELET}:
        codes.add(Code.DUPLICATE_MANIFEST)
    if KUBELET in components and name not in state.renamed and identity.former_name(state.cluster.hosts[name]):
        codes.update((Code.HOST_RENAMED, Code.WRONG_IDENTITY))
    return codes


def _unfit_to_restart(state: State, planned: Round) -> Finding | None:
    """Refuses a restart that would bring up something we have not judged: a second manifest's pod, or a renamed node."""
    for name, steps in planned.steps.items():
        codes = _codes_that_forbid_restarts(state, name, steps)
        if not codes:
            continue
        for finding in state.findings.get(name, ()):
            if finding.code in codes and finding.severity == ERROR:
                return replace(finding, message=f"Nothing was restarted on {name}. {finding.message}")
    return None


def _restart_of_half_restored_etcd(state: State, planned: Round) -> Finding | None:
    members = state.cluster.etcd_hosts
    if any(name in members and isinstance(step, (Write, Restart)) for name, step in planned.each_step()):
        return earlier_runs.half_restored(state, members)
    return None


def _lost_files_of(host: HostSnapshot, component: str) -> list[str]:
    needed = [host.encryption.path] if component == API_SERVER and host.encryption else []
    for use in host.uses:
        if use.component == component and use.channel is not Channel.KUBELET_SERVER:
            needed += (use.location.path, use.key_path)
    return [path for path in dict.fromkeys(needed) if path in host.lost_files]


def _restart_without_a_file(planned: Round, after: ClusterSnapshot) -> Finding | None:
    """A component that runs on with a file in its memory would not start again without that file."""
    for name, step in planned.each_step():
        host = after.hosts[name]
        for component in step.restart if isinstance(step, Write) and host.lost_files else ():
            service = host.service(component)
            if service and service.pid and (lost := _lost_files_of(host, component)):
                message = f"Nothing was changed on {name}, since {component} would have to restart without this."
                fix = f"Restore that from a backup, or run: {_commands.repair('missing_files')}"
                return error(Code.UNREADABLE, listed(lost), message, fix)
    return None


def _refusal_of_changes(state: State, planned: Round) -> Finding | None:
    after = prediction.after(state, planned).cluster
    if finding := _restart_without_a_file(planned, after):
        return finding
    if finding := _data_at_risk_by_write(state, planned, after):
        return finding
    if finding := _newly_broken_link(state, planned, after):
        return finding
    return _new_signer_bundle(state, planned, after)


def refusal(state: State, planned: Round) -> Finding | None:
    """Returns why the round must not be taken, or None if it may be."""
    if finding := _unfit_to_restart(state, planned) or _restart_of_half_restored_etcd(state, planned):
        return finding
    if any(isinstance(step, (Write, Publish)) for _name, step in planned.each_step()):
        return _refusal_of_changes(state, planned)
    if finding := _data_at_risk_by_restart(state, planned):
        return finding
    return _cannot_spare(state, planned)


def warning(state: State, planned: Round) -> str:
    """Returns what the operator must hear before a restart that the gate lets through."""
    restarted: set[str] = set()
    for _name, components in restarts_in(planned):
        restarted.update(components)
    if restarted.isdisjoint((API_SERVER, *ETCDS)):
        return ""
    if state.is_down and (len(planned.steps) > 1 or len(state.cluster.api_server_hosts) == 1):
        return "No API server works, so the control plane is restarted on all its hosts at once."
    has_one_api_server = len(state.cluster.expected_api_server_hosts) == 1
    restarts_only_member = any(len(state.quorums[etcd].members) == 1 for etcd in restarted.intersection(ETCDS))
    if has_one_api_server or restarts_only_member:
        return "This cluster has only one control-plane node or etcd member: the API will pause at each restart."
    return ""
