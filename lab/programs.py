"""Installs the programs that the lab runs, at pinned versions."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from lab import LabError

CURRENT = "1.34.3"
PREVIOUS = "1.33.4"
KUBERNETES = os.environ.get("LAB_KUBERNETES", CURRENT)
PLAIN_ETCD = "etcd==3.4.16"
"""For the cluster without pods. It is conda-forge's newest, and has no /livez or /readyz for kubeadm's probes."""
ETCD_VERSION, ETCD_SUITE = "3.5.16", "trixie"
COREDNS_VERSION = "1.8.4"
OPENSSH = "openssh==10.5p1"
VAULT = "vault==1.21.4"
# Debian's stable release fixes these versions.
DEBIAN_PACKAGES = {"containerd": "containerd", "haproxy": "haproxy", "ip": "iproute2", "nsenter": "util-linux"}
FOR_PODS = {
    "/lib/systemd/systemd": "systemd",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "nft": "nftables",
    "curl": "curl",
    "sudo": "sudo",
    "pkill": "procps",
    "update-ca-certificates": "ca-certificates",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kubetrust-pki"
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


@contextlib.contextmanager
def installing(lock_name: str = "lock") -> Iterator[None]:
    """Suites start side by side, and share the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / lock_name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def conda_prefix(name: str, *specs: str) -> Path:
    """The bin folder of a conda-forge environment, installed on first use."""
    prefix = CACHE / name
    finished = prefix / ".installed"
    with installing():
        if not finished.exists():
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
    return conda_prefix(
        f"kubernetes-{version}", f"kubernetes-server=={version}", f"kubernetes-client=={version}", PLAIN_ETCD
    )


def _unpacked(name: str, *packages: str, apt_options: Callable[[Path], list[str]] = lambda _work: []) -> Path:
    """The bin folder of Debian's packages. Installing them would start servers on the real machine."""
    folder = CACHE / name
    with installing():
        if not folder.exists():
            print(f"lab: unpacking {' '.join(packages)} from Debian", flush=True)
            _apt("update")
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                work = Path(scratch)
                try:
                    download = ["apt-get", *apt_options(work), "download", *packages]
                    subprocess.run(download, cwd=work, check=True, timeout=900)
                    for package in work.glob("*.deb"):
                        subprocess.run(["dpkg", "--extract", package, work / "root"], check=True)
                except (OSError, subprocess.SubprocessError) as error:
                    raise LabError(f"Debian did not provide {' '.join(packages)}: {error}") from error
                (work / "root").rename(folder)
    return folder / "usr/bin"


def prometheus() -> Path:
    return _unpacked("prometheus-debian", "prometheus")


def age() -> Path:
    return _unpacked("age", "age")


def promtool() -> Path:
    return Path(shutil.which("promtool") or prometheus() / "promtool")


def _debian_mirror() -> str:
    own = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = os.environ.get("LAB_DEBIAN_MIRROR", "").split() or subprocess.check_output(own, text=True).split()
    if not mirrors:
        raise LabError("etcd 3.5 comes from Debian 13: install debian-archive-keyring, and set LAB_DEBIAN_MIRROR")
    return mirrors[0]


def _from_debian_13(work: Path) -> list[str]:
    """A source list and state of its own leave the machine's apt as it is."""
    (work / "lists/partial").mkdir(parents=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (work / "sources.list").write_text(f"deb [signed-by={keyring}] {_debian_mirror()} {ETCD_SUITE} main\n")
    folders = {
        "Etc::SourceList": work / "sources.list",
        "Etc::SourceParts": work / "none",
        "State::Lists": work / "lists",
        "State::status": os.devnull,
        "Cache": work,
    }
    options = [f"--option=Dir::{name}={path}" for name, path in folders.items()]
    subprocess.run(["apt-get", *options, "update"], check=True, timeout=900)
    return options


def etcd() -> Path:
    return _unpacked(f"etcd-{ETCD_VERSION}", "etcd-server", "etcd-client", apt_options=_from_debian_13)


def coredns() -> Path:
    return conda_prefix("coredns", f"coredns=={COREDNS_VERSION}")


def vault() -> Path:
    return conda_prefix("vault", VAULT)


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
    prometheus()
    age()
    if with_pods:
        for program in (openssh, etcd, coredns, vault):
            program()
    for version in {KUBERNETES, PREVIOUS}:
        kubernetes(version)
