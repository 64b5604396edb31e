"""kubeconfig_verify: can this host, with this kubeconfig, reach the API and be recognised?"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._findings import ERROR, Finding, Problem, errors_in, unchecked
from .._io import credentials
from .._io.credentials import Credentials
from .._io.files import HOST, Tree
from .._io.threads import side_by_side
from .._pki import certificates, verdict
from .._pki.certificates import Certificate
from .._pki.names import parse_endpoint
from .._pki.verdict import Demands
from .._pki.verify import check_key, fetch
from . import model, sources
from .identity import Caller
from .model import Selection

CONNECTION_CODES = ("dns_failed", "refused", "timeout", "tls_failed")


@dataclass(frozen=True)
class Probe:
    url: str
    findings: list[Finding] = field(default_factory=list)
    served: Certificate | None = None
    identity: dict[str, Any] | None = None


def check_files(selection: Selection, demands: Demands, tree: Tree = HOST) -> tuple[list[Finding], Certificate | None]:
    """All that can be judged without a server, and the client certificate, if there is one."""
    findings, leaf = [], None
    try:
        model.require_verification(selection.cluster)
        model.server_of(selection.cluster)
        credentials.trust_of(selection.cluster, tree)
    except Problem as failure:
        findings.append(failure.finding)
    try:
        model.require_credentials(selection.user)
        credentials.stored_token(selection.user, tree)
        if pair := credentials.client_pair(selection.user):
            certificate, key = pair
            chain = certificates.parse(credentials.content(certificate, tree), certificate.subject)
            leaf = chain[0]
            demands = replace(
                demands, usage="client", rotates=demands.rotates or certificate.subject.endswith("-current.pem")
            )
            findings += verdict.judge(chain, demands, certificate.subject)
            findings += check_key(leaf, certificate.subject, credentials.content(key, tree), key.subject)
    except Problem as failure:
        findings.append(failure.finding)
    return findings, leaf


def _fixes(selection: Selection) -> dict[str, str]:
    server, path = selection.cluster.at("server"), selection.cluster.path
    return {
        "dns_failed": f"Correct the host in {server} of {path}, or make that name resolve.",
        "refused": f"Correct the host and port in {server} of {path}, or start the server or load balancer there.",
        "timeout": f"Open the firewalls on the way, or correct {server} of {path}.",
        "tls_failed": f"Check the port in {server} of {path}, and that its load balancer has a healthy backend.",
        "untrusted": f"Put the cluster's CA in {selection.cluster.at('certificate-authority')}(-data) of {path}.",
        "san_missing": f"Use one of its names in {server} (or tls-server-name) of {path}, or add the name with cert_repair.",
    }


def judge_server(selection: Selection, chain: Sequence[Certificate], subject: str) -> list[Finding]:
    trust = credentials.trust_of(selection.cluster) or credentials.system_trust()
    demands = Demands(time.time(), [selection.server_name], trust, warn_days=0)
    return verdict.with_fix(verdict.judge(chain, demands, subject), _fixes(selection))


def probe(selection: Selection, loaded: Credentials | None, timeout: float) -> Probe:
    """Credentials go only to a server whose certificate has passed. Without any, it stops there."""
    url, served, route = selection.server.url, None, credentials.route_of(selection)
    try:
        chain = fetch(route, timeout)
        served, findings = chain[0], judge_server(selection, chain, url)
        if errors_in(findings) or not loaded:
            return Probe(url, findings, served)
        return Probe(url, findings, served, Caller(route, loaded, selection.user, timeout).identify())
    except Problem as failure:
        return Probe(url, verdict.with_fix([failure.finding], {} if route.proxy else _fixes(selection)), served)


def redirected(selection: Selection, url: str, server_name: str | None) -> Selection:
    fields = {**selection.cluster.fields, "server": url, "tls-server-name": server_name or ""}
    return replace(selection, cluster=replace(selection.cluster, fields=fields))


def check_files_and_load(selection: Selection, timeout: float) -> tuple[list[Finding], Credentials | None]:
    findings, _leaf = check_files(selection, Demands(time.time()))
    try:
        return findings, None if errors_in(findings) else credentials.load(selection, 3 * timeout)
    except Problem as failure:
        return [*findings, failure.finding], None


def _about_backend(finding: Finding) -> Finding:
    """The kubeconfig does not name this server, so editing it is no repair."""
    if finding.code in CONNECTION_CODES:
        return replace(finding, fix="Start that master's API server, or check the way to it from this host.")
    if finding.code == "san_missing":
        return replace(
            finding, fix="Add the name to that master's certificate, with cert_repair's apiserver_sans action."
        )
    return finding


def verify(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    config = sources.read(options["path"])
    selection, timeout = model.select(config, options["context"]), options["request_timeout"]
    values: dict[str, Any] = {"server": selection.server.url, "context": selection.context}
    if not options["connect"]:
        skipped = unchecked(
            "not_checked", values["server"], "No connection was tried, so the identity is unknown.", "Set connect."
        )
        return values, [*check_files(selection, Demands(time.time()))[0], skipped]
    backends = [parse_endpoint(url, "backends", selection.server.port).url for url in options["backends"]]
    findings, loaded = check_files_and_load(selection, timeout)
    if any(finding.code in ("unreadable", "insecure") and finding.severity == ERROR for finding in findings):
        return values, findings
    targets = [selection, *(redirected(selection, url, selection.server_name) for url in backends)]
    own, *behind = side_by_side(lambda target: probe(target, loaded, timeout), targets)
    values |= {"identity": own.identity, "backends": [{"server": one.url, "identity": one.identity} for one in behind]}
    return values, findings + own.findings + [_about_backend(finding) for one in behind for finding in one.findings]
