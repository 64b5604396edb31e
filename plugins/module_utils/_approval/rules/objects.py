"""The little that approval needs of CSRs, Nodes and Leases."""

from __future__ import annotations

import base64
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..._model.components import KUBELET_PORT
from ..._times import from_rfc3339
from ..._x509.certificates import GeneralNames, attribute_values, general_names
from ..._x509.names import canonical

with suppress(ImportError):
    from cryptography import x509

NODE_PREFIX = "system:node:"
CLIENT, SERVING = "client", "serving"
SIGNERS = {CLIENT: "kubernetes.io/kube-apiserver-client-kubelet", SERVING: "kubernetes.io/kubelet-serving"}
DEFAULT_LEASE_SECONDS = 40
_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")

Raw = Mapping[str, Any]


@dataclass(frozen=True)
class SigningRequest:
    """The PKCS#10 request inside a CSR object."""

    subject: str
    has_node_subject: bool
    alt_names: GeneralNames
    asks_for_ca: bool
    is_signed: bool


@dataclass(frozen=True)
class Csr:
    name: str
    uid: str
    version: str
    created: float
    node: str
    kind: str
    signer: str | None
    username: str
    groups: tuple[str, ...]
    usages: frozenset[str]
    request: SigningRequest | None
    state: str
    """pending, approved, issued, denied or failed."""
    remark: str
    """The reason and message of the condition behind its state."""
    raw: Raw | None = field(repr=False, compare=False)
    """Kept while it is pending, to approve exactly what was judged."""

    @property
    def is_from_node(self) -> bool:
        return self.username == NODE_PREFIX + self.node and "system:nodes" in self.groups


@dataclass(frozen=True)
class Node:
    name: str
    uid: str
    addresses: tuple[str, ...]
    is_ready: bool
    ready_remark: str
    heartbeat: float | None
    kubelet_version: str
    kubelet_port: int = KUBELET_PORT
    is_control_plane: bool = False
    created: float = 0


@dataclass(frozen=True)
class Lease:
    renewed: float | None
    seconds: int


def _time(text: str | None) -> float | None:
    return from_rfc3339(text) if text else None


def _remark(condition: Raw) -> str:
    return ": ".join(filter(None, (condition.get("reason"), condition.get("message"))))


def _load(spec: Raw) -> Any:
    return x509.load_pem_x509_csr(base64.b64decode(spec["request"]))


def claimed_node(raw: Raw) -> str | None:
    """The node that a CSR is for. Go keeps the last of several CNs; an unreadable request is its requestor's."""
    spec = raw.get("spec") or {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a long node name makes a CN of over 64 characters
            name = attribute_values(_load(spec).subject, x509.NameOID.COMMON_NAME)[-1]
    except IndexError:
        return None
    except Exception:  # anyone may file a CSR, and the library's parse errors share no base class
        name = spec.get("username") or ""
    return name.removeprefix(NODE_PREFIX) if name.startswith(NODE_PREFIX) else None


def _signing_request(spec: Raw, node: str) -> SigningRequest | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = _load(spec)
            attributes = sorted((one.oid.dotted_string, one.value) for one in parsed.subject)
            extensions = {type(one.value): one.value for one in parsed.extensions}
            return SigningRequest(
                subject=parsed.subject.rfc4514_string(),
                has_node_subject=attributes == [("2.5.4.10", "system:nodes"), ("2.5.4.3", NODE_PREFIX + node)],
                alt_names=general_names(extensions.get(x509.SubjectAlternativeName)),
                asks_for_ca=getattr(extensions.get(x509.BasicConstraints), "ca", False),
                is_signed=parsed.is_signature_valid,
            )
    except Exception:
        return None


def kind_of(spec: Raw) -> str:
    by_signer = next((kind for kind, signer in SIGNERS.items() if signer == spec.get("signerName")), None)
    return by_signer or (SERVING if "server auth" in (spec.get("usages") or ()) else CLIENT)


def _state(status: Raw) -> tuple[str, str]:
    conditions = {one.get("type"): one for one in status.get("conditions") or () if one.get("status", "True") == "True"}
    for kind in ("Denied", "Failed"):
        if kind in conditions:
            return kind.lower(), _remark(conditions[kind])
    if "Approved" in conditions:
        return "issued" if status.get("certificate") else "approved", _remark(conditions["Approved"])
    return "pending", ""


def parse_csr(raw: Raw, node: str, known: SigningRequest | None = None) -> Csr:
    """A CSR's spec never changes, so a `known` request spares the signature check."""
    metadata, spec = raw["metadata"], raw["spec"]
    state, remark = _state(raw.get("status") or {})
    return Csr(
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        created=from_rfc3339(metadata["creationTimestamp"]),
        node=node,
        kind=kind_of(spec),
        signer=spec.get("signerName"),
        username=spec.get("username") or "",
        groups=tuple(spec.get("groups") or ()),
        usages=frozenset(spec.get("usages") or ()),
        request=known or _signing_request(spec, node),
        state=state,
        remark=remark,
        raw=raw if state == "pending" else None,
    )


def parse_node(raw: Raw) -> Node:
    metadata, status = raw["metadata"], raw.get("status") or {}
    ready: Raw = next((one for one in status.get("conditions") or () if one.get("type") == "Ready"), {})
    # In the order in which an API server usually tries them.
    addresses = sorted(status.get("addresses") or (), key=lambda one: one.get("type") != "InternalIP")
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        addresses=tuple(dict.fromkeys(canonical(one["address"]) for one in addresses if one.get("address"))),
        is_ready=ready.get("status") == "True",
        ready_remark=_remark(ready),
        heartbeat=_time(ready.get("lastHeartbeatTime")),
        kubelet_version=(status.get("nodeInfo") or {}).get("kubeletVersion", ""),
        kubelet_port=((status.get("daemonEndpoints") or {}).get("kubeletEndpoint") or {}).get("Port") or KUBELET_PORT,
        is_control_plane=any(label in (metadata.get("labels") or ()) for label in _CONTROL_PLANE_LABELS),
        created=_time(metadata.get("creationTimestamp")) or 0,
    )


def parse_lease(raw: Raw) -> Lease:
    spec = raw.get("spec") or {}
    return Lease(_time(spec.get("renewTime")), spec.get("leaseDurationSeconds") or DEFAULT_LEASE_SECONDS)


def version_matches(running: str, wanted: str) -> bool:
    """1.34 matches v1.34.3, and 1.34.3 matches v1.34.3+k3s1."""
    return bool(re.match(re.escape(wanted.removeprefix("v")) + r"($|[.+-])", running.removeprefix("v")))
