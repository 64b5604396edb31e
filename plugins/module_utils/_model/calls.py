"""What the driver asks of a host, and what comes back."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import NamedTuple

from .._findings import Finding
from .._x509 import issuing
from . import archive, archive_steps, census, codec, control_plane_steps, host_records, records, steps
from .host_records import HostRecords
from .snapshot import HostSnapshot
from .steps import Step


class Call(NamedTuple):
    """The host takes the steps, and is then observed. Either renews the run's lock."""

    run: str
    wait_timeout: float
    observes: bool = True
    steps: tuple[Step, ...] = ()
    host: str = ""
    """The host's name in the inventory."""
    backup: str = ""
    """The name for this run's backups."""
    reads_tokens: bool = False
    """Whether to note which keys signed the pods' tokens."""
    asks_rights: bool = False
    """Whether to ask the API about the rights of the host's client certificates."""
    undo: str = ""
    """A backup to look into."""
    abandoned: tuple[str, ...] = ()
    """Runs whose locks may be taken over."""
    machine: str = ""
    """The machine that answered for this host at the first look. Any other refuses the call."""


class Reply(NamedTuple):
    outputs: Mapping[str, object] = {}
    """What the steps hand on, by their labels."""
    findings: tuple[Finding, ...] = ()
    snapshot: HostSnapshot | None = None
    records: HostRecords | None = None
    unread: Finding | None = None
    """Why the host could not be observed."""


decode = codec.Decoder(
    sys.modules[__name__], archive, archive_steps, census, control_plane_steps, host_records, issuing, records, steps
)
"""Reads an encoded call or reply."""
