"""What the executor lends to the steps that live in packages of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._io.api import Api
from .._io.files import Tree
from .._model.calls import Call
from .._model.snapshot import HostSnapshot
from .private_keys import PrivateKeys


class Means(NamedTuple):
    tree: Tree
    call: Call
    read_host: Callable[[], HostSnapshot]
    connect: Callable[[], Api]
    private_keys: PrivateKeys
