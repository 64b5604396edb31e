"""Edits of a kubeconfig that keep its entries coherent, and leave the meaning of other contexts alone."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from .._codes import Code
from .._findings import Problem, listed, problem
from .._secrets import looks_secret
from .._x509.names import Endpoint
from . import model
from .model import Entry, Kubeconfig

Document = dict[str, Any]
IdentityOf = Callable[[Entry], Hashable]
_SHOWN = {
    "apiVersion", "kind", "current-context", "name", "cluster", "user", "namespace", "server", "tls-server-name",
    "certificate-authority", "client-certificate", "client-key", "insecure-skip-tls-verify",
}  # fmt: skip
_STRUCTURE = {"clusters", "users", "contexts", "cluster", "user", "context"}


def fields_of(document: Document, kind: str, name: str) -> dict[str, Any]:
    item = next(item for item in document[f"{kind}s"] if (item.get("name") or "") == name)
    item[kind] = item.get(kind) or {}
    return item[kind]  # type: ignore[no-any-return]


def server_if_valid(cluster: Entry) -> Endpoint | None:
    with suppress(Problem):
        return model.server_of(cluster)
    return None


def _identity_in_name(user_entry: str) -> str:
    """OpenShift names a user entry IDENTITY/CLUSTER."""
    return user_entry.partition("/")[0]


def _choose_user(config: Kubeconfig, context: Entry, given: str | None, identity_of: IdentityOf) -> str:
    named = given or context.get("user")
    if named in config.users:
        return str(named)
    candidates = [name for name, user in config.users.items() if model.has_credentials(user)]
    fitting = [name for name in candidates if _identity_in_name(name) == _identity_in_name(named)] or candidates
    if not given and len({identity_of(config.users[name]) for name in fitting}) == 1:
        return fitting[0]
    cause = (
        f"It has no user named {given}"
        if given
        else f"{context.label} names the missing user {named or '(none)'}, and no one identity fits"
    )
    raise problem(
        Code.DANGLING_USER,
        config.subject,
        f"{cause}. Candidates: {listed(fitting)}.",
        "Set user_entry to the right one.",
    )


def _cluster_for(
    document: Document, config: Kubeconfig, context_name: str, server: Endpoint, server_name: str | None
) -> str:
    def is_right(cluster: Entry) -> bool:
        return server_if_valid(cluster) == server and server_name in (None, cluster.get("tls-server-name"))

    context = config.contexts[context_name]
    name = context.get("cluster")
    if right := [one for one, cluster in config.clusters.items() if is_right(cluster)]:
        return str(name) if name in right else right[0]
    if name not in config.clusters and len(config.clusters) == 1:
        (name,) = config.clusters
    elif name not in config.clusters:
        model.referenced(config, context, "cluster")
    fields = fields_of(document, "cluster", name)
    if any(
        other.fields.get("cluster") == name
        for other_name, other in config.contexts.items()
        if other_name != context_name
    ):
        stem = server.authority.replace(".", "-")
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        name, fields = next(one for one in names if one not in config.clusters), copy.deepcopy(fields)
        document["clusters"].append({"name": name, "cluster": fields})
    fields["server"] = server.url
    fields.pop("tls-server-name", None)  # it was for the old address
    fields |= {"tls-server-name": server_name} if server_name else {}
    return str(name)


def retarget(
    original: Document,
    path: str,
    server: Endpoint,
    *,
    identity_of: IdentityOf,
    server_name: str | None = None,
    context_name: str | None = None,
    user_entry: str | None = None,
) -> Document:
    """A copy whose current context uses `server`. It equals the original if that already does."""
    document, config = copy.deepcopy(original), model.from_document(original, path)
    name, context = model.context_of(config, context_name)
    user = _choose_user(config, context, user_entry, identity_of)
    cluster = _cluster_for(document, config, name, server, server_name)

    def already_does_it(other: Entry) -> bool:
        theirs = str(other.fields.get("user"))
        if theirs in config.users:
            is_same_user = theirs == user or (
                not user_entry and identity_of(config.users[theirs]) == identity_of(config.users[user])
            )
        else:
            is_same_user = _identity_in_name(theirs) == _identity_in_name(user)
        return (
            is_same_user
            and other.fields.get("cluster") == cluster
            and other.fields.get("namespace") == context.fields.get("namespace")
        )

    twins = (
        [one for one, other in config.contexts.items() if already_does_it(other)]
        if cluster != context.get("cluster")
        else []
    )
    if twins:
        name = twins[0]
        user = config.contexts[name].get("user") if config.contexts[name].get("user") in config.users else user
    fields_of(document, "context", name).update(user=user, cluster=cluster)
    document["current-context"] = name
    return document


def with_client_pair(original: Document, path: str, fields: dict[str, str]) -> Document:
    """A copy whose current user has these certificate and key fields in place of its own."""
    document = copy.deepcopy(original)
    user = fields_of(document, "user", model.context_of(model.from_document(original, path), None)[1].get("user"))
    for key in ("client-certificate", "client-key", "client-certificate-data", "client-key-data"):
        user.pop(key, None)
    user |= fields
    return document


def with_authority(original: Document, path: str, bundle: str) -> Document:
    """A copy whose current cluster embeds this PEM bundle."""
    document = copy.deepcopy(original)
    name = model.context_of(model.from_document(original, path), None)[1].get("cluster")
    fields_of(document, "cluster", name)["certificate-authority-data"] = model.encoded(bundle)
    return document


def minimal(server: Endpoint, bundle: str, user: dict[str, str]) -> Document:
    cluster = {"server": server.url, "certificate-authority-data": model.encoded(bundle)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": user}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
    }


def redacted(value: Any, key: str = "cluster") -> Any:
    """Shows only the fields known to be harmless: unknown ones may hold secrets too."""
    if key in _STRUCTURE and isinstance(value, dict):
        return {name: redacted(inner, name) for name, inner in value.items()}
    if key in _STRUCTURE and isinstance(value, list):
        return [redacted(item, key) for item in value]
    is_harmless = key in _SHOWN and not isinstance(value, (dict, list)) and not (key == "server" and "@" in str(value))
    return value if is_harmless and not looks_secret(str(value)) else "(hidden)"
