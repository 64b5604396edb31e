"""One lab host: its own address, name, processes, /etc, /var/lib, /run, /tmp and /usr/local/bin."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from lab import PROJECT, LabError, programs

T = TypeVar("T")
NETWORK = "192.0.2"  # reserved for documentation, and present only inside the seal
GATEWAY = f"{NETWORK}.1"
HOST_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_BOOT = """
hostname "$1"; cd "$2"; logs=$3; python=$4; init=$5; shift 5
for needed; do mkdir -p "tmp${needed#/tmp}"; mount --rbind "$needed" "tmp${needed#/tmp}"; done
mount --bind "$logs" /var/log
mount --bind etc /etc; mount --bind var-lib /var/lib; mount --bind bin /usr/local/bin; mount --rbind tmp /tmp
mount -t tmpfs tmpfs /run
# The kubelet would otherwise retune the real machine's kernel and cgroups.
mount --bind -o ro /proc/sys /proc/sys
for group in $(findmnt -Rno TARGET -l /sys/fs/cgroup); do mount -o remount,bind,ro "$group"; done
cd /; exec "$python" "$init"
"""


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = 90) -> T:
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds} s for {what}")
        time.sleep(pause := min(pause * 1.3, 0.5))
    return value


def run(*command: str | Path, stdin: str | None = None, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=120, env=env, check=False)
    if done.returncode:
        raise LabError(f"{' '.join(map(str, command))} failed: {done.stderr.strip() or done.stdout[-2000:]}")
    return done.stdout


class Host:
    def __init__(self, name: str, address: str, folder: Path, logs: Path) -> None:
        self.name, self.address, self.folder, self.logs = name, address, folder, logs
        self.pid = 0

    def boot(self, hosts_file: str, python: str) -> None:
        for part in ("etc", "var-lib", "bin", "tmp"):
            (self.folder / part).mkdir(parents=True)
        (self.folder / "tmp").chmod(0o1777)
        self.logs.mkdir(parents=True, exist_ok=True)
        for name in ("passwd", "group", "os-release", "nsswitch.conf", "ld.so.cache", "machine-id"):
            if Path("/etc", name).exists():
                shutil.copy(Path("/etc", name), self.folder / "etc")
        self.write("/etc/hosts", hosts_file)
        self.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        shutil.copy(PROJECT / "lab/on_host/systemctl", self.folder / "bin")
        folders = (PROJECT, programs.CACHE, Path(sys.prefix), Path(sys.base_prefix), Path(python).parent.parent)
        hidden_by_own_tmp = sorted({str(folder) for folder in folders if folder.is_relative_to("/tmp")})
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
        arguments = [self.name, self.folder, self.logs, sys.executable, PROJECT / "lab/on_host/init.py"]
        with (self.logs / "init.log").open("wb") as log:
            self._process = subprocess.Popen(
                [*unshare, "sh", "-ec", _BOOT, "boot", *map(str, arguments), *hidden_by_own_tmp],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={"PATH": HOST_PATH}, start_new_session=True,
            )  # fmt: skip
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")
        self.pid = int(wait_for(children.read_text, f"{self.name}'s first process"))
        wait_for(self.path("/run/units").exists, f"{self.name} to boot (see {self.logs}/init.log)", 30)
        run("ip", "link", "add", f"v-{self.name}", "type", "veth", "peer", "name", "eth0", "netns", str(self.pid))
        run("ip", "link", "set", f"v-{self.name}", "master", "br0", "up")
        setup = (
            f"link set lo up\naddr add {self.address}/24 dev eth0\nlink set eth0 up\nroute add default via {GATEWAY}\n"
        )
        self.run("ip", "-batch", "-", stdin=setup)

    def shut_down(self) -> None:
        if self.pid:
            run("ip", "link", "del", f"v-{self.name}")
            os.kill(self.pid, signal.SIGKILL)
            self._process.wait(60)
            self.pid = 0

    @property
    def enter(self) -> list[str]:
        """The prefix that makes a command run on this host."""
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", "env", f"PATH={HOST_PATH}"]

    def run(self, *command: str | Path, stdin: str | None = None) -> str:
        return run(*self.enter, *command, stdin=stdin)

    def path(self, path: str) -> Path:
        """Where the lab's controller finds one of this host's files. Absolute links do not resolve through it."""
        for prefix, part in (("/etc/", "etc"), ("/var/lib/", "var-lib"), ("/usr/local/bin/", "bin"), ("/tmp/", "tmp")):
            if path.startswith(prefix):
                return self.folder / part / path.removeprefix(prefix)
        return Path(f"/proc/{self.pid}/root{path}")

    def write(self, path: str, text: str) -> None:
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)

    def link_program(self, program: Path) -> None:
        link = self.path(f"/usr/local/bin/{program.name}")
        link.unlink(missing_ok=True)
        link.symlink_to(program)

    def define(self, unit: str, *command: str, manifest: str | None = None) -> None:
        """A unit runs `command`, or a static pod manifest's command with `command` as further flags."""
        self.write("/run/units/new", json.dumps({"command": command} | ({"manifest": manifest} if manifest else {})))
        self.path("/run/units/new").rename(self.path(f"/run/units/{unit}.json"))

    def systemctl(self, verb: str, unit: str) -> None:
        self.run("systemctl", verb, unit)

    def is_running(self, unit: str) -> bool:
        return self.path(f"/run/units/{unit}.pid").exists()
