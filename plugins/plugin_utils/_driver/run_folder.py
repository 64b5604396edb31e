"""The files through which the tasks of one run share its state, since each task runs in a process of its own.

The folder is in the playbook's private temporary folder, which Ansible removes. It holds only public data and sealed keys.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ansible import constants


class Job(NamedTuple):
    """One call, with all that a task needs to make it and to tell the operator of it."""

    options: Mapping[str, Any]
    """The options of the module _pki_host, with the encoded call."""
    label: str
    """A few words for the task's line, such as "step 7 of 29"."""
    description: str
    """What the host does in this call."""
    position: str
    """The run's position, for a line that says that the call is still going on."""
    run_began: float
    transfers: str
    """The encoded steps for which the controller moves a file before the call."""


class RunFolder:
    def __init__(self, run_id: str) -> None:
        self.path = Path(constants.DEFAULT_LOCAL_TMP, f"kubetrust-{run_id}")
        self.state_file = self.path / "state.json"

    def _file(self, kind: str, host: str) -> Path:
        return self.path / f"{kind}-{quote(host, safe='')}.json"

    def put_job(self, host: str, job: Job) -> None:
        self._file("job", host).write_text(json.dumps(job), encoding="utf-8")

    def take_job(self, host: str) -> Job:
        """Removes the job, so that no call is made twice."""
        file = self._file("job", host)
        job = Job(*json.loads(file.read_text(encoding="utf-8")))
        file.unlink()
        return job

    def put_result(self, host: str, result: Mapping[str, Any]) -> None:
        """The file appears whole or not at all, since a task timeout can strike at any point."""
        partial_file = self._file("partial", host)
        partial_file.write_text(json.dumps(result), encoding="utf-8")
        partial_file.replace(self._file("result", host))

    def take_result(self, host: str) -> dict[str, Any] | None:
        file = self._file("result", host)
        if not file.exists():
            return None
        result: dict[str, Any] = json.loads(file.read_text(encoding="utf-8"))
        file.unlink()
        return result
