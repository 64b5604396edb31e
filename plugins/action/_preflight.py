"""The cert_preflight role's steps on the controller, each taken once for a batch."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._audit import report as reports
from ..module_utils._audit import topology
from ..module_utils._findings import Problem, problem
from ..module_utils._io import files
from ..plugin_utils import _play, _report_page
from ..plugin_utils._values import as_list, plain

_USUAL_GROUPS = (
    "control_plane", "controlplane", "kube_control_plane", "kube-master", "masters", "master", "k3s_servers", "rke2_servers", "server",
)  # fmt: skip
_COLORS = {"ERROR": "red", "WARNING": "yellow", "UNCHECKED": "cyan"}


class ActionModule(ActionBase):  # type: ignore[misc]
    _requires_connection = False

    def _control_plane(self) -> list[str]:
        groups = self._variables["groups"]
        usual: list[str] = next((groups[name] for name in _USUAL_GROUPS if groups.get(name)), [])
        named = as_list(self._settings["control_plane"] or list(usual))
        if unknown := [host for host in named if host not in groups["all"]]:
            raise problem(
                "invalid_input",
                "cert_preflight_control_plane",
                f"{unknown[0]} is not in the inventory.",
                "Give inventory hosts.",
            )
        return named

    def _infos(self) -> dict[str, Any]:
        others = {
            one["__cert_preflight_master"]: one
            for one in plain(self._variables["__cert_preflight_others"]).get("results", ())
        }
        return {**others, **_play.registered(self._variables, "__cert_preflight_info")}

    def absent_masters(self) -> dict[str, Any]:
        _play.require_lockstep(self._task)
        masters = self._control_plane()
        present = _play.registered(self._variables, "__cert_preflight_info", among=masters)
        return {"hosts": [host for host in masters if host not in present]}

    def survey(self) -> dict[str, Any]:
        found = topology.survey(self._infos(), self._control_plane(), self._settings["endpoint"])
        urls = {
            host: info["api_server"]["url"]
            for host, info in found.masters.items()
            if info["is_live"] and info["api_server"]["url"]
        }
        return {"endpoint": found.endpoint.url if found.endpoint else "", "masters": urls}

    def _save(self, report: reports.Report) -> str:
        folder = os.path.abspath(os.path.expanduser(self._settings["report_dir"]))
        if self._task.check_mode:
            return "Check mode: no report was written."
        report = {**report, "play": str(self._task.get_play()._uuid)}
        with suppress(OSError, ValueError), open(f"{folder}/report.json", "rb") as file:
            earlier = json.load(file)
            if isinstance(earlier, dict) and earlier.get("play") == report["play"]:
                report = reports.merged(earlier, report)
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as failure:
            raise files.write_failed(folder, failure) from None
        files.write(f"{folder}/report.json", json.dumps(report, indent=1).encode())
        files.write(f"{folder}/report.html", _report_page.render(report).encode())
        return f"Report: {folder}/report.html"

    def conclude(self) -> dict[str, Any]:
        infos, settings = self._infos(), self._settings
        found = topology.survey(infos, self._control_plane(), settings["endpoint"])
        probes = _play.registered(self._variables, "__cert_preflight_probes")
        report = reports.conclude(
            infos,
            probes,
            found,
            now=time.time(),
            extra_names=as_list(settings["extra_names"]),
            ignore=as_list(settings["ignore"]),
        )
        for line in reports.summary(report):
            Display().display(line, color=_COLORS.get(line.partition(" ")[0]))
        if settings["report_dir"]:
            Display().display(self._save(report))
        signers = {
            host: found.masters.get(host, {}).get("service_accounts", {}).get("public_key") for host in found.expected
        }
        return {
            "findings": report["findings"],
            "failures": reports.failures(report, settings["fail_on"]),
            "signers": signers,
        }

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        self._variables, self._settings = task_vars or {}, plain(self._task.args["settings"])
        try:
            return {**result, "changed": False, **getattr(self, self._task.args["step"])()}
        except Problem as failure:
            return {**result, "failed": True, "msg": str(failure), "findings": [failure.finding.as_dict()]}
