"""Installs the programs that the lab runs, at pinned versions."""

from __future__ import annotations

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from lab import LabError

CURRENT = "1.34.3"
PREVIOUS = "1.33.4"
KUBERNETES = os.environ.get("LAB_KUBERNETES", CURRENT)
ETCD = "etcd==3.4.16"
OPENSSH = "openssh==10.5p1"
# Debian's stable release fixes these versions.
DEBIAN_PACKAGES = {"containerd": "containerd", "haproxy": "haproxy", "ip": "iproute2", "nsenter": "util-linux"}
FOR_PODS = {
    "/lib/systemd/systemd": "systemd",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "nft": "nftables",
    "curl": "curl",
    "sudo": "sudo",
    "pkill": "procps",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kubetrust-pki"
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def conda_prefix(name: str, *specs: str) -> Path:
    """The bin folder of a conda-forge environment, installed on first use."""
    prefix = CACHE / name
    finished = prefix / ".installed"
    if not finished.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            print(f"lab: installing {' '.join(specs)} from conda-forge", flush=True)
            try:
                asyncio.run(_install(prefix, specs))
            except Exception as error:
                raise LabError(f"conda-forge did not provide {' '.join(specs)}: {error}") from error
            finished.touch()
    return prefix / "bin"


async def _install(prefix: Path, specs: tuple[str, ...]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)


def kubernetes(version: str = KUBERNETES) -> Path:
    return conda_prefix(f"kubernetes-{version}", f"kubernetes-server=={version}", f"kubernetes-client=={version}", ETCD)


def promtool() -> Path:
    """Unpacked, since installing Debian's package would start a server on the real machine."""
    program = Path(shutil.which("promtool") or CACHE / "prometheus-debian/usr/bin/promtool")
    if not program.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _apt("update")
            try:
                subprocess.run(["apt-get", "download", "prometheus"], cwd=scratch, check=True, timeout=900)
                subprocess.run(["dpkg", "--extract", *Path(scratch).glob("*.deb"), program.parents[2]], check=True)
            except (OSError, subprocess.SubprocessError) as error:
                raise LabError(f"Debian did not provide promtool ({error}): put one on PATH") from error
    return program


def openssh() -> Path:
    """Debian's package would start a server on the real machine."""
    return conda_prefix("openssh", OPENSSH)


def _apt(*arguments: str) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    command = ["apt-get", *arguments]
    try:
        subprocess.run([*sudo, "env", "DEBIAN_FRONTEND=noninteractive", *command], check=True, timeout=900)
    except (OSError, subprocess.SubprocessError) as error:
        raise LabError(f"`{' '.join(command)}` failed ({error}): run it as root") from error


def install_debian_packages(packages: dict[str, str]) -> None:
    missing = [package for program, package in packages.items() if not shutil.which(program, path=SEARCH_PATH)]
    if not missing:
        return
    if not shutil.which("apt-get"):
        raise LabError(f"it needs {', '.join(missing)}, and this machine has no apt-get: install them yourself")
    _apt("update")
    _apt("install", "--yes", "--no-install-recommends", *missing)


def install(*, with_pods: bool) -> None:
    install_debian_packages(DEBIAN_PACKAGES | (FOR_PODS if with_pods else {}))
    promtool()
    if with_pods:
        openssh()
    for version in {KUBERNETES, PREVIOUS}:
        kubernetes(version)
