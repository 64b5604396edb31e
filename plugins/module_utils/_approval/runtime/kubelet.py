"""What a host can tell about its own kubelet: its node name, its addresses, and from when its word counts."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from typing import Any

from ... import _flags
from ..._codes import Code
from ..._findings import Finding, error
from ..._io import machine, units
from ..._io.files import HOST
from ..._io.machine import Process
from ..._model.components import KUBELET, KUBELET_PORT
from ..._x509.names import canonical

_FLAG_FILES = (
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/kubernetes/kubelet.env",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
)
_PAIR_PATH = re.compile(r"""client-certificate["']?:\s*["']?(/[^\s"',]+)""")


def _arguments(kubelet: Process | None) -> list[str]:
    """Those that it runs with, or will start with."""
    if kubelet:
        return kubelet.arguments
    unit = units.read(HOST, KUBELET)
    stored = (value for path in _FLAG_FILES for value in units.variables_in(HOST.text(path)).values())
    return [*(word for value in stored for word in value.split()), *(unit.arguments if unit else ())]


def _node_name(kubelet: Process | None) -> str:
    return canonical(_flags.last(_arguments(kubelet), "hostname-override") or machine.host_name())


def _lacks_kubeconfig(kubelet: Process) -> bool:
    path = _flags.last(kubelet.arguments, "kubeconfig")
    return path.startswith("/") and not HOST.exists(path)


def _lacks_certificate(kubelet: Process) -> bool:
    referenced = _PAIR_PATH.search(HOST.text(_flags.last(kubelet.arguments, "kubeconfig")))
    return _lacks_kubeconfig(kubelet) or bool(referenced and not HOST.exists(referenced[1]))


def _why_outdated(kubelet: Process | None) -> str | None:
    if not kubelet:
        return None
    if kubelet.is_program_replaced:
        return "its program has been replaced"
    # A new kubelet writes its kubeconfig before it listens.
    port = int(_flags.last(kubelet.arguments, "port", str(KUBELET_PORT)))
    if machine.is_listening(port) and _lacks_kubeconfig(kubelet):
        return "its kubeconfig has been removed"
    return "systemd is about to restart it" if machine.is_restarting("kubelet") else None


def _running() -> Process | None:
    return next(machine.processes("kubelet"), None)


def _since(timeout: float) -> tuple[float | None, list[Finding]]:
    deadline = time.monotonic() + timeout
    while True:
        now, kubelet = time.time(), _running()
        reason = _why_outdated(kubelet)
        if not reason:
            break
        if time.monotonic() >= deadline:
            message = f"The old kubelet is still running, though {reason}."
            return None, [
                error(Code.OLD_KUBELET, _node_name(kubelet), message, "Restart the kubelet, or set csr_approve_since.")
            ]
        time.sleep(0.25)
    if not kubelet:
        # A listener without a process is a kubelet that we cannot see, such as the one inside k3s.
        return None if machine.is_listening(KUBELET_PORT) else now, []
    # Without a certificate it has written nothing yet, or it is an old one whose word no longer counts.
    return now if _lacks_certificate(kubelet) else kubelet.started, []


def describe(options: Mapping[str, Any], *, check_mode: bool) -> tuple[dict[str, Any], list[Finding]]:
    since = options["since"]
    findings: list[Finding] = []
    if since is None and os.path.isdir("/proc/self"):
        since, findings = _since(0 if check_mode else options["restart_timeout"])
    kubelet = _running()
    addresses = options["addresses"]
    # A cloud provider adds names and addresses that the host does not know as its own.
    if addresses is None and not _flags.last(_arguments(kubelet), "cloud-provider"):
        addresses = machine.own_names() + machine.own_addresses()
    node = {"name": options["node_name"] or _node_name(kubelet), "addresses": addresses, "since": since}
    return {"node": {**node, "kubelet_version": options["kubelet_version"]}}, findings
