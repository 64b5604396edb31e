"""etcd, API servers behind HAProxy and a signer, from kubeadm's own certificates and manifests."""

from __future__ import annotations

import base64
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lab import BUILD, LabError, kubelet, programs, seal
from lab.api import Api
from lab.host import GATEWAY, NETWORK, Host, run, wait_for

ENDPOINT_NAME = "api.lab.test"
ENDPOINT = f"https://{ENDPOINT_NAME}:443"
PKI = "/etc/kubernetes/pki"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
_SHARED_FILES = ("ca.*", "sa.*", "front-proxy-ca.*", "etcd/ca.*")


class Cluster:
    """Use as a context manager, inside the seal. Nothing in it approves CSRs until a test grants that."""

    def __init__(self, name: str, *, masters: int = 3, workers: int = 2, version: str = programs.KUBERNETES) -> None:
        seal.require_sealed()
        self.version, self.minor = version, int(version.split(".")[1])
        self.programs = programs.kubernetes(version)
        self.folder = Path(tempfile.mkdtemp(dir="/run"))
        self.logs = BUILD / "lab-logs" / name
        self.host_python = os.environ.get("LAB_HOST_PYTHON", sys.executable)
        names = [f"m{n + 1}" for n in range(masters)] + [f"w{n + 1}" for n in range(workers)]
        self.hosts = {
            host: Host(host, f"{NETWORK}.{11 + n}", self.folder / host, self.logs / host)
            for n, host in enumerate(names)
        }
        self.masters, self.workers = list(self.hosts.values())[:masters], list(self.hosts.values())[masters:]
        self.signer = self.masters[-1]  # not the first, which tests stop
        self.admin_kubeconfig, self.ca_file = self.folder / "admin.conf", self.folder / "ca.crt"
        self.bootstrap_token = f"labtok.{secrets.token_hex(8)}"
        self.csrs = f"/apis/certificates.k8s.io/{'v1' if self.minor >= 19 else 'v1beta1'}/certificatesigningrequests"
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Cluster:
        shutil.rmtree(self.logs, ignore_errors=True)
        self.logs.mkdir(parents=True)
        self._make_network()
        etcd = f"http://{GATEWAY}:2379"
        self._spawn(
            "etcd", self.programs / "etcd", f"--data-dir={self.folder}/etcd", f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}", "--experimental-watch-progress-notify-interval=5s",
        )  # fmt: skip
        first = self.masters[0]
        self._install_master(first)
        shutil.copy(first.path(f"{PKI}/ca.crt"), self.ca_file)
        shutil.copy(
            first.path(f"/etc/kubernetes/{'super-' if self.minor >= 29 else ''}admin.conf"), self.admin_kubeconfig
        )
        self.api = Api(self.admin_kubeconfig, ENDPOINT)
        with ThreadPoolExecutor() as pool:
            others = pool.map(self._install_master, self.masters[1:])
            self.start_apiservers(first)
            list(others)
        self.start_apiservers(*self.masters[1:])
        self.start_balancer()
        self.start_signer()
        self._allow_bootstrap()
        return self

    def __exit__(self, *_: object) -> None:
        for host in self.hosts.values():
            host.shut_down()
        for name in list(self._daemons):
            self._end(name)
        run("ip", "link", "del", "br0")
        run("umount", "/etc/hosts")
        shutil.rmtree(self.folder, ignore_errors=True)

    def __getitem__(self, name: str) -> Host:
        return self.hosts[name]

    def _make_network(self) -> None:
        lines = [f"{host.address} {host.name} {host.name}.lab.test\n" for host in self.hosts.values()]
        hosts_file = f"127.0.0.1 localhost\n{GATEWAY} {ENDPOINT_NAME}\n{''.join(lines)}"
        # A fixed MAC address: a bridge otherwise takes a port's, and changes it when that host goes.
        bridge = f"link add br0 address 02:00:00:00:00:01 type bridge\naddr add {GATEWAY}/24 dev br0\nlink set br0 up\n"
        run("ip", "-batch", "-", stdin=bridge)
        (self.folder / "hosts").write_text(hosts_file)
        run("mount", "--bind", self.folder / "hosts", "/etc/hosts")
        for host in self.hosts.values():
            host.boot(hosts_file, self.host_python)
            for program in ("kubeadm", "kubectl", "kube-apiserver", "kube-controller-manager"):
                host.link_program(self.programs / program)

    def _install_master(self, host: Host) -> None:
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
        self.define_apiserver(host)

    def define_apiserver(self, host: Host, *flags: str) -> None:
        etcd = ("--etcd-cafile=", "--etcd-certfile=", "--etcd-keyfile=")
        # List flags add up when repeated, so the manifest's own etcd address has to go.
        manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
        host.write(
            manifest, host.path(manifest).read_text().replace("https://127.0.0.1:2379", f"http://{GATEWAY}:2379")
        )
        host.define("kube-apiserver", *etcd, *flags, manifest=manifest)

    def direct_api(self, master: Host) -> Api:
        return Api(self.admin_kubeconfig, f"https://{master.address}:6443")

    def start_apiservers(self, *masters: Host) -> None:
        for master in masters:
            master.systemctl("start", "kube-apiserver")
        for master in masters:
            self.wait_for_apiserver(master)

    def wait_for_apiserver(self, master: Host) -> None:
        api = self.direct_api(master)
        wait_for(lambda: api.answers("/readyz"), f"the API server on {master.name} (see {master.logs})")

    def start_signer(self, *flags: str) -> None:
        manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml"
        controllers = "csrsigning,csrapproving,nodelifecycle,serviceaccount"
        controllers += ",serviceaccount-token" if self.minor < 24 else ""  # the others' credentials came from it
        self.signer.write(
            manifest, self.signer.path(manifest).read_text().replace("*,bootstrapsigner,tokencleaner", controllers)
        )
        self.signer.define("kube-controller-manager", "--leader-elect=false", *flags, manifest=manifest)
        self.signer.systemctl("start", "kube-controller-manager")

    def start_balancer(self, *, terminate_tls_with: Path | None = None) -> None:
        """Starts HAProxy, or restarts it, which drops every connection."""
        self.stop_balancer()
        front, back = (f"ssl crt {terminate_tls_with}", "ssl verify none") if terminate_tls_with else ("", "")
        lines = [
            "defaults", "mode tcp", "timeout connect 1s", "timeout client 1h", "timeout server 1h", "option redispatch 1",
            "listen api", f"bind {GATEWAY}:443 {front}", "balance roundrobin",
            *(f"server {m.name} {m.address}:6443 {back} check inter 300ms rise 1" for m in self.masters),
        ]  # fmt: skip
        (self.folder / "haproxy.cfg").write_text("\n".join(lines) + "\n")
        self._spawn("haproxy", "haproxy", "-n", "400", "-f", self.folder / "haproxy.cfg")
        wait_for(lambda: run("ss", "-Hltn", "sport = :443"), "HAProxy")

    def stop_balancer(self) -> None:
        self._end("haproxy")

    def _spawn(self, name: str, *command: str | Path) -> None:
        with (self.logs / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _end(self, name: str) -> None:
        if process := self._daemons.pop(name, None):
            process.kill()
            process.wait(60)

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

    def kubeconfig(self, user: dict[str, Any], server: str = ENDPOINT) -> dict[str, Any]:
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        flags = (f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self.folder}/kubectl")
        return run(self.programs / "kubectl", *flags, *arguments, stdin=stdin)

    def start_kubelet(self, name: str, **settings: Any) -> None:
        kubelet.prepare(self, self[name], **settings)
        self[name].systemctl("start", "kubelet")

    def is_ready(self, node: str) -> bool:
        try:
            conditions = self.api.get(f"/api/v1/nodes/{node}")["status"].get("conditions", [])
        except LabError:
            return False
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    def reaches_kubelet(self, node: str) -> bool:
        """Whether the API server can call the kubelet, as `kubectl logs` needs."""
        return self.api.answers(f"/api/v1/nodes/{node}/proxy/pods")

    def forget_nodes(self) -> None:
        """Stops the kubelets, and removes every trace of their having joined."""
        for host in self.hosts.values():
            if host.pid and host.path("/run/units/kubelet.json").exists():
                host.systemctl("stop", "kubelet")
                kubelet.remove_credentials(host)
        for path in (self.csrs, "/api/v1/nodes", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"):
            wait_for(lambda path=path: self.api.send("DELETE", path)[0] in (200, 404), f"{path} to be emptied")  # type: ignore[misc]

    def csr_states(self) -> dict[str, str]:
        def state(status: dict[str, Any]) -> str:
            return (
                "Issued"
                if status.get("certificate")
                else str(status.get("conditions", [{"type": "Pending"}])[0]["type"])
            )

        return {csr["metadata"]["name"]: state(csr["status"]) for csr in self.api.get(self.csrs)["items"]}
