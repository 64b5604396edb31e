"""What our own runs keep on a host: unfinished work, backups, a rotation's record, keys and the lock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .records import Joining, Restoring, Rotation, Unfinished
from .snapshot import HostSnapshot


class LockOwner(NamedTuple):
    """Another run, which holds a host's lock."""

    run: str
    idle_seconds: float
    """How long ago that run last called the host."""
    is_busy: bool
    """Whether one of its calls is still going on."""


class Undone(NamedTuple):
    """The host as a backup would leave it."""

    backup: str
    paths: tuple[str, ...]
    """The files that differ from the backup."""
    snapshot: HostSnapshot


class HostRecords(NamedTuple):
    unfinished: Unfinished | None = None
    written_at: float = 0
    """When the unfinished change was written."""
    leftovers: tuple[str, ...] = ()
    """The temporary files that a killed run left."""
    backups: tuple[str, ...] = ()
    backups_of_copies: tuple[str, ...] = ()
    undone: Undone | None = None
    rotation: Rotation | None = None
    kept_keys: Mapping[str, bytes] = {}
    """The public half of each key that a rotation keeps on the host."""
    encryption_keys: tuple[str, ...] = ()
    """The IDs of the encryption keys that the host has, in its API server's file or out of it."""
    pod_token_keys: Mapping[str, tuple[str, ...]] = {}
    """By each pod's UID, the IDs of the keys that signed its tokens."""
    joining: Joining | None = None
    restoring: Restoring | None = None
    holder: LockOwner | None = None
    machine: str = ""
    """A digest of the machine's ID and name."""
