"""What an API server's own configuration says: a static pod manifest, or OpenShift 3's master-config.yaml."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .. import _flags
from .._findings import problem
from .._layouts import Layout
from .._pki.names import as_ip, parse_endpoint

_ISSUER_PREFIX = "https://kubernetes.default.svc."


@dataclass(frozen=True)
class ServerConfig:
    port: int
    serving_cert: str | None
    signing_key: str | None
    verification_keys: tuple[str, ...]
    advertised: str | None = None
    bound: str | None = None
    """The one address that it listens on; None for all."""
    service_cidr: str | None = None
    cluster_domain: str | None = None
    serving_key: str | None = None
    named_certs: tuple[tuple[str, str], ...] = ()
    """Further certificates, chosen by SNI, each with its key."""


def defaults(layout: Layout) -> ServerConfig:
    return ServerConfig(
        layout.port, layout.serving[0].path if layout.serving else None, layout.signing_key, layout.verification_keys
    )


def _specific(address: object) -> str | None:
    return None if address in ("0.0.0.0", "::") else as_ip(str(address))


def _from_manifest(base: ServerConfig, pod: Mapping[str, Any]) -> ServerConfig:
    container = pod["spec"]["containers"][0]
    words = [str(word) for word in (*(container.get("command") or ()), *(container.get("args") or ()))]
    issuers = [one for one in _flags.values(words, "service-account-issuer") if one.startswith(_ISSUER_PREFIX)]
    named = [value.partition(":")[0].partition(",") for value in _flags.values(words, "tls-sni-cert-key")]
    return ServerConfig(
        port=int(_flags.last(words, "secure-port", str(base.port))),
        serving_cert=_flags.last(words, "tls-cert-file") or base.serving_cert,
        serving_key=_flags.last(words, "tls-private-key-file") or None,
        signing_key=_flags.last(words, "service-account-signing-key-file") or base.signing_key,
        verification_keys=tuple(_flags.values(words, "service-account-key-file")) or base.verification_keys,
        advertised=_specific(_flags.last(words, "advertise-address")),
        bound=_specific(_flags.last(words, "bind-address")),
        service_cidr=_flags.last(words, "service-cluster-ip-range") or None,
        cluster_domain=issuers[0].removeprefix(_ISSUER_PREFIX) if issuers else None,
        named_certs=tuple((certificate, key) for certificate, _comma, key in named),
    )


def _from_master_config(base: ServerConfig, config: Mapping[str, Any], path: str) -> ServerConfig:
    def beside(name: object) -> str:
        return posixpath.join(posixpath.dirname(path), str(name))

    serving, kubernetes = config["servingInfo"], config.get("kubernetesMasterConfig") or {}
    accounts, bound = config.get("serviceAccountConfig") or {}, parse_endpoint(serving["bindAddress"], path, base.port)
    return replace(
        base,
        port=bound.port,
        serving_cert=beside(serving.get("certFile") or base.serving_cert),
        serving_key=beside(serving["keyFile"]) if serving.get("keyFile") else None,
        signing_key=beside(accounts.get("privateKeyFile") or base.signing_key),
        verification_keys=tuple(map(beside, accounts.get("publicKeyFiles") or base.verification_keys)),
        advertised=_specific(kubernetes.get("masterIP")),
        bound=_specific(bound.host),
        service_cidr=kubernetes.get("servicesSubnet"),
        named_certs=tuple(
            (beside(one["certFile"]), beside(one["keyFile"])) for one in serving.get("namedCertificates") or ()
        ),
    )


def parse(layout: Layout, document: Mapping[str, Any], path: str) -> ServerConfig:
    try:
        if "servingInfo" in document:
            return _from_master_config(defaults(layout), document, path)
        return _from_manifest(defaults(layout), document)
    except (LookupError, TypeError, ValueError, AttributeError):
        message = "It is neither an API server's pod manifest nor a master configuration."
        raise problem("unreadable", path, message, "Restore it from a backup.") from None
