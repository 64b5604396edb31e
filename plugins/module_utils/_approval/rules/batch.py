"""The csr_approve role's decisions about a batch of hosts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._codes import Code
from ..._findings import ERROR, Finding, failure_message, problem, quoted
from ..._x509.names import canonical

Result = Mapping[str, Any]
_PROOFS = {
    "proxy": "the API server reaches it",
    "direct": "it answers over TLS",
    "issued": "its serving certificate is issued",
    "none": "its TLS was not checked",
}


def choose_delegate(delegates: Sequence[str], pings: Sequence[Result]) -> str:
    """The first that the API answered or else, since masters restart, the first that could wait for it."""
    if len(delegates) == 1:
        return delegates[0]
    for quality in ("has_answered", "is_equipped"):
        for delegate, ping in zip(delegates, pings):
            if ping.get(quality):
                return delegate
    reasons = "; ".join(f"{delegate}: {quoted(str(ping.get('msg')))}" for delegate, ping in zip(delegates, pings))
    raise problem(
        Code.UNREACHABLE,
        "csr_approve_delegates",
        f"None is usable. {reasons or 'The list is empty'}.",
        "Repair one, or use localhost.",
    )


def failure_of(result: Result, host: Result, *, check_mode: bool) -> str:
    """Why this host's node is not as it should be; empty if it is."""
    name = canonical(str(host["node"]["name"]).strip())
    nodes = result.get("nodes") or {}
    has_arrived = name in nodes and nodes[name]["state"] in ("ready", "registered")
    own = [] if check_mode else list(host["findings"])
    if not has_arrived:
        own += [one for one in result.get("findings") or () if one["subject"] == name or one["subject"] not in nodes]
    errors = [Finding.from_dict(one) for one in own if one["severity"] == ERROR]
    if errors or has_arrived or (check_mode and name in nodes):
        return failure_message(errors)
    return f"{name}: csr_approve_wait gave no result for it. {result.get('msg', '')}"


def closing_lines(result: Result, *, check_mode: bool) -> list[str]:
    """For each node, what was approved, and the proof that it works."""
    lines = []
    for name, node in sorted((result.get("nodes") or {}).items()):
        approved = ", ".join(f"{one['kind']} CSR {one['name']}" for one in node["approved"]) or "nothing"
        state = {"ready": "Ready", "registered": "registered"}.get(node["state"])
        proof = (
            f"{state}, its kubelet is alive, and {_PROOFS[result['serving_proof']]}"
            if state
            else f"not done ({node['state']})"
        )
        lines.append(f"{name}: {'would approve' if check_mode else 'approved'} {approved}; {proof}")
    return lines
