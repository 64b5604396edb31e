"""cluster_pki_info: one host's files, and what its own API server is really running with."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from .. import _layouts
from .._findings import Finding, Problem, problem, unchecked
from .._io import credentials
from .._io.files import HOST, Tree
from .._io.network import Route
from .._kubeconfig import server_config
from .._kubeconfig.identity import Caller
from .._kubeconfig.local_server import LocalServer, read_config
from .._pki import certificates, names, verdict
from .._pki.names import Endpoint
from .._pki.verdict import Demands
from .._pki.verify import fetch
from .files import HostFiles
from .kubeconfigs import HostKubeconfigs

FORMAT = 1


@dataclass(frozen=True)
class Scope:
    layout: str = "auto"
    root: str = "/"
    live: bool = True
    warn_days: float = 30
    kubeconfigs: tuple[str, ...] = ()
    ca_cert: str | None = None
    service_cidr: str | None = None
    cluster_domain: str | None = None
    request_timeout: float = 10


def local_server(scope: Scope) -> tuple[LocalServer, list[Finding]]:
    if not os.path.isdir(scope.root):
        raise problem(
            "unreadable", scope.root, "It is not a folder.", "Set root to the folder that holds the copy's etc and var."
        )
    tree, findings = Tree(os.path.realpath(scope.root)), []
    layout = _layouts.detect(tree.exists, scope.layout)
    try:
        config = read_config(layout, tree)
    except Problem as failure:
        config, findings = server_config.defaults(layout), [failure.finding]
    given = {
        "service_cidr": scope.service_cidr or config.service_cidr,
        "cluster_domain": scope.cluster_domain or config.cluster_domain,
    }
    return LocalServer(layout, replace(config, **given), tree), findings  # type: ignore[arg-type]


def _service_name_findings(host: HostFiles) -> list[Finding]:
    config, (path, chain) = host.server.config, host.serving[0]
    wanted = [*names.service_names(config.service_cidr, config.cluster_domain), *filter(None, [config.advertised])]
    uncovered = [name for name in wanted if all(other[0].missing([name]) for _path, other in host.serving)]
    findings = verdict.name_findings(chain[0], uncovered, path)
    if not config.service_cidr:
        message = "The service range is not in any file that we know, so the service's IP was not looked for."
        findings.append(
            unchecked("not_checked", path, message, "Set service_cidr (cert_preflight_service_cidr in the role).")
        )
    return findings


def _ask_own_server(kubeconfigs: HostKubeconfigs, route: Route, timeout: float) -> tuple[bool | None, list[str] | None]:
    """Whether it is ready, and the service-account keys that it trusts, which only an administrator may read."""
    is_ready = None
    for file in kubeconfigs.facts:
        if file["purpose"] in (_layouts.ADMIN, _layouts.COMPONENT) and file["is_usable"]:
            with suppress(Problem, KeyError, TypeError):
                selection = kubeconfigs.selections[file["path"]]
                caller = Caller(route, credentials.load(selection, timeout), selection.user, timeout)
                is_ready = caller.ask("/healthz")[0] == 200
                return is_ready, sorted(key["kid"] for key in caller.ask("/openid/v1/jwks")[1]["keys"])
    return is_ready, None


def _running_server(host: HostFiles, kubeconfigs: HostKubeconfigs, timeout: float) -> dict[str, Any]:
    path, stored = host.serving[0]
    name = next((one for one in ("kubernetes", "localhost") if not stored[0].missing([one])), host.server.endpoint.host)
    route = Route(host.server.endpoint, name)
    try:
        served = fetch(route, timeout)[0].summary()
    except Problem as failure:
        message = f"This host's API server does not answer. {failure.finding.message}"
        host.findings.append(replace(failure.finding, message=message, fix="Start it; its log says why it stopped."))
        return {}
    host.findings += verdict.served_differs(path, "The running API server", stored[0].summary(), served)
    is_ready, live = _ask_own_server(kubeconfigs, route, timeout)
    if host.service_accounts:
        host.service_accounts["live"] = live
    return {"served": served, "is_ready": is_ready}


def _api_server(host: HostFiles, kubeconfigs: HostKubeconfigs, scope: Scope) -> dict[str, Any]:
    server = host.server
    host.findings += _service_name_findings(host) if host.serving else []
    address = server.config.advertised or server.config.bound or next(iter(server.addresses), None)
    facts = {
        "advertised": server.config.advertised,
        "url": Endpoint(address, server.config.port).url if address else None,
        "serving": [{"path": path, "chain": "".join(one.pem for one in chain)} for path, chain in host.serving],
    }
    return facts | (
        _running_server(host, kubeconfigs, scope.request_timeout)
        if host.serving and scope.live and server.tree == HOST
        else {}
    )


def audit(scope: Scope) -> tuple[dict[str, Any], list[Finding]]:
    server, findings = local_server(scope)
    host = HostFiles(server, Demands(time.time(), warn_days=scope.warn_days))
    host.read()
    kubeconfigs = HostKubeconfigs(host)
    kubeconfigs.read(scope.kubeconfigs)
    if scope.ca_cert:
        with host.noting_problems():
            is_text = "-----BEGIN CERTIFICATE" in scope.ca_cert
            data = scope.ca_cert.encode() if is_text else server.tree.read(scope.ca_cert)
            host.authorities["cluster"] = certificates.parse_bundle(data, "ca_cert" if is_text else scope.ca_cert)
    if not (host.authorities or host.certificates or kubeconfigs.facts or host.findings):
        fix = "Before a host joins, give kubeconfigs or ca_cert (cert_preflight_kubeconfigs in the role). Else set layout or root."
        findings.append(unchecked("no_layout", scope.root, "No Kubernetes certificate or kubeconfig was found.", fix))
    values = {
        "format": FORMAT,
        "layout": server.layout.name,
        "is_control_plane": host.is_control_plane,
        "is_live": scope.live and server.tree == HOST,
        "names": server.names,
        "addresses": server.addresses,
        "api_server": _api_server(host, kubeconfigs, scope) if host.is_control_plane else None,
        "authorities": {
            role: {
                "path": bundle.subject,
                "keys": sorted({one.key_id for one in bundle.certificates}),
                "pem": bundle.pem if role == "cluster" else None,
            }
            for role, bundle in host.authorities.items()
        },
        "service_accounts": host.service_accounts,
        "certificates": host.certificates,
        "kubeconfigs": kubeconfigs.facts,
        "time": time.time() if server.tree == HOST else None,
    }
    return values, list(dict.fromkeys(findings + host.findings))


def from_options(options: Mapping[str, Any]) -> Scope:
    return Scope(**{name: options[name] for name in Scope.__dataclass_fields__ if options.get(name) not in (None, "")})
