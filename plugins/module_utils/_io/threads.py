"""Daemon threads: a stuck DNS look-up or socket must not keep a module from returning."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Workers:
    """Runs at most `size` jobs at a time."""

    def __init__(self, size: int) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._unstarted = size

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        if self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=self._work, daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            future, job = self._jobs.get()
            try:
                future.set_result(job())
            except Exception as failure:
                future.set_exception(failure)


def within(seconds: float, job: Callable[[], T]) -> T:
    try:
        return Workers(1).submit(job).result(seconds)
    except FutureTimeout:
        raise TimeoutError from None


def side_by_side(job: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Each job must keep its own deadline."""
    workers = Workers(16)
    futures = [workers.submit(lambda item=item: job(item)) for item in items]  # type: ignore[misc]
    return [future.result() for future in futures]
