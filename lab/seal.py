"""Runs a command in namespaces with no route out. When it ends, the kernel ends all that it started."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import NoReturn

from lab import LabError
from lab.programs import SEARCH_PATH

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
_MARK = "LAB_SEALED"
# The shell stays as process 1, to collect orphans.
_FIRST_PROCESS = 'mount -t tmpfs tmpfs /run && ip link set lo up && "$@"; exit $?'


def check_possible() -> None:
    if sys.platform != "linux":
        raise LabError(f"it needs Linux namespaces, and this is {sys.platform}")
    try:
        trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True, timeout=30, check=False)
    except OSError as error:
        raise LabError(f"it needs util-linux's unshare: {error}") from error
    if trial.returncode:
        raise LabError(
            f"this machine refuses user namespaces ({trial.stderr.strip()}). Check user.max_user_namespaces, "
            "kernel.apparmor_restrict_unprivileged_userns and, in a container, its seccomp profile"
        )


def require_sealed() -> None:
    if _MARK not in os.environ:
        raise LabError("the lab changes mounts and routes, so it runs only under `python -m lab run COMMAND`")


def run_sealed(command: list[str]) -> NoReturn:
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {_MARK: "1", "PATH": f"{os.path.dirname(sys.executable)}:{SEARCH_PATH}"}
    os.execvpe(_UNSHARE[0], [*_UNSHARE, "sh", "-c", _FIRST_PROCESS, "lab", *command], environment)
