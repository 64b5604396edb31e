"""Bounded reads, and writes that are whole or absent."""

from __future__ import annotations

import errno
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from .._findings import Problem, problem
from .._secrets import looks_secret

MAX_BYTES = 4 * 2**20
_MAX_LINKS = 40


def check_size(data: bytes, subject: str) -> bytes:
    if len(data) > MAX_BYTES:
        raise problem(
            "unreadable", subject, "It is larger than the limit of 4 MiB.", "Check that it is the right file."
        )
    return data


@dataclass(frozen=True)
class Tree:
    """A host's files: this host's own, or a copy of another's below `root`."""

    root: str = "/"

    def locate(self, path: str) -> str:
        """The real file behind a path. In a copy, absolute links point into the copy."""
        if self.root == "/":
            return os.path.realpath(path)
        reached, ahead, links = "/", path.split("/"), 0
        while ahead:
            step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
            if os.path.islink(self.root + step) and links < _MAX_LINKS:
                ahead, links = os.path.join(reached, os.readlink(self.root + step)).split("/") + ahead, links + 1
                step = "/"
            reached = step
        return self.root + reached

    def _unfollowed(self, path: str) -> str:
        return os.path.join(self.locate(os.path.dirname(path)), os.path.basename(path))

    def exists(self, path: str) -> bool:
        """True for a dangling link and for a path that we may not look at, so that reading reports them."""
        try:
            os.lstat(self._unfollowed(path))
        except PermissionError:
            return True
        except (OSError, ValueError):
            return False
        return True

    def names_in(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.locate(folder)))
        except OSError:
            return []

    def read(self, path: str) -> bytes:
        if "\n" in path or "\0" in path or looks_secret(path) or len(path) > 1024:
            raise problem("unreadable", "a path", "It looks like a file's content.", "Give the path of a file instead.")
        try:
            # Non-blocking, or opening a named pipe would wait for ever.
            descriptor = os.open(self.locate(path), os.O_RDONLY | os.O_NONBLOCK)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise problem("unreadable", path, "It is not a regular file.", "Give a file's path.")
            with open(descriptor, "rb") as file:
                return check_size(file.read(MAX_BYTES + 1), path)
        except OSError as failure:
            raise self._explain(path, failure) from None

    def _explain(self, path: str, failure: OSError) -> Problem:
        if isinstance(failure, PermissionError):
            return problem("unreadable", path, "This user may not read it.", "Run the task with become: true.")
        if failure.errno != errno.ENOENT:
            return problem("unreadable", path, f"It cannot be read: {failure.strerror}.", "Check the path.")
        if os.path.islink(self._unfollowed(path)):
            message = f"It is a link to {os.readlink(self._unfollowed(path))}, which does not exist."
            return problem("unreadable", path, message, "Restore the link's target.")
        return problem("unreadable", path, "It does not exist on this host.", "Correct the path, or restore the file.")


HOST = Tree()


def _copy_attributes(source: str, target: str) -> None:
    old = os.stat(source)
    os.chown(target, old.st_uid, old.st_gid)
    os.chmod(target, stat.S_IMODE(old.st_mode))
    with suppress(OSError, AttributeError):  # SELinux labels and ACLs, on file systems that have them
        for name in os.listxattr(source):
            os.setxattr(target, name, os.getxattr(source, name))


def write(path: str, data: bytes, *, adjust: Callable[[str], object] | None = None) -> None:
    """Replaces the file behind any links, keeping its owner and mode. A new file is private.

    `adjust` may change the new file's attributes before it takes the old one's place.
    """
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    temporary = None
    try:
        descriptor, temporary = tempfile.mkstemp(prefix=f".{name}.", suffix=".partial", dir=folder)
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if os.path.exists(target):
                _copy_attributes(target, temporary)
            if adjust:
                adjust(temporary)
            os.fsync(descriptor)
        os.replace(temporary, target)
        temporary = None
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    except OSError as failure:
        raise write_failed(path, failure) from None
    finally:
        if temporary:
            os.unlink(temporary)


def write_failed(path: str, failure: OSError) -> Problem:
    fix = "Check free space and permissions; the task may need become: true."
    return problem("write_failed", path, f"It could not be written: {failure.strerror}.", fix)
