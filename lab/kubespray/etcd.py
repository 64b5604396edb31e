"""etcd and etcd-events under systemd, with kubespray's files, names, owners and copies."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from lab import pki, programs
from lab.pods.host import SystemdHost

FOLDER = "/etc/ssl/etcd/ssl"
SYSTEM_ROOT = "/usr/local/share/ca-certificates/etcd-ca.crt"
CALICO = "/etc/calico/certs"
_OWNER = 999
_CENTURY = (0, 36500)
_SERVICE_NAMES = ("etcd.kube-system.svc.cluster.local", "etcd.kube-system.svc", "etcd.kube-system", "etcd")


class Store(NamedTuple):
    """One of the two etcd clusters. They share hosts and certificates."""

    unit: str
    client_port: int
    peer_port: int
    token: str

    def client_urls(self, members: Sequence[SystemdHost]) -> list[str]:
        return [f"https://{host.address}:{self.client_port}" for host in members]


MAIN, EVENTS = Store("etcd", 2379, 2380, "k8s_etcd"), Store("etcd-events", 2383, 2382, "k8s_events_etcd")
STORES = (MAIN, EVENTS)


def _with_identifiers(issuer: pki.Pair | None = None) -> dict[str, Any]:
    """A new key and the extensions that OpenSSL gives it, as options of pki.issue."""
    key = rsa.generate_private_key(65537, 2048)
    as_leaf = [(x509.BasicConstraints(False, None), False)] if issuer else []
    return {"key": key, "days": _CENTURY, "extensions": pki.key_identifiers(key, issuer) + as_leaf}


def _issue_all(members: Sequence[SystemdHost], nodes: Sequence[SystemdHost]) -> dict[str, pki.Pair]:
    """Every leaf has both usages and the names of all the members."""
    authority = pki.authority("etcd-ca", **_with_identifiers())
    names = ["localhost", *(one.name for one in members), *_SERVICE_NAMES]
    names += [*(one.address for one in members), "127.0.0.1", "::1"]
    stems = [f"{kind}-{one.name}" for one in members for kind in ("member", "admin")]
    stems += [f"node-{one.name}" for one in nodes]
    both = [pki.CLIENT, pki.SERVER]
    return {"ca": authority} | {
        stem: pki.issue(f"etcd-{stem}", authority, names=names, purposes=both, **_with_identifiers(authority))
        for stem in stems
    }


def _put(host: SystemdHost, files: dict[str, str], *, are_copied: bool) -> None:
    """The first member makes them, and tar keeps root's modes for the nodes. Ansible copies them to the other members."""
    for name, text in files.items():
        host.write(f"{FOLDER}/{name}", text)
        path = host.path(f"{FOLDER}/{name}")
        path.chmod(0o640 if are_copied else 0o600 if name.endswith("-key.pem") else 0o644)
        shutil.chown(path, _OWNER if are_copied else 0, 0)
    for folder in (host.path(FOLDER), host.path(FOLDER).parent):
        folder.chmod(0o700)
        shutil.chown(folder, _OWNER, 0)
    host.write(SYSTEM_ROOT, files["ca.pem"])
    host.path(SYSTEM_ROOT).chmod(0o640)
    host.run("update-ca-certificates")


def _link_for_calico(host: SystemdHost) -> None:
    host.path(CALICO).mkdir(parents=True)
    links = {"ca_cert.crt": "ca.pem", "cert.crt": f"node-{host.name}.pem", "key.pem": f"node-{host.name}-key.pem"}
    for link, original in links.items():
        os.link(host.path(f"{FOLDER}/{original}"), host.path(f"{CALICO}/{link}"))
        host.path(f"{CALICO}/{link}").chmod(0o640)


def distribute(members: Sequence[SystemdHost], masters: Sequence[SystemdHost], workers: Sequence[SystemdHost]) -> None:
    """A member holds every pair, the CA's too. Any other node holds its own."""
    nodes = [*masters, *workers]
    files: dict[str, str] = {}
    for stem, pair in _issue_all(members, nodes).items():
        files |= {f"{stem}.pem": pair.pem, f"{stem}-key.pem": pair.key_pem}
    for host in members:
        _put(host, files, are_copied=host is not members[0])
    for host in (one for one in nodes if one not in members):
        own = ("ca.pem", f"node-{host.name}.pem", f"node-{host.name}-key.pem")
        _put(host, {name: files[name] for name in own}, are_copied=False)
    for host in nodes:
        _link_for_calico(host)
    # kubeadm gives every master the first one's paths, so a master that lacks such a file gets a link to its own.
    for host, other, ending in ((a, b, c) for a in masters for b in masters for c in (".pem", "-key.pem")):
        if not (path := host.path(f"{FOLDER}/node-{other.name}{ending}")).exists():
            path.symlink_to(f"{FOLDER}/node-{host.name}{ending}")


def _environment(store: Store, host: SystemdHost, members: Sequence[SystemdHost], state: str) -> str:
    def name(member: SystemdHost) -> str:
        return f"etcd{members.index(member) + 1}{store.unit.removeprefix('etcd')}"

    def peer(member: SystemdHost) -> str:
        return f"https://{member.address}:{store.peer_port}"

    (client,) = store.client_urls([host])
    values = {
        "ETCD_NAME": name(host),
        "ETCD_DATA_DIR": f"/var/lib/{store.unit}",
        "ETCD_ADVERTISE_CLIENT_URLS": client,
        "ETCD_LISTEN_CLIENT_URLS": f"{client},https://127.0.0.1:{store.client_port}",
        "ETCD_INITIAL_ADVERTISE_PEER_URLS": peer(host),
        "ETCD_LISTEN_PEER_URLS": peer(host),
        "ETCD_INITIAL_CLUSTER": ",".join(f"{name(one)}={peer(one)}" for one in members),
        "ETCD_INITIAL_CLUSTER_STATE": state,
        "ETCD_INITIAL_CLUSTER_TOKEN": store.token,
        "ETCD_ELECTION_TIMEOUT": 5000,
        "ETCD_HEARTBEAT_INTERVAL": 250,
    }
    for side in ("ETCD", "ETCD_PEER"):
        values |= {
            f"{side}_TRUSTED_CA_FILE": f"{FOLDER}/ca.pem",
            f"{side}_CERT_FILE": f"{FOLDER}/member-{host.name}.pem",
            f"{side}_KEY_FILE": f"{FOLDER}/member-{host.name}-key.pem",
            f"{side}_CLIENT_CERT_AUTH": "true",
        }
    if store is MAIN:
        values |= {
            "ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL": "5s",
            "ETCDCTL_ENDPOINTS": "https://127.0.0.1:2379",
            "ETCDCTL_CACERT": f"{FOLDER}/ca.pem",
            "ETCDCTL_CERT": f"{FOLDER}/admin-{host.name}.pem",
            "ETCDCTL_KEY": f"{FOLDER}/admin-{host.name}-key.pem",
        }
    return "".join(f"{variable}={value}\n" for variable, value in values.items())


def install_programs(host: SystemdHost) -> None:
    for name in ("etcd", "etcdutl"):
        host.link_program(programs.etcd() / name)


def start(members: Sequence[SystemdHost]) -> None:
    for host in members:
        install_programs(host)
        for store in STORES:
            host.write(f"/etc/{store.unit}.env", _environment(store, host, members, "new"))
            host.write(
                f"/etc/systemd/system/{store.unit}.service",
                f"[Service]\nType=notify\nNotifyAccess=all\nEnvironmentFile=/etc/{store.unit}.env\n"
                "ExecStart=/usr/local/bin/etcd\nRestart=always\nRestartSec=10s\n[Install]\nWantedBy=multi-user.target\n",
            )
        # A member counts as started only once it has a quorum.
        host.run("systemctl", "enable", "--now", "--no-block", *(store.unit for store in STORES))
    for host in members:
        for store in STORES:
            host.systemctl("start", store.unit)
            host.write(f"/etc/{store.unit}.env", _environment(store, host, members, "existing"))
            host.path(f"/etc/{store.unit}.env").chmod(0o640)
