"""Which proxy kubectl would use for a server."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from .._codes import Code
from .._findings import problem
from .._x509.names import Endpoint, as_ip, canonical, is_loopback

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Proxy:
    scheme: str
    address: Endpoint
    login: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address.authority}"


def _parse(url: str, subject: str) -> Proxy:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.hostname and parts.scheme in _DEFAULT_PORTS:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else ""
            return Proxy(parts.scheme, Endpoint(parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]), login)
    raise problem(
        Code.INVALID_INPUT, subject, "It is not an http, https or socks5 URL.", "Write it like http://proxy:3128."
    )


def _exempts(rule: str, server: Endpoint) -> bool:
    address = as_ip(server.host)
    if "/" in rule:
        with suppress(ValueError):
            return address is not None and ipaddress.ip_address(address) in ipaddress.ip_network(rule, strict=False)
    host, colon, port = rule.rpartition(":")
    if as_ip(rule) or not colon:
        host, port = rule, ""
    if port not in ("", str(server.port)):
        return False
    if address or as_ip(host):
        return as_ip(host) == address
    name, domain = canonical(server.host), host.removeprefix("*")
    return name.endswith(domain) if domain.startswith(".") else name == host or name.endswith(f".{host}")


def choose(server: Endpoint, proxy_url: str, environment: Mapping[str, str]) -> Proxy | None:
    """A kubeconfig's proxy-url always applies. HTTPS_PROXY spares loopback and what NO_PROXY lists."""
    if proxy_url:
        return _parse(proxy_url, "proxy-url")
    url = environment.get("HTTPS_PROXY") or environment.get("https_proxy")
    rules = [
        rule.strip() for rule in (environment.get("NO_PROXY") or environment.get("no_proxy", "")).lower().split(",")
    ]
    if not url or is_loopback(server.host) or "*" in rules or any(_exempts(rule, server) for rule in rules if rule):
        return None
    return _parse(url, "HTTPS_PROXY")
