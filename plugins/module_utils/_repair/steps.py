"""Carries out one planned step. What it issues is checked before it replaces anything."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from .._findings import Finding, Problem, errors_in, listed, problem
from .._io import credentials, files, kubeadm, kubeconfig_file
from .._io.files import HOST
from .._kubeconfig import document, editing, loopback, model, verify
from .._kubeconfig.local_server import LocalServer
from .._layouts import BOOTSTRAP
from .._pki import certificates, verdict
from .._pki.certificates import Certificate
from .._pki.verdict import Demands
from .._pki.verify import check_key
from . import plan
from .plan import Step


def _require(findings: list[Finding]) -> None:
    if errors := errors_in(findings):
        raise Problem(errors[0])


def _check_issued(pair: tuple[bytes, bytes], old: Certificate, step: Step) -> None:
    subject, authority = f"the certificate issued for {step.path}", step.details["authority"]
    chain = certificates.parse(pair[0], subject)
    demands = Demands(
        time.time(), step.details.get("names", ()), certificates.parse_bundle(HOST.read(authority), authority), "any"
    )
    _require(verdict.judge(chain, demands, subject) + check_key(chain[0], subject, pair[1], "its key"))
    lost = [
        name
        for name in (*old.dns_names, *old.ip_addresses)
        if name not in chain[0].dns_names and chain[0].missing([name])
    ]
    if lost:
        raise problem(
            "repair_failed", subject, f"kubeadm left out {listed(lost)}.", "Reissue this certificate by hand."
        )


@dataclass(frozen=True)
class Hands:
    server: LocalServer
    scratch: str
    back_up: Callable[[str], None]
    timeout: float

    def _write_pair(self, pair: tuple[bytes, bytes], path: str, key_path: str) -> None:
        for target, data in ((key_path, pair[1]), (path, pair[0])):
            self.back_up(target)
            files.write(target, data)

    def _write_kubeconfig(self, path: str, old: bytes, new: bytes) -> None:
        self.back_up(path)
        kubeconfig_file.replace(path, old, new)

    def _add_names(self, step: Step) -> None:
        config, old = self.server.config, certificates.parse(HOST.read(step.path), step.path)[0]
        flags = {
            "apiserver-advertise-address": config.advertised,
            "service-cidr": config.service_cidr,
            "service-dns-domain": config.cluster_domain,
        }
        names = [*old.dns_names, *old.ip_addresses, *step.details["names"]]
        pair = kubeadm.issue_for_apiserver(names, step.details["authority"], self.scratch, flags)
        _check_issued(pair, old, step)
        self._write_pair(pair, step.path, config.serving_key or step.path.removesuffix(".crt") + ".key")

    def _renewed(self, certificate: bytes, key: bytes, step: Step) -> tuple[bytes, bytes]:
        old = certificates.parse(certificate, step.path)[0]
        pair = kubeadm.renew(old.pem.encode(), key, step.details["authority"], self.scratch)
        _check_issued(pair, old, step)
        return pair

    def _renew(self, step: Step) -> None:
        old = HOST.read(step.path)
        if key_path := step.details["key"]:
            self._write_pair(self._renewed(old, HOST.read(key_path), step), step.path, key_path)
            return
        held = credentials.client_pair(model.select(model.parse(old, step.path)).user) or ()
        certificate, key = self._renewed(credentials.content(held[0]), credentials.content(held[1]), step)  # type: ignore[misc]
        fields = {
            "client-certificate-data": model.encoded(certificate.decode()),
            "client-key-data": model.encoded(key.decode()),
        }
        self._set_pair(step.path, old, fields)

    def _set_pair(self, path: str, old: bytes, fields: dict[str, str]) -> None:
        new = loopback.serialize(editing.with_client_pair(document.parse(old, path), path, fields), old)
        _require(verify.check_files(model.select(model.parse(new, path)), Demands(time.time()))[0])
        self._write_kubeconfig(path, old, new)

    def _trust_keys(self, step: Step) -> None:
        if step.details["public_keys"]:
            self.back_up(step.path)
            files.write(
                step.path, HOST.read(step.path).rstrip() + b"\n" + "".join(step.details["public_keys"]).encode()
            )

    def _edit_kubeconfig(self, step: Step) -> None:
        if rotating := step.details.get("rotating"):
            self._set_pair(
                step.path, HOST.read(step.path), dict.fromkeys(("client-certificate", "client-key"), rotating)
            )
            return
        proof = "server" if step.details["purpose"] == BOOTSTRAP else "auto"  # its token may be spent
        deadline = time.monotonic() + self.timeout
        while True:  # a certificate replaced a step ago may not be served yet
            edit = loopback.Edit(loopback.Request(step.path, step.details["server"], verify=proof))
            findings = errors_in(edit.prove()[0])
            is_worth_waiting = (
                findings
                and findings[0].code in ("expired", "san_missing")
                and findings[0].subject.startswith("https://")
            )
            if not is_worth_waiting or time.monotonic() > deadline:
                break
            time.sleep(1)
        _require(findings)
        if edit.is_change:
            self._write_kubeconfig(step.path, edit.old, edit.new)

    def take(self, step: Step) -> None:
        {
            plan.APISERVER_SANS: self._add_names,
            plan.RENEW: self._renew,
            plan.SERVICE_ACCOUNT_KEYS: self._trust_keys,
            plan.KUBECONFIGS: self._edit_kubeconfig,
        }[step.action](step)
