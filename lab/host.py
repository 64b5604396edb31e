"""One lab host: its own address, name, processes, /etc, /var, /run, /tmp, homes, and /usr/local/bin and share."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from lab import PROJECT, LabError, pki, programs

T = TypeVar("T")
NETWORK = "192.0.2"  # reserved for documentation, and present only inside the seal
GATEWAY = f"{NETWORK}.1"
HOST_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OWN_FOLDERS = ("/etc", "/var", "/usr/local/bin", "/usr/local/share", "/tmp", "/root", "/home")

_BOOT = """
hostname "$NAME"; cd "$FOLDER"
for needed in $NEEDED; do mkdir -p ".$needed"; mount --rbind "$needed" ".$needed"; done
mount --bind "$LOGS" var/log
for own in $OWN; do mount --no-canonicalize --rbind ".$own" "$own"; done
mount -t tmpfs -o mode=755 tmpfs /run
echo 1 > /proc/sys/net/ipv4/ip_forward # of this network namespace
# systemd and the kubelet would otherwise retune the real machine's kernel.
mount --bind -o ro /proc/sys /proc/sys
cd /
"""


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = 90, longest_pause: float = 0.5) -> T:
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds} s for {what}")
        time.sleep(pause := min(pause * 1.3, longest_pause))
    return value


def run(*command: str | Path, stdin: str | None = None, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=600, env=env, check=False)
    if done.returncode:
        raise LabError(f"{' '.join(map(str, command))} failed: {done.stderr.strip() or done.stdout[-2000:]}")
    return done.stdout


def succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except LabError:
        return False
    return True


class Host:
    """A subclass gives it a first process."""

    namespaces: tuple[str, ...] = ("--net", "--mount", "--uts", "--pid")

    def __init__(self, name: str, address: str, folder: Path, logs: Path, python: str) -> None:
        self.name, self.address, self.folder, self.logs, self.python = name, address, folder, logs, python
        self.pid = 0

    def install(self, hosts_file: str) -> None:
        for folder in (*_OWN_FOLDERS, "/var/lib", "/var/log", "/var/empty"):
            (self.folder / folder[1:]).mkdir(parents=True)
        (self.folder / "var/run").symlink_to("/run")
        (self.folder / "tmp").chmod(0o1777)
        self.logs.mkdir(parents=True, exist_ok=True)
        for name in ("passwd", "group", "os-release", "nsswitch.conf", "ld.so.cache", "machine-id"):
            if Path("/etc", name).exists():
                shutil.copy(Path("/etc", name), self.folder / "etc")
        self.write("/etc/hosts", hosts_file)
        self.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")

    def boot(self) -> None:
        raise NotImplementedError

    def _start(self, script: str, sign_of_life: str, launcher: Sequence[str] = ()) -> None:
        """`script` ends by becoming the first process."""
        folders = (PROJECT, programs.CACHE, Path(sys.prefix), Path(sys.base_prefix), Path(self.python).parent.parent)
        hidden = sorted({str(folder) for folder in folders if any(map(folder.is_relative_to, _OWN_FOLDERS))})
        settings = {"NAME": self.name, "FOLDER": str(self.folder), "LOGS": str(self.logs), "PATH": HOST_PATH}
        with (self.logs / "init.log").open("ab") as log:
            self._process = subprocess.Popen(
                [*launcher, "unshare", *self.namespaces, "--kill-child", "--mount-proc", "sh", "-ec", _BOOT + script],
                env=settings | {"NEEDED": " ".join(hidden), "OWN": " ".join(_OWN_FOLDERS)},
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
            )  # fmt: skip
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")
        self.pid = int(wait_for(children.read_text, f"{self.name}'s first process"))
        wait_for(self.path(sign_of_life).exists, f"{self.name} to boot (see {self.logs}/init.log)", 30)
        run("ip", "link", "add", f"v-{self.name}", "type", "veth", "peer", "name", "eth0", "netns", str(self.pid))
        run("ip", "link", "set", f"v-{self.name}", "master", "br0", "up")
        # The same MAC address after a reboot, as its neighbours expect.
        card = f"link set eth0 address 02:00:00:00:01:{self.number:02x} up\naddr add {self.address}/24 dev eth0"
        self.run("ip", "-batch", "-", stdin=f"link set lo up\n{card}\nroute add default via {GATEWAY}\n")

    def shut_down(self) -> None:
        """Cuts the power. Its files stay, and `boot` starts it again."""
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            self._process.wait(60)
            with contextlib.suppress(LabError):  # it may have gone with the host's namespace
                run("ip", "link", "del", f"v-{self.name}")
            self.pid = 0

    @property
    def number(self) -> int:
        return int(self.address.rpartition(".")[2])

    @property
    def enter(self) -> list[str]:
        """The prefix that makes a command run on this host."""
        return ["nsenter", f"--target={self.pid}", *self.namespaces, "env", f"PATH={HOST_PATH}", "HOME=/root"]

    def run(self, *command: str | Path, stdin: str | None = None) -> str:
        return run(*self.enter, *command, stdin=stdin)

    def path(self, path: str) -> Path:
        """Where the lab's controller finds one of this host's files. Absolute links do not resolve through it."""
        is_own = any(map(Path(path).is_relative_to, _OWN_FOLDERS))
        return self.folder / path[1:] if is_own else Path(f"/proc/{self.pid}/root{path}")

    def write(self, path: str, text: str) -> None:
        pki.write(self.path(path), text.encode())

    def link_age(self) -> None:
        for name in ("age", "age-keygen"):
            self.link_program(programs.age() / name)

    def link_program(self, program: Path) -> None:
        link = self.path(f"/usr/local/bin/{program.name}")
        link.unlink(missing_ok=True)
        link.symlink_to(program)

    def systemctl(self, verb: str, unit: str) -> None:
        self.run("systemctl", verb, unit)
