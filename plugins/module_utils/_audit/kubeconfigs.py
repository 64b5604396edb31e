"""Reads and checks every kubeconfig of a host's layout. What it keeps is public."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._findings import Finding, Problem, warning
from .._io import credentials
from .._kubeconfig import model, verify
from .._kubeconfig.model import Selection
from .._layouts import BOOTSTRAP, NODE, OTHER, KubeconfigFile
from .._pki import verdict
from .files import HostFiles, expand


class HostKubeconfigs:
    """Adds its certificates and findings to those of `host`, which must have been read."""

    def __init__(self, host: HostFiles) -> None:
        self._host, self._layout, self._tree = host, host.server.layout, host.server.tree
        self.facts: list[dict[str, Any]] = []
        self.selections: dict[str, Selection] = {}

    def _embedded_findings(self, path: str, selection: Selection) -> list[Finding]:
        rotating = self._layout.rotating_client
        if not (rotating and self._tree.exists(rotating) and selection.user.get("client-certificate-data")):
            return []
        message = f"It embeds a certificate that nothing renews, beside the rotating {rotating}."
        return [
            warning(
                "embedded_certificate",
                path,
                message,
                "Make it refer to that file, with cert_repair's kubeconfigs action.",
            )
        ]

    def _read_kubeconfig(self, file: KubeconfigFile, path: str, *, is_in_use: bool) -> None:
        config = model.parse(self._tree.read(path), path)
        context = model.context_of(config, None)[1]
        cluster = model.referenced(config, context, "cluster")
        server, trust = model.server_of(cluster), credentials.trust_of(cluster, self._tree)
        facts = {
            "path": path,
            "purpose": file.purpose,
            "server": server.url,
            "server_name": cluster.get("tls-server-name") or server.host,
            "resolved": [] if file.purpose == OTHER else self._host.server.resolve(server.host),
            "is_local": self._host.is_control_plane and self._host.server.is_own(server),
            "trust": trust.pem if trust and file.purpose != OTHER else None,
            "is_usable": False,
        }
        self.facts.append(facts)
        if not is_in_use:
            return
        selection = model.select(config)
        anchors = None if file.purpose in (OTHER, BOOTSTRAP) else self._host.authorities.get("client")
        demands = replace(self._host.demands, trust=anchors, rotates=self._layout.rotates_kubeconfigs)
        findings, leaf = verify.check_files(selection, demands, self._tree)
        pair = credentials.client_pair(selection.user) if leaf else None
        if pair and any(one["path"] == pair[0].path for one in self._host.certificates):
            judged = {one.code for one in self._host.findings if one.subject == pair[0].path}
            self._host.findings += [
                one
                for one in self._host.without_ca_dates(findings)
                if one.subject != pair[0].path or one.code not in judged
            ]
        else:
            embedded = self._embedded_findings(path, selection) if file.purpose == NODE else []
            self._host.findings += embedded + verdict.with_fix(
                self._host.without_ca_dates(findings), {"expired": embedded[0].fix} if embedded else {}
            )
            if leaf and pair:
                self._host.record(pair[0].subject, leaf)
        facts["is_usable"] = not any(one.severity == "error" for one in findings)
        self.selections[path] = selection

    def _is_joining(self, files: Sequence[tuple[KubeconfigFile, str]]) -> bool:
        """A bootstrapping kubelet writes its kubeconfig before it has the certificate that this names."""
        rotating = self._layout.rotating_client
        if not any(file.purpose == BOOTSTRAP for file, _path in files) or (rotating and self._tree.exists(rotating)):
            return False
        for path in (path for file, path in files if file.purpose == NODE):
            try:
                if model.select(model.parse(self._tree.read(path), path)).user.file("client-certificate") != rotating:
                    return False
            except Problem:
                return False
        return True

    def read(self, more: Sequence[str]) -> None:
        files = [
            (file, path)
            for file in self._layout.kubeconfigs
            for path in expand(self._tree, file.path, is_required=file.is_required and self._host.is_control_plane)
        ]
        rotating = self._layout.rotating_client
        if (
            rotating
            and self._tree.exists(rotating)
            and not any(file.purpose in (NODE, BOOTSTRAP) for file, _path in files)
        ):
            # The kubelet has joined, and would not start again.
            files += [(file, file.path) for file in self._layout.kubeconfigs if file.purpose == NODE][:1]
        idle = NODE if self._is_joining(files) else BOOTSTRAP  # a joined node's bootstrap token may well be spent
        known = {path for _file, path in files}
        for file, path in files + [(KubeconfigFile(path, BOOTSTRAP), path) for path in more if path not in known]:
            with self._host.noting_problems():
                self._read_kubeconfig(file, path, is_in_use=file.purpose != idle or path in more)
