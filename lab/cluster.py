"""A cluster with no pods: etcd, API servers and a signer, from kubeadm's own certificates and manifests."""

from __future__ import annotations

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lab import kubelet, programs
from lab.host import GATEWAY, wait_for
from lab.plain_host import PlainHost
from lab.site import ENDPOINT_NAME, PKI, Site

RBAC = "/apis/rbac.authorization.k8s.io/v1"
_SHARED_FILES = ("ca.*", "sa.*", "front-proxy-ca.*", "etcd/ca.*")


class Cluster(Site[PlainHost]):
    """Nothing in it approves CSRs until a test grants that."""

    def __init__(self, name: str, *, masters: int = 3, workers: int = 2, version: str = programs.KUBERNETES) -> None:
        super().__init__(name, PlainHost, masters=masters, workers=workers, version=version)
        self.signer = self.masters[-1]  # not the first, which tests stop

    def _start(self) -> None:
        for host in self.hosts.values():
            host.boot()
            for program in ("kubeadm", "kubectl", "kube-apiserver", "kube-controller-manager"):
                host.link_program(self.programs / program)
            host.link_age()
        etcd = f"http://{GATEWAY}:2379"
        self._spawn(
            "etcd", self.programs / "etcd", f"--data-dir={self.folder}/etcd", f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}", "--experimental-watch-progress-notify-interval=5s",
        )  # fmt: skip
        first = self.masters[0]
        self._install_master(first)
        self.fetch_admin_kubeconfig()
        with ThreadPoolExecutor() as pool:
            others = pool.map(self._install_master, self.masters[1:])
            self.start_apiservers(first)
            list(others)
        self.start_apiservers(*self.masters[1:])
        self.start_balancer()
        self.start_signer()
        self._allow_bootstrap()

    def connection(self, host: PlainHost) -> dict[str, Any]:
        return {"lab_enter": shlex.join(host.enter), "ansible_connection": "lab_host", "ansible_user": "root"}

    def _install_master(self, host: PlainHost) -> None:
        source = self.masters[0].path(PKI)
        for file in (file for pattern in _SHARED_FILES for file in source.glob(pattern)):
            copy = host.path(PKI) / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        api = "kubeadm.k8s.io/" + ("v1beta4" if self.minor >= 31 else "v1beta3" if self.minor >= 22 else "v1beta2")
        node = {
            "localAPIEndpoint": {"advertiseAddress": host.address},
            "nodeRegistration": {"criSocket": "unix:///none"},
        }
        shared = {"controlPlaneEndpoint": f"{ENDPOINT_NAME}:443", "kubernetesVersion": f"v{self.version}"}
        documents = ({"kind": "InitConfiguration"} | node, {"kind": "ClusterConfiguration"} | shared)
        host.write("/tmp/kubeadm.yaml", "\n---\n".join(json.dumps({"apiVersion": api} | part) for part in documents))
        for phase in ("certs", "kubeconfig", "control-plane"):
            host.run("kubeadm", "init", "phase", phase, "all", "--config=/tmp/kubeadm.yaml")
        manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
        without_tls = re.sub(r".*--etcd-(ca|cert|key)file=.*\n", "", host.path(manifest).read_text())
        host.write(manifest, without_tls.replace("https://127.0.0.1:2379", f"http://{GATEWAY}:2379"))
        host.define("kube-apiserver", manifest=manifest)
        for name in ("scheduler", *([] if host is self.signer else ["controller-manager"])):  # these do not run here
            host.path(f"/etc/kubernetes/manifests/kube-{name}.yaml").unlink()

    def start_apiservers(self, *masters: PlainHost) -> None:
        for master in masters:
            master.systemctl("start", "kube-apiserver")
        for master in masters:
            self.wait_for_apiserver(master)

    def start_signer(self, *flags: str) -> None:
        manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml"
        controllers = "csrsigning,csrapproving,nodelifecycle,serviceaccount"
        controllers += ",serviceaccount-token" if self.minor < 24 else ""  # the others' credentials came from it
        self.signer.write(
            manifest, self.signer.path(manifest).read_text().replace("*,bootstrapsigner,tokencleaner", controllers)
        )
        self.signer.define("kube-controller-manager", "--leader-elect=false", *flags, manifest=manifest)
        self.signer.systemctl("start", "kube-controller-manager")

    def _allow_bootstrap(self) -> None:
        self.bind("cluster-admin", group="kubeadm:cluster-admins")
        self.bind("system:node-bootstrapper", group="system:bootstrappers")
        identifier, secret = self.bootstrap_token.split(".")
        token = {
            "metadata": {"name": f"bootstrap-token-{identifier}"},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {"token-id": identifier, "token-secret": secret, "usage-bootstrap-authentication": "true"},
        }
        self.api.call("POST", "/api/v1/namespaces/kube-system/secrets", token)

    def bind(self, role: str, *, group: str) -> str:
        """Grants a ClusterRole, and returns the binding's path."""
        binding = {
            "metadata": {"generateName": "lab-"},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "Group", "name": group}],
        }
        created = self.api.call("POST", f"{RBAC}/clusterrolebindings", binding)
        return f"{RBAC}/clusterrolebindings/{created['metadata']['name']}"

    def start_kubelet(self, name: str, **settings: Any) -> None:
        kubelet.prepare(self, self[name], **settings)
        self[name].systemctl("start", "kubelet")

    def forget_nodes(self) -> None:
        """Stops the kubelets, and removes every trace of their having joined."""
        for host in self.hosts.values():
            if host.pid and host.path("/run/units/kubelet.json").exists():
                host.systemctl("stop", "kubelet")
                kubelet.remove_credentials(host)
        for path in (self.csrs, "/api/v1/nodes", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"):
            wait_for(lambda path=path: self.api.send("DELETE", path)[0] in (200, 404), f"{path} to be emptied")  # type: ignore[misc]
