"""The csr_approve role's steps on the controller, each taken once for a batch."""

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..module_utils._approval.rules import batch
from ..plugin_utils import _play
from ..plugin_utils._values import plain


class ActionModule(_play.ControllerAction):
    def gather(self) -> dict[str, Any]:
        hosts = {
            host: one for host, one in _play.registered(self.variables, "__csr_approve_host").items() if "node" in one
        }
        return {
            "nodes": [one["node"] for one in hosts.values()],
            "hosts": list(hosts),
            "findings": [one["findings"] for one in hosts.values()],
        }

    def conclude(self) -> dict[str, Any]:
        gathered, result = plain(self.variables["__csr_approve_batch"]), plain(self.variables["csr_approve_result"])
        if lines := batch.closing_lines(result, check_mode=self._task.check_mode):
            Display().display("\n".join(lines))
        failures = {
            host: batch.failure_of(result, {"node": node, "findings": findings}, check_mode=self._task.check_mode)
            for host, node, findings in zip(gathered["hosts"], gathered["nodes"], gathered["findings"])
        }
        return {"failures": {host: why for host, why in failures.items() if why}}
