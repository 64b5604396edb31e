"""cert_backup: one control-plane node gathers the others' files and writes the archive, and the controller fetches it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ....module_utils import _commands
from ....module_utils._checks import encryption
from ....module_utils._codes import Code
from ....module_utils._distributions.catalog import distribution_of
from ....module_utils._findings import Finding, error, listed, problem, warning
from ....module_utils._key_material.encryption_ids import IDENTITY, is_local, shown
from ....module_utils._model.archive import Contents
from ....module_utils._model.archive_steps import PackNode, RecordBackup, SaveArchive, WriteArchive, WrittenArchive
from ....module_utils._model.components import ETCD, SERVICE_ACCOUNT
from ....module_utils._model.snapshot import ApiServer, LastBackup
from ....module_utils._model.steps import MakeKey, transport_label
from ....module_utils._times import rfc3339
from ....module_utils._x509.names import Endpoint
from ..base import Procedure
from ..state import Ending, Round, State, round_of
from . import authorities
from .authorities import ByAuthority

ENDING = ".tar.age"
_WRITTEN = "the written archive"


def _as_stored(by_authority: ByAuthority) -> dict[str, tuple[str, ...]]:
    return {name: tuple(sorted(values)) for name, values in by_authority.items()}


def _writer(state: State) -> tuple[str, ApiServer]:
    """Returns a control-plane node that can read etcd. One whose API server works is preferred."""
    candidates = [name for name in state.cluster.api_server_hosts if name in state.trusted_control_plane]
    if not candidates:
        fix = "Run this on the hosts of a cluster, with its control-plane nodes in the inventory."
        raise problem(Code.NO_LAYOUT, "the control plane", "No control-plane node could be read.", fix)
    candidates.sort(key=lambda name: name != state.administrator)
    for name in candidates:
        host = state.cluster.hosts[name]
        distribution = distribution_of(host)
        if not distribution.has_kubeadm_pki:
            message = f"{distribution.name} does not use kubeadm, and has a backup of its own."
            raise problem(Code.MANUAL_REPAIR, "the control plane", message, "Follow that distribution's own procedure.")
        if host.api_server and host.stored is not None:
            return name, host.api_server
    message, fix = encryption.why_unread(state.cluster.hosts[candidates[0]])
    raise problem(Code.ETCD_UNHEALTHY, "etcd", message, fix)


def _stores(state: State, server: ApiServer) -> dict[str, tuple[Endpoint, ...]]:
    """Names each etcd cluster of the API server as its hosts name their members."""
    component_at = {}
    for host in state.cluster.etcd_hosts.values():
        for component, etcd in host.etcds.items():
            component_at.update(dict.fromkeys((*etcd.own.client_urls, *etcd.listening), component))
    stores = {ETCD: server.etcd_servers}
    for override in server.etcd_overrides:
        if any(not set(override.urls).isdisjoint(urls) for urls in stores.values()):
            continue
        components = [component_at[url] for url in override.urls if url in component_at]
        stores.setdefault(components[0] if components else f"{ETCD}-{len(stores) + 1}", override.urls)
    return stores


def _heading(state: State, cluster: str) -> Contents:
    nodes = list(state.trusted_control_plane)
    keys = authorities.merged(authorities.keys_of(state, name) for name in nodes)
    if SERVICE_ACCOUNT not in keys or "cluster" not in keys:
        message = (
            "No control-plane node has the cluster's CA and its service-account key, so an archive would be of no use."
        )
        raise problem(Code.UNREADABLE, "the control plane", message, _commands.RUN_PREFLIGHT)
    fingerprints = authorities.merged(authorities.fingerprints_of(state, name) for name in nodes)
    retired = tuple(sorted(authorities.retired_keys_of(state, nodes)))
    return Contents(cluster, "", state.now, _as_stored(keys), _as_stored(fingerprints), retired)


def _gaps(state: State) -> Iterator[Finding]:
    """Yields an error for each thing that the archive lacks."""
    cluster = state.cluster
    for name, cause in cluster.unread.items():
        # Without a control-plane group, any host may be a control-plane node.
        if name in cluster.control_plane or not cluster.control_plane:
            message = f"The archive lacks this host's files. {cause.message}"
            yield error(cause.code, name, message, cause.fix)
    for name in cluster.control_plane:
        if name in cluster.hosts and name not in state.trusted_control_plane:
            message = "The inventory names this host as a control-plane node, but it has no manifests to back up."
            yield error(Code.NO_LAYOUT, name, message, "Bring the node back, or take it out of that group.")
    for name, host in state.trusted_control_plane.items():
        if host.lost_files:
            message = f"The archive lacks files that this node has lost: {listed(host.lost_files)}."
            yield error(Code.UNREADABLE, name, message, f"Run: {_commands.repair('missing_files')}")


def _warnings_about(contents: Contents) -> Iterator[Finding]:
    kms_keys = {shown(data.key) for data in contents.stored if data.key != IDENTITY and not is_local(data.key)}
    if kms_keys:
        message = "etcd's data needs this key, which lies in a KMS, and so is not in the archive."
        yield warning(Code.NOT_CHECKED, listed(sorted(kms_keys)), message, "Keep it there for as long as the archive.")
    for node in contents.nodes:
        if node.left_out:
            message = f"These files are too large or too many for the archive: {listed(node.left_out, 4)}."
            yield warning(Code.NOT_CHECKED, node.name, message, "If the node needs them, back them up yourself.")


@dataclass(frozen=True)
class Backup(Procedure):
    job = "backup"

    cluster: str
    folder: str
    recipients: tuple[str, ...]
    keep: int = 0

    def _writing_round(self, state: State) -> Round | None:
        writer, server = _writer(state)
        heading = _heading(state, self.cluster)
        labels = {name: f"{name}: packed" for name in state.trusted_control_plane if name != writer}
        key_label = transport_label(writer)
        if labels and key_label not in state.outputs:
            return Round({writer: (MakeKey(key_label),)})
        unpacked = [name for name, label in labels.items() if label not in state.outputs]
        if unpacked:
            return round_of((name, PackNode(labels[name], state.outputs[key_label])) for name in unpacked)
        packs = tuple(state.outputs[label] for label in labels.values())
        return Round({writer: (WriteArchive(_WRITTEN, self.recipients, heading, _stores(state, server), packs),)})

    def _saving_step(self, state: State, written: WrittenArchive | None) -> SaveArchive:
        """An archive with gaps must not push out a whole one. A plan has no written archive yet."""
        name = re.sub(r"[^\w.-]", "_", self.cluster).lstrip(".") or "cluster"
        family = f"{name}-{written.contents.cluster_id[:8] if written else 'ID'}-"
        stamp = re.sub("[-:]", "", rfc3339(written.contents.taken)) if written else "TIME"
        target = f"{self.folder}/{family}{stamp}{ENDING}"
        keep = 0 if any(_gaps(state)) else self.keep
        return SaveArchive(written.path if written else "", written.size if written else 0, target, family, keep)

    def next_round(self, state: State) -> Round | None:
        if state.failures:
            return None
        writers = [name for name in state.taken if state.has_taken(name, WriteArchive)]
        if not writers:
            return self._writing_round(state)
        written: WrittenArchive | None = state.outputs[_WRITTEN] or None
        if not state.all_taken(SaveArchive):
            return Round({writers[0]: (self._saving_step(state, written),)})
        if state.all_taken(RecordBackup) or any(_gaps(state)):  # The metrics count only a whole archive.
            return None
        record = LastBackup(written.contents.cluster_id, written.contents.taken) if written else LastBackup("", 0)
        return round_of((name, RecordBackup(record)) for name in state.trusted_control_plane)

    def _saved_file(self, state: State) -> str:
        """Returns the archive's path on the controller, or an empty string if this run has saved none."""
        saved = state.all_taken(SaveArchive)
        return saved[0].target if saved and not state.is_predicted and not state.failures else ""

    def status(self, state: State) -> dict[str, object]:
        return {"file": self._saved_file(state)}

    def ending(self, state: State) -> Ending:
        if not self._saved_file(state):
            return Ending()
        written: WrittenArchive = state.outputs[_WRITTEN]
        contents = written.contents
        snapshots = listed(f"{snapshot.store} at revision {snapshot.revision}" for snapshot in contents.snapshots)
        note = (
            f"Saved {self._saved_file(state)} ({written.size / 2**20:,.1f} MiB). It holds {snapshots}, "
            f"and the keys and files of {listed(node.name for node in contents.nodes)}."
        )
        gaps = tuple(_gaps(state))
        findings = dict.fromkeys(state.batch, gaps)
        findings[state.batch[0]] = (*gaps, *_warnings_about(contents))
        return Ending(findings, (note,))

    def allows_absence_of(self, host: str, *, has_stopped: bool) -> bool:
        """A backup needs no worker, and its ending names a control-plane node that it lacks."""
        return not has_stopped

    def old_keys(self, state: State) -> str:
        return "They still work: a backup replaces no authority."
