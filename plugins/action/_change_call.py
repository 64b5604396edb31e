"""Makes one of the driver's calls, on the host that the task is delegated to."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ansible.errors import AnsibleError

from ..module_utils._findings import Problem, errors_in
from ..module_utils._model import calls
from ..plugin_utils import _play
from ..plugin_utils._driver import locks, transfers
from ..plugin_utils._driver.dispatch import dispatcher_of
from ..plugin_utils._driver.progress import SILENCE_SECONDS, progress_line
from ..plugin_utils._driver.replies import reply_of
from ..plugin_utils._driver.run_folder import Job, RunFolder
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._terminal import Terminal
from ..plugin_utils._values import plain

_LONGEST_SLEEP = 20
"""Each item of the loop prints a line, so a long wait is never silent."""


@contextmanager
def _saying_that_it_goes_on(job: Job, terminal: Terminal) -> Iterator[None]:
    has_ended = threading.Event()

    def speak() -> None:
        while not has_ended.wait(SILENCE_SECONDS):
            seconds = time.time() - job.run_began
            terminal.say(progress_line(job.position, seconds, f"still waiting for {job.description}"))

    threading.Thread(target=speak, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def _end_if_orphaned(run_id: str) -> None:
    """From ansible-core 2.19 a task outlives a playbook that was killed, and its loop would go on with the run."""
    if not locks.is_running(int(locks.RunId.parse(run_id).playbook_pid)):
        os._exit(1)


class ActionModule(HostAction):
    def _call(self, run_id: str, host: str, task_vars: dict[str, Any]) -> dict[str, Any]:
        """Leaves the module's result for the driver, and returns what callbacks hear of the call."""
        _end_if_orphaned(run_id)
        folder = RunFolder(run_id)
        job = folder.take_job(host)
        with _saying_that_it_goes_on(job, self._terminal):
            try:
                for step in calls.decode(job.transfers):
                    transfers.make(step, self._connection, folder.path)
                result = self.try_module("_pki_host", job.options, task_vars)
            except Problem as failure:
                result = {"findings": [failure.finding.as_dict()]}
            except AnsibleError as failure:  # The host may have refused sudo, for example.
                result = {"msg": str(failure)}
        kept = {key: result[key] for key in result.keys() - {"invocation", "exception", "deprecations"}}
        folder.put_result(host, plain(kept))
        reply = reply_of(host, result)
        findings = [*reply.findings, *([reply.unread] if reply.unread else [])]
        return {
            "label": f"{job.label}: failed" if errors_in(findings) else job.label,
            "host": host,
            "step": job.description if job.label.startswith("step") else "",
            "findings": [finding.as_dict() for finding in findings],
        }

    def _take_item_in_turn(self, run_id: str, host: str, task_vars: dict[str, Any]) -> dict[str, Any]:
        """Makes the call that the item before has chosen, and chooses the next."""
        _end_if_orphaned(run_id)
        dispatcher = dispatcher_of(run_id)
        dispatcher.speak(self._terminal)
        result: dict[str, Any] = {"label": "wait" if dispatcher.seconds_to_wait else "decide"}
        time.sleep(min(dispatcher.seconds_to_wait, _LONGEST_SLEEP))
        if host:
            result = self._call(run_id, host, task_vars)
        items_left = int(self._task.args["items_left"])
        result.update(dispatcher.advance(items_left=items_left, task_timeout=int(self._task.timeout or 0)))
        if "next" in result:
            dispatcher.speak(self._terminal)
            dispatcher.save()
        return result

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        task_vars = task_vars or {}
        super().run(tmp, task_vars)
        arguments = self._task.args
        if arguments.get("next_already") not in (None, ""):
            # Before ansible-core 2.18 a loop cannot end early, so its spare items pass on what comes next.
            return {"skipped": True, "label": "spare", "next": plain(arguments["next_already"])}
        self._terminal = Terminal(_play.inventory_options(self._task, task_vars))
        run_id = str(arguments["run_id"])
        host = str(arguments["host"])
        if "items_left" not in arguments:
            return self._call(run_id, host, task_vars)
        try:
            return dict(plain(self._take_item_in_turn(run_id, host, task_vars)))
        except Problem as failure:
            return {"failed": True, "msg": str(failure), "label": "decide", "next": {}}
