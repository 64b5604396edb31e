"""Asks the host only for what the inventory leaves open, so that hosts without Python can be nodes too."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils import _play


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        _play.require_lockstep(self._task)
        arguments = dict(self._task.args)
        if all(arguments.get(option) is not None for option in ("node_name", "addresses", "since")):
            node = {key: arguments.get(key) for key in ("addresses", "since", "kubelet_version")}
            return {**result, "findings": [], "node": {"name": arguments["node_name"], **node}}
        result.update(self._execute_module("kubetrust.pki._kubelet_info", arguments, task_vars=task_vars))
        if result.get("failed"):
            hint = "To leave the host unasked, set csr_approve_node_name, csr_approve_addresses and csr_approve_since."
            result["msg"] = f"{result.get('msg')} {hint}"
        return result
