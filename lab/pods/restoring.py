"""Puts a cluster back as it was, so that tests can share it."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

from lab import faults
from lab.host import succeeds, wait_for
from lab.pods.cluster import COMPONENTS, PodsCluster
from lab.pods.host import SystemdHost

_CONFIG_MAPS = (
    "kube-public/configmaps/cluster-info",
    "kube-system/configmaps/kubeadm-config",
    "kube-system/configmaps/kube-proxy",
    "kube-system/configmaps/extension-apiserver-authentication",
)


def pids_of(host: SystemdHost) -> dict[str, int | None]:
    return {component: host.pid_of(component) for component in COMPONENTS}


def _config_map(cluster: PodsCluster, name: str) -> Any:
    return cluster.api.get(f"/api/v1/namespaces/{name}")["data"]


@contextlib.contextmanager
def restored_afterwards(cluster: PodsCluster) -> Iterator[None]:
    before = {host: (faults.stored_on(host), pids_of(host), host.pid) for host in cluster.joined}
    stored = {name: _config_map(cluster, name) for name in _CONFIG_MAPS}
    try:
        yield
    finally:
        for host, (files, pids, first_process) in before.items():
            after = faults.stored_on(host)
            faults.put_back(files, after)
            shutil.rmtree(host.path("/var/lib/kubetrust-pki"), ignore_errors=True)
            if host.pid != first_process:
                host.reboot()
            elif restarted := [name for name, pid in pids_of(host).items() if pid != pids[name]]:
                for name in restarted if after != files else ():  # these may have loaded what the test wrote
                    host.kill(name)
                host.systemctl("restart", "kubelet")  # which forgets its back-off
        cluster.wait_until_whole()
        for name, data in stored.items():
            patch = partial(cluster.api.call, "PATCH", f"/api/v1/namespaces/{name}", {"data": data})
            wait_for(partial(succeeds, patch), name)
