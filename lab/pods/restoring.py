"""Puts a cluster back as it was, so that tests can share it."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lab.host import succeeds, wait_for
from lab.pods.cluster import COMPONENTS, PodsCluster
from lab.pods.host import SystemdHost

_FOLDERS = ("/etc/kubernetes", "/var/lib/kubelet/pki", "/root/.kube")
_CONFIG_MAPS = (
    "kube-public/configmaps/cluster-info",
    "kube-system/configmaps/kubeadm-config",
    "kube-system/configmaps/kube-proxy",
    "kube-system/configmaps/extension-apiserver-authentication",
)
Files = dict[Path, tuple["bytes | str", int]]


def files_of(host: SystemdHost) -> Files:
    """The content or link target of each, and when it was written."""
    paths = [path for folder in _FOLDERS for path in host.path(folder).rglob("*") if not path.is_dir()]
    return {
        path: (os.readlink(path) if path.is_symlink() else path.read_bytes(), path.lstat().st_mtime_ns)
        for path in paths
    }


def pids_of(host: SystemdHost) -> dict[str, int | None]:
    return {component: host.pid_of(component) for component in COMPONENTS}


def _put_back(before: Files, after: Files) -> None:
    for path in after.keys() - before.keys():
        path.unlink()
    for path, (content, written) in before.items() - after.items():
        if isinstance(content, str):
            path.unlink(missing_ok=True)
            path.symlink_to(content)
        else:
            path.write_bytes(content)
        os.utime(path, ns=(written, written), follow_symlinks=False)


def _config_map(cluster: PodsCluster, name: str) -> Any:
    return cluster.api.get(f"/api/v1/namespaces/{name}")["data"]


@contextlib.contextmanager
def restored_afterwards(cluster: PodsCluster) -> Iterator[None]:
    before = {host: (files_of(host), pids_of(host), host.pid) for host in cluster.joined}
    stored = {name: _config_map(cluster, name) for name in _CONFIG_MAPS}
    try:
        yield
    finally:
        for host, (files, pids, first_process) in before.items():
            after = files_of(host)
            _put_back(files, after)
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
