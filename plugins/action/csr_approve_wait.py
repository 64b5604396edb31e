"""Shows the module's progress while it runs, which a module cannot do for itself."""

from __future__ import annotations

import copy
import shlex
import threading
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._findings import printable
from ..plugin_utils import _play


class ActionModule(ActionBase):  # type: ignore[misc]
    _supports_async = True

    def _interval(self) -> float:
        if self._task.async_val or self._task.no_log or self._task.check_mode:
            return 0
        try:
            return float(self._task.args.get("progress_interval", 10))
        except (TypeError, ValueError):
            return 0  # the module reports it

    def _show(self, path: str, interval: float, finished: threading.Event) -> None:
        connection = copy.copy(self._connection)  # the module occupies the original
        connection.become = None
        while not finished.wait(interval):
            with suppress(AnsibleError, OSError):
                status, line, _errors = connection.exec_command(f"cat {shlex.quote(path)}", sudoable=False)
                if status == 0 and line.strip() and not finished.is_set():
                    Display().display(f"waiting: {printable(line.decode(errors='replace').strip())}")

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        return result | _play.run_for_role(self, task_vars, lambda: self._run_module(task_vars))

    def _run_module(self, task_vars: dict[str, Any] | None) -> dict[str, Any]:
        arguments, finished = dict(self._task.args), threading.Event()
        is_async = bool(self._task.async_val) and not self._connection.has_native_async
        try:
            if (interval := self._interval()) > 0:
                if not arguments.get("progress_file"):
                    arguments["progress_file"] = self._connection._shell.join_path(self._make_tmp_path(), "progress")
                    # Made by the login user, who reads it: the module keeps a file's owner.
                    self._low_level_execute_command(f"touch {shlex.quote(arguments['progress_file'])}", sudoable=False)
                threading.Thread(
                    target=self._show, args=(arguments["progress_file"], interval, finished), daemon=True
                ).start()
            module = "kubetrust.pki.csr_approve_wait"
            return dict(self._execute_module(module, arguments, task_vars=task_vars, wrap_async=is_async))
        finally:
            finished.set()
            if not is_async:
                self._remove_tmp_path(self._connection._shell.tmpdir)
