"""Ansible's way into a lab host. Unlike `local`, it copies files across, and a host can be unreachable."""

from __future__ import annotations

import shlex
import subprocess
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: lab_host
short_description: Run in a lab host's namespaces
description: [Run in a lab host's namespaces.]
author: kubetrust.pki maintainers
options:
  enter:
    description: The command prefix that enters the host. Empty while the host is down.
    vars: [{name: lab_enter}]
extends_documentation_fragment: [connection_pipelining]
"""


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "lab_host"
    has_pipelining = True

    def _connect(self) -> Connection:
        if not self.get_option("enter"):
            raise AnsibleConnectionFailure("No route to host")
        return self

    def exec_command(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> tuple[int, bytes, bytes]:
        self._connect()
        command = [*shlex.split(self.get_option("enter")), "/bin/sh", "-c", cmd]
        done = subprocess.run(command, input=in_data or b"", capture_output=True, check=False)
        return done.returncode, done.stdout, done.stderr

    def _checked(self, command: str, data: bytes | None = None) -> bytes:
        status, output, errors = self.exec_command(command, data)
        if status:
            raise AnsibleError(errors.decode())
        return output

    def put_file(self, in_path: str, out_path: str) -> None:
        self._checked(f"cat > {shlex.quote(out_path)}", Path(in_path).read_bytes())

    def fetch_file(self, in_path: str, out_path: str) -> None:
        Path(out_path).write_bytes(self._checked(f"cat {shlex.quote(in_path)}"))

    def close(self, *_: Any) -> None:
        self._connected = False
