"""Every master must accept the tokens that any master signs, by its files and in its running server."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .._findings import error, listed, unchecked, warning
from .topology import Located, Topology

_TRUST_ALL = (
    "Add each master's public key to {path} on every master, then restart the API servers one at a time; "
    "cert_repair's service_account_keys action does this."
)


def _short(key: str) -> str:
    return f"{key[:8]}..."


def compare(topology: Topology) -> Iterator[Located]:
    keys = {host: info["service_accounts"] for host, info in topology.masters.items() if info["service_accounts"]}
    signers = Counter(one["signer"] for one in keys.values())
    usual = max(signers, key=signers.__getitem__, default=None)
    for host, own in keys.items():
        path, live = own["path"], own["live"]
        doubters = [other for other in keys if other != host and own["signer"] not in keys[other]["trusted"]]
        if own["signer"] != usual and doubters:
            message = f"{host} signs with key {_short(own['signer'])}, which {listed(doubters)} do not trust: its tokens fail there."
            yield host, error("sa_key_mismatch", path, message, _TRUST_ALL.format(path=path))
        elif own["signer"] != usual and usual not in own["trusted"]:
            message = f"{host} does not trust key {_short(str(usual))}, which the other masters sign with."
            yield host, error("sa_key_mismatch", path, message, _TRUST_ALL.format(path=path))
        elif live is None:
            if topology.masters[host]["api_server"].get("served") and len(topology.expected) > 1:
                message = (
                    "The running server's keys could not be read from /openid/v1/jwks, so only its files were compared."
                )
                yield (
                    host,
                    unchecked(
                        "sa_key_mismatch", path, message, "It needs Kubernetes 1.20 and a working admin kubeconfig."
                    ),
                )
        elif unloaded := [key for key in signers if key in own["trusted"] and key not in live]:
            message = f"The files agree, but the running API server has not loaded key {listed(map(_short, unloaded))}, and rejects its tokens."
            yield host, error("sa_key_mismatch", path, message, "Restart this host's API server.")
        elif strays := [key for key in live if key not in own["trusted"]]:
            message = (
                f"The running API server trusts key {listed(map(_short, strays))}, which is no longer in the file."
            )
            yield (
                host,
                warning(
                    "sa_key_mismatch",
                    path,
                    message,
                    "Put it back if its tokens are in use: the next restart voids them.",
                ),
            )
    if len(topology.expected) > 1:
        for host in topology.masters.keys() - keys.keys():
            message = "Its service-account keys were not read, so they were not compared."
            yield (
                host,
                unchecked(
                    "sa_key_mismatch", "service-account keys", message, "Compare /openid/v1/jwks on each master."
                ),
            )
