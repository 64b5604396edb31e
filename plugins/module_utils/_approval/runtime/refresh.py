"""Opens every watch afresh, so that no verdict rests on a connection that has died silently."""

from __future__ import annotations

from collections.abc import Sequence

from ..._io.api import Api
from .follower import Follower

_SETTLE = 0.15  # for a new watch's backlog to arrive


class Refresh:
    def __init__(self, api: Api, followers: Sequence[Follower]) -> None:
        self._api, self._followers = api, followers
        self._began_at: float | None = None
        self._settled_at: float | None = None

    def cancel(self) -> None:
        self._began_at = self._settled_at = None

    def advance(self, now: float) -> bool:
        """Begins it or carries it on, and says whether it is complete."""
        if self._began_at is None:
            self._began_at = now
            self._api.drop_idle_connections()
        behind = [one for one in self._followers if (one.connected_at or 0) < self._began_at]
        for follower in behind:
            follower.reconnect()
        self._settled_at = None if behind else self._settled_at or now + _SETTLE
        return self._settled_at is not None and now >= self._settled_at
