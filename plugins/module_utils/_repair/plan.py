"""Which steps mend a host's findings, and which findings only its operator can mend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._findings import UNCHECKED, Finding, error, listed
from .._layouts import API_SERVER, COMPONENT, NODE, OTHER, Layout, Leaf
from .._pki import keys
from .._times import DAY, from_rfc3339

KUBECONFIGS, APISERVER_SANS, RENEW, SERVICE_ACCOUNT_KEYS = (
    "kubeconfigs",
    "apiserver_sans",
    "renew",
    "service_account_keys",
)
# In the order of doing: a kubeconfig's proof needs valid certificates.
CODES = {
    APISERVER_SANS: ("san_missing",),
    RENEW: ("expired", "expiring"),
    SERVICE_ACCOUNT_KEYS: ("sa_key_mismatch",),
    KUBECONFIGS: ("embedded_certificate", "pinned_to_master", "not_loopback", "dangling_user"),
}


@dataclass(frozen=True)
class Step:
    action: str
    path: str
    description: str
    restart: str | None
    mends: tuple[Finding, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Situation:
    layout: Layout
    info: Mapping[str, Any]
    """This host's audit."""
    findings: Sequence[Finding]
    """What the preflight gave this host."""
    now: float
    warn_days: float
    endpoint: str | None = None
    missing_names: Sequence[str] = ()
    signers: Mapping[str, str | None] = field(default_factory=dict)
    """Each master's public key; None for one that was not read."""
    signing_authorities: Sequence[str] = ()
    """The CAs whose key is on this host."""

    def about(self, action: str) -> dict[str, list[Finding]]:
        by_file: dict[str, list[Finding]] = {}
        for finding in self.findings:
            if finding.code in CODES[action] and finding.subject.startswith("/") and finding.severity != UNCHECKED:
                by_file.setdefault(finding.subject.partition(" (")[0], []).append(finding)
        return by_file

    def kubeconfig(self, path: str) -> tuple[str, str | None] | None:
        """Its purpose and the component that loads it."""
        file = next((file for file in self.layout.kubeconfigs if _matches(file.path, path)), None)
        return (file.purpose, file.restart) if file else None


Planned = Iterator["Step | Finding"]


def _matches(pattern: str, path: str) -> bool:
    start, star, end = pattern.partition("*")
    return path.startswith(start) and path.endswith(end) if star else path == pattern


def _by_hand(subject: str, why: str, procedure: str) -> Finding:
    return error("manual_repair", subject, f"It was left as it is: {why}.", procedure)


def _cannot_issue(situation: Situation, path: str, role: str | None) -> Finding | None:
    if situation.layout.procedure:
        return _by_hand(path, f"{situation.layout.name} does not use kubeadm", situation.layout.procedure)
    authority = situation.info["authorities"].get(role, {}).get("path")
    if authority not in situation.signing_authorities:
        procedure = (
            "Make requests with `kubeadm certs generate-csr`, have your CA sign them, and put the results in place."
        )
        if path.startswith("/etc/ssl/etcd/"):
            procedure = "Run kubespray's cluster.yml with the etcd tag and force_etcd_cert_refresh."
        return _by_hand(path, "its CA's key is not on this host (an external CA)", procedure)
    return None


def _apiserver_sans(situation: Situation) -> Planned:
    for path, findings in situation.about(APISERVER_SANS).items():
        if situation.missing_names:
            details = {
                "names": situation.missing_names,
                "authority": situation.info["authorities"].get("cluster", {}).get("path"),
            }
            description = f"reissue {path} with {listed(situation.missing_names)} added"
            yield _cannot_issue(situation, path, "cluster") or Step(
                APISERVER_SANS, path, description, None, tuple(findings), details
            )


def _renew(situation: Situation) -> Planned:
    layout = situation.layout
    for path, findings in situation.about(RENEW).items():
        held = [one for one in situation.info["certificates"] if one["path"].partition(" (")[0] == path]
        is_due = any(from_rfc3339(one["not_after"]) < situation.now + situation.warn_days * DAY for one in held)
        if any(one["is_ca"] for one in held) or not is_due:
            yield _by_hand(path, "a CA is never replaced", "Rotate the CA, by your distribution's procedure.")
            continue
        if path.endswith("-current.pem") or path == layout.self_signed_serving:
            yield _by_hand(path, "it is the kubelet's to renew", findings[0].fix)
            continue
        if any(one.code == "embedded_certificate" and one.subject == path for one in situation.findings):
            continue  # the rotating certificate is the repair, and belongs to the kubeconfigs action
        kubeconfig = situation.kubeconfig(path)
        leaves = [leaf for leaf in (*layout.serving, *layout.leaves) if _matches(leaf.path, path)]
        leaf = (
            leaves[0]
            if leaves
            else Leaf(path, "client", "client", kubeconfig[1])
            if kubeconfig
            else Leaf(path, None, "any")
        )
        details = {
            "authority": situation.info["authorities"].get(leaf.authority, {}).get("path"),
            "key": None if kubeconfig else leaf.key_path(path),
        }
        yield _cannot_issue(situation, path, leaf.authority) or Step(
            RENEW, path, f"renew {path}", leaf.restart, tuple(findings), details
        )


def signer_keys(signers: Mapping[str, str | None]) -> dict[str, str]:
    """The masters' public keys, by ID."""
    return {keys.key_id(keys.verification_keys(text.encode(), host)[0]): text for host, text in signers.items() if text}


def _service_account_keys(situation: Situation) -> Planned:
    own, findings = (
        situation.info["service_accounts"],
        [one for found in situation.about(SERVICE_ACCOUNT_KEYS).values() for one in found],
    )
    if not own:
        return
    wanted = signer_keys(situation.signers)
    missing = [text for key, text in wanted.items() if key not in own["trusted"]]
    if not missing and (own["live"] is None or wanted.keys() <= set(own["live"])):
        return
    if unread := [host for host, text in situation.signers.items() if not text]:
        yield _by_hand(
            own["path"],
            f"the signing key of {listed(unread)} could not be read",
            "Bring every master back, and run this again.",
        )
        return
    description = f"add {len(missing)} public keys to {own['path']}" if missing else f"load the keys in {own['path']}"
    yield Step(SERVICE_ACCOUNT_KEYS, own["path"], description, API_SERVER, tuple(findings), {"public_keys": missing})


def _kubeconfigs(situation: Situation) -> Planned:
    for path, findings in situation.about(KUBECONFIGS).items():
        purpose, restart = situation.kubeconfig(path) or (OTHER, None)
        codes = {finding.code for finding in findings}
        if "embedded_certificate" in codes:
            rotating = situation.layout.rotating_client
            mends = [
                *(one for one in findings if one.code == "embedded_certificate"),
                *situation.about(RENEW).get(path, ()),
            ]
            yield Step(
                KUBECONFIGS, path, f"make {path} refer to {rotating}", restart, tuple(mends), {"rotating": rotating}
            )
        if codes == {"embedded_certificate"}:
            continue
        server = {file["path"]: file["server"] for file in situation.info["kubeconfigs"]}.get(path)
        if codes & {"pinned_to_master", "not_loopback"}:
            is_local = purpose == COMPONENT or (
                purpose == NODE and situation.info["is_control_plane"] and not situation.endpoint
            )
            server = None if is_local else situation.endpoint
            if not is_local and not server:
                yield _by_hand(
                    path,
                    "no shared endpoint is known",
                    "Put a load balancer before the masters, and set cert_repair_endpoint.",
                )
                continue
        description = f"point {path} at {server or 'its own API server'}{' with a user that exists' if 'dangling_user' in codes else ''}"
        yield Step(KUBECONFIGS, path, description, restart, tuple(findings), {"server": server, "purpose": purpose})


_PLANNERS = {
    APISERVER_SANS: _apiserver_sans,
    RENEW: _renew,
    SERVICE_ACCOUNT_KEYS: _service_account_keys,
    KUBECONFIGS: _kubeconfigs,
}


def plan(situation: Situation, actions: Sequence[str]) -> tuple[list[Step], list[Finding]]:
    chosen, layout = [action for action in CODES if action in actions], situation.layout
    if layout.is_managed:
        paths = dict.fromkeys(path for action in chosen for path in situation.about(action))
        return [], [_by_hand(path, f"{layout.name} manages these files itself", layout.procedure) for path in paths]
    planned = [item for action in chosen for item in _PLANNERS[action](situation)]
    return [item for item in planned if isinstance(item, Step)], [item for item in planned if isinstance(item, Finding)]
