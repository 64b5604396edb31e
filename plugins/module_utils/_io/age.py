"""Encrypts and decrypts streams with the program age."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from .. import _commands
from .._codes import Code
from .._findings import problem, quoted
from .._secrets import without_secrets

_MOST_SECONDS = 3600


class AgeFailed(Exception):
    """The argument is what age has said, in quotes."""


def path_of(program: str = "age") -> str:
    """sudo's PATH often lacks the folder in which programs are installed by hand."""
    found = shutil.which(program) or shutil.which(program, path="/usr/local/bin")
    if not found:
        fix = (
            f"Install the package age. On the cluster's hosts, this does it: {_commands.playbook('host_requirements')}"
        )
        raise problem(Code.MISSING_LIBRARY, program, "This program is not installed.", fix)
    return found


def _complaint_in(log: IO[bytes]) -> str:
    log.seek(0)
    first_line = log.readline().decode(errors="replace").removeprefix("age: error: ")
    return quoted(without_secrets(first_line) or f"age was killed, or took more than {_MOST_SECONDS} s")


@contextmanager
def _running(arguments: Sequence[str], stdin: Any, stdout: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Raises AgeFailed if age fails. In a session of its own, age has no terminal at which to wait for a passphrase."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [path_of(), *arguments], stdin=stdin, stdout=stdout, stderr=log, start_new_session=True
        )
        deadline = threading.Timer(_MOST_SECONDS, process.kill)
        deadline.daemon = True
        deadline.start()
        try:
            with suppress(BrokenPipeError):  # age has ended early, and its log says why.
                yield process
            if process.wait():
                raise AgeFailed(_complaint_in(log))
        finally:
            deadline.cancel()
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with suppress(BrokenPipeError):
                    pipe.close()


def _pipe(stream: IO[bytes] | None) -> IO[bytes]:
    if stream is None:
        raise AssertionError("age was started without that pipe.")
    return stream


@contextmanager
def encrypting(recipients: Sequence[str], output: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yields the stream that takes the clear data."""
    arguments = ["--encrypt", *(f"--recipient={recipient}" for recipient in recipients)]
    with _running(arguments, subprocess.PIPE, output) as process:
        yield _pipe(process.stdin)
        _pipe(process.stdin).close()


@contextmanager
def decrypting(path: str, identity: bytes) -> Iterator[IO[bytes]]:
    """Yields the clear data. Only the end of the block shows that the file was whole, so all that is left is read then."""
    with _running(["--decrypt", "--identity=-", "--", path], subprocess.PIPE, subprocess.PIPE) as process:
        with _pipe(process.stdin) as stdin, suppress(BrokenPipeError):
            stdin.write(identity)
        clear = _pipe(process.stdout)
        yield clear
        while clear.read(2**20):
            pass


def new_identity() -> tuple[bytes, str]:
    """Returns a new identity, and its public key."""
    keygen = path_of("age-keygen")
    identity = subprocess.run([keygen], capture_output=True, timeout=30, check=True).stdout
    recipient = subprocess.run([keygen, "-y"], input=identity, capture_output=True, timeout=30, check=True).stdout
    return identity, recipient.decode().strip()
