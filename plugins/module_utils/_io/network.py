"""TLS connections, with failures told apart."""

from __future__ import annotations

import base64
import http.client
import socket
import ssl
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from .._findings import Problem, problem, quoted, unchecked
from .._kubeconfig.proxies import Proxy
from .._pki.names import Endpoint, canonical
from .threads import within

_CERTIFICATE_MESSAGE = 11
_HOSTNAME_MISMATCH, _IP_MISMATCH, _NOT_YET_VALID, _EXPIRED = 62, 64, 9, 10
_MAX_REPLY = 2**20


@dataclass(frozen=True)
class Route:
    endpoint: Endpoint
    server_name: str
    proxy: Proxy | None = None

    @property
    def proxy_headers(self) -> dict[str, str]:
        login = self.proxy.login if self.proxy else ""
        return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}


def explain(failure: BaseException, route: Route) -> Problem:
    url, via = route.endpoint.url, f" (through the proxy {route.proxy})" if route.proxy else ""
    first_hop = route.proxy.address if route.proxy else route.endpoint
    check = "Check the proxy, or exempt the server in NO_PROXY." if route.proxy else ""
    if isinstance(failure, socket.gaierror):
        message = f"The name {first_hop.host} does not resolve on this host{via}."
        return problem("dns_failed", url, message, check or "Correct the name, or add it to DNS or /etc/hosts.")
    if isinstance(failure, (socket.timeout, TimeoutError)):
        return problem(
            "timeout", url, f"No answer in time{via}.", check or "Check that it is up, and firewalls on the way."
        )
    if isinstance(failure, ssl.SSLCertVerificationError):
        codes = {
            _HOSTNAME_MISMATCH: "san_missing",
            _IP_MISMATCH: "san_missing",
            _EXPIRED: "expired",
            _NOT_YET_VALID: "not_yet_valid",
        }
        message = f"Its certificate is not acceptable for {route.server_name}{via}: {failure.verify_message}."
        return problem(
            codes.get(failure.verify_code, "untrusted"), url, message, "Run kubeconfig_verify for the details."
        )
    if isinstance(failure, (ssl.SSLError, ConnectionResetError, BrokenPipeError, http.client.HTTPException)):
        reason = getattr(failure, "reason", None) or type(failure).__name__
        fix = "Check that the port speaks TLS, and that a load balancer there has a healthy backend."
        return problem("tls_failed", url, f"The connection broke{via}: {reason}.", fix)
    reason = getattr(failure, "strerror", None) or quoted(str(failure))
    message = f"Cannot connect to {first_hop.authority}{via}: {reason}. This is not a certificate problem."
    return problem("refused", url, message, check or "Check the port, and that the server or load balancer is running.")


def resolve(host: str, timeout: float) -> list[str]:
    try:
        return sorted(
            {canonical(str(found[4][0])) for found in within(timeout, lambda: socket.getaddrinfo(host, None))}
        )
    except (OSError, ValueError):
        return []


def _connect(route: Route, context: ssl.SSLContext, timeout: float) -> ssl.SSLSocket:
    if route.proxy and route.proxy.scheme != "http":
        message = f"It is behind the proxy {route.proxy}, and this check works only through http:// proxies."
        raise Problem(
            unchecked("not_checked", route.endpoint.url, message, "Check it with kubectl, or exempt it in NO_PROXY.")
        )
    first_hop = route.proxy.address if route.proxy else route.endpoint
    plain = http.client.HTTPConnection(first_hop.host, first_hop.port, timeout=timeout)
    if route.proxy:
        plain.set_tunnel(route.endpoint.host, route.endpoint.port, route.proxy_headers)
    with closing(plain):
        plain.connect()
        return context.wrap_socket(plain.sock, server_hostname=canonical(route.server_name))


def _guarded(route: Route, timeout: float, job: Any) -> Any:
    try:
        return within(timeout, job)
    except (OSError, http.client.HTTPException) as failure:
        raise explain(failure, route) from None
    except ValueError:
        raise problem(
            "invalid_input", route.endpoint.url, "The TLS server name is not a host name.", "Correct it."
        ) from None


def _chain_in(message: bytes, *, is_tls_13: bool) -> list[bytes]:
    rest, chain = message[8 + message[4] :] if is_tls_13 else message[7:], []
    while rest:
        end = 3 + int.from_bytes(rest[:3], "big")
        chain.append(rest[3:end])
        rest = rest[end + (2 + int.from_bytes(rest[end : end + 2], "big") if is_tls_13 else 0) :]
    return chain


def served_chain(route: Route, timeout: float) -> list[bytes]:
    """The certificates that a server presents, unverified. Nothing is sent to it."""
    context: Any = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers("DEFAULT:@SECLEVEL=0")  # weak certificates are for the verdict to name
    seen: list[bytes] = []

    def note(_connection: object, direction: str, version: int, content: int, kind: int, message: bytes) -> None:
        if (direction, content, kind) == ("read", 22, _CERTIFICATE_MESSAGE):
            seen.extend(_chain_in(message, is_tls_13=version == ssl.TLSVersion.TLSv1_3))

    # The only view of the chain before Python 3.13, and of a handshake that then demands a client certificate.
    context._msg_callback = note

    def handshake() -> list[bytes]:
        try:
            connection: Any = _connect(route, context, timeout)
        except ssl.SSLError:
            if seen:
                return seen
            raise
        with connection:
            return seen or list(connection.get_unverified_chain())  # a compressed chain passes `note` by

    return list(_guarded(route, timeout, handshake))


def request(
    route: Route,
    context: ssl.SSLContext,
    headers: list[tuple[str, str]],
    *,
    path: str,
    body: bytes | None,
    timeout: float,
) -> tuple[int, bytes]:
    """One GET, or a POST if there is a body. Redirects are not followed."""

    def exchange() -> tuple[int, bytes]:
        with closing(http.client.HTTPConnection(route.endpoint.host, route.endpoint.port)) as connection:
            connection.sock = _connect(route, context, timeout)
            connection.putrequest("POST" if body else "GET", route.endpoint.path + path)
            for name, value in (
                *headers,
                ("Content-Type", "application/json"),
                ("Content-Length", str(len(body or b""))),
            ):
                connection.putheader(name, value)
            connection.endheaders(body)
            response = connection.getresponse()
            return response.status, response.read(_MAX_REPLY)

    status, reply = _guarded(route, timeout, exchange)
    return status, reply
