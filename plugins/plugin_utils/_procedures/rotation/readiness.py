"""Whether a rotation may start, or go on. Each function raises the reason why not."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ....module_utils import _commands
from ....module_utils._checks.certificates import EXTEND_EXPIRED
from ....module_utils._codes import Code
from ....module_utils._distributions.catalog import distribution_of
from ....module_utils._findings import listed, problem
from ....module_utils._model.components import CONTROLLERS, Role
from .. import renewal
from ..state import State
from .authority import blocked


def _require_kubeadm_pki(state: State) -> None:
    if not state.cluster.api_server_hosts:
        fix = "Run the play on every host of the cluster, with become."
        raise blocked("the play", "No control-plane node was read.", fix)
    for host in state.cluster.hosts.values():
        distribution = distribution_of(host)
        if not distribution.has_kubeadm_pki and not host.is_empty:  # A host that has not joined holds no trust.
            message = "Only kubeadm's and kubespray's authorities are rotated."
            raise problem(Code.MANUAL_REPAIR, distribution.name, message, distribution.how_to_replace_ca)


def _require_no_stray_key(state: State) -> None:
    strangers = []
    for name, host in state.cluster.hosts.items():
        holds_key = host.key_files or any(file.key_id for file in host.ca_files)
        if holds_key and not state.is_trusted_control_plane(name):
            strangers.append(name)
    if not strangers:
        return
    if len(strangers) == 1:
        message = f"{strangers[0]} holds an authority's private key, and the inventory does not name it as a control-plane node or etcd host."
    else:
        message = f"{listed(strangers)} hold an authority's private key, and the inventory does not name them as control-plane nodes or etcd hosts."
    fix = "If a host is a worker, delete that key from it. Only if it is a control-plane node, name it in cert_rotate_control_plane."
    raise blocked("the play", message, fix)


def _missing_hosts(state: State) -> list[str]:
    """Returns the hosts that were not read or are not in the batch, and the etcd servers that match no host."""
    cluster = state.cluster
    batch = set(state.batch)
    members = [name for quorum in state.quorums.values() for name in quorum.members]
    missing = list(cluster.unread)
    missing += [name for name in (*cluster.hosts, *members) if name not in batch]
    for name, host in cluster.api_server_hosts.items():
        if host.api_server:
            missing += [url.host for url in host.api_server.etcd_servers if not cluster.etcd_host_at(url, name)]
    return list(dict.fromkeys(missing))


def require_every_host(state: State, spared: Collection[str]) -> None:
    """`spared` names the workers that may be away."""
    _require_kubeadm_pki(state)
    _require_no_stray_key(state)
    needed = [name for name in _missing_hosts(state) if name not in spared or state.cluster.is_control_plane(name)]
    if needed:
        message = f"These hosts are down or not in the play, and would be cut off: {listed(needed)}."
        fix = "Bring them back, and run the play on every host at once. To leave a worker behind, name it in cert_rotate_absent."
        raise blocked("the play", message, fix)


def expired_cas(state: State) -> list[str]:
    """Returns the places of the signing CAs that have expired."""
    places = []
    for name, host in state.cluster.hosts.items():
        for file in host.ca_files:
            authority = renewal.signing_ca(file)
            if authority and authority.not_after < host.taken:
                places.append(f"{file.location} on {name}")
    return places


def _expired_leaves(state: State) -> list[str]:
    """Returns the places of the expired certificates that a component or the control plane uses."""
    places = []
    for name, host in state.cluster.hosts.items():
        is_control_plane = state.cluster.is_control_plane(name)
        used = {use.location for use in host.uses if use.component or is_control_plane}
        for pair in host.pairs:
            if pair.location in used and not pair.is_self_signed and pair.leaf.not_after < host.taken:
                places.append(f"{pair.location.path} on {name}")
    return places


def require_nothing_expired(state: State, *, extends_cas: bool) -> None:
    """A component whose certificate has expired would not come back from a restart."""
    cas = expired_cas(state)
    leaves = _expired_leaves(state)
    if leaves or (cas and not extends_cas):
        message = f"These have expired, and must be repaired first: {listed([*cas, *leaves], 4)}."
        raise blocked("certificates", message, EXTEND_EXPIRED if cas else f"Run: {_commands.repair('all')}")


def require_health(state: State, preflight_errors: Sequence[str]) -> None:
    for component, quorum in state.quorums.items():
        if down := [name for name in quorum.members if name not in quorum.healthy]:
            message = f"{quorum} Not healthy: {listed(down)}."
            raise problem(Code.QUORUM_AT_RISK, component, message, "Bring every member back first.")
    if down := [name for name in state.cluster.api_server_hosts if name not in state.working_api_server_hosts]:
        message = f"The API server does not work on {listed(down)}."
        raise problem(Code.QUORUM_AT_RISK, "the API", message, "Bring every control-plane node back first.")
    if preflight_errors:
        message = f"The preflight has errors: {listed(dict.fromkeys(preflight_errors))}."
        raise blocked("the preflight", message, f"Fix those first. This fixes most: {_commands.repair('all')}")
    for name, host in state.cluster.api_server_hosts.items():
        controllers = host.service(CONTROLLERS)
        is_static_pod = controllers and controllers.manifest
        if any(use.role is Role.SIGNS for use in host.uses) and not is_static_pod:
            message = "This host's controller-manager is no static pod, so its signer cannot be moved."
            raise blocked(name, message, "Rotate by hand.")


def require_api_access(state: State) -> None:
    """A plan assumes that an API which is down comes back. An API that works and refuses us would go on refusing."""
    if state.working_api_server_hosts and not state.administrator and not state.is_predicted:
        message = "No control-plane node can use the API, with its admin.conf or with the CA's key."
        raise blocked("the API", message, _commands.RUN_PREFLIGHT)
