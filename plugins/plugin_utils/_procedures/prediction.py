"""The state that a round would leave. The gate before each round judges it, and a plan is made from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils._key_material.encryption_ids import is_local, shown
from ...module_utils._model import archive_steps, control_plane_steps, steps
from ...module_utils._model.census import Census
from ...module_utils._model.components import API_SERVER, Channel
from ...module_utils._model.holders import Stored
from ...module_utils._model.host_records import HostRecords
from ...module_utils._model.records import WRITTEN, Unfinished
from ...module_utils._model.snapshot import ApiServer, ClusterObject, Etcd, HostSnapshot, Listener
from ...module_utils._model.steps import Step, assert_never
from . import predicted_certificates, predicted_edits, turns
from .state import Round, State

_CHANGE_NO_FILE = (
    steps.Restart, steps.Publish, steps.MoveMember, steps.UpdateCopy, steps.RestartReaders, steps.Evict,
    steps.DeleteUploadedKeys, steps.PruneBackups, steps.Approve, steps.Release, steps.Rewrite, steps.ForgetKeys, steps.Bind,
    *control_plane_steps.CHANGES, *archive_steps.WITHOUT_OUTPUT,
)  # fmt: skip


def _after_rewrite(host: HostSnapshot, step: steps.Rewrite) -> HostSnapshot:
    server = host.api_server
    if not server or not server.encryption or not server.stored:
        return host
    stored = []
    for data in server.stored:
        if server.encryption.is_due(data.resource, data.key, step.key):
            stored.append(data._replace(key=server.encryption.writer_of(data.resource)))
        else:
            stored.append(data)
    return replace(host, api_server=server._replace(stored=tuple(stored)))


def _after_receiving_encryption_key(host: HostSnapshot, key_id: str) -> HostSnapshot:
    """The host can now decrypt the data of which it knew only the key's name."""
    if not host.api_server or not host.api_server.stored:
        return host
    stored = [data._replace(key=key_id) if data.key == shown(key_id) else data for data in host.api_server.stored]
    return replace(host, api_server=host.api_server._replace(stored=tuple(stored)))


def _listener_with_present_files(host: HostSnapshot, channel: Channel, is_healthy: bool | None) -> Listener:
    served = next((pair.chain for _use, pair in host.pairs_on(channel)), ())
    return Listener(served=served, is_healthy=is_healthy)


def _api_server_after_confirm(host: HostSnapshot, *, is_restarted: bool) -> ApiServer | None:
    server = host.api_server
    if not server:
        return None
    if is_restarted:
        server = server._replace(listener=Listener(is_healthy=True), loopback=None)
        server = server._replace(loaded_keys=tuple(host.trusted_keys))
        if server.stored:
            server = server._replace(stored=tuple(data._replace(is_served=None) for data in server.stored))
    if not server.listener or server.listener.failure:
        return server
    return server._replace(listener=_listener_with_present_files(host, Channel.API_SERVER, server.listener.is_healthy))


def _etcd_after_confirm(host: HostSnapshot, etcd: Etcd, *, is_restarted: bool) -> Etcd:
    if not etcd.listener:
        return etcd
    if etcd.listener.failure and not is_restarted:
        return etcd
    is_healthy = is_restarted or etcd.listener.is_healthy
    return etcd._replace(listener=_listener_with_present_files(host, Channel.ETCD_SERVER, is_healthy))


def _after_confirm(host: HostSnapshot, restarted: tuple[str, ...]) -> HostSnapshot:
    """The restarted components run and are healthy, and every server that answers serves the files on disk."""
    services = []
    for service in host.services:
        if service.component in restarted:
            services.append(service._replace(pid=1, started=host.taken, loaded=None, differing_flags=()))
        else:
            services.append(service)
    etcds = {}
    for component, etcd in host.etcds.items():
        etcds[component] = _etcd_after_confirm(host, etcd, is_restarted=component in restarted)
    return replace(
        host,
        services=tuple(services),
        api_server=_api_server_after_confirm(host, is_restarted=API_SERVER in restarted),
        etcds=etcds,
        loaded=tuple(loaded for loaded in host.loaded if loaded.component not in restarted),
    )


def _records_after_write(records: HostRecords, step: steps.Write, now: float) -> HostRecords:
    earlier = records.unfinished or Unfinished("", was_running=step.was_running)
    restart = tuple(dict.fromkeys((*step.restart, *earlier.restart)))
    records = records._replace(unfinished=earlier._replace(phase=WRITTEN, restart=restart), written_at=now)
    if records.undone:
        records = records._replace(undone=records.undone._replace(paths=()))
    return records


def _with_kept_keys(records: HostRecords, public_keys: Mapping[str, bytes]) -> HostRecords:
    return records._replace(kept_keys={**records.kept_keys, **public_keys})


def _after_step(name: str, host: HostSnapshot, records: HostRecords, step: Step) -> tuple[HostSnapshot, HostRecords]:
    """Returns the snapshot and the records of the host that takes the step."""
    host = replace(host, taken=host.taken + 1)  # Each step takes a second, so that a restart is later than its write.
    if isinstance(step, steps.Write):
        for edit in step.edits:
            host = predicted_edits.after_edit(name, host, records, edit)
        records = _records_after_write(records, step, host.taken)
    elif isinstance(step, steps.Confirm):
        host = _after_confirm(host, step.restarted)
        records = records._replace(unfinished=None)
    elif isinstance(step, steps.Restore):
        records = records._replace(unfinished=None)
    elif isinstance(step, steps.Sweep):
        records = records._replace(leftovers=())
    elif isinstance(step, steps.Restrict):
        access_by_path = {access.path: access for access in (*host.key_access, *step.keys)}
        host = replace(host, key_access=tuple(access_by_path.values()))
    elif isinstance(step, steps.Unseal) and is_local(step.kept_as):
        host = _after_receiving_encryption_key(host, step.kept_as)
        records = records._replace(encryption_keys=(*records.encryption_keys, step.kept_as))
    elif isinstance(step, (steps.Unseal, steps.KeepKey)):
        records = _with_kept_keys(records, {step.kept_as: step.public_key})
    elif isinstance(step, steps.SaveRotation):
        kept_keys = {} if step.rotation.is_finished else records.kept_keys
        records = records._replace(rotation=step.rotation, kept_keys=kept_keys)
    elif isinstance(step, steps.LABELLED) or isinstance(step, _CHANGE_NO_FILE):  # noqa: SIM101, mypy narrows only so
        pass
    else:
        assert_never(step)
    return host, records


def _output_and_kept_keys(step: Step, now: float, stored: Stored) -> tuple[object, Mapping[str, bytes]]:
    """Returns what a labelled step hands on, and the keys that its host keeps from then on."""
    if isinstance(step, steps.MakeSuccessor):
        succession = predicted_certificates.succession_of(step, now)
        if step.keeps_key:
            return succession, {}
        return succession, {f"{step.name}.new": succession.new.der}
    if isinstance(step, steps.MakeTokenKey):
        return b"planned", {"service_account.new": b"planned"}
    if isinstance(step, steps.MakeEncryptionKey):
        key_id = f"{step.provider}/{step.name or 'NEW'}#planned".encode()
        return key_id, {"encryption.new": key_id}
    if isinstance(step, steps.TakeCensus):
        return Census(stored=stored), {}
    if isinstance(step, steps.Sign):
        return None, {}
    return b"", {}


def published(old: ClusterObject, step: steps.Publish) -> ClusterObject:
    """Returns the cluster object as the step would leave it."""
    bundles = {bundle.location: bundle for bundle in (*old.bundles, *step.bundles)}
    flags = {flag.name: flag for flag in (*old.flags, *step.flags)}
    return old._replace(
        server=step.server or old.server,
        bundles=tuple(bundles.values()),
        names=(*old.names, *step.more_names),
        policy=step.policy or old.policy,
        flags=tuple(flag for flag in flags.values() if flag.value),
        is_restart_pending=False,
    )


def _after_publish(host: HostSnapshot, step: steps.Publish) -> HostSnapshot:
    if not host.objects:
        return host
    objects = [published(stored, step) if stored.name == step.name else stored for stored in host.objects]
    return replace(host, objects=tuple(objects))


def _waves_after(state: State, taken: Round) -> int:
    if any(isinstance(step, steps.SaveRotation) for _name, step in taken.each_step()):
        return 0  # Every phase begins with the first wave.
    for name, step in taken.each_step():
        if isinstance(step, steps.Confirm) and name in state.host_records and turns.is_working_worker(state, name):
            return state.waves + 1
    return state.waves


def _is_only_a_census(taken: Round) -> bool:
    kinds = {type(step) for _name, step in taken.each_step()}
    return kinds == {steps.TakeCensus}


def with_round_remembered(state: State, taken: Round, outputs: Mapping[str, Any]) -> State:
    """Returns the state with a round added to this run's memory. A census is kept only until the next round."""
    kept_outputs = {label: output for label, output in state.outputs.items() if not isinstance(output, Census)}
    censuses = [output for output in outputs.values() if isinstance(output, Census)]
    steps_taken = dict(state.taken)
    for name, host_steps in taken.steps.items():
        steps_taken[name] = (*steps_taken.get(name, ()), *host_steps)
    return replace(
        state,
        outputs={**kept_outputs, **outputs},
        last_edits=taken.edits or state.last_edits,
        waves=_waves_after(state, taken),
        last_stored=censuses[0].stored if censuses else state.last_stored,
        has_just_seen_all=taken.looks_at_all or (state.has_just_seen_all and _is_only_a_census(taken)),
        taken=steps_taken,
    )


def after(state: State, planned: Round) -> State:
    """Returns the state that the round would leave if every step worked."""
    hosts = dict(state.cluster.hosts)
    records = dict(state.host_records)
    outputs = {}
    for name, step in planned.each_step():
        hosts[name], records[name] = _after_step(name, hosts[name], records[name], step)
        # Every control-plane node sees a change to an object in the API or to the data in etcd.
        if isinstance(step, steps.Publish):
            for node in state.cluster.api_server_hosts:
                hosts[node] = _after_publish(hosts[node], step)
        if isinstance(step, steps.Rewrite):
            for node in state.cluster.api_server_hosts:
                hosts[node] = _after_rewrite(hosts[node], step)
        if isinstance(step, steps.LABELLED):
            outputs[step.label], kept_keys = _output_and_kept_keys(step, hosts[name].taken, state.last_stored)
            records[name] = _with_kept_keys(records[name], kept_keys)
    cluster = replace(state.cluster, hosts=hosts)
    return replace(
        with_round_remembered(state, planned, outputs), cluster=cluster, host_records=records, is_predicted=True
    )
