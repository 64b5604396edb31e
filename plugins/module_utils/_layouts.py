"""Where each distribution keeps its certificates and kubeconfigs. A file that a host lacks is passed over unless it is required."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

API_SERVER, CONTROLLERS, SCHEDULER, ETCD, KUBELET = (
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "etcd",
    "kubelet",
)
KUBELET_PORT = 10250
# What a kubeconfig is for decides which server it should name.
COMPONENT, NODE, BOOTSTRAP, ADMIN, OTHER = "component", "kubelet", "bootstrap", "admin", "other"
SELF_SIGNED = "self-signed"


@dataclass(frozen=True)
class Leaf:
    path: str
    """A * in the file's name matches several."""
    authority: str | None
    """A key of `Layout.authorities`, or SELF_SIGNED if it needs none; None if its CA is not kept on the host."""
    usage: str
    restart: str | None = None
    """The component that must restart to load a new one."""
    rotates: bool = False
    is_required: bool = False
    """On a control-plane host."""

    def key_path(self, path: str) -> str:
        if path.endswith("-current.pem"):
            return path
        return path.removesuffix(".pem") + "-key.pem" if path.endswith(".pem") else path.removesuffix(".crt") + ".key"


@dataclass(frozen=True)
class KubeconfigFile:
    path: str
    purpose: str
    restart: str | None = None
    is_required: bool = False


@dataclass(frozen=True)
class Layout:
    name: str
    markers: tuple[str, ...]
    authorities: dict[str, tuple[str, ...]]
    """For each role, the bundles that may hold it; the first that exists counts. `cluster` verifies the API server."""
    serving: tuple[Leaf, ...]
    """The API server's certificates, the default one first."""
    leaves: tuple[Leaf, ...]
    kubeconfigs: tuple[KubeconfigFile, ...]
    server_config: str | None = None
    port: int = 6443
    inner_port: int | None = None
    """Where the API server itself listens, if a supervisor holds the port."""
    signing_key: str | None = None
    verification_keys: tuple[str, ...] = ()
    rotating_client: str | None = None
    self_signed_serving: str | None = None
    procedure: str = field(default="", repr=False)
    """How to reissue certificates, where kubeadm cannot."""
    rotates_kubeconfigs: bool = False
    is_managed: bool = False
    """An operator or supervisor owns the files, and rewrites them."""


def _rotating(folder: str, client_ca: str | None, serving_ca: str | None) -> tuple[Leaf, ...]:
    return (
        Leaf(f"{folder}/kubelet-client-current.pem", client_ca, "client", rotates=True),
        Leaf(f"{folder}/kubelet-server-current.pem", serving_ca, "server", rotates=True),
    )


def _kubeadm(
    name: str, pki: str, markers: tuple[str, ...], etcd: tuple[str, ...] = (), more: tuple[Leaf, ...] = ()
) -> Layout:
    return Layout(
        name=name,
        markers=markers,
        authorities={
            "cluster": (f"{pki}/ca.crt",),
            "client": (f"{pki}/ca.crt",),
            "front-proxy": (f"{pki}/front-proxy-ca.crt",),
            "etcd": (f"{pki}/etcd/ca.crt", *etcd),
        },
        serving=(Leaf(f"{pki}/apiserver.crt", "cluster", "server", is_required=True),),
        leaves=(
            Leaf(f"{pki}/apiserver-kubelet-client.crt", "client", "client", API_SERVER, is_required=True),
            Leaf(f"{pki}/front-proxy-client.crt", "front-proxy", "client", API_SERVER, is_required=True),
            Leaf(f"{pki}/apiserver-etcd-client.crt", "etcd", "client", API_SERVER),
            Leaf(f"{pki}/etcd/server.crt", "etcd", "server", ETCD),
            Leaf(f"{pki}/etcd/peer.crt", "etcd", "server", ETCD),
            Leaf(f"{pki}/etcd/healthcheck-client.crt", "etcd", "client"),
            *_rotating("/var/lib/kubelet/pki", "client", "cluster"),
            *more,
        ),
        kubeconfigs=(
            KubeconfigFile("/etc/kubernetes/admin.conf", ADMIN),
            KubeconfigFile("/etc/kubernetes/super-admin.conf", ADMIN),
            KubeconfigFile("/etc/kubernetes/controller-manager.conf", COMPONENT, CONTROLLERS, is_required=True),
            KubeconfigFile("/etc/kubernetes/scheduler.conf", COMPONENT, SCHEDULER, is_required=True),
            KubeconfigFile("/etc/kubernetes/kubelet.conf", NODE, KUBELET),
            KubeconfigFile("/etc/kubernetes/bootstrap-kubelet.conf", BOOTSTRAP, KUBELET),
        ),
        server_config="/etc/kubernetes/manifests/kube-apiserver.yaml",
        signing_key=f"{pki}/sa.key",
        verification_keys=(f"{pki}/sa.pub",),
        rotating_client="/var/lib/kubelet/pki/kubelet-client-current.pem",
        self_signed_serving="/var/lib/kubelet/pki/kubelet.crt",
    )


def _openshift3() -> Layout:
    master, node = "/etc/origin/master", "/etc/origin/node"
    cluster = (f"{master}/ca-bundle.crt", f"{master}/ca.crt", f"{node}/client-ca.crt", f"{node}/ca.crt")
    return Layout(
        name="openshift3",
        markers=(
            f"{master}/master-config.yaml",
            f"{master}/ca.crt",
            f"{node}/node-config.yaml",
            f"{node}/bootstrap.kubeconfig",
            *cluster[2:],
        ),
        authorities={
            "cluster": cluster,
            "client": (f"{master}/client-ca-bundle.crt", *cluster),
            "front-proxy": (f"{master}/front-proxy-ca.crt",),
            "service-signer": (f"{master}/service-signer.crt",),
            "etcd": (f"{master}/master.etcd-ca.crt", "/etc/etcd/ca.crt"),
        },
        serving=(Leaf(f"{master}/master.server.crt", "cluster", "server", API_SERVER, is_required=True),),
        leaves=(
            *(
                Leaf(f"{master}/{name}.crt", "client", "client")
                for name in ("admin", "openshift-master", "master.kubelet-client", "master.proxy-client")
            ),
            Leaf(f"{master}/aggregator-front-proxy.crt", "front-proxy", "client"),
            Leaf(f"{master}/master.etcd-client.crt", "etcd", "client"),
            *(Leaf(f"/etc/etcd/{name}.crt", "etcd", "server") for name in ("server", "peer")),
            Leaf(f"{node}/server.crt", "cluster", "server"),
            *_rotating(f"{node}/certificates", "client", "cluster"),
        ),
        kubeconfigs=(
            KubeconfigFile(f"{master}/admin.kubeconfig", ADMIN),
            KubeconfigFile(f"{master}/openshift-master.kubeconfig", COMPONENT, API_SERVER, is_required=True),
            KubeconfigFile(f"{master}/aggregator-front-proxy.kubeconfig", OTHER),
            KubeconfigFile(f"{node}/node.kubeconfig", NODE, KUBELET),
            KubeconfigFile(f"{node}/system:node:*.kubeconfig", NODE, KUBELET),
            KubeconfigFile(f"{node}/bootstrap.kubeconfig", BOOTSTRAP, KUBELET),
        ),
        server_config=f"{master}/master-config.yaml",
        port=8443,
        signing_key=f"{master}/serviceaccounts.private.key",
        verification_keys=(f"{master}/serviceaccounts.public.key",),
        rotating_client=f"{node}/certificates/kubelet-client-current.pem",
        procedure="Run openshift-ansible's playbooks/redeploy-certificates.yml, with any missing name in the inventory.",
    )


def _openshift4() -> Layout:
    resources = "/etc/kubernetes/static-pod-resources"
    secrets, etcd = f"{resources}/kube-apiserver-certs/secrets", f"{resources}/etcd-certs"
    served = (
        "localhost-serving-cert",
        "service-network-serving",
        "internal-loadbalancer-serving",
        "external-loadbalancer-serving",
    )
    return Layout(
        name="openshift4",
        markers=("/etc/kubernetes/kubelet-ca.crt", secrets),
        authorities={"etcd": (f"{etcd}/configmaps/etcd-serving-ca/ca-bundle.crt",)},
        serving=tuple(Leaf(f"{secrets}/{name}-certkey/tls.crt", None, "server", rotates=True) for name in served),
        leaves=(
            *(
                Leaf(f"{secrets}/{name}/tls.crt", None, "client", rotates=True)
                for name in ("kubelet-client", "aggregator-client")
            ),
            *(Leaf(f"{etcd}/secrets/etcd-all-certs/etcd-{name}-*.crt", None, "server") for name in ("serving", "peer")),
            *_rotating("/var/lib/kubelet/pki", None, None),
        ),
        kubeconfigs=(
            KubeconfigFile(f"{secrets}/node-kubeconfigs/*.kubeconfig", OTHER),
            KubeconfigFile("/var/lib/kubelet/kubeconfig", NODE),
            KubeconfigFile("/etc/kubernetes/kubeconfig", BOOTSTRAP),
        ),
        rotating_client="/var/lib/kubelet/pki/kubelet-client-current.pem",
        procedure='Approve the pending node CSRs (the csr_approve role does), and follow "Recovering from expired control plane certificates".',
        rotates_kubeconfigs=True,
        is_managed=True,
    )


def _rancher(name: str, inner_port: int | None) -> Layout:
    home = f"/var/lib/rancher/{name}"
    tls, agent = f"{home}/server/tls", f"{home}/agent"
    clients = (
        "admin",
        "supervisor",
        "controller",
        "scheduler",
        "kube-apiserver",
        "kube-proxy",
        f"{name}-controller",
        f"{name}-cloud-controller",
    )
    return Layout(
        name=name,
        markers=(tls, f"{agent}/kubelet.kubeconfig"),
        authorities={
            "cluster": (f"{tls}/server-ca.crt", f"{agent}/server-ca.crt"),
            "client": (f"{tls}/client-ca.crt", f"{agent}/client-ca.crt"),
            "front-proxy": (f"{tls}/request-header-ca.crt",),
            "etcd": (f"{tls}/etcd/server-ca.crt",),
            "etcd-peer": (f"{tls}/etcd/peer-ca.crt",),
        },
        serving=(Leaf(f"{tls}/serving-kube-apiserver.crt", "cluster", "server", is_required=True),),
        leaves=(
            *(Leaf(f"{tls}/client-{client}.crt", "client", "client") for client in clients),
            Leaf(f"{tls}/client-auth-proxy.crt", "front-proxy", "client"),
            # Before May 2025 these signed their own. Rancher's probes trust the file itself, whichever CA it holds.
            *(
                Leaf(f"{tls}/{component}/{component}.crt", SELF_SIGNED, "server")
                for component in (CONTROLLERS, SCHEDULER)
            ),
            Leaf(f"{tls}/etcd/server-client.crt", "etcd", "server"),
            Leaf(f"{tls}/etcd/client.crt", "etcd", "client"),
            Leaf(f"{tls}/etcd/peer-server-client.crt", "etcd-peer", "server"),
            *(
                Leaf(f"{agent}/client-{client}.crt", "client", "client")
                for client in ("kubelet", "kube-proxy", f"{name}-controller")
            ),
            Leaf(f"{agent}/serving-kubelet.crt", "cluster", "server"),
        ),
        kubeconfigs=(
            KubeconfigFile(f"/etc/rancher/{name}/{name}.yaml", ADMIN),
            KubeconfigFile(f"{home}/server/cred/*.kubeconfig", OTHER),
            KubeconfigFile(f"{agent}/kubelet.kubeconfig", NODE),
            *(KubeconfigFile(f"{agent}/{client}.kubeconfig", OTHER) for client in ("kubeproxy", f"{name}controller")),
        ),
        server_config=f"{agent}/pod-manifests/kube-apiserver.yaml",
        inner_port=inner_port,
        signing_key=f"{tls}/service.current.key",
        verification_keys=(f"{tls}/service.key",),
        procedure=f"Add any missing name under tls-san in /etc/rancher/{name}/config.yaml. Stop {name}, run `{name} certificate rotate`, and start it.",
        is_managed=True,
    )


_HOST_ETCD = tuple(Leaf(f"/etc/ssl/etcd/ssl/{name}-*.pem", "etcd", "any", ETCD) for name in ("member", "admin", "node"))
_KUBEADM_MARKERS = tuple(
    f"/etc/kubernetes/{name}" for name in ("pki/ca.crt", "pki/apiserver.crt", "kubelet.conf", "bootstrap-kubelet.conf")
)
# In the order of detection: the others leave files where kubeadm does.
LAYOUTS = {
    layout.name: layout
    for layout in (
        _rancher("rke2", None),
        _rancher("k3s", 6444),
        _openshift3(),
        _openshift4(),
        _kubeadm(
            "kubespray",
            "/etc/kubernetes/ssl",
            ("/etc/kubernetes/ssl/ca.crt", "/etc/ssl/etcd/ssl/ca.pem"),
            ("/etc/ssl/etcd/ssl/ca.pem",),
            _HOST_ETCD,
        ),
        _kubeadm("kubeadm", "/etc/kubernetes/pki", _KUBEADM_MARKERS),
    )
}
NO_LAYOUT = Layout("none", (), {}, (), (), ())


def detect(exists: Callable[[str], bool], name: str = "auto") -> Layout:
    if name != "auto":
        return LAYOUTS[name]
    return next((layout for layout in LAYOUTS.values() if any(map(exists, layout.markers))), NO_LAYOUT)
