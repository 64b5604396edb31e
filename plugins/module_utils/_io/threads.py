"""Daemon threads: a stuck DNS look-up or socket must not keep a module from returning."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")
_SIDE_BY_SIDE = 16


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
            _settle(*self._jobs.get())


def _settle(future: Future[T], job: Callable[[], T]) -> None:
    try:
        future.set_result(job())
    except Exception as failure:
        future.set_exception(failure)


def _in_thread(job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    threading.Thread(target=_settle, args=(future, job), daemon=True).start()
    return future


def within(seconds: float, job: Callable[[], T]) -> T:
    try:
        return _in_thread(job).result(seconds)
    except FutureTimeout:
        raise TimeoutError from None


def side_by_side(job: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Each job must keep its own deadline."""
    results: list[U] = []
    for start in range(0, len(items), _SIDE_BY_SIDE):
        futures = [_in_thread(partial(job, item)) for item in items[start : start + _SIDE_BY_SIDE]]
        results += [future.result() for future in futures]
    return results
