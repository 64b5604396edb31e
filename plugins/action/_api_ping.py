"""Runs the module as the csr_approve role will run csr_approve_wait."""

from __future__ import annotations

from functools import partial
from typing import Any

from ansible.plugins.action.normal import ActionModule as Normal

from ..plugin_utils import _play


class ActionModule(Normal):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        return _play.run_for_role(self, task_vars, partial(super().run, tmp, task_vars))
