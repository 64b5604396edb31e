"""Ways to break a cluster's trust, and to put it back."""

from __future__ import annotations

import contextlib
import shutil
import ssl
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from lab import pki
from lab.cluster import Cluster
from lab.host import Host, wait_for
from lab.site import PKI


@contextlib.contextmanager
def editing(host: Host, path: str) -> Iterator[dict[str, Any]]:
    document = yaml.safe_load(host.path(path).read_text())
    yield document
    host.path(path).write_text(yaml.safe_dump(document))


def set_server(host: Host, path: str, server: str) -> None:
    with editing(host, path) as kubeconfig:
        kubeconfig["clusters"][0]["cluster"]["server"] = server


def set_user(host: Host, path: str, user: dict[str, str]) -> None:
    with editing(host, path) as kubeconfig:
        kubeconfig["users"][0]["user"] = user


def pin(host: Host, master: Host) -> None:
    for name in ("kubelet", "bootstrap-kubelet"):
        set_server(host, f"/etc/kubernetes/{name}.conf", f"https://{master.name}:6443")


def dangle_user(host: Host) -> None:
    """As an installer did that made up entry names from the balancer's port in one place and the master's in another."""
    with editing(host, "/etc/kubernetes/controller-manager.conf") as kubeconfig:
        kubeconfig["users"][0]["name"] = "x/api-lab-test:443"
        kubeconfig["contexts"][0]["context"]["user"] = f"x/{host.name}:6443"


def restart_apiserver(cluster: Cluster, master: Host) -> None:
    master.systemctl("restart", "kube-apiserver")
    cluster.wait_for_apiserver(master)


def new_service_account_key(cluster: Cluster, master: Host) -> None:
    key = rsa.generate_private_key(65537, 2048)
    master.write(f"{PKI}/sa.key", pki.private_pem(key))
    master.write(f"{PKI}/sa.pub", pki.public_pem(key))
    restart_apiserver(cluster, master)


def authority(host: Host, name: str = "ca") -> pki.Pair:
    return pki.Pair.load(host.path(f"{PKI}/{name}.crt"))


def reissue(
    host: Host,
    name: str,
    *,
    ca: str = "ca",
    without: Sequence[str] = (),
    adding: Sequence[Any] = (),
    days: tuple[float, float] = (-1, 365),
) -> None:
    """Replaces a certificate in the pki folder, and keeps its key."""
    path = host.path(f"{PKI}/{name}.crt")
    old = pki.Pair.load(path)
    extensions = {type(one.value): one.value for one in old.certificate.extensions}
    subject = {one.rfc4514_attribute_name: str(one.value) for one in old.certificate.subject}
    names = [one for one in extensions.get(x509.SubjectAlternativeName, ()) if str(one.value) not in without]
    organizations = [subject["O"]] if "O" in subject else []
    purposes = list(extensions[x509.ExtendedKeyUsage])
    new = pki.issue(
        subject["CN"],
        authority(host, ca),
        names=[*names, *adding],
        organizations=organizations,
        purposes=purposes,
        days=days,
        key=old.key,
    )
    path.write_text(new.pem)


def wait_until_served(master: Host) -> None:
    stored = master.path(f"{PKI}/apiserver.crt").read_text()
    wait_for(
        lambda: ssl.get_server_certificate((master.address, 6443)) == stored, f"{master.name} to load its certificate"
    )


def expired_client(cluster: Cluster, name: str, *organizations: str) -> dict[str, str]:
    return pki.issue(
        name, authority(cluster.masters[0]), organizations=organizations, purposes=[pki.CLIENT], days=(-366, -1)
    ).as_user


def files_of(cluster: Cluster) -> dict[Path, bytes]:
    return {
        path: path.read_bytes()
        for host in cluster.hosts.values()
        for path in host.path("/etc/kubernetes").rglob("*")
        if path.is_file()
    }


@contextlib.contextmanager
def undone_afterwards(cluster: Cluster) -> Iterator[None]:
    before = files_of(cluster)
    try:
        yield
    finally:
        after = files_of(cluster)
        for path in after.keys() - before.keys():
            path.unlink()
        changed = [path for path in before if before[path] != after.get(path)]
        for path in changed:
            path.write_bytes(before[path])
        for master in cluster.masters:
            shutil.rmtree(master.path("/var/lib/kubetrust-pki"), ignore_errors=True)
            if master.path(f"{PKI}/sa.pub") in changed or not master.is_running("kube-apiserver"):
                master.systemctl("restart", "kube-apiserver")
        for master in cluster.masters:
            cluster.wait_for_apiserver(master)
            wait_until_served(master)
