"""Who the API server takes a kubeconfig for. /healthz and /version would not tell: they answer anyone."""

from __future__ import annotations

import json
import re
from typing import Any

from .._codes import Code
from .._findings import Problem, problem, quoted
from .._kubeconfig.model import Entry
from . import https
from .credentials import Credentials
from .network import Route

_NAMED_USER = re.compile(r'User "([^"]+)"')
_CSR_RIGHT = {"verb": "create", "group": "certificates.k8s.io", "resource": "certificatesigningrequests"}


class Caller:
    def __init__(self, route: Route, credentials: Credentials, user: Entry, timeout: float) -> None:
        self._route, self._credentials, self._user, self._timeout = route, credentials, user, timeout

    def ask(self, path: str, body: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        credentials, payload = self._credentials, json.dumps(body).encode() if body else b""
        headers = [*credentials.headers, ("Content-Type", "application/json")]
        request = https.Request(path, "POST" if body else "GET", headers, payload)
        status, _headers, reply = https.ask_once(self._route, credentials.context, request, self._timeout)
        if status == 401:
            fix = f"Replace the credentials of {self._user.label} in {self._user.path}: they are expired, revoked or another cluster's."
            raise problem(
                Code.UNAUTHORIZED, self._route.endpoint.url, f"The server rejects {credentials.description}.", fix
            )
        try:
            return status, dict(json.loads(reply))
        except (ValueError, TypeError):
            return status, {}

    def _review(self, group: str, kind: str, **more: object) -> tuple[int, dict[str, Any]]:
        version = f"{group}.k8s.io/v1"
        return self.ask(f"/apis/{version}/{kind.lower()}s", {"apiVersion": version, "kind": kind, **more})

    def _may_ask_for_certificate(self) -> bool:
        """Every authenticated caller may put this question, on every version."""
        status, reply = self._review(
            "authorization", "SelfSubjectAccessReview", spec={"resourceAttributes": _CSR_RIGHT}
        )
        if status == 403:
            raise self._forbidden(f"the server says {quoted(str(reply.get('message')))}")
        if reply.get("kind") != "SelfSubjectAccessReview":
            fix = "Check that this is a Kubernetes API server, and that it is healthy."
            raise problem(
                Code.API_ERROR,
                self._route.endpoint.url,
                f"It answers {status} where an API server names the caller.",
                fix,
            )
        return bool(reply["status"].get("allowed"))

    def _forbidden(self, evidence: str) -> Problem:
        fix = f"Restore that identity's role bindings, or change {self._user.label} in {self._user.path}."
        return problem(
            Code.FORBIDDEN,
            self._route.endpoint.url,
            f"It recognises {self._credentials.description}, but {evidence}.",
            fix,
        )

    def identify(self) -> dict[str, Any]:
        status, reply = self._review("authentication", "SelfSubjectReview")
        known = (reply.get("status") or {}).get("userInfo") if status == 201 else None
        identity = known
        if not identity:  # before 1.28, a refusal is what names the caller
            named, leaf = _NAMED_USER.search(str(reply.get("message"))), self._credentials.certificate
            name = named[1] if named else leaf.common_name if leaf else ""
            identity = {"username": name, "groups": leaf.organizations if leaf and leaf.common_name == name else ()}
        username, groups = identity.get("username", ""), list(identity.get("groups") or ())
        if username == "system:anonymous":
            message = f"The server sees system:anonymous, though we present {self._credentials.description}."
            fix = f"If a load balancer there ends TLS, make it pass TCP through. Else check {self._user.label} in {self._user.path}."
            raise problem(Code.ANONYMOUS, self._route.endpoint.url, message, fix)
        is_bootstrap = "system:bootstrappers" in groups or username.startswith("system:bootstrap:")
        if (is_bootstrap or not known) and not self._may_ask_for_certificate() and is_bootstrap:
            raise self._forbidden(f"{username} may not create CSRs (it lacks the system:node-bootstrapper role)")
        return {"username": username, "groups": groups}
