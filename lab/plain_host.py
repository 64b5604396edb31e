"""A host that runs no pods and needs no root: a small init stands in for systemd and for static pods."""

from __future__ import annotations

import json
import shlex
import shutil
import sys

from lab import PROJECT
from lab.host import Host

_READ_ONLY_CGROUPS = 'for group in $(findmnt -Rno TARGET -l /sys/fs/cgroup); do mount -o remount,bind,ro "$group"; done'


class PlainHost(Host):
    def boot(self) -> None:
        shutil.copy(PROJECT / "lab/on_host/systemctl", self.path("/usr/local/bin"))
        init = shlex.join([sys.executable, str(PROJECT / "lab/on_host/init.py")])
        self._start(f"{_READ_ONLY_CGROUPS}\nexec {init}", "/run/units")

    def define(self, unit: str, *command: str, manifest: str | None = None) -> None:
        """A unit runs `command`, or a static pod manifest's command with `command` as further flags."""
        self.write("/run/units/new", json.dumps({"command": command} | ({"manifest": manifest} if manifest else {})))
        self.path("/run/units/new").rename(self.path(f"/run/units/{unit}.json"))

    def is_running(self, unit: str) -> bool:
        return self.path(f"/run/units/{unit}.pid").exists()
