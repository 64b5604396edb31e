"""cert_san_verify: a certificate from a file, from text or from a live endpoint."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from .._findings import Finding, Problem, errors_in, problem, unchecked
from .._io import files, network
from .._io.files import HOST
from .._io.network import Route
from .._kubeconfig import proxies
from .._times import from_option
from . import certificates, keys, pem, verdict
from .certificates import Bundle, Certificate
from .names import checked_names, parse_endpoint
from .verdict import Demands

_RETRY_SECONDS = 0.5


def fetch(route: Route, timeout: float) -> list[Certificate]:
    return [certificates.from_der(der, route.endpoint.url) for der in network.served_chain(route, timeout)]


def check_key(leaf: Certificate, subject: str, key: bytes, key_subject: str) -> list[Finding]:
    return verdict.judge_key(leaf, keys.key_id(keys.public_part(key, key_subject)), subject, key_subject)


def _given(options: Mapping[str, Any], path_option: str, text_option: str) -> tuple[bytes, str] | None:
    if options[path_option]:
        return HOST.read(options[path_option]), options[path_option]
    if options[text_option] is None:
        return None
    if "PRIVATE KEY" in options[text_option]:
        raise problem(
            "invalid_input", text_option, "It holds a private key.", "Give keys by path only, to keep them out of logs."
        )
    return files.check_size(options[text_option].encode(errors="replace"), text_option), text_option


class _Check:
    """Goes on past a part that cannot be read, so that every fault is reported at once."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self.findings: list[Finding] = []
        self.chain: list[Certificate] = []

    def trust(self) -> Bundle | None:
        try:
            if given := _given(self.options, "ca_cert", "ca_content"):
                self.findings += pem.placement_findings(*given)
                return certificates.parse_bundle(*given)
            self.findings.append(
                unchecked("not_checked", "ca_cert", "No CA was given, so the chain was not checked.", "Give ca_cert.")
            )
        except Problem as failure:
            self.findings.append(failure.finding)
        return None

    def key(self, subject: str, own_file: bytes) -> None:
        try:
            if path := self.options["key_path"]:
                self.findings += check_key(self.chain[0], subject, HOST.read(path), path)
            elif b"PRIVATE KEY" in own_file:
                self.findings += check_key(self.chain[0], subject, own_file, "the same file")
        except Problem as failure:
            self.findings.append(failure.finding)

    def stored(self, demands: Demands) -> None:
        if given := _given(self.options, "path", "content"):
            data, subject = given
            self.chain = certificates.parse(data, subject)
            self.findings += pem.placement_findings(data, subject) + verdict.judge(self.chain, demands, subject)
            self.key(subject, data)

    def served(self, route: Route, demands: Demands) -> None:
        chain, url = fetch(route, self.options["request_timeout"]), route.endpoint.url
        if not self.chain:
            self.chain = chain
            self.findings += verdict.judge(chain, demands, url)
            self.key(url, b"")
        elif chain[0] != self.chain[0]:
            self.findings += verdict.served_differs(
                self.options["path"] or "content", url, self.chain[0].summary(), chain[0].summary()
            )
        else:  # it may send other intermediates than the file holds
            known = {finding.message for finding in self.findings}
            self.findings += [finding for finding in verdict.judge(chain, demands, url) if finding.message not in known]


def verify(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    deadline, route = time.monotonic() + options["wait_timeout"], None
    names = checked_names([*options["names"], *filter(None, [options["server_name"]])], "names")
    if options["endpoint"]:
        endpoint = parse_endpoint(options["endpoint"], "endpoint")
        route = Route(endpoint, options["server_name"] or endpoint.host, proxies.choose(endpoint, "", os.environ))
        if not names and not options["path"] and options["content"] is None:
            names = [endpoint.host]
    elif not options["path"] and options["content"] is None:
        raise problem("invalid_input", "path", "No certificate is named.", "Give path, content or endpoint.")
    while True:
        check = _Check(options)
        at = from_option(options["valid_at"], "valid_at") if options["valid_at"] else time.time()
        demands = Demands(at, names, check.trust(), options["usage"], options["warn_days"], options["min_days"])
        try:
            check.stored(demands)
            if route:
                check.served(route, demands)
        except Problem as failure:
            check.findings.append(failure.finding)
        if not route or not errors_in(check.findings) or time.monotonic() + _RETRY_SECONDS > deadline:
            break
        time.sleep(_RETRY_SECONDS)
    values = (
        {"certificate": check.chain[0].summary(), "missing_names": check.chain[0].missing(names)} if check.chain else {}
    )
    return values, check.findings
