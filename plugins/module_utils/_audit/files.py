"""Reads and checks every certificate and key of a host's layout. What it keeps is public."""

from __future__ import annotations

import fnmatch
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .._findings import WARNING, Finding, Problem, error, listed, unchecked
from .._io.files import Tree
from .._kubeconfig.local_server import LocalServer
from .._layouts import SELF_SIGNED, Leaf
from .._pki import certificates, keys, pem, verdict
from .._pki.certificates import Bundle, Certificate
from .._pki.verdict import Demands
from .._pki.verify import check_key

_REJOIN = (
    "Give the kubelet a bootstrap kubeconfig, remove its expired certificate, restart it, and run the csr_approve role."
)


def expand(tree: Tree, pattern: str, *, is_required: bool = False) -> list[str]:
    folder, name = posixpath.split(pattern)
    if "*" not in name:
        return [pattern] if is_required or tree.exists(pattern) else []
    return [f"{folder}/{one}" for one in fnmatch.filter(tree.names_in(folder), name) if not one.endswith("-key.pem")]


class HostFiles:
    def __init__(self, server: LocalServer, demands: Demands) -> None:
        self.server, self._layout, self._tree, self.demands = server, server.layout, server.tree, demands
        self.is_control_plane = any(
            path and self._tree.exists(path) for path in (server.config.serving_cert, self._layout.server_config)
        )
        self.findings: list[Finding] = []
        self.certificates: list[dict[str, Any]] = []
        self.authorities: dict[str, Bundle] = {}
        self.serving: list[tuple[str, list[Certificate]]] = []
        self.service_accounts: dict[str, Any] = {}
        self._unanchored: list[str] = []

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except Problem as failure:
            self.findings.append(failure.finding)

    def record(self, path: str, certificate: Certificate, *, rotates: bool = False) -> None:
        if not any(one["path"] == path and one["fingerprint"] == certificate.fingerprint for one in self.certificates):
            self.certificates.append(
                {"path": path, **certificate.summary(), "is_ca": bool(certificate.is_ca), "rotates": rotates}
            )

    def _read_authorities(self) -> None:
        for role, paths in self._layout.authorities.items():
            with self.noting_problems():
                if path := next(filter(self._tree.exists, paths), None):
                    self.authorities[role] = self._read_authority(path)

    def _read_authority(self, path: str) -> Bundle:
        data = self._tree.read(path)
        bundle = certificates.parse_bundle(data, path)
        self.findings += pem.placement_findings(data, path)
        for certificate in bundle.certificates:
            self.record(path, certificate)
        if bundle.certificates:  # an old CA that a rotation left in the bundle harms nothing
            newest = max(bundle.certificates, key=lambda one: one.not_after)
            rotate = {"expired": "Rotate the CA, by your distribution's procedure. cert_repair never replaces a CA."}
            self.findings += verdict.with_fix(verdict.judge([newest], replace(self.demands, usage="any"), path), rotate)
        key_path = Leaf(path, None, "any").key_path(path)
        if bundle.certificates and self._tree.exists(key_path):  # an external CA has none
            with self.noting_problems():
                key_id = keys.key_id(keys.public_part(self._tree.read(key_path), key_path))
                own = next((one for one in bundle.certificates if one.key_id == key_id), bundle.certificates[0])
                self.findings += verdict.judge_key(own, key_id, path, key_path)
        return bundle

    def without_ca_dates(self, findings: Sequence[Finding]) -> list[Finding]:
        """A CA's dates are reported once, on its file, and not again on each of its leaves."""
        reported = {
            one.code
            for one in self.findings
            if any(one.subject == bundle.subject for bundle in self.authorities.values())
        }
        return [one for one in findings if not (verdict.is_about_issuer(one) and one.code in reported)]

    def _read_leaf(self, leaf: Leaf, path: str, key_path: str | None = None) -> list[Certificate]:
        with self.noting_problems():
            data = self._tree.read(path)
            chain, trust = certificates.parse(data, path), self.authorities.get(leaf.authority or "")
            self.record(path, chain[0], rotates=leaf.rotates)
            self._unanchored += [] if trust or leaf.authority == SELF_SIGNED else [path]
            findings = verdict.judge(
                chain, replace(self.demands, trust=trust, usage=leaf.usage, rotates=leaf.rotates), path
            )
            fixes = dict.fromkeys(("expired", "expiring"), self._layout.procedure) if self._layout.procedure else {}
            if path.endswith("-current.pem"):
                fixes = {
                    "expired": _REJOIN,
                    "expiring": "Its rotation is overdue: run the csr_approve role on this node.",
                }
            self.findings += pem.placement_findings(data, path) + verdict.with_fix(
                self.without_ca_dates(findings), fixes
            )
            with self.noting_problems():
                key_path = key_path or leaf.key_path(path)
                self.findings += check_key(chain[0], path, self._tree.read(key_path), key_path)
            return chain
        return []

    def _read_serving(self) -> None:
        config, (default, *others) = self.server.config, self._layout.serving
        wanted = [(default, config.serving_cert or default.path, config.serving_key)]
        wanted += [(leaf, path, None) for leaf in others for path in expand(self._tree, leaf.path)]
        wanted += [(Leaf(path, None, "server"), path, key) for path, key in config.named_certs]
        self.serving = [(path, chain) for leaf, path, key in wanted if (chain := self._read_leaf(leaf, path, key))]

    def _read_self_signed(self) -> None:
        path = self._layout.self_signed_serving
        if (
            not path
            or not self._tree.exists(path)
            or self._tree.exists(f"{posixpath.dirname(path)}/kubelet-server-current.pem")
        ):
            return
        before = len(self.findings)
        self._read_leaf(Leaf(path, SELF_SIGNED, "server"), path)
        fix = "Remove it and its key, and restart the kubelet. Only clients that verify kubelets are affected."
        self.findings[before:] = [
            replace(one, severity=WARNING, fix=fix) if one.code.startswith("expir") else one
            for one in self.findings[before:]
        ]

    def _read_service_accounts(self) -> None:
        config, signing = self.server.config, self.server.config.signing_key
        if not signing:
            return
        with self.noting_problems():
            trusted = [
                der for path in config.verification_keys for der in keys.verification_keys(self._tree.read(path), path)
            ]
            signing = (
                signing if self._tree.exists(signing) or not self._layout.is_managed else config.verification_keys[0]
            )
            signer = keys.public_part(self._tree.read(signing), signing)
            self.service_accounts = {
                "signer": keys.key_id(signer),
                "public_key": pem.encode("PUBLIC KEY", signer),
                "trusted": sorted(map(keys.key_id, trusted)),
                "path": config.verification_keys[0],
                "live": None,
            }
            if signer not in trusted:
                message = f"It lacks the public key of {signing}, so this server rejects the tokens that it signs."
                self.findings.append(
                    error(
                        "sa_key_mismatch",
                        config.verification_keys[0],
                        message,
                        "Run cert_repair's service_account_keys action.",
                    )
                )

    def read(self) -> None:
        self._read_authorities()
        if self.is_control_plane:
            self._read_serving()
            self._read_service_accounts()
        for leaf in self._layout.leaves:
            for path in expand(self._tree, leaf.path, is_required=leaf.is_required and self.is_control_plane):
                self._read_leaf(leaf, path)
        self._read_self_signed()
        if self._unanchored:
            message = f"Their CA is not on this host, so these chains were not checked: {listed(self._unanchored, 3)}."
            self.findings.append(
                unchecked("not_checked", "certificate chains", message, "Check them with cert_san_verify and ca_cert.")
            )
