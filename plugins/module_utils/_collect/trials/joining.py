"""Goes through what `kubeadm join` reads and asks for, without making a token or a CSR."""

from __future__ import annotations

import base64
import hmac
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..._codes import Code
from ..._distributions.catalog import distribution_of
from ..._findings import problem
from ..._io import credentials, https
from ..._io.api import Api
from ..._io.https import Request
from ..._model.cluster import CLUSTER_INFO, KUBEADM_CONFIG
from ..._model.snapshot import HostSnapshot
from ..._model.trials import ANONYMOUS_USER, JOINING_GROUP, NODES_GROUP, Binding, ControllerManager, JoinTrial
from ..._times import from_rfc3339
from .. import access, objects
from . import bindings

_NEW_NODE = ("system:bootstrap:trial0", ("system:bootstrappers", JOINING_GROUP))
_SECONDS_TO_SIGN = 15

_CREATE_CSRS = Binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", (JOINING_GROUP,), "create a CSR")
_GET_NODES = Binding("kubeadm:get-nodes", "kubeadm:get-nodes", (JOINING_GROUP,), "get Nodes", readable=("nodes",))
_AUTO_APPROVAL = Binding(
    "kubeadm:node-autoapprove-bootstrap",
    f"{bindings.CSR_ROLES}:nodeclient",
    (JOINING_GROUP,),
    "have its CSR approved automatically",
    is_optional=True,
)
_PUBLIC_CLUSTER_INFO = Binding(
    "kubeadm:bootstrap-signer-clusterinfo",
    "kubeadm:bootstrap-signer-clusterinfo",
    (ANONYMOUS_USER,),
    f"read {CLUSTER_INFO}",
    namespace="kube-public",
    readable=("configmaps", "cluster-info"),
    is_optional=True,
)


def _right_to_read(config_map: str, role: str) -> tuple[Binding, dict[str, str]]:
    """Returns the binding that lets a joining node read this ConfigMap, and the action that tests the right."""
    purpose = f"read kube-system/{config_map}"
    binding = Binding(role, role, (JOINING_GROUP, NODES_GROUP), purpose, "kube-system", ("configmaps", config_map))
    return binding, {"verb": "get", "resource": "configmaps", "namespace": "kube-system", "name": config_map}


def _minor_version(api: Api, kubeadm_config: Mapping[str, Any] | None) -> int:
    """Returns the minor version in kubeadm's configuration, which kubeadm goes by, or else the API server's."""
    data = (kubeadm_config or {}).get("data") or {}
    stored = data.get("ClusterConfiguration", "")
    if match := re.search(r"^kubernetesVersion: \W?v?1\.(\d+)", stored, re.MULTILINE):
        return int(match[1])
    return int(api.call("/version")["gitVersion"].split(".")[1])


def _find_kubelet_config(api: Api, minor: int) -> tuple[str, bool]:
    """Returns the name of the kubelets' ConfigMap, and whether it exists.

    The name has no version from Kubernetes 1.24 on, or from 1.23 with a feature gate.
    """
    names = ["kubelet-config", f"kubelet-config-1.{minor}"]
    if minor < 24:
        names.reverse()
    for name in names:
        if api.find(objects.path_of(f"kube-system/{name}")):
            return name, True
    return names[0], False


def _lost_bindings(api: Api, minor: int, kubelet_config: str) -> Iterator[Binding]:
    needed = [
        _right_to_read("kubeadm-config", "kubeadm:nodes-kubeadm-config"),
        _right_to_read(kubelet_config, f"kubeadm:{kubelet_config}"),
        (_CREATE_CSRS, bindings.csr_creation()),
    ]
    if minor >= 18:
        needed.append((_GET_NODES, {"verb": "get", "resource": "nodes"}))
    for binding, action in needed:
        if not access.may(api, *_NEW_NODE, action):
            yield binding
    is_approved = access.may(api, *_NEW_NODE, bindings.csr_creation("nodeclient"))
    if not is_approved and not bindings.has_other_controller(api, "approve"):
        yield _AUTO_APPROVAL


def _anonymous_status(host: HostSnapshot, api: Api) -> int:
    """Reads cluster-info as a new node first does, with no credentials."""
    authority = host.ca_file(host.authorities.get("cluster"))
    if not authority:
        message = "The cluster's CA file could not be read."
        fix = "Restore the CA file from a backup, or copy it from another control-plane node."
        raise problem(Code.NOT_CHECKED, CLUSTER_INFO, message, fix)
    context = credentials.verifying_context(authority.bundle)
    return https.ask_once(api.route, context, Request(objects.path_of(CLUSTER_INFO)), api.timeout).status


def _unpadded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _is_signed(cluster_info: Mapping[str, str], token: Mapping[str, str]) -> bool:
    """The signature is a detached JWS: an HMAC of its header and the kubeconfig, keyed with the token's secret."""
    header, _dots, signature = cluster_info.get(f"jws-kubeconfig-{token['token-id']}", "").partition("..")
    signed = f"{header}.{_unpadded(cluster_info['kubeconfig'].encode())}"
    return signature == _unpadded(hmac.digest(token["token-secret"].encode(), signed.encode(), "sha256"))


def _is_for_signing(token: Mapping[str, str], now: float) -> bool:
    if token.get("usage-bootstrap-signing") != "true" or not token.get("token-id") or not token.get("token-secret"):
        return False
    try:
        return not token.get("expiration") or from_rfc3339(token["expiration"]) > now + _SECONDS_TO_SIGN
    except ValueError:  # Kubernetes takes such a token for expired.
        return False


def _signing_tokens(api: Api, manager: ControllerManager | None) -> Iterator[dict[str, str]]:
    """Yields the bootstrap tokens that should have signed cluster-info.

    A token is left out if it is so new that the controller-manager may still sign with it.
    """
    has_signer = not manager or manager.signs_cluster_info
    selector = "type=bootstrap.kubernetes.io/token"
    for secret in api.items("/api/v1/namespaces/kube-system/secrets", fieldSelector=selector):
        fields = (secret.get("data") or {}).items()
        token = {key: base64.b64decode(value).decode(errors="replace") for key, value in fields}
        now = api.server_time()
        metadata = secret["metadata"]
        is_new = now - from_rfc3339(metadata["creationTimestamp"]) < _SECONDS_TO_SIGN
        if is_new and has_signer:
            continue
        if _is_for_signing(token, now) and metadata["name"] == f"bootstrap-token-{token['token-id']}":
            yield token


def _try_discovery(host: HostSnapshot, api: Api, manager: ControllerManager | None) -> JoinTrial:
    """A cluster that turns anonymous requests away has its nodes join with a discovery file, and needs no cluster-info."""
    status = _anonymous_status(host, api)
    if status == 401:
        return JoinTrial()
    if status == 403 and distribution_of(host).may_hide_cluster_info:
        return JoinTrial()
    if status == 403:
        return JoinTrial(lost_rights=(bindings.what_is_left_of(api, _PUBLIC_CLUSTER_INFO),))
    if status not in (200, 404):
        message = f"The API server answers {status} to an anonymous request for {CLUSTER_INFO}."
        raise problem(Code.API_ERROR, CLUSTER_INFO, message, "Read the API server's log.")
    tokens = list(_signing_tokens(api, manager))
    cluster_info = api.find(objects.path_of(CLUSTER_INFO))
    if not cluster_info:
        return JoinTrial(missing_config_maps=(CLUSTER_INFO,))
    data = cluster_info.get("data") or {}
    if "kubeconfig" not in data:  # The check of the cluster's objects reports that.
        return JoinTrial()
    return JoinTrial(unsigned_tokens=tuple(token["token-id"] for token in tokens if not _is_signed(data, token)))


def try_joining(host: HostSnapshot, api: Api, manager: ControllerManager | None) -> JoinTrial | None:
    if not bindings.is_set_up_by_kubeadm(api):
        return None
    discovery = _try_discovery(host, api, manager)
    kubeadm_config = api.find(objects.path_of(KUBEADM_CONFIG))
    minor = _minor_version(api, kubeadm_config)
    kubelet_config, has_kubelet_config = _find_kubelet_config(api, minor)

    missing = list(discovery.missing_config_maps)
    if not kubeadm_config:
        missing.append(KUBEADM_CONFIG)
    if not has_kubelet_config:
        missing.append(f"kube-system/{kubelet_config}")
    lost = [bindings.what_is_left_of(api, binding) for binding in _lost_bindings(api, minor, kubelet_config)]
    return JoinTrial((*discovery.lost_rights, *lost), tuple(missing), discovery.unsigned_tokens)
