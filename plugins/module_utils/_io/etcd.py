"""Calls etcd through its JSON gateway, and says why when that cannot be done."""

from __future__ import annotations

import base64
import json
import ssl
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import _commands
from .._codes import Code
from .._findings import Problem, error, problem, quoted
from .https import Client, Reply, Request
from .network import Route

_PAGE_SIZE = 500
_AUTHENTICATION_ERRORS = ("CommonName of client", "user name is empty", "permission denied")
# An HTTP/2 frame starts with three bytes of length. In a server's first frame, this type, flags and stream follow them.
_HTTP2_SETTINGS_FRAME = "\x04\x00\x00\x00\x00\x00"
_MANUAL_ROTATION = "https://kubernetes.io/docs/tasks/administer-cluster/encrypt-data/#rotating-a-decryption-key"


class GatewayClosed(Problem):
    """etcd may be healthy, but one of its settings keeps us from its JSON gateway."""


class Entry(NamedTuple):
    """A key in etcd, and the revision at which it last changed."""

    path: bytes
    revision: int


class Span(NamedTuple):
    """The keys from `start` up to, but not including, `end`."""

    start: bytes
    end: bytes

    @classmethod
    def below(cls, prefix: bytes) -> Span:
        return cls(prefix, _after_all(prefix))

    @classmethod
    def between(cls, first: Entry, last: Entry) -> Span:
        return cls(first.path, last.path + b"\0")

    def as_fields(self) -> dict[str, str]:
        return {"key": _encoded(self.start), "range_end": _encoded(self.end)}


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _after_all(prefix: bytes) -> bytes:
    """Returns the first byte string that sorts after everything with this prefix."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def _entry(item: dict[str, str]) -> Entry:
    return Entry(base64.b64decode(item["key"]), int(item["mod_revision"]))


def _gateway_closed(route: Route, message: str, fix: str) -> GatewayClosed:
    return GatewayClosed(error(Code.NOT_CHECKED, route.endpoint.url, message, fix))


def _refusal(route: Route, reply: Reply) -> Problem:
    reason = reply.error_message()
    message = f"etcd answers {reply.status}: {quoted(reason)}."
    if reply.status == 404:
        fix = (
            "Start etcd with --enable-grpc-gateway=true. If etcd has a --config-file, add `enable-grpc-gateway: true` "
            "to that file. Restart one member at a time."
        )
        return _gateway_closed(route, f"{message} etcd's JSON gateway is turned off.", fix)
    if any(phrase in reason for phrase in _AUTHENTICATION_ERRORS):
        message += " etcd has authentication on, and its JSON gateway then accepts no client certificate as a login."
        fix = (
            "Check etcd with etcdctl. Leave `encryption` out of cert_rotate_authorities, and replace an encryption key "
            f"by hand: {_MANUAL_ROTATION}"
        )
        return _gateway_closed(route, message, fix)
    return problem(Code.ETCD_UNHEALTHY, route.endpoint.url, message, _commands.RUN_PREFLIGHT)


def is_answer_of_grpc(failure: Problem) -> bool:
    """Tells whether a request failed because its port serves only gRPC.

    Such a port greets each client that it accepts with an HTTP/2 frame, which http.client reports as a bad status line.
    """
    status_line = str(getattr(failure.__context__, "line", ""))
    return status_line[3:].startswith(_HTTP2_SETTINGS_FRAME)


def _serves_only_grpc(client: Client, timeout: float) -> bool:
    """The request has no body. A gRPC server resets a connection that sends more, and its greeting is then lost."""
    try:
        client.send(Request("/version"), timeout)
    except Problem as failure:
        return is_answer_of_grpc(failure)
    return False


def _gateway_moved(route: Route) -> GatewayClosed:
    message = "etcd serves only gRPC at this URL, since --listen-client-http-urls has moved its JSON gateway."
    fix = (
        "If etcd runs on the control-plane nodes, put an https:// URL in its --listen-client-http-urls. "
        "Otherwise remove that flag. Restart one member at a time."
    )
    return _gateway_closed(route, message, fix)


class Store:
    """Reads one etcd cluster, through the first of its members that answers."""

    def __init__(self, routes: Sequence[Route], context: ssl.SSLContext, timeout: float, seconds: float) -> None:
        """Each call may take `timeout`, and no call begins once `seconds` have passed."""
        self._members = [(route, Client(route, context)) for route in routes]
        self._timeout = timeout
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._failures: list[Problem] = []

    def close(self) -> None:
        for _route, client in self._members:
            client.close()

    def _ask(self, route: Route, client: Client, request: Request) -> dict[str, Any]:
        try:
            reply = client.send(request, self._timeout)
        except Problem as failure:
            if failure.finding.code is Code.TLS_FAILED and _serves_only_grpc(client, self._timeout):
                raise _gateway_moved(route) from None
            raise
        try:
            answer = json.loads(reply.body)
        except ValueError:
            raise _refusal(route, reply) from None
        if reply.status != 200 or not isinstance(answer, dict) or "header" not in answer:
            raise _refusal(route, reply)
        return answer

    def _require_time_left(self, route: Route) -> None:
        if time.monotonic() > self._deadline:
            message = f"etcd's contents could not be read within {self._seconds:g} s."
            raise problem(Code.TIMEOUT, route.endpoint.url, message, "Run this again when etcd is less busy.")

    def call(self, method: str, body: dict[str, Any]) -> dict[str, Any]:
        """Returns the first answer that a member gives. A member that fails is not asked again.

        If every member fails, the first failure is raised, since the caller lists the nearest member first.
        """
        request = Request(f"/v3/{method}", "POST", body=json.dumps(body).encode())
        while self._members:
            route, client = self._members[0]
            self._require_time_left(route)
            try:
                return self._ask(route, client, request)
            except Problem as failure:
                self._failures.append(failure)
            client.close()
            del self._members[0]
        raise self._failures[0]

    def stream(self, method: str) -> Iterator[bytes]:
        """Yields a long answer as it arrives, from the member that gave the last answer."""
        route, client = self._members[0]
        for chunk in client.stream(Request(f"/v3/{method}", "POST", body=b"{}"), self._timeout):
            self._require_time_left(route)
            yield chunk

    def cluster_id(self, prefix: bytes) -> str:
        reply = self.call("kv/range", {"key": _encoded(prefix), "count_only": True})
        return str(reply["header"].get("cluster_id", ""))

    def first(self, span: Span) -> tuple[Entry | None, int]:
        """Returns the first key in the span, and the number of keys in it."""
        reply = self.call("kv/range", {**span.as_fields(), "limit": 1, "keys_only": True})
        if not reply.get("kvs"):
            return None, 0
        return _entry(reply["kvs"][0]), int(reply["count"])

    def entry(self, path: bytes) -> Entry | None:
        entry, _count = self.first(Span(path, path + b"\0"))
        return entry

    def pages(self, span: Span) -> Iterator[list[Entry]]:
        while True:
            reply = self.call("kv/range", {**span.as_fields(), "limit": _PAGE_SIZE, "keys_only": True})
            page = [_entry(item) for item in reply.get("kvs", ())]
            if page:
                yield page
            if not reply.get("more"):
                return
            span = span._replace(start=page[-1].path + b"\0")

    def values(self, span: Span) -> list[tuple[Entry, bytes]]:
        items = self.call("kv/range", span.as_fields()).get("kvs", ())
        return [(_entry(item), base64.b64decode(item.get("value", ""))) for item in items]

    def _all_values_are(self, span: Span, **bounds: bytes) -> bool:
        """Tells whether every value in the span is `greater` or `less` than the bounds of those names.

        etcd compares the values itself, so it sends none of them. An empty span fails every comparison.
        """
        comparisons = [
            {**span.as_fields(), "target": "VALUE", "result": relation.upper(), "value": _encoded(bound)}
            for relation, bound in bounds.items()
        ]
        return bool(self.call("kv/txn", {"compare": comparisons}).get("succeeded"))

    def all_start_with(self, span: Span, prefix: bytes) -> bool:
        return self._all_values_are(span, greater=prefix, less=_after_all(prefix))

    def all_sort_before(self, span: Span, prefix: bytes) -> bool:
        return self._all_values_are(span, less=prefix)

    def all_sort_after(self, span: Span, prefix: bytes) -> bool:
        return self._all_values_are(span, greater=_after_all(prefix))
