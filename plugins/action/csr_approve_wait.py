"""Shows the module's progress while it runs, which a module cannot do for itself."""

from __future__ import annotations

import copy
import shlex
import threading
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ..module_utils._findings import printable
from ..plugin_utils._play import HostAction


class ActionModule(HostAction):
    def _interval(self) -> float:
        if self._task.async_val or self._task.no_log or self._task.check_mode:
            return 0
        try:
            return float(self._task.args.get("progress_interval", 10))
        except (TypeError, ValueError):
            return 0  # the module reports it

    def _show(self, path: str, interval: float, finished: threading.Event) -> None:
        connection = copy.copy(self._connection)  # the module occupies the original
        connection.set_become_plugin(None)
        while not finished.wait(interval):
            with suppress(AnsibleError, OSError):
                status, line, _errors = connection.exec_command(f"cat {shlex.quote(path)}", sudoable=False)
                if status == 0 and line.strip() and not finished.is_set():
                    Display().display(f"waiting: {printable(line.decode(errors='replace').strip())}")

    def run_module(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        finished = threading.Event()
        if (interval := self._interval()) > 0:
            if not (path := self._task.args.get("progress_file")):
                path = f"{self._make_tmp_path().rstrip('/')}/progress"
                self._task.args = {**self._task.args, "progress_file": path}
                # Made by the login user, who reads it: the module keeps a file's owner.
                self._low_level_execute_command(f"touch {shlex.quote(path)}", sudoable=False)
            threading.Thread(target=self._show, args=(path, interval, finished), daemon=True).start()
        try:
            return super().run_module(task_vars)
        finally:
            finished.set()
