"""This host's own API server, and the addresses by which a kubeconfig can reach it."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from .._findings import Problem
from .._io import machine, network
from .._io.files import HOST
from .._kubeconfig import model
from .._model.components import API_SERVER, Purpose
from .._model.snapshot import Service
from .._x509.certificates import Certificate
from .._x509.names import Endpoint, as_ip, canonical, is_loopback
from .configuration import Configuration, Configured

_LOOK_UP_SECONDS = 2


def _specific(address: str) -> str | None:
    return None if address in ("0.0.0.0", "::") else as_ip(address)


class LocalServer:
    def __init__(self, configuration: Configuration) -> None:
        self._configuration, self._layout, self._tree = configuration, configuration.layout, configuration.tree
        self.configured = configuration.component(API_SERVER) or Configured(Service(API_SERVER, API_SERVER))
        port = self.configured.flag("secure-port")
        self.port = int(port) if port.isdigit() else self._layout.port
        self.advertised = _specific(self.configured.flag("advertise-address"))
        self.bound = _specific(self.configured.flag("bind-address"))
        """The one address that it listens on; None for all."""
        self._resolved: dict[str, list[str]] = {}

    @cached_property
    def addresses(self) -> list[str]:
        return machine.own_addresses() if self._tree == HOST else []

    @cached_property
    def _floating(self) -> set[str]:
        """The shared endpoint's address may be on this host for the moment, and is still not its own."""
        for file in self._layout.kubeconfigs:
            with suppress(Problem):
                if file.purpose is Purpose.ADMIN and self.advertised:
                    host = model.select(model.parse(self._tree.read(file.path), file.path)).server.host
                    return set(self.resolve(host)) - {self.advertised}
        return set()

    def resolve(self, host: str) -> list[str]:
        if host not in self._resolved:
            is_name = not as_ip(host)
            self._resolved[host] = (
                [host] if not is_name else network.resolve(host, _LOOK_UP_SECONDS) if self._tree == HOST else []
            )
        return self._resolved[host]

    def is_own(self, server: Endpoint) -> bool:
        host = canonical(server.host)
        if server.port not in (self.port, self._layout.inner_port):
            return False
        if is_loopback(host) or host == self.advertised or host in self._configuration.names:
            return True
        resolved = self.resolve(host)
        return bool(resolved) and all(
            is_loopback(one) or (one in self.addresses and one not in self._floating) for one in resolved
        )

    def listens_at(self, server: Endpoint) -> bool:
        return self.is_own(server) and (not self.bound or self.bound in self.resolve(server.host))

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.bound or self._layout.loopback, self._layout.inner_port or self.port)

    @property
    def url(self) -> str | None:
        """Without a flag, the API server advertises the address of the default route."""
        address = self.advertised or self.bound or (machine.default_address() if self._tree == HOST else None)
        return Endpoint(address, self.port).url if address else None

    def best_address(self, leaf: Certificate) -> tuple[Endpoint, str | None]:
        """An address that its certificate covers or, failing that, one with the name to verify in its place."""
        hosts = (self.bound, self.advertised, "127.0.0.1", *self.addresses, "localhost", *self._configuration.names)
        for server in (Endpoint(host, self.port) for host in hosts if host and not leaf.missing([host])):
            if self.listens_at(server) and self.resolve(server.host):
                return server, None
        return self.endpoint, "kubernetes"
