"""Lists a resource once and then watches it, listing again only when the server has forgotten our place."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from ..._io.api import ApiError, Watch
from ..rules.objects import Raw
from .cluster import Cluster

_SHORTEST_WATCH = 0.2  # keeps a server that ends every watch at once from being hammered


class Follower:
    """Runs in a thread of its own. `parse` reduces an object to a key and a value, or to None if it is of no interest.

    `report(key, value, is_baseline)` gets None for a deleted object.
    """

    def __init__(
        self,
        cluster: Cluster,
        path: str,
        query: Mapping[str, object],
        *,
        parse: Callable[[Raw], tuple[Any, Any] | None],
        report: Callable[[Any, Any, bool], None],
        wake: Callable[[], None],
        is_optional: bool = False,
    ) -> None:
        self._cluster, self._path, self._query = cluster, path, query
        self._parse, self._report, self._wake, self._is_optional = parse, report, wake, is_optional
        self._keys: set[Any] = set()
        self._version = ""
        self._watch: Watch | None = None
        self._wants_reconnect = False
        self.has_listed = False
        self.connected_at: float | None = None
        """When the open watch was asked for; None while there is none."""

    def reconnect(self) -> None:
        """A new watch brings whatever a silently dead one was holding back."""
        if watch := self._watch:
            self._wants_reconnect = True
            watch.interrupt()

    def _list(self) -> None:
        found: dict[Any, Any] = {}
        for page in self._cluster.pages(self._path, self._query):
            found.update(filter(None, map(self._parse, page.get("items") or ())))
        for key in self._keys - found.keys():
            self._report(key, None, False)
        for key, value in found.items():
            self._report(key, value, not self.has_listed)
        self._keys, self._version, self.has_listed = set(found), page["metadata"]["resourceVersion"], True
        self._wake()

    def _open(self) -> tuple[float, Watch]:
        return time.monotonic(), self._cluster.api.watch(self._path, {**self._query, "resourceVersion": self._version})

    def _follow(self) -> None:
        self.connected_at, self._watch = self._cluster.persist(self._open, final=(410,))
        self._wake()
        for event in self._watch:
            if event["type"] == "ERROR":  # expired, or ahead of this server
                self._version = ""
                return
            self._version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK" and (parsed := self._parse(event["object"])):
                is_deleted = event["type"] == "DELETED"
                (self._keys.discard if is_deleted else self._keys.add)(parsed[0])
                self._report(parsed[0], None if is_deleted else parsed[1], False)

    def run(self) -> None:
        while not self._cluster.stopped.is_set():
            began = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._follow()
            except ApiError as failure:
                if failure.status == 404 and self._is_optional and not self.has_listed:
                    self.has_listed, self.connected_at = True, float("inf")
                    return self._wake()
                if failure.status == 410:
                    self._version = ""
                elif not self._watch:
                    raise
                elif not self._wants_reconnect:
                    self._cluster.last_failure_at = time.monotonic()
            self.connected_at = self._watch = None
            if not self._wants_reconnect:
                self._cluster.stopped.wait(began + _SHORTEST_WATCH - time.monotonic())
            self._wants_reconnect = False
        return None
