"""Runs a command in namespaces with no route out. When it ends, the kernel ends all that it started."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from lab import LabError
from lab.programs import SEARCH_PATH

_AS_ROOT = ["unshare", "--user", "--map-root-user"]
_NAMESPACES = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
_MARK, _CGROUP = "LAB_SEALED", "LAB_CGROUP"
_IDS = 65536
# The shell stays as process 1, to collect orphans.
_FIRST_PROCESS = 'mount -t tmpfs -o size=80% tmpfs /run && ip link set lo up && "$@"; exit $?'
_AWAIT_IDS = 'for _ in $(seq 1000); do grep -q . /proc/self/gid_map && exec "$@"; sleep 0.01; done; exit 1'


def check_possible() -> None:
    if sys.platform != "linux":
        raise LabError(f"it needs Linux namespaces, and this is {sys.platform}")
    try:
        trial = subprocess.run(
            [*_AS_ROOT, *_NAMESPACES, "true"], capture_output=True, text=True, timeout=30, check=False
        )
    except OSError as error:
        raise LabError(f"it needs util-linux's unshare: {error}") from error
    if trial.returncode:
        raise LabError(
            f"this machine refuses user namespaces ({trial.stderr.strip()}). Check user.max_user_namespaces, "
            "kernel.apparmor_restrict_unprivileged_userns and, in a container, its seccomp profile"
        )


def _own_cgroup() -> Path:
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    root = next((mount[1] for mount in mounts if mount[2] == "cgroup2"), "/none")
    return Path(root + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


def why_no_pods() -> str | None:
    if os.geteuid() or int(Path("/proc/self/uid_map").read_text().split()[2]) < _IDS:
        return "a cluster with pods needs root, for a cgroup and a range of user IDs"
    if not os.access(_own_cgroup(), os.W_OK):
        return "a cluster with pods needs a writable cgroup2 file system"
    return None


def require_sealed() -> None:
    if _MARK not in os.environ:
        raise LabError("the lab changes mounts and routes, so it runs only under `python -m lab run COMMAND`")


def has_pods() -> bool:
    return bool(os.environ.get(_CGROUP))


def cgroup() -> Path:
    """Where hosts that run systemd make their own."""
    if not has_pods():
        raise LabError(why_no_pods() or "it was not started with `python -m lab run`")
    return Path(os.environ[_CGROUP])


def _attend(seal: int, group: Path, alive: int) -> NoReturn:
    """Gives the seal its user IDs, and removes its cgroup once the last holder of the pipe has ended."""
    try:
        deadline = time.monotonic() + 10
        while os.path.samefile(f"/proc/{seal}/ns/user", "/proc/self/ns/user") and time.monotonic() < deadline:
            time.sleep(0.005)
        for kind in ("uid", "gid"):
            Path(f"/proc/{seal}/{kind}_map").write_text(f"0 0 {_IDS}")
        os.read(alive, 1)
    finally:
        deadline = time.monotonic() + 60
        while group.exists() and time.monotonic() < deadline:
            for folder, _folders, _files in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):  # its processes are still ending
                    os.rmdir(folder)
            time.sleep(0.1)
        os._exit(0)


def _start_attendant(group: Path) -> None:
    seal, (alive, held) = os.getpid(), os.pipe()
    if os.fork() == 0:
        os.setsid()  # so that a signal to the tests' process group spares it
        for descriptor in (held, 0, 1, 2):
            os.close(descriptor)
        _attend(seal, group, alive)
    os.set_inheritable(held, True)


def run_sealed(command: list[str]) -> NoReturn:
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {_MARK: "1", "PATH": f"{os.path.dirname(sys.executable)}:{SEARCH_PATH}"}
    users = _AS_ROOT
    if not why_no_pods():
        environment[_CGROUP] = tempfile.mkdtemp(prefix="kubetrust-lab.", dir=_own_cgroup())
        _start_attendant(Path(environment[_CGROUP]))
        users = ["unshare", "--user", "sh", "-c", _AWAIT_IDS, "lab"]
    os.execvpe(users[0], [*users, *_NAMESPACES, "sh", "-c", _FIRST_PROCESS, "lab", *command], environment)
