"""Times the module, which bounds how far the host's clock is from the controller's."""

from __future__ import annotations

import gc
import time
from functools import partial
from typing import Any

from ansible.plugins.action.normal import ActionModule as Normal

from ..plugin_utils import _play


class ActionModule(Normal):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        before = time.time()
        gc.disable()  # Ansible parses every file that it packs, and the collector would walk those trees again and again
        try:
            result = _play.run_for_role(self, task_vars, partial(super().run, tmp, task_vars))
        finally:
            gc.enable()
        if result.get("time"):
            result["clock_offset"] = [result["time"] - time.time(), result["time"] - before]
        return result
