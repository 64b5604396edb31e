"""Keeps two runs off one host. The lock is in /run, so a reboot frees it and a full disk does not matter."""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from .._codes import Code
from .._findings import problem
from .._model.host_records import LockOwner
from . import transfer_folder
from .files import Tree

FOLDER = "/run/kubetrust-pki"
PENDING_KEYS = f"{FOLDER}/keys"
_OWNER = f"{FOLDER}/owner"


class Lock:
    """A run owns the host from its first task to its last. Within a task it also holds an flock."""

    def __init__(self, tree: Tree, run: str) -> None:
        self._tree = tree
        self._run = run

    @contextmanager
    def _flock(self, name: str, seconds: float) -> Iterator[bool]:
        os.makedirs(self._tree.locate(FOLDER), 0o700, exist_ok=True)
        with open(self._tree.locate(f"{FOLDER}/{name}"), "wb") as file:
            deadline = time.monotonic() + seconds
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if time.monotonic() < deadline:
                        time.sleep(0.1)
                        continue
                    yield False
                else:
                    yield True
                return

    def claim(self, abandoned: Collection[str] = ()) -> LockOwner | None:
        """Takes or renews the lock. Returns the other run that has it, if there is one."""
        with self._flock("claiming", 10):
            owner = self._tree.text(_OWNER)
            renewed_at = self._tree.written(_OWNER) or 0
            if owner in ("", self._run, *abandoned):
                with open(self._tree.locate(_OWNER), "w", encoding="utf-8") as file:
                    file.write(self._run)
                return None
        with self._flock("working", 0) as is_free:
            return LockOwner(owner, idle_seconds=time.time() - renewed_at, is_busy=not is_free)

    @contextmanager
    def working(self, seconds: float) -> Iterator[None]:
        """A killed run's last task may still be going on, and gets this long to end."""
        with self._flock("working", seconds) as is_ours:
            if not is_ours or self.claim():
                raise problem(
                    Code.LOCKED,
                    FOLDER,
                    "Another repair or rotation is working on this host.",
                    "Let that run end, and run this again.",
                )
            yield

    def release(self) -> None:
        if self._tree.text(_OWNER) == self._run:
            shutil.rmtree(self._tree.locate(PENDING_KEYS), ignore_errors=True)
            transfer_folder.clear(self._tree)
            os.unlink(self._tree.locate(_OWNER))
