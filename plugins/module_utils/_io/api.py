"""Raw JSON to and from the API server, over the `kubernetes` package's connection pool.

The package's loader and models are not used: the first reads kubeconfigs differently from kubectl and can fall
back to anonymous, and the second costs many times the JSON parse.
"""

from __future__ import annotations

import email.utils
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, urlencode

from .._findings import Finding, Problem, error, problem, quoted
from .credentials import Credentials
from .network import Route, explain

POOL_SIZE = 48
_REFRESH_SPACING = 1.0


class ApiError(Problem):
    def __init__(self, finding: Finding, status: int = 0, retry_after: float = 0, said: str = "") -> None:
        super().__init__(finding)
        self.status, self.retry_after, self.said = status, retry_after, said


def _root_cause(failure: BaseException) -> BaseException:
    """urllib3 wraps the socket's error, in a way that differs from version to version."""
    while not isinstance(failure, (OSError, HTTPException)):
        inner = (failure.__cause__, failure.__context__, *failure.args)
        cause = next((one for one in inner if isinstance(one, BaseException)), None)
        if cause is None:
            return TimeoutError() if "Timeout" in type(failure).__name__ else HTTPException()
        failure = cause
    return failure


def _untrusted_proxy(route: Route, failure: ssl.SSLCertVerificationError) -> Finding:
    message = f"The proxy's own certificate is not acceptable: {failure.verify_message}."
    fix = "Add the proxy's CA to the kubeconfig's certificate-authority, or exempt the server in NO_PROXY."
    return error("untrusted", str(route.proxy), message, fix)


def _pool(route: Route, context: ssl.SSLContext) -> Any:
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

    settings = Configuration()
    settings.host, settings.connection_pool_maxsize = route.endpoint.url, POOL_SIZE
    proxy = route.proxy
    is_socks = proxy is not None and proxy.scheme.startswith("socks")
    settings.proxy, settings.no_proxy = str(proxy) if proxy and not is_socks else None, None
    settings.proxy_headers = route.proxy_headers
    pool = RESTClientObject(settings).pool_manager
    if proxy and proxy.scheme == "https":  # kubectl holds the proxy to the kubeconfig's CA too
        pool.proxy_config = pool.proxy_config._replace(ssl_context=context)
        pool.connection_pool_kw["_proxy_config"] = pool.proxy_config
    if proxy and is_socks:
        try:
            from urllib3.contrib.socks import SOCKSProxyManager
        except ImportError:
            raise problem(
                "missing_library", "PySocks", f"The proxy {proxy} needs PySocks.", "Install PySocks."
            ) from None
        login = f"{quote(proxy.login, safe=':')}@" if proxy.login else ""
        pool = SOCKSProxyManager(f"socks5h://{login}{proxy.address.authority}", maxsize=POOL_SIZE)
    # With a ca_certs file, urllib3 would add the web's CAs to our context.
    pool.connection_pool_kw.update(ssl_context=context, ca_certs=None, server_hostname=route.server_name)
    return pool


class Watch:
    def __init__(self, response: Any, guard: Callable[[], Any]) -> None:
        self._response, self._guard = response, guard

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rest = b""
        try:
            with self._guard():
                for chunk in self._response.stream(2**16):
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield from (json.loads(line) for line in lines if line)
        finally:
            self._response.close()

    def interrupt(self) -> None:
        """Wakes the thread that is reading it."""
        with suppress(OSError, AttributeError, TypeError):
            socket.socket.shutdown(self._response.connection.sock, socket.SHUT_RDWR)


class Api:
    def __init__(self, route: Route, load_credentials: Callable[[], Credentials], timeout: float) -> None:
        self.route, self.timeout, self._load_credentials = route, timeout, load_credentials
        self._lock = threading.Lock()
        self._last_date = (email.utils.formatdate(usegmt=True), time.monotonic())
        self._connect()

    def _connect(self) -> None:
        import urllib3

        credentials = self._load_credentials()
        self._session = (_pool(self.route, credentials.context), credentials)
        self._connected_at = time.monotonic()
        self._headers = urllib3.response.HTTPHeaderDict  # type: ignore[attr-defined]
        self._failures = (urllib3.exceptions.HTTPError, OSError, HTTPException, ValueError)

    def drop_idle_connections(self) -> None:
        self._session[0].clear()

    def server_time(self) -> float:
        """The API server's clock, which stamps CSRs."""
        date, read_at = self._last_date
        return email.utils.parsedate_to_datetime(date).timestamp() + time.monotonic() - read_at

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except self._failures as failure:
            cause = HTTPException() if isinstance(failure, json.JSONDecodeError) else _root_cause(failure)
            if type(failure).__name__ == "ProxyError" and isinstance(cause, ssl.SSLCertVerificationError):
                raise ApiError(_untrusted_proxy(self.route, cause)) from None
            raise ApiError(explain(cause, self.route).finding) from None

    def _send(
        self, path: str, query: Mapping[str, object], *, timeout: float, body: object = None, **options: str
    ) -> Any:
        pool, credentials = self._session
        headers = self._headers({"Accept": options.get("accept", "application/json"), "User-Agent": "kubetrust.pki"})
        for name, value in (*credentials.headers, ("Content-Type", "application/json")):
            headers.add(name, value)
        url = f"{self.route.endpoint.url}{path}{'?' if query else ''}{urlencode(query)}"
        payload = None if body is None else json.dumps(body).encode()
        try:
            with self._guard():
                response = pool.request_encode_url(
                    options.get("method", "GET"), url, body=payload, headers=headers,
                    timeout=timeout, retries=False, redirect=False, preload_content="watch" not in query,
                )  # fmt: skip
                text = b"" if 200 <= response.status < 300 else response.data
        except ApiError as failure:
            if failure.finding.code == "timeout":
                self.drop_idle_connections()  # they may be as dead as this one
            raise
        if date := response.headers.get("Date"):
            self._last_date = (date, time.monotonic())
        if not 200 <= response.status < 300:
            raise self._rejection(response, text, credentials)
        return response

    def _rejection(self, response: Any, text: bytes, credentials: Credentials) -> ApiError:
        status, url = response.status, self.route.endpoint.url
        try:
            said = str(json.loads(text)["message"])
        except (ValueError, KeyError, TypeError):
            said = text.decode(errors="replace")
        for _name, value in credentials.headers[:1]:
            said = said.replace(value.rpartition(" ")[2], "[hidden]") if _name == "Authorization" else said
        if status == 401:
            with self._lock:
                if time.monotonic() - self._connected_at > _REFRESH_SPACING:
                    self._connect()
            message = f"The server rejects {credentials.description}."
            finding = error(
                "unauthorized", url, message, "Renew those credentials; kubeconfig_verify says what is wrong with them."
            )
        elif status == 403:
            fix = "Bind that identity to the approver's ClusterRole (docs/approval.md)."
            finding = error("forbidden", url, f"With {credentials.description}, the server says {quoted(said)}.", fix)
        else:
            message = f"The server answers {status}: {quoted(said)}."
            finding = error("api_error", url, message, "Check the API servers' health and logs.")
        wait = response.headers.get("Retry-After", "")
        return ApiError(finding, status, float(wait) if wait.isdigit() else 0, said)

    def call(self, path: str, query: Mapping[str, object] | None = None, *, body: object = None, **options: str) -> Any:
        response = self._send(path, query or {}, timeout=self.timeout, body=body, **options)
        with self._guard():
            return json.loads(response.data)

    def touch(self, path: str) -> None:
        """A GET whose answer is not JSON."""
        self._send(path, {}, timeout=self.timeout, accept="*/*")

    def watch(self, path: str, query: Mapping[str, object]) -> Watch:
        """The server is asked to end it after a while, so that silence beyond that means a dead connection."""
        seconds = max(2, round(2 * self.timeout))
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        return Watch(self._send(path, query, timeout=seconds + self.timeout), self._guard)
