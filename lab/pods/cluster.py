"""Masters behind the balancer with stacked etcd, and workers, all with serverTLSBootstrap."""

from __future__ import annotations

import json
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lab import programs
from lab.host import run, succeeds, wait_for
from lab.pods import images, settings
from lab.pods.host import LOGIN, SystemdHost
from lab.site import ENDPOINT, PKI, Site

COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
JOIN_CONFIG = "/root/join.yaml"
_KUBEADM = "kubeadm.k8s.io/v1beta4"


class PodsCluster(Site[SystemdHost]):
    """Its hosts come up bare. `install` makes them a cluster, and so does the example install play."""

    health_check = "check check-ssl verify none inter 2s downinter 500ms rise 1 fall 1"

    def __init__(
        self, name: str, *, masters: int = 3, workers: int = 1, etcd_only: int = 0, version: str = programs.CURRENT
    ) -> None:
        super().__init__(name, SystemdHost, masters=masters, workers=workers, etcd_only=etcd_only, version=version)
        self._key, self._certificate_key = self.folder / "key", secrets.token_hex(32)

    def _equip(self, host: SystemdHost) -> None:
        host.neighbours = [other.number for other in self.hosts.values()]
        host.allow_login(self._key)
        images.share(self.folder / "images", host.path("/var/lib/containerd"))
        for program in ("kubeadm", "kubectl", "kubelet"):
            host.link_program(self.programs / program)
        host.link_program(programs.etcd() / "etcdctl")
        host.link_age()
        host.path("/etc/ssl/certs").mkdir(parents=True, exist_ok=True)

    def replace_disk(self, host: SystemdHost) -> None:
        """Cuts the host's power, and boots it again with nothing but its programs."""
        host.shut_down()
        shutil.rmtree(host.folder)
        shutil.rmtree(host.logs)
        host.install((self.folder / "hosts").read_text())
        self._equip(host)
        host.boot()

    def write_join_config(self, host: SystemdHost) -> str:
        """Returns the path of a JoinConfiguration with only what kubeadm must be told in the lab."""
        node = self.kubeadm_settings(host)["kubeadm_node"]
        own = {"kind": "JoinConfiguration", "nodeRegistration": node, "patches": {"directory": settings.PATCHES}}
        host.write(JOIN_CONFIG, json.dumps({"apiVersion": _KUBEADM} | own))
        return JOIN_CONFIG

    def _start(self) -> None:
        run(programs.openssh() / "ssh-keygen", "-t", "ed25519", "-N", "", "-f", self._key)
        (self.folder / "known_hosts").write_text(f"* {self._key.with_suffix('.pub').read_text()}")
        run("cp", "-a", images.store(*dict.fromkeys((self.version, programs.CURRENT))), self.folder / "images")
        for host in self.hosts.values():
            self._equip(host)
        with ThreadPoolExecutor() as pool:
            list(pool.map(SystemdHost.boot, self.hosts.values()))
        if self.endpoint == ENDPOINT:  # else the masters have no balancer
            self.start_balancer()

    def kubeadm_settings(self, host: SystemdHost) -> dict[str, Any]:
        return settings.variables(host.address, self.version)

    def connection(self, host: SystemdHost) -> dict[str, Any]:
        return self.kubeadm_settings(host) | {
            "ansible_host": host.address,
            "ansible_user": LOGIN,
            "ansible_ssh_private_key_file": str(self._key),
            "ansible_ssh_common_args": f"-F none -o UserKnownHostsFile={self.folder}/known_hosts -o ServerAliveInterval=5",
            "ansible_control_path_dir": str(self.folder / "ssh"),
            **{f"ansible_{tool}_executable": str(programs.openssh() / tool) for tool in ("ssh", "sftp", "scp")},
        }

    def _kubeadm(self, host: SystemdHost, command: list[str], own: dict[str, Any], *more: dict[str, Any]) -> None:
        node = self.kubeadm_settings(host)["kubeadm_node"]
        first = {"apiVersion": _KUBEADM, "nodeRegistration": node, "patches": {"directory": settings.PATCHES}} | own
        host.write("/root/kubeadm.yaml", "\n---\n".join(map(json.dumps, (first, *more))))
        (host.logs / "kubeadm.log").write_text(host.run("kubeadm", *command, "--config=/root/kubeadm.yaml"))

    def _init(self, host: SystemdHost) -> None:
        given = self.kubeadm_settings(host)
        own = {"bootstrapTokens": [{"token": self.bootstrap_token}], "certificateKey": self._certificate_key}
        shared = {"apiVersion": _KUBEADM, "kind": "ClusterConfiguration", "controlPlaneEndpoint": given["api_endpoint"]}
        kubelet = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        proxy = {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}
        self._kubeadm(
            host,
            ["init", "--upload-certs"],
            {"kind": "InitConfiguration"} | own,
            shared | given["kubeadm_cluster"],
            kubelet | {"serverTLSBootstrap": True} | given["kubeadm_kubelet"],
            proxy | given["kubeadm_proxy"],
        )

    def join(self, host: SystemdHost) -> None:
        """With the endpoint and CA hashes that kubeadm itself hands out."""
        words = self.masters[0].run("kubeadm", "token", "create", "--print-join-command").split()
        token = {
            "apiServerEndpoint": words[2],
            "token": words[words.index("--token") + 1],
            "caCertHashes": [word for word in words if word.startswith("sha256:")],
        }
        as_master = {"controlPlane": {"certificateKey": self._certificate_key}} if host in self.masters else {}
        self._kubeadm(host, ["join"], {"kind": "JoinConfiguration", "discovery": {"bootstrapToken": token}} | as_master)

    def install(self, *, leaving_out: tuple[str, ...] = ()) -> None:
        self.spare = leaving_out
        self._init(self.masters[0])
        self.fetch_admin_kubeconfig()
        with ThreadPoolExecutor() as pool:
            workers = pool.map(self.join, [host for host in self.workers if host.name not in leaving_out])
            for host in (one for one in self.masters[1:] if one.name not in leaving_out):
                self.join(host)  # etcd takes one learner at a time
            list(workers)
        self.approve_by_hand()

    def upload_certificates(self) -> None:
        """For a master that joins later."""
        phase = ("init", "phase", "upload-certs", "--upload-certs")
        self.masters[0].run("kubeadm", *phase, "--config=/root/kubeadm.yaml")

    def _upgrade(self, host: SystemdHost, *command: str) -> str:
        ignored = self.kubeadm_settings(host)["kubeadm_node"]["ignorePreflightErrors"]
        flags = (f"--patches={settings.PATCHES}", f"--ignore-preflight-errors={','.join(ignored)}")
        return host.run("kubeadm", "upgrade", *command, *flags)

    def upgrade_in_place(self, master: SystemdHost) -> str:
        """`kubeadm upgrade apply` to the version that runs, which takes every phase."""
        return self._upgrade(master, "apply", f"v{self.version}", "--yes")

    def upgrade_control_plane(self) -> None:
        """Upgrades to the current version with kubeadm, and leaves the kubelets as they are."""
        self.version, self.programs = programs.CURRENT, programs.kubernetes(programs.CURRENT)
        for master in self.masters:
            master.link_program(self.programs / "kubeadm")
        self.upgrade_in_place(self.masters[0])
        for master in self.masters[1:]:
            self._upgrade(master, "node")

    def upgrade_kubelet_config(self, host: SystemdHost) -> None:
        host.run("kubeadm", "upgrade", "node", "phase", "kubelet-config")

    def approve_by_hand(self) -> None:
        wait_for(self._approve_and_look, "every node to work", 180)

    def _approve_and_look(self) -> bool:
        if pending := [name for name, state in self.csr_states().items() if state == "Pending"]:
            self.kubectl("certificate", "approve", *pending)
        return self.nodes_work()

    @property
    def joined(self) -> list[SystemdHost]:
        return [host for host in self.hosts.values() if host.pid and host.path("/etc/kubernetes/kubelet.conf").exists()]

    def nodes_work(self) -> bool:
        return all(self.is_ready(host.name) and self.reaches_kubelet(host.name) for host in self.joined)

    def etcdctl(self, host: SystemdHost, *arguments: str, pair: str = f"{PKI}/etcd/healthcheck-client") -> str:
        flags = (f"--cacert={PKI}/etcd/ca.crt", f"--cert={pair}.crt", f"--key={pair}.key", "--command-timeout=3s")
        return host.run("etcdctl", "--endpoints=https://127.0.0.1:2379", *flags, *arguments)

    def wait_until_whole(self) -> None:
        for host in (host for host in self.masters if host.pid):
            self.wait_for_apiserver(host)
            wait_for(lambda host=host: succeeds(lambda: self.etcdctl(host, "endpoint", "health")), "etcd")  # type: ignore[misc]
            for port in (10257, 10259):
                wait_for(lambda host=host, port=port: host.run("ss", "-Hltn", f"sport = :{port}"), f"port {port}", 180)  # type: ignore[misc]
        wait_for(self.nodes_work, "every node to work", 180)
