"""The public filters. Each is documented in the YAML file of its name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..module_utils._approval.rules import objects
from ..module_utils._checks.judge import judge_snapshots
from ..module_utils._codes import Code
from ..module_utils._findings import Problem, problem
from ..module_utils._io.files import check_size
from ..module_utils._kubeconfig import model
from ..module_utils._model.cluster import WHOLE_CLUSTER
from ..module_utils._x509 import certificates, names
from ..plugin_utils import _clusters
from ..plugin_utils._filters import as_filter
from ..plugin_utils._values import as_list, plain


def _wrong_input(value: object, wanted: str, fix: str) -> Problem:
    str(value)  # an undefined variable raises Ansible's own error here
    return problem(Code.INVALID_INPUT, "The input", f"It should be {wanted}.", fix)


def _leaf(pem: object) -> certificates.Certificate:
    if not isinstance(pem, str):
        raise _wrong_input(
            pem, "a certificate as PEM text", "Read the file with slurp and b64decode, or the file lookup."
        )
    return certificates.parse(check_size(pem.encode(errors="replace"), "The input"), "The input")[0]


def cert_sans(pem: object) -> list[str]:
    leaf = _leaf(pem)
    return leaf.dns_names + leaf.ip_addresses


def missing_sans(pem: object, wanted: object) -> list[str]:
    return _leaf(pem).missing(names.checked_names(as_list(wanted), "names"))


def apiserver_sans(
    endpoint: object, service_cidr: object = None, cluster_domain: str = "cluster.local", extra: object = ()
) -> list[str]:
    if not isinstance(endpoint, str):
        raise _wrong_input(endpoint, "the API's URL or host name", "Write it like https://api.example.test:443.")
    wanted = [
        names.parse_endpoint(endpoint, "The endpoint").host,
        *names.service_names(",".join(as_list(service_cidr)), cluster_domain),
    ]
    return list(dict.fromkeys(map(names.canonical, wanted + names.checked_names(as_list(extra), "extra"))))


def kubeconfig_server(kubeconfig: object, context: str | None = None) -> str:
    if not isinstance(kubeconfig, (str, Mapping)):
        raise _wrong_input(kubeconfig, "a kubeconfig, as text or parsed", "Read the file with slurp and b64decode.")
    text = kubeconfig if isinstance(kubeconfig, str) else json.dumps(plain(kubeconfig))
    return model.current_server(
        model.parse(check_size(text.encode(errors="replace"), "The input"), "The input"), context
    )


def csr_node(csr: object) -> dict[str, str | None]:
    raw = plain(csr) if isinstance(csr, Mapping) else {}
    if not isinstance(raw.get("spec"), dict) or "request" not in raw["spec"]:
        raise _wrong_input(csr, "one CertificateSigningRequest object", "For a list, use map.")
    node, kind = objects.claimed_node(raw), objects.kind_of(raw["spec"])
    is_kubelets = node and raw["spec"].get("signerName") in (None, objects.SIGNERS[kind])
    return {"node": node, "kind": kind} if is_kubelets else {"node": None, "kind": None}


def pki_drift(
    results: object, endpoint: str | None = None, extra_names: object = (), control_plane: object = ()
) -> list[dict[str, str]]:
    hosts = plain(results) if isinstance(results, Mapping) else None
    if hosts is None or not all(
        isinstance(info, dict) and ("snapshot" in info or "layout" not in info) for info in hosts.values()
    ):
        raise _wrong_input(
            results,
            "a mapping of hosts to results of cluster_pki_info",
            "Register the module's whole result on each host.",
        )
    membership = _clusters.Membership("", endpoint or "", as_list(control_plane), as_list(extra_names))
    clusters = _clusters.split("", _clusters.snapshot_of(hosts, membership))
    found = [(WHOLE_CLUSTER, clusters[0].problem)] if clusters[0].problem else []
    found += [one for cluster in clusters for one in judge_snapshots(cluster.snapshot).findings]
    # Each host's result has what it could see alone, judged with its own warn_days.
    own = {
        (host, one["message"], one["subject"])
        for host, info in hosts.items()
        if "snapshot" in info
        for one in info.get("findings", ())
    }
    return [
        {"host": host, **one.as_dict()}
        for host, one in found
        if one.code is not Code.EXPIRING and (host, one.message, one.subject) not in own
    ]


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {
            one.__name__: as_filter(one)
            for one in (cert_sans, missing_sans, apiserver_sans, kubeconfig_server, csr_node, pki_drift)
        }
