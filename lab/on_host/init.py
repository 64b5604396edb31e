"""Process 1 of a lab host. It stands in for systemd, and for the kubelet's handling of static pods.

A unit runs while /run/units/NAME.started exists, and restarts when that file or its definition changes.
It looks once a second, and whenever /run/wake is written to.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import yaml

UNITS = Path("/run/units")
GRACE_SECONDS = 1.0


@functools.lru_cache(maxsize=32)
def manifest_command(text: str) -> list[str]:
    return list(yaml.safe_load(text)["spec"]["containers"][0]["command"])


def wanted() -> dict[str, tuple[list[str], int]]:
    units = {}
    for marker in UNITS.glob("*.started"):
        with contextlib.suppress(FileNotFoundError):
            unit = json.loads(marker.with_suffix(".json").read_text())
            command = manifest_command(Path(unit["manifest"]).read_text()) if "manifest" in unit else []
            units[marker.stem] = (command + unit["command"], marker.stat().st_mtime_ns)
    return units


def end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.mkfifo("/run/wake")
    wake = os.open("/run/wake", os.O_RDWR)
    UNITS.mkdir()
    running: dict[str, tuple[subprocess.Popen[bytes], tuple[list[str], int]]] = {}
    retry_at: dict[str, float] = {}
    while True:
        units = wanted()
        for name, (process, definition) in list(running.items()):
            if process.poll() is not None:
                retry_at[name] = time.monotonic() + 1
            elif units.get(name) != definition:
                end(process)
            else:
                continue
            del running[name]
            (UNITS / f"{name}.pid").unlink()
        for name in units.keys() - running.keys():
            if time.monotonic() >= retry_at.get(name, 0):
                with open(f"/var/log/{name}.log", "ab") as log:
                    process = subprocess.Popen(units[name][0], stdout=log, stderr=log, env=os.environ)
                running[name] = (process, units[name])
                (UNITS / f"{name}.pid").write_text(str(process.pid))
        if select.select([wake], [], [], 1)[0]:
            os.read(wake, 4096)


if __name__ == "__main__":
    main()
