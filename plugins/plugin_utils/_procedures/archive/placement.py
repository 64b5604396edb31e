"""Which part of an archive goes to which host, and what forbids that. All of it is decided before the first change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from ....module_utils import _commands
from ....module_utils._codes import Code
from ....module_utils._findings import Finding, Problem, listed, problem
from ....module_utils._model.archive import ArchivedFile, ArchivedNode, ArchivedSnapshot, Contents
from ....module_utils._model.archive_steps import CheckFitness, HostFitness, NewMember
from ....module_utils._model.components import API_SERVER, ENCRYPTION, ETCD
from ....module_utils._x509.names import Endpoint, urls_in
from ..state import Round, State, round_of
from .lineage import Lineage


def _label(name: str) -> str:
    return f"{name}: fitness"


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2])) if version else ()


def _can_run(version: str, written_by: str) -> bool:
    """etcd and Kubernetes read what their own release and the one before have written."""
    own, writer = _release(version), _release(written_by)
    return bool(own and writer) and own[0] == writer[0] and own[1] - writer[1] in (0, 1)


def _unfit(subject: str, message: str, fix: str) -> Problem:
    return problem(Code.ARCHIVE_UNFIT, subject, message, fix)


def _on_host(name: str, finding: Finding) -> Problem:
    return Problem(replace(finding, subject=f"{finding.subject} on {name}"))


class Placement:
    def __init__(self, state: State, contents: Contents, *, restores_etcd: bool) -> None:
        self._state = state
        self._contents = contents
        self._restores_etcd = restores_etcd
        self.lineage = Lineage(state, contents)
        self.snapshots = contents.snapshots if restores_etcd else ()

    def node_of(self, name: str) -> ArchivedNode | None:
        host_names = self._state.cluster.hosts[name].names
        same_name = [node for node in self._contents.nodes if node.name == name]
        same_host_name = [node for node in self._contents.nodes if node.host_name in host_names]
        return next(iter((*same_name, *same_host_name)), None)

    def _takes_part(self, name: str) -> bool:
        """Keys go only to a host that the inventory names as control plane or, if it names none, that is no worker."""
        cluster = self._state.cluster
        if cluster.control_plane and name not in cluster.control_plane:
            return False
        if cluster.is_control_plane(name):
            return True
        return self.node_of(name) is not None and bool(cluster.control_plane or not cluster.hosts[name].kubelet)

    @cached_property
    def hosts(self) -> list[str]:
        """The hosts of the play that are control-plane nodes or etcd hosts, or were at the backup."""
        return list(filter(self._takes_part, self._state.present))

    @property
    def absent_nodes(self) -> list[ArchivedNode]:
        placed = list(map(self.node_of, self.hosts))
        return [node for node in self._contents.nodes if node not in placed]

    def _other_peers(self) -> tuple[Endpoint, ...]:
        urls: list[Endpoint] = []
        own_names: set[str] = set()
        for node in self.absent_nodes:
            urls += (url for member in node.members.values() for url in urls_in(",".join(member.peer_urls)))
        for name in self.hosts:
            host = self._state.cluster.hosts[name]
            own_names.update(host.names, host.addresses)
            for etcd in host.etcds.values():
                own_names.update(url.host for url in etcd.own.peer_urls)
                urls += (url for member in (*etcd.members, *etcd.learners) for url in member.peer_urls)
        return tuple(url for url in dict.fromkeys(urls) if url.host not in own_names)

    def checking_round(self) -> Round | None:
        unchecked = [name for name in self.hosts if _label(name) not in self._state.outputs]
        other_peers = self._other_peers() if self._restores_etcd else ()
        return round_of(
            (name, CheckFitness(_label(name), self.node_of(name), self.snapshots, other_peers)) for name in unchecked
        )

    def fitness_of(self, name: str) -> HostFitness:
        fitness: HostFitness = self._state.outputs[_label(name)]
        return fitness

    def _missing_files(self, name: str) -> list[ArchivedFile]:
        node = self.node_of(name)
        missing = set(self.fitness_of(name).missing)
        return [file for file in node.files if file.path in missing] if node else []

    @cached_property
    def _superseded(self) -> set[str]:
        return self.lineage.superseded()

    def files_for(self, name: str) -> tuple[ArchivedFile, ...]:
        return tuple(file for file in self._missing_files(name) if self._superseded.isdisjoint(file.depends_on))

    def runs_api_server(self, name: str) -> bool:
        node = self.node_of(name)
        return name in self._state.cluster.api_server_hosts or bool(node and API_SERVER in node.manifests)

    def encryption_keys_for(self, name: str) -> tuple[str, ...]:
        """A node that gets its EncryptionConfiguration back gets every former key too."""
        if not self.runs_api_server(name):
            return ()
        if any(ENCRYPTION in file.depends_on for file in self.files_for(name)):
            return self._contents.encryption_keys
        needed = {data.key for data in self._contents.stored} if self._restores_etcd else set()
        return tuple(key for key in self._contents.encryption_keys if key in needed)

    def members_of(self, store: str) -> list[str]:
        return [name for name in self.hosts if store in self.fitness_of(name).members]

    def _initial_cluster(self, store: str) -> str:
        members = [self.fitness_of(name).members[store] for name in self.members_of(store)]
        return ",".join(f"{member.name}={url}" for member in members for url in member.peer_urls)

    def new_members_on(self, name: str) -> tuple[NewMember, ...]:
        settings = self.fitness_of(name).members
        stored_here = [snapshot for snapshot in self.snapshots if snapshot.store in settings]
        return tuple(
            NewMember(settings[snapshot.store], snapshot, self._initial_cluster(snapshot.store))
            for snapshot in stored_here
        )

    def require_the_hosts(self) -> None:
        """A node that is left running could go on serving the old data beside the restored cluster."""
        cluster = self._state.cluster
        if not self.hosts:
            message = f"No host of the play is one of the archive's nodes, {listed(node.name for node in self._contents.nodes)}."
            raise _unfit("the archive", message, "Give the hosts those names in the inventory, or as their host names.")
        if not self._restores_etcd:
            return
        for name, cause in cluster.unread.items():
            if cluster.is_control_plane(name):
                raise problem(cause.code, name, f"Every control-plane node must be stopped. {cause.message}", cause.fix)
        if outside := [name for name in cluster.hosts if cluster.is_control_plane(name) and name not in self.hosts]:
            message = f"Every control-plane node must be stopped, and this run would leave out {listed(outside)}."
            raise _unfit("etcd", message, "Have each of them in the play, and in the inventory's control plane.")

    def _require_the_same_host(self, name: str, node: ArchivedNode) -> None:
        """On an empty host, nothing but these shows whose archive it is."""
        host = self._state.cluster.hosts[name]
        lacking = [f"the address {address}" for address in node.addresses if address not in host.addresses]
        if node.host_name and node.host_name not in host.names:
            lacking.append(f"the host name {node.host_name}")
        if lacking:
            message = f"The archive's files for {node.name} are for a host with {listed(lacking, 4, ' and ')}, and {name} is none."
            raise _unfit(name, message, "If this is the right archive, give the host that name and address.")

    def _require_current_manifests(self, name: str, node: ArchivedNode) -> None:
        missing = set(self.fitness_of(name).missing).intersection(node.manifests.values())
        if not missing:
            return
        releases = {_release(self.fitness_of(other).kubernetes_version) for other in self.hosts}
        archived_release = _release(node.kubernetes_version)
        has_newer_kubelet = (
            bool(archived_release) and _release(self.fitness_of(name).kubelet_version) > archived_release
        )
        is_upgraded = has_newer_kubelet or bool(releases - {(), archived_release})
        if is_upgraded or missing.difference(file.path for file in self.files_for(name)):
            cause = f"runs a later version than the archive's {node.kubernetes_version}"
            if not is_upgraded:
                cause = "has gone on with its rotation since the backup"
            message = f"This host lacks {listed(sorted(missing))}, and the cluster {cause}."
            fix = (
                f"Use a newer archive. Or leave {name} out of the inventory, restore the others, and add it again. "
                "If every node is lost, install the archive's version of the kubelet, and restore etcd too."
            )
            raise _unfit(name, message, fix)

    def _require_data(self, name: str) -> None:
        """A member that starts with no data either fails, or begins an empty cluster."""
        if not self.fitness_of(name).without_data:
            return
        message = f"This host's data of {listed(self.fitness_of(name).without_data)} is gone, so files alone would not bring it back."
        quorum = self._state.quorums[ETCD]
        if len(quorum.healthy) > len(quorum.members) // 2:
            fix = f"The other members have a quorum, so rebuild this node from them: {_commands.add_node(name, [name])}"
        else:
            fix = "To go back to the archive's snapshot, add -e cert_restore_etcd=true."
        raise _unfit(name, message, fix)

    def _require_a_fit_member(self, name: str, snapshot: ArchivedSnapshot) -> None:
        fitness = self.fitness_of(name)
        member = fitness.members[snapshot.store]
        version = fitness.etcd_versions[snapshot.store]
        node = self.node_of(name)
        archived = node.members.get(snapshot.store) if node else None
        has_same_image = bool(member.image and archived and member.image == archived.image)
        if not _can_run(version, snapshot.version) and (version or not has_same_image):
            found = f"is of version {version}" if version else "is missing, or does not show its version"
            message = f"The snapshot is of etcd {snapshot.version}, and {member.image or member.program} {found}."
            raise _unfit(
                f"{snapshot.store} on {name}",
                message,
                f"Give that member etcd {snapshot.version}, or use another archive.",
            )
        if member.has_wal_folder:
            message = "This member has a --wal-dir, and the restore replaces only a data folder."
            raise _unfit(f"{snapshot.store} on {name}", message, "Take that flag out, and run this again.")

    def _archived_versions(self) -> Iterator[str]:
        return filter(None, (node.kubernetes_version for node in self._contents.nodes))

    def _require_fit_for_snapshots(self) -> None:
        for snapshot in self.snapshots:
            if not self.members_of(snapshot.store):
                message = "No host of the play runs a member of this etcd cluster, or did at the backup."
                raise _unfit(snapshot.store, message, "Add etcd's hosts to the inventory's group etcd.")
            for name in self.members_of(snapshot.store):
                self._require_a_fit_member(name, snapshot)
        for name in self.hosts:
            fitness = self.fitness_of(name)
            if fitness.answering:
                message = f"A member that is on no host of the play still answers at {listed(url.url for url in fitness.answering)}."
                raise _unfit("etcd", message, "Add its host to the inventory and to the play, or turn that host off.")
            archived = list(self._archived_versions())
            version = fitness.kubernetes_version
            if version and archived and not any(_can_run(version, written_by) for written_by in archived):
                message = f"The snapshot is of Kubernetes {archived[0]}, and this node runs {version}."
                fix = "Use another archive. Or empty every control-plane node, and restore the archive's own manifests."
                raise _unfit(name, message, fix)

    def require_fitness(self) -> None:
        for name in self.hosts:
            node = self.node_of(name)
            if node and self.files_for(name):
                self._require_the_same_host(name, node)
            if node:
                self._require_current_manifests(name, node)
            if not self._restores_etcd:
                self._require_data(name)
            has_work = self._restores_etcd or self.files_for(name)
            if has_work and self.fitness_of(name).obstacles:
                raise _on_host(name, self.fitness_of(name).obstacles[0])
        if self._restores_etcd:
            self._require_fit_for_snapshots()

    def require_room(self) -> None:
        for name in self.hosts:
            if lack := self.fitness_of(name).lack_of_room:
                raise _on_host(name, lack)
