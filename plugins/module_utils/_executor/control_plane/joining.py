"""Runs `kubeadm join` on a host that has the shared files, and proves the result.

The host has the CA's key, so it signs its own credentials for the join. No token is made, and no CSR has to be approved
before the kubelet can register.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Callable

from ..._codes import Code
from ..._collect import etcd_clients, etcd_members
from ..._collect.trials.nodes import facts_of
from ..._findings import Problem, problem
from ..._io import files, key_files
from ..._io.api import Api
from ..._io.files import Tree
from ..._kubeconfig import document, editing, model
from ..._location import JOINING_RECORD, SIGNER_SUFFIX, STATE, key_beside
from ..._model.control_plane_steps import ConfirmJoin, Join
from ..._model.records import Joining
from ..._model.snapshot import HostSnapshot
from ..._model.trials import JOINING_GROUP, NODES_GROUP
from ..._times import DAY
from ..._x509 import certificates, issuing
from ..._x509.certificates import pem_of
from .. import programs
from ..waiting import wait_until
from . import kubeadm

_SCRATCH = f"{STATE}/scratch/join"
_KUBELET_PKI = "/var/lib/kubelet/pki"
_DISCOVERY_SECONDS = 3600
_KUBEADM_SECONDS = 900
"""kubeadm pulls images, and has deadlines of its own for all else."""


def _client_pair(tree: Tree, step: Join, user: str, group: str, seconds: float) -> tuple[str, str]:
    """Returns a new certificate and its key. kubeadm too takes the first CA of the file for the one that signs."""
    authority = certificates.parse(tree.read(step.client_ca), step.client_ca)[0]
    key_path = key_beside(step.client_ca)
    authority_key = issuing.load_key(tree.read(key_path), key_path)
    key = issuing.new_key()
    leaf = issuing.issue_client(user, group, key, authority, authority_key, time.time(), seconds)
    return leaf.pem, issuing.private_pem(key).decode()


def _write_configuration(tree: Tree, step: Join) -> str:
    leaf, key = _client_pair(tree, step, f"kubetrust.pki:join:{step.node_name}", JOINING_GROUP, _DISCOVERY_SECONDS)
    user = {"client-certificate-data": model.encoded(leaf), "client-key-data": model.encoded(key)}
    discovery = editing.minimal(step.endpoint, tree.text(step.client_ca), user)
    discovery_file = f"{_SCRATCH}/discovery.conf"
    key_files.store(tree, discovery_file, document.dump(discovery).encode())
    configuration = kubeadm.completed(kubeadm.operators_configuration(tree, step.join_config), discovery_file)
    path = f"{_SCRATCH}/join.json"
    key_files.store(tree, path, json.dumps(configuration).encode())
    return path


def _give_kubelet_its_certificate(tree: Tree, step: Join) -> None:
    pair = _client_pair(tree, step, issuing.NODE_PREFIX + step.node_name, NODES_GROUP, 365 * DAY)
    dated = f"{_KUBELET_PKI}/kubelet-client-{time.strftime('%Y-%m-%d-%H-%M-%S')}.pem"
    link = tree.unfollowed(f"{_KUBELET_PKI}/kubelet-client-current.pem")
    os.makedirs(os.path.dirname(link), 0o755, exist_ok=True)
    files.write(tree.locate(dated), "".join(pair).encode())
    staged = files.staged_name(link)
    os.symlink(dated, staged)
    files.put_in_place(staged, link)


def _add_chains(tree: Tree, step: Join, config_flag: str) -> None:
    """kubeadm keeps the leaves that it finds, so the servers send their chains from their first connection on."""
    programs.run("kubeadm", "join", "phase", "control-plane-prepare", "certs", config_flag, timeout=_KUBEADM_SECONDS)
    for path, intermediates in step.chains:
        leaf = certificates.parse(tree.read(path), path)[0]
        files.write(tree.locate(path), pem_of((leaf, *intermediates)).encode())


def join(tree: Tree, step: Join) -> None:
    key_files.store(tree, JOINING_RECORD, Joining(step.node_name).dump())
    lent_keys = {path.removesuffix(SIGNER_SUFFIX): path for path in step.withheld_keys}
    try:
        for usual_path, path in lent_keys.items():
            files.write(tree.locate(usual_path), tree.read(path))
        config_flag = f"--config={_write_configuration(tree, step)}"
        if step.chains:
            _add_chains(tree, step, config_flag)
        _give_kubelet_its_certificate(tree, step)
        programs.run("kubeadm", "join", config_flag, timeout=_KUBEADM_SECONDS)
    finally:
        shutil.rmtree(tree.locate(_SCRATCH), ignore_errors=True)
        for usual_path in filter(tree.exists, lent_keys):
            os.unlink(tree.locate(usual_path))
    key_files.store(tree, JOINING_RECORD, Joining(step.node_name, has_kubeadm_finished=True).dump())


def _fault_of_node(api: Api, step: ConfirmJoin, *, is_tainted: bool) -> str:
    node = facts_of(api.call(f"/api/v1/nodes/{step.node_name}"))
    if not node.has_control_plane_label:
        return "its Node lacks the control-plane label."
    if is_tainted and not node.has_control_plane_taint:
        return "its Node lacks the control-plane taint."
    return ""


def _fault_of_member(host: HostSnapshot) -> str:
    etcd = host.etcd
    if not etcd or not etcd.local:
        return ""
    login = etcd_clients.as_local_client(host)
    if not login or not etcd_members.own_health(host, etcd).is_healthy:
        return "its etcd member is not healthy."
    voters, _learners = etcd_members.all_members(etcd_clients.http_route(etcd, etcd.local), login.context)
    if all(member.name != etcd.own.name for member in voters):
        return "its etcd member does not vote."
    return ""


def _fault_of_api_server(api: Api) -> str:
    api.touch("/readyz")
    api.call("/api/v1/secrets", {"limit": 1})  # With a limit, the Secret is read from etcd and so decrypted.
    return ""


def confirm(tree: Tree, host: HostSnapshot, connect: Callable[[], Api], step: ConfirmJoin, timeout: float) -> None:
    # kubeadm sets its taint only if the operator's configuration lists none of its own.
    registration = kubeadm.registration_in(kubeadm.operators_configuration(tree, step.join_config))
    is_tainted = registration.get("taints") is None
    faults = []

    def works() -> bool:
        try:
            api = connect()
            fault = (
                _fault_of_member(host) or _fault_of_api_server(api) or _fault_of_node(api, step, is_tainted=is_tainted)
            )
        except Problem as failure:
            fault = f"a call to it fails: {failure.finding.message}"
        faults.append(fault)
        return not fault

    if not wait_until(timeout, works):
        message = f"kubeadm has joined this host, but after {timeout:.0f} s {faults[-1]}"
        raise problem(Code.REPAIR_FAILED, step.node_name, message, "On that host, run: journalctl -u kubelet -n 50")
    os.unlink(tree.locate(JOINING_RECORD))
