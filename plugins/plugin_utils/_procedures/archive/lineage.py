"""Whether an archive is this cluster's, and which of its authorities the hosts have replaced since."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._codes import Code
from ....module_utils._findings import listed, problem
from ....module_utils._location import BACKUP_RECORD
from ....module_utils._model.archive import ROTATION, Contents
from ....module_utils._model.components import CA_ROLES
from ..state import State
from . import authorities

_USE_THE_RIGHT_ONE = "Give an archive of this cluster in cert_restore_file."


def _flat(by_authority: dict[str, set[str]]) -> set[str]:
    return {value for values in by_authority.values() for value in values}


class Lineage:
    def __init__(self, state: State, contents: Contents) -> None:
        self._state = state
        self._contents = contents
        self._ca_keys = {name: _flat(authorities.ca_keys_of(host)) for name, host in state.cluster.hosts.items()}
        self._archived_ca_keys = {key for name in CA_ROLES for key in contents.authorities.get(name, ())}
        self._control_plane = list(state.trusted_control_plane)

    def _descends_from_the_archive(self, name: str) -> bool:
        """A rotation's record names only the keys that it retired. After a second one, the cluster's ID must do."""
        known_keys = self._ca_keys[name] | authorities.retired_keys_of(self._state, [name])
        if known_keys & self._archived_ca_keys:
            return True
        last_backup = self._state.cluster.hosts[name].last_backup
        has_rotated = self._state.host_records[name].rotation is not None
        return has_rotated and last_backup is not None and last_backup.cluster_id == self._contents.cluster_id

    def _require_the_same_id(self) -> None:
        """Two clusters may share a CA."""
        for name in self._control_plane:
            last_backup = self._state.cluster.hosts[name].last_backup
            if self._ca_keys[name] and last_backup and last_backup.cluster_id != self._contents.cluster_id:
                message = (
                    f"This archive is of the cluster {self._contents.cluster_id}, "
                    f"and the last backup of {name} was of the cluster {last_backup.cluster_id}."
                )
                fix = f"{_USE_THE_RIGHT_ONE} If {name} has changed its cluster since, delete {BACKUP_RECORD} there."
                raise problem(Code.ARCHIVE_UNFIT, "the archive", message, fix)

    def _strangers(self) -> list[str]:
        descendants = list(filter(self._descends_from_the_archive, self._control_plane))
        current = self._archived_ca_keys.union(*(self._ca_keys[name] for name in descendants))
        # A worker may have missed a rotation. The repair names it, and can adopt it.
        ever_used = current.union(self._contents.retired_keys, authorities.retired_keys_of(self._state, descendants))
        strangers = []
        for name, keys in self._ca_keys.items():
            if keys and keys.isdisjoint(current if name in self._control_plane else ever_used):
                strangers.append(name)
        return strangers

    def require_the_same_cluster(self, cluster_name: str) -> None:
        if cluster_name and self._contents.cluster and cluster_name != self._contents.cluster:
            message = f"This archive is of the cluster {self._contents.cluster}, and these hosts are of {cluster_name}."
            raise problem(Code.ARCHIVE_UNFIT, "the archive", message, _USE_THE_RIGHT_ONE)
        self._require_the_same_id()
        strangers = self._strangers()
        if not strangers:
            return
        message = f"This archive seems to be another cluster's: the CA of {listed(strangers)} is none that it holds or led to."
        if any(name in self._control_plane for name in strangers):
            fix = "If that node was installed anew or rolled back, run `kubeadm reset` on it first."
        else:
            fix = (
                "If the CA was replaced after the backup and is lost, and the old one has not leaked, "
                "restore with --limit, and then adopt those workers."
            )
        raise problem(Code.ARCHIVE_UNFIT, "the archive", message, f"{_USE_THE_RIGHT_ONE} {fix}")

    def _keys_of_every_node(self, archived_keys: set[str]) -> set[str]:
        """Returns those of one authority's keys that each node had at the backup, if it had any of them."""
        keys_by_node = []
        for node in self._contents.nodes:
            if keys := {key for file in node.files for key in file.depends_on} & archived_keys:
                keys_by_node.append(keys)
        return set.intersection(*keys_by_node) if keys_by_node else archived_keys

    def _gone_keys(self) -> Iterator[str]:
        """Yields the keys and the name of each authority that the hosts have replaced, or have begun to."""
        held = authorities.merged(authorities.keys_of(self._state, name) for name in self._control_plane)
        retired = authorities.retired_keys_of(self._state, self._state.host_records)
        for name, keys in self._contents.authorities.items():
            archived_keys, held_keys = set(keys), held.get(name, set())
            absent_keys = archived_keys - held_keys
            is_unchanged = self._keys_of_every_node(archived_keys) <= held_keys <= archived_keys
            if not retired.isdisjoint(absent_keys) or (held_keys and not is_unchanged):
                yield from (name, *archived_keys)
            elif held_keys:
                yield from absent_keys  # Only some nodes trusted these, and the authority itself is the same.

    def _gone_certificates(self) -> Iterator[str]:
        """An extended CA has a new certificate for its old key."""
        held = authorities.merged(authorities.fingerprints_of(self._state, name) for name in self._control_plane)
        for name, fingerprints in self._contents.ca_fingerprints.items():
            if name in held:
                yield from set(fingerprints) - held[name]

    def superseded(self) -> set[str]:
        """Returns what no file that is put back may depend on."""
        return {*self._gone_keys(), *self._gone_certificates()}

    def only_in_the_archive(self) -> list[str]:
        """Returns the authorities that no host holds. Only the control plane has a record of the last rotation."""
        held = authorities.merged(authorities.keys_of(self._state, name) for name in self._state.host_records)
        return [name for name in self._contents.authorities if name not in held and name != ROTATION]

    def require_present_cas(self) -> None:
        """A retired CA never comes back, so its successor must still be on some node."""
        held = authorities.merged(
            authorities.ca_keys_of(self._state.cluster.hosts[name]) for name in self._control_plane
        )
        superseded = self.superseded()
        if lost := [name for name in CA_ROLES if name in superseded and name not in held]:
            message = (
                f"The CA {listed(lost)} was replaced after this backup, and no control-plane node has the new one."
            )
            fix = (
                "Use an archive from after that rotation. If there is none, and the old CA has not leaked, move "
                "/etc/kubernetes and /var/lib/kubetrust-pki away on each control-plane node, and run this again."
            )
            raise problem(Code.ARCHIVE_UNFIT, "the archive", message, fix)
