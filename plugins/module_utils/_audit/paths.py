"""Tries each way from this host to the API: its kubeconfigs' own servers, the shared endpoint, and each master behind it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Optional

from .._findings import Finding, Problem
from .._io import credentials
from .._io.credentials import Credentials
from .._io.threads import side_by_side
from .._kubeconfig import model, sources, verify
from .._kubeconfig.model import Entry, Selection
from .._layouts import ADMIN, BOOTSTRAP, COMPONENT, NODE
from .._pki.names import parse_endpoint
from .host import audit, from_options
from .topology import OWN, SHARED

_PREFERENCE = (NODE, BOOTSTRAP, COMPONENT, ADMIN)
Attempt = tuple[str, Selection, Optional[Credentials]]


def _without_credentials(authority: Mapping[str, Any], endpoint: str) -> Selection:
    cluster = {"server": endpoint, "certificate-authority-data": model.encoded(authority["pem"])}
    return Selection("", Entry(authority["path"], "the CA", cluster), Entry("", "", {}))


def _probe_all(info: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    timeout, endpoint = options["request_timeout"], options["endpoint"]
    attempts: list[Attempt] = []
    findings = []
    usable = [file for file in info["kubeconfigs"] if file["is_usable"] and file["purpose"] in _PREFERENCE]
    for file in sorted(usable, key=lambda file: _PREFERENCE.index(file["purpose"])):
        try:
            selection = model.select(sources.read(file["path"]))
            attempts.append((OWN, selection, credentials.load(selection, 3 * timeout)))
        except Problem as failure:
            findings.append(failure.finding)
    authority = info["authorities"].get("cluster")
    first = (
        attempts[0][1:]
        if attempts
        else (_without_credentials(authority, endpoint), None)
        if authority and endpoint
        else None
    )
    if first:
        selection, loaded = first
        name = parse_endpoint(endpoint, "endpoint").host if endpoint else "kubernetes"
        if endpoint and not (attempts and selection.server.url == endpoint):
            attempts.append((SHARED, verify.redirected(selection, endpoint, None), loaded))
        attempts += [
            (master, verify.redirected(selection, url, name), loaded) for master, url in options["masters"].items()
        ]
    probes = side_by_side(lambda attempt: verify.probe(attempt[1], attempt[2], timeout), attempts)
    results = [
        {
            "target": target,
            "path": selection.cluster.path,
            "url": probe.url,
            "served": probe.served and {"fingerprint": probe.served.fingerprint, "issuer": probe.served.issuer},
            "findings": [finding.as_dict() for finding in probe.findings],
        }
        for (target, selection, _loaded), probe in zip(attempts, probes)
    ]
    return {"probes": results}, findings


def audit_or_probe(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    if options["masters"] is None:
        return audit(from_options(options))
    return _probe_all(audit(from_options({**options, "live": False}))[0], options)
