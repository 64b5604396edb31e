"""This host's own API server, and the addresses by which a kubeconfig can reach it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from .._findings import Problem
from .._io import machine, network
from .._io.files import HOST, Tree
from .._layouts import ADMIN, Layout
from .._pki.certificates import Certificate
from .._pki.names import Endpoint, as_ip, canonical, is_loopback
from . import document, model, server_config
from .server_config import ServerConfig

_LOOK_UP_SECONDS = 2


def read_config(layout: Layout, tree: Tree) -> ServerConfig:
    path = layout.server_config
    if not path or not tree.exists(path):
        return server_config.defaults(layout)
    return server_config.parse(layout, document.parse(tree.read(path), path), path)


@dataclass(frozen=True)
class LocalServer:
    layout: Layout
    config: ServerConfig
    tree: Tree = HOST

    @cached_property
    def names(self) -> list[str]:
        if self.tree == HOST:
            return machine.own_names()
        with suppress(Problem):
            name = canonical(self.tree.read("/etc/hostname").decode(errors="replace").strip())
            return list(dict.fromkeys((name, name.partition(".")[0])))
        return []

    @cached_property
    def addresses(self) -> list[str]:
        return machine.own_addresses() if self.tree == HOST else []

    @cached_property
    def _floating(self) -> set[str]:
        """The shared endpoint's address may be on this host for the moment, and is still not its own."""
        for file in self.layout.kubeconfigs:
            with suppress(Problem):
                if file.purpose == ADMIN and self.config.advertised:
                    host = model.select(model.parse(self.tree.read(file.path), file.path)).server.host
                    return set(self.resolve(host)) - {self.config.advertised}
        return set()

    def resolve(self, host: str) -> list[str]:
        return [host] if as_ip(host) else network.resolve(host, _LOOK_UP_SECONDS) if self.tree == HOST else []

    def is_own(self, server: Endpoint) -> bool:
        host = canonical(server.host)
        if server.port not in (self.config.port, self.layout.inner_port):
            return False
        if is_loopback(host) or host == self.config.advertised or host in self.names:
            return True
        resolved = self.resolve(host)
        return bool(resolved) and all(
            is_loopback(one) or (one in self.addresses and one not in self._floating) for one in resolved
        )

    def listens_at(self, server: Endpoint) -> bool:
        return self.is_own(server) and (not self.config.bound or self.config.bound in self.resolve(server.host))

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.config.bound or "127.0.0.1", self.layout.inner_port or self.config.port)

    def best_address(self, leaf: Certificate) -> tuple[Endpoint, str | None]:
        """An address that its certificate covers or, failing that, one with the name to verify in its place."""
        hosts = filter(
            None, (self.config.bound, self.config.advertised, "127.0.0.1", *self.addresses, "localhost", *self.names)
        )
        for server in (Endpoint(host, self.config.port) for host in hosts if not leaf.missing([host])):
            if self.listens_at(server) and self.resolve(server.host):
                return server, None
        return self.endpoint, "kubernetes"
