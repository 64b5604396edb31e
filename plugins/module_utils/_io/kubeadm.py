"""Issues certificates with the host's own kubeadm, offline, in a private scratch folder.

kubeadm never sees the real files: it would replace them in place, with no backup.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._findings import problem, quoted

_TIMEOUT = 120


def _run(*arguments: str) -> str:
    program = shutil.which("kubeadm", path=f"{os.environ.get('PATH', '')}:/usr/local/bin:/opt/bin")
    if not program:
        raise problem(
            "repair_failed", "kubeadm", "It is not installed on this host.", "Install the cluster's own version of it."
        )
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as failure:
        raise problem(
            "repair_failed", program, f"It did not run to its end: {type(failure).__name__}.", "Run it by hand."
        ) from None
    if done.returncode:
        raise problem(
            "repair_failed", program, f"It failed: {quoted(done.stderr[-600:], 600)}.", "Correct what it reports."
        )
    return done.stdout


def _version() -> str:
    return _run("version", "--output=short").strip()


@contextmanager
def _scratch(name: str, authority: str, parent: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        for suffix in (".crt", ".key"):
            Path(folder, name + suffix).symlink_to(Path(authority).with_suffix(suffix))
        yield Path(folder)


def _pair(folder: Path, name: str) -> tuple[bytes, bytes]:
    return (folder / f"{name}.crt").read_bytes(), (folder / f"{name}.key").read_bytes()


def renew(certificate: bytes, key: bytes, authority: str, scratch: str) -> tuple[bytes, bytes]:
    """A new pair with the same subject, names and usages."""
    # Any leaf can stand in as front-proxy-client, which kubeadm renews just as it finds it.
    with _scratch("front-proxy-ca", authority, scratch) as folder:
        (folder / "front-proxy-client.crt").write_bytes(certificate)
        (folder / "front-proxy-client.key").write_bytes(key)
        is_old = tuple(map(int, re.findall(r"\d+", _version())[:2])) < (1, 20)
        _run(
            *(["alpha"] if is_old else []),
            "certs",
            "renew",
            "front-proxy-client",
            f"--cert-dir={folder}",
            f"--kubeconfig={folder}/none",
        )
        return _pair(folder, "front-proxy-client")


def issue_for_apiserver(
    names: Sequence[str], authority: str, scratch: str, flags: dict[str, str | None]
) -> tuple[bytes, bytes]:
    version = _version()  # without one, kubeadm asks the internet
    with _scratch("ca", authority, scratch) as folder:
        given = [f"--{flag}={value}" for flag, value in flags.items() if value]
        _run(
            "init",
            "phase",
            "certs",
            "apiserver",
            f"--cert-dir={folder}",
            f"--kubernetes-version={version}",
            f"--apiserver-cert-extra-sans={','.join(names)}",
            *given,
        )
        return _pair(folder, "apiserver")
