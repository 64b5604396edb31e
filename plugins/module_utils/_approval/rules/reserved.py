"""Addresses that belong to someone else. Where one CA signs kubelets and API servers, a certificate for one impersonates its owner."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..._x509.names import as_ip
from .objects import Node
from .request import Addresses, NamedNode

_SERVICE_NAME = re.compile(r"(kubernetes|openshift)(\.default(\.svc(\..+)?)?)?")

# How much is known of the Nodes that were not named.
NOTHING, PRIMARY_ADDRESSES, EVERYTHING = range(3)


@dataclass(frozen=True)
class ApiAddresses:
    service: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()
    """The endpoint's names and addresses."""
    single_servers: frozenset[str] = frozenset()
    """Those of `shared` that lead to one API server's own address."""


class Owners:
    """Which nodes claim each address."""

    def __init__(self, named: Iterable[NamedNode]) -> None:
        self.depth = NOTHING
        self._given = {address: node.name for node in named if node.addresses for address in node.addresses.names}
        self._claims: dict[str, set[str]] = {}
        self._addresses: dict[str, tuple[str, ...]] = {}
        self._families: set[bool] = set()

    @property
    def node_names(self) -> Iterable[str]:
        return self._addresses

    def record(self, node: str, addresses: Iterable[str]) -> None:
        self.forget(node)
        self._addresses[node] = (node, *addresses)
        for address in self._addresses[node]:
            self._claims.setdefault(address, set()).add(node)
            if as_ip(address):
                self._families.add(":" in address)

    def forget(self, node: str) -> None:
        for address in self._addresses.pop(node, ()):
            self._claims[address].discard(node)

    def other_than(self, named: NamedNode, address: str) -> str | None:
        # Hosts can share an address, such as a bridge's, so one that was given for this node too is no conflict.
        is_given = address == named.name or (named.addresses is not None and address in named.addresses.names)
        claimant = min(self._claims.get(address, set()) - {named.name}, default=None)
        return claimant or (None if is_given else self._given.get(address))

    def depth_needed(self, named: NamedNode, addresses: Iterable[str]) -> int:
        """The server's table of Nodes is small, but shows only names and first addresses.

        That settles what the operator vouches for, and a lone IP on a single-stack cluster. Anything more that a
        node claims for itself is compared with the full objects.
        """
        claimed = [
            one for one in addresses if one != named.name and not (named.addresses and one in named.addresses.names)
        ]
        is_plain = not claimed or (len(claimed) == 1 and as_ip(claimed[0]) and len(self._families) < 2)
        return PRIMARY_ADDRESSES if is_plain else EVERYTHING


@dataclass(frozen=True)
class Reserved:
    by_option: Addresses
    api: ApiAddresses
    owners: Owners

    def reason(self, address: str, named: NamedNode, node: Node | None) -> str | None:
        if "*" in address:
            return "is a wildcard"
        if _SERVICE_NAME.fullmatch(address) or address in self.api.service:
            return "belongs to the kubernetes service"
        if address in self.by_option:
            return "is in reserved_addresses"
        # A kubelet cannot give its Node the control-plane label.
        is_its_master = (node and node.is_control_plane) or (named.addresses and address in named.addresses.names)
        if address in self.api.shared and not (address in self.api.single_servers and is_its_master):
            return "is the cluster's API endpoint"
        if owner := self.owners.other_than(named, address):
            return f"belongs to the node {owner}"
        return None
