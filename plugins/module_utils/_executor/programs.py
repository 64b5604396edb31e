"""Runs a program of the host, such as kubeadm."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import subprocess

from .._codes import Code
from .._collect.shared_files import path_of_program
from .._findings import problem, quoted

_PR_SET_PDEATHSIG = 1
_CHARACTERS_SHOWN = 900
_CHATTER = re.compile(r"(?m)^(To see the stack trace|[IW]\d{4} |\s*\[WARNING|Deprecated: |\S+\tinfo\t).*")
_FIX = "Remove the cause that it names, and run the same command again."


def _end_with_the_module() -> None:
    """Without this, a kubeadm that has outlived its module could add a member while the next run undoes the join."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def run(program: str, *arguments: str, timeout: float = 30) -> str:
    """Returns the program's output, or raises a Problem with its last words."""
    verbs = [word for word in arguments if not word.startswith("-")]
    command = " ".join((os.path.basename(program), *verbs[:1]))
    fix = f"{_FIX} `journalctl -u kubelet` may show more." if program == "kubeadm" else _FIX
    try:
        ended = subprocess.run(
            [path_of_program(program) or program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
            preexec_fn=_end_with_the_module,
        )
    except subprocess.TimeoutExpired:
        raise problem(Code.TIMEOUT, command, f"This command did not end within {timeout:.0f} s.", fix) from None
    if ended.returncode:
        said = _CHATTER.sub("", ended.stderr).strip()
        message = f"This command failed: {quoted(said[-_CHARACTERS_SHOWN:], _CHARACTERS_SHOWN)}"
        raise problem(Code.REPAIR_FAILED, command, message, fix)
    return ended.stdout
