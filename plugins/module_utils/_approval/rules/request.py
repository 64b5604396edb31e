"""What the operator asked for."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._codes import Code
from ..._findings import Problem, problem, quoted
from ..._times import from_option
from ..._x509.names import as_ip, canonical, checked_names

MAX_NODES = 20_000
_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_NODE_KEYS = ("name", "addresses", "since", "kubelet_version")


@dataclass(frozen=True)
class Addresses:
    names: frozenset[str] = frozenset()
    networks: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...] = ()

    def __contains__(self, name: str) -> bool:
        if name in self.names:
            return True
        return bool(as_ip(name)) and any(ipaddress.ip_address(name) in network for network in self.networks)


@dataclass(frozen=True)
class NamedNode:
    name: str
    addresses: Addresses | None = None
    since: float | None = None
    kubelet_version: str | None = None


@dataclass(frozen=True)
class Settings:
    bootstrap_users: Sequence[str] = ()
    bootstrap_groups: Sequence[str] = ("system:bootstrappers",)
    reserved: Addresses = Addresses()
    wait_state: str = "ready"
    serving_proof: str = "auto"
    rebootstrap: str = "when_silent"


def _invalid(message: str, fix: str) -> Problem:
    return problem(Code.INVALID_INPUT, "nodes", message, fix)


def parse_addresses(value: object, option: str) -> Addresses:
    items = [str(item).strip() for item in (value if isinstance(value, list) else str(value).split(","))]
    try:
        networks = tuple(ipaddress.ip_network(item, strict=False) for item in items if "/" in item)
    except ValueError as failure:
        raise problem(Code.INVALID_INPUT, option, f"{failure}.", "Write a range like 10.0.0.0/24.") from None
    names = checked_names((item for item in items if "/" not in item), option)
    return Addresses(frozenset(map(canonical, names)), networks)


def _parse_node(item: object) -> NamedNode:
    given: Mapping[str, Any] = item if isinstance(item, dict) else {"name": item}
    name = canonical(str(given.get("name") or "").strip())
    if not _NODE_NAME.fullmatch(name):
        raise _invalid(
            f"{quoted(name, 80)} is not a node name.", "Name each node as `kubectl get nodes` would show it."
        )
    if unknown := [key for key in given if key not in _NODE_KEYS]:
        raise _invalid(f"{name} has the unknown key {unknown[0]}.", f"Use only {', '.join(_NODE_KEYS)}.")
    addresses, since, version = (given.get(key) for key in _NODE_KEYS[1:])
    if isinstance(version, float):
        raise _invalid(f"{name}'s kubelet_version is a number, which makes 1.30 read 1.3.", "Put it in quotes.")
    return NamedNode(
        name,
        None if addresses in (None, "") else parse_addresses(addresses, f"{name}'s addresses"),
        None if since in (None, "") else from_option(since, f"{name}'s since"),
        str(version).strip() if version else None,
    )


def parse_nodes(items: Sequence[object]) -> dict[str, NamedNode]:
    if not items:
        raise _invalid("No node is named, so there is nothing to approve or wait for.", "Name at least one node.")
    if len(items) > MAX_NODES:
        raise _invalid(f"{len(items)} nodes are past the limit of {MAX_NODES}.", "Split them over several calls.")
    nodes: dict[str, NamedNode] = {}
    for node in map(_parse_node, items):
        if node.name in nodes:
            raise _invalid(f"{node.name} is named twice.", "Name each node once; two hosts may share a host name.")
        nodes[node.name] = node
    return nodes
