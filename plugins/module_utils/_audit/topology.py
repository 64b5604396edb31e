"""Which hosts are masters, what is each one's own address, and which endpoint they share."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._findings import Finding
from .._layouts import ADMIN, BOOTSTRAP, NODE
from .._pki import certificates
from .._pki.certificates import Certificate
from .._pki.names import Endpoint, canonical, is_loopback, parse_endpoint

Info = Mapping[str, Any]
"""A result of cluster_pki_info."""
Located = tuple[str, Finding]
"""A finding, and the host at fault."""
OWN, SHARED = "(its own server)", "(the shared endpoint)"


def was_read(info: Info) -> bool:
    return "layout" in info


@functools.lru_cache(maxsize=256)
def parsed_chain(text: str) -> tuple[Certificate, ...]:
    return tuple(certificates.parse(text.encode(), "a serving certificate"))


def server_of(file: Info) -> Endpoint:
    return _endpoint(str(file["server"]))


@functools.lru_cache(maxsize=256)
def _endpoint(url: str) -> Endpoint:
    return parse_endpoint(url, "server")


def serving_chains(info: Info) -> list[tuple[str, tuple[Certificate, ...]]]:
    return [(one["path"], parsed_chain(str(one["chain"]))) for one in info["api_server"]["serving"]]


@dataclass(frozen=True)
class Topology:
    masters: dict[str, Info]
    """Those that were read and run an API server."""
    expected: tuple[str, ...]
    """Those too, and those that could not be read."""
    owners: dict[str, str]
    """The master that each name or address belongs to."""
    endpoint: Endpoint | None


def _owners(masters: Mapping[str, Info], expected: Sequence[str]) -> dict[str, str]:
    leaves = [chain[0] for info in masters.values() for _path, chain in serving_chains(info)[:1]]
    claims: dict[str, set[str]] = {canonical(host): {host} for host in expected}
    for host, info in masters.items():
        # An address in every master's certificate may be a floating one, held here for the moment.
        fixed = [
            one
            for one in info["addresses"]
            if any(leaf.missing([one]) for leaf in leaves) and not _is_admin_server(one, masters)
        ]
        for name in filter(None, (*info["names"], info["api_server"]["advertised"], *fixed)):
            claims.setdefault(str(name), set()).add(host)
    return {name: min(hosts) for name, hosts in claims.items() if len(hosts) == 1}


def _is_admin_server(address: str, masters: Mapping[str, Info]) -> bool:
    return all(
        any(address in file["resolved"] for file in info["kubeconfigs"] if file["purpose"] == ADMIN)
        for info in masters.values()
    )


def _common_endpoint(
    hosts: Mapping[str, Info], masters: Mapping[str, Info], owners: Mapping[str, str]
) -> Endpoint | None:
    """The masters' word comes first. A node's counts only for a name that a master serves, since it may be a typo."""
    leaves = [chain[0] for info in masters.values() for _path, chain in serving_chains(info)]
    for purposes in ((ADMIN,), (NODE, BOOTSTRAP)):
        files = (file for info in hosts.values() for file in info["kubeconfigs"] if file["purpose"] in purposes)
        for server, _count in Counter(map(server_of, files)).most_common():
            is_served = ADMIN in purposes or not leaves or not all(leaf.missing([server.host]) for leaf in leaves)
            if is_served and not is_loopback(server.host) and canonical(server.host) not in owners:
                return server
    return None


def survey(hosts: Mapping[str, Info], control_plane: Sequence[str] = (), endpoint: str | None = None) -> Topology:
    read = {host: info for host, info in hosts.items() if was_read(info)}
    masters = {host: info for host, info in read.items() if info["is_control_plane"]}
    expected = tuple(dict.fromkeys((*masters, *(host for host in control_plane if host not in read))))
    owners = _owners(masters, expected)
    shared = parse_endpoint(endpoint, "the endpoint") if endpoint else _common_endpoint(read, masters, owners)
    return Topology(masters, expected, owners, shared)
