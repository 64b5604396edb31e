"""What this Linux host says about itself: its addresses, listening ports and processes."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._pki.names import canonical, is_loopback
from .threads import within

_LISTENING = "0A"


@dataclass(frozen=True)
class Process:
    pid: int
    arguments: list[str]
    started: float
    is_program_replaced: bool


def _text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def host_name() -> str:
    return canonical(socket.gethostname())


def own_names() -> list[str]:
    names = [host_name(), host_name().partition(".")[0]]
    with suppress(OSError):
        names.append(canonical(within(1, socket.getfqdn)))
    return [name for name in dict.fromkeys(names) if not name.startswith("localhost")]


def own_addresses() -> list[str]:
    version_4 = re.findall(r"(\S+)\n\s+/32 host LOCAL", _text("/proc/net/fib_trie"))
    version_6 = [str(ipaddress.IPv6Address(int(line[:32], 16))) for line in _text("/proc/net/if_inet6").splitlines()]
    return [one for one in dict.fromkeys(version_4 + version_6) if not is_loopback(one) and not one.startswith("fe80:")]


def is_listening(port: int) -> bool:
    rows = (line.split() for table in ("tcp", "tcp6") for line in _text(f"/proc/net/{table}").splitlines()[1:])
    return any(row[3] == _LISTENING and int(row[1].rpartition(":")[2], 16) == port for row in rows)


def processes(program: str) -> Iterator[Process]:
    """Those that run `program`, by itself or as a hyperkube subcommand."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        arguments = _text(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
        names = [os.path.basename(word) for word in arguments[:2]]
        if names[0] != program and names != ["hyperkube", program]:
            continue
        with suppress(IndexError):  # it has just ended
            ticks = int(_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[19])
            age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
            is_replaced = False
            with suppress(OSError):
                is_replaced = os.readlink(f"/proc/{pid}/exe").endswith(" (deleted)")
            yield Process(int(pid), arguments, time.time() - age, is_replaced)


def is_restarting(unit: str) -> bool:
    """Whether systemd has a stop or restart of the unit queued or under way."""
    try:
        command = ["systemctl", "list-jobs", "--no-legend", f"{unit}.service"]
        jobs = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool({"stop", "restart"} & set(jobs.stdout.split()))
