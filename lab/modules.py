"""Runs one module as a process of its own, without Ansible's start-up, so that it can be timed or disturbed."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from typing import Any

from lab import LabError, plays
from lab.host import Host


class ModuleRun:
    def __init__(
        self, module: str, options: dict[str, Any], *, host: Host | None = None, env: dict[str, str] | None = None
    ) -> None:
        python = os.environ.get("LAB_HOST_PYTHON", sys.executable)
        settings = [f"{name}={value}" for name, value in {"PYTHONPATH": str(plays.COLLECTIONS), **(env or {})}.items()]
        command = [
            *(host.enter if host else ["env"]),
            *settings,
            python,
            "-m",
            f"ansible_collections.kubetrust.pki.plugins.modules.{module}",
        ]
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        with tempfile.TemporaryFile("w+") as arguments:
            json.dump({"ANSIBLE_MODULE_ARGS": options}, arguments, default=str)
            arguments.seek(0)
            self.process = subprocess.Popen(command, stdin=arguments, stdout=self._output, stderr=subprocess.STDOUT)

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def result(self, timeout: float = 180) -> dict[str, Any]:
        try:
            self.process.wait(timeout)
        finally:
            self.process.kill()
        self._output.seek(0)
        text = self._output.read()
        self._output.close()
        try:
            printed = json.loads(text.strip().splitlines()[-1])
            # Ansible's controller takes its own keys out, among them the values that it is to mask.
            return {"failed": False} | {key: value for key, value in printed.items() if not key.startswith("_ansible")}
        except (ValueError, IndexError):
            raise LabError(f"the module crashed:\n{text}") from None
