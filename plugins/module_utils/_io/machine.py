"""Reads this Linux host's names, addresses, listening ports and processes, and restarts its systemd units."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._codes import Code
from .._findings import problem, quoted
from .._x509.names import canonical, is_loopback
from .threads import within

if TYPE_CHECKING:
    from .._model.snapshot import Service

_LISTENING = "0A"  # /proc/net/tcp shows a listening socket with this state.
_START_TIME_FIELD = 19  # The fields of /proc/PID/stat are counted from the one after the program's name.


class Process(NamedTuple):
    pid: int
    program: str
    arguments: list[str]
    started: float
    is_program_replaced: bool
    is_in_container: bool
    unit: str = ""
    """The process's systemd service or scope. It is empty on a host without systemd."""
    pod_uid: str = ""
    container: str = ""

    def belongs_to(self, service: Service) -> bool:
        """Decides by the process's pod or unit too, since anything may run a program called etcd."""
        if self.program != service.program:
            return False
        if service.manifest and self.container:
            # The API gives its pods UIDs with dashes, and the kubelet gives a static pod a hash.
            is_static = "-" not in self.pod_uid or self.pod_uid == service.pod_uid
            return is_static and self.container == service.container
        if service.manifest:
            return not self.unit and not self.is_in_container
        if service.unit:
            # The unit may have Docker start the program, which then runs in a scope and not in the service.
            is_another_service = self.unit.endswith(".service") and self.unit != f"{service.unit}.service"
            return not self.container and not is_another_service
        return True


def _text(path: str) -> str:
    """Returns the file's text, or "" if the file cannot be read."""
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def host_name() -> str:
    return canonical(socket.gethostname())


def own_names() -> list[str]:
    """Returns this host's name, its short name and its fully qualified name."""
    names = [host_name(), host_name().partition(".")[0]]
    with suppress(OSError):
        names.append(canonical(within(1, socket.getfqdn)))
    return [name for name in dict.fromkeys(names) if not name.startswith("localhost")]


def own_addresses() -> list[str]:
    """Returns this host's IP addresses, except for loopback and IPv6 link-local addresses."""
    addresses = re.findall(r"(\S+)\n\s+/32 host LOCAL", _text("/proc/net/fib_trie"))
    for line in _text("/proc/net/if_inet6").splitlines():
        addresses.append(str(ipaddress.IPv6Address(int(line[:32], 16))))
    distinct = dict.fromkeys(addresses)
    return [address for address in distinct if not is_loopback(address) and not address.startswith("fe80:")]


def default_address() -> str | None:
    """Returns the source address of the default route or, without such a route, this host's first address."""
    for family, example_address in ((socket.AF_INET, "203.0.113.1"), (socket.AF_INET6, "2001:db8::1")):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((example_address, 9))  # Connecting a UDP socket chooses a route, and sends nothing.
            return str(probe.getsockname()[0])
    addresses = own_addresses()
    return addresses[0] if addresses else None


def is_listening(port: int) -> bool:
    for table in ("tcp", "tcp6"):
        for row in _text(f"/proc/net/{table}").splitlines()[1:]:
            _slot, local_address, _remote_address, state = row.split()[:4]
            if state == _LISTENING and int(local_address.rpartition(":")[2], 16) == port:
                return True
    return False


def _shares_our_namespace(pid: str, namespace: str) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/ns/{namespace}") == os.readlink(f"/proc/self/ns/{namespace}")
    except OSError:
        return True  # Only root may look at another user's process, so the usual case is assumed.


def _unit_of(pid: str) -> str:
    if not os.path.isdir("/run/systemd/system"):
        return ""
    for cgroup in re.findall(r"^\d+:(?:name=systemd)?:(.*)", _text(f"/proc/{pid}/cgroup"), re.MULTILINE):
        unit: str = os.path.basename(cgroup)
        if unit:
            return unit
    return ""


def _pod_of(pid: str) -> tuple[str, str]:
    """Returns a process's pod UID and container name, which the kubelet puts in the path of the termination log."""
    mounts = _text(f"/proc/{pid}/mountinfo")
    log_mount = re.search(r"^\S+ \S+ \S+ \S*/pods/([^/ ]+)/containers/([^/ ]+)/", mounts, re.MULTILINE)
    if not log_mount:
        return "", ""
    return log_mount[1], log_mount[2]


def _pids() -> list[str]:
    if not os.path.isdir("/proc"):
        return []
    return [name for name in os.listdir("/proc") if name.isdigit()]


def _start_time(pid: str) -> float | None:
    """Returns when the process started, or None if it has just ended."""
    fields = _text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if len(fields) <= _START_TIME_FIELD:
        return None
    seconds_after_boot = int(fields[_START_TIME_FIELD]) / os.sysconf("SC_CLK_TCK")
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - seconds_after_boot
    return time.time() - age


def _is_program_replaced(pid: str) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/exe").endswith(" (deleted)")
    except OSError:
        return False


def _read_process(pid: str, program: str, arguments: list[str]) -> Process | None:
    started = _start_time(pid)
    if started is None:
        return None
    pod_uid, container = _pod_of(pid)
    return Process(
        pid=int(pid),
        program=program,
        arguments=arguments,
        started=started,
        is_program_replaced=_is_program_replaced(pid),
        is_in_container=not _shares_our_namespace(pid, "mnt"),
        unit=_unit_of(pid),
        pod_uid=pod_uid,
        container=container,
    )


def _program_of(arguments: list[str]) -> str:
    program = os.path.basename(arguments[0])
    if program != "hyperkube":
        return program
    return os.path.basename(arguments[1]) if len(arguments) > 1 else ""


def processes(*programs: str) -> Iterator[Process]:
    """Yields the processes on the host's network that run one of `programs`, directly or as a hyperkube subcommand."""
    for pid in _pids():
        arguments = _text(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
        program = _program_of(arguments)
        if program not in programs or not _shares_our_namespace(pid, "net"):
            continue
        process = _read_process(pid, program, arguments)
        if process:
            yield process


def _oldest_in_container(service: Service) -> list[Process]:
    """Returns the process that a static pod's container began with, for a pod whose program we do not know."""
    in_container = []
    for pid in _pids():
        if _shares_our_namespace(pid, "mnt"):
            continue
        _pod_uid, container = _pod_of(pid)
        if container != service.container:
            continue
        process = _read_process(pid, service.program, [])
        if process and process.belongs_to(service):
            in_container.append(process)
    in_container.sort(key=lambda process: (process.started, process.pid))
    return in_container[:1]


def processes_of(service: Service) -> list[Process]:
    by_program = [process for process in processes(service.program) if process.belongs_to(service)]
    if not by_program and service.is_foreign:
        return _oldest_in_container(service)
    return by_program


def environment_of(pid: int) -> dict[str, str]:
    environment = {}
    for assignment in _text(f"/proc/{pid}/environ").split("\0"):
        if assignment:
            name, _equals, value = assignment.partition("=")
            environment[name] = value
    return environment


def _systemctl(*arguments: str, timeout: float) -> subprocess.CompletedProcess[str]:
    command = ["systemctl", *arguments]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, check=False
    )


def _change_unit(unit: str, *verb: str, fix: str) -> None:
    try:
        result = _systemctl(*verb, f"{unit}.service", timeout=120)
    except (OSError, subprocess.TimeoutExpired) as failure:
        reason = type(failure).__name__
    else:
        if result.returncode == 0:
            return
        reason = result.stderr
    raise problem(Code.REPAIR_FAILED, unit, f"systemctl could not {verb[0]} {unit}: {quoted(reason)}.", fix)


def restart_unit(unit: str) -> None:
    """Queues a restart and does not wait, since an etcd member or an old kubelet may count as started only once others are."""
    fix = f"If this host does not run {unit} with systemd, set cert_repair_restart_tasks to tasks that restart it."
    _change_unit(unit, "restart", "--no-block", fix=fix)


def stop_unit(unit: str, *, for_good: bool = False) -> None:
    """Waits until the unit has stopped. `for_good` also keeps it from starting at the next boot."""
    verb = ("disable", "--now") if for_good else ("stop",)
    _change_unit(unit, *verb, fix="Stop it yourself, or turn the host off. Then run this again.")


def load_units(new_services: Sequence[str]) -> None:
    """Has systemd read its files again, and start these services at each boot."""
    _systemctl("daemon-reload", timeout=120)
    for service in new_services:
        _change_unit(service.removesuffix(".service"), "enable", fix="Enable it yourself. Then run this again.")


def is_restarting(unit: str) -> bool:
    """Tells whether systemd has a stop or restart of the unit queued or under way."""
    try:
        jobs = _systemctl("list-jobs", "--no-legend", f"{unit}.service", timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    words = jobs.stdout.split()
    return "stop" in words or "restart" in words
