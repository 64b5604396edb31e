"""Every fault of a certificate at once, as findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .._findings import ERROR, WARNING, Finding, error, listed, unchecked
from .._times import DAY, rfc3339, span
from . import chain as chains
from .certificates import Bundle, Certificate
from .names import as_ip, canonical

_LATEST_ROTATION = 0.9  # a kubelet renews at 70 to 90% of its certificate's life
_ISSUER = "Its issuer"
_RENEW = "Renew it (cert_repair's renew action does so on kubeadm), then restart what uses it."
_FIXES = {
    "expired": _RENEW,
    "not_yet_valid": "Check the clocks of this host and of the one that issued it.",
    "untrusted": "Reissue it without that fault.",
    "wrong_usage": "Use the certificate meant for this purpose, or reissue it with that extended key usage.",
}


@dataclass(frozen=True)
class Demands:
    at: float
    names: Sequence[str] = ()
    trust: Bundle | None = None
    usage: str = "server"
    warn_days: float = 30
    min_days: float = 0
    rotates: bool = False
    """Something renews it unasked, so it is expiring only once that is overdue."""


def _why_missing(leaf: Certificate, name: str) -> str:
    if as_ip(name) and canonical(name) in map(canonical, leaf.dns_names):
        return f"{name} (present as DNS, needed as IP)"
    if canonical(name) == canonical(leaf.common_name):
        return f"{name} (present only as the CN, which Go ignores)"
    wildcard = next(
        (one for one in leaf.dns_names if one.startswith("*.") and f".{canonical(name)}".endswith(one[1:])), None
    )
    return f"{name} ({wildcard} covers exactly one label)" if wildcard else name


def name_findings(leaf: Certificate, names: Sequence[str], subject: str) -> list[Finding]:
    missing = leaf.missing(list(names))
    if not missing:
        return []
    has = listed((f"{kind}:{value}" for kind, value in leaf.alt_names), 12)
    message = f"It does not cover {listed(_why_missing(leaf, name) for name in missing)}. Its names: {has}."
    fix = "Reissue it with the missing names (cert_repair's apiserver_sans action). Renewing keeps the old names."
    return [error("san_missing", subject, message, fix)]


def _as_finding(fault: chains.Fault, leaf: Certificate, subject: str) -> Finding:
    if fault.certificate == leaf:
        return error(fault.code, subject, f"It {fault.reason}.", _FIXES[fault.code])
    fix = _FIXES[fault.code] if fault.code == "not_yet_valid" else "Reissue that CA, or use a chain that avoids it."
    return error(fault.code, subject, f"{_ISSUER} {fault.certificate.subject} {fault.reason}.", fix)


def _no_path(chain: Sequence[Certificate], trust: Bundle, subject: str) -> Finding:
    if trust.unparsed:
        message = (
            f"Its issuer may be a certificate in {trust.subject} that this host's cryptography library cannot parse."
        )
        return unchecked("untrusted", subject, message, "Try it with kubectl.")
    issuer = chain[-1].issuer
    if any(anchor.subject == issuer for anchor in trust.certificates):
        held = "holds a CA of that name that did not sign it"
    else:
        held = f"holds {listed((anchor.subject for anchor in trust.certificates), 4)}"
    fix = "Trust the CA that signed it, add a missing intermediate, or reissue it from the trusted CA."
    return error(
        "untrusted", subject, f"It comes from {issuer or 'an unnamed issuer'}, but {trust.subject} {held}.", fix
    )


def _expiring(path: Sequence[Certificate], demands: Demands, subject: str) -> Iterator[Finding]:
    for index, certificate in enumerate(path):
        left, life = certificate.not_after - demands.at, certificate.not_after - certificate.not_before
        on_schedule = demands.rotates and left > life * (1 - _LATEST_ROTATION)
        severity = ERROR if left < demands.min_days * DAY else WARNING
        if left >= 0 and (severity == ERROR or (left < demands.warn_days * DAY and not on_schedule)):
            who = f"{_ISSUER} {certificate.subject}" if index else "It"
            message = f"{who} expires on {rfc3339(certificate.not_after)}, in {span(left)}."
            fix = "Plan the CA's rotation, by your distribution's procedure." if certificate.is_ca else _RENEW
            yield Finding("expiring", severity, subject, message, fix)


def judge(chain: Sequence[Certificate], demands: Demands, subject: str) -> list[Finding]:
    leaf, findings = chain[0], name_findings(chain[0], demands.names, subject)
    judged = None
    if demands.trust:
        try:
            judged = chains.best_path(chain, demands.trust.certificates, usage=demands.usage, at=demands.at)
            findings += [] if judged else [_no_path(chain, demands.trust, subject)]
        except chains.CannotVerify as algorithm:
            message = f"This host's cryptography library cannot check a signature of type {algorithm}."
            findings.append(unchecked("untrusted", subject, message, "Check it from a host with a newer library."))
    path, faults = judged or ((leaf,), list(chains.own_faults(leaf, demands.usage, demands.at)))
    # Go parses all that a peer sends, whether the path needs it or not.
    faults += [chains.Fault("untrusted", one, one.defect) for one in chain if one.defect and one not in path]
    return findings + [_as_finding(fault, leaf, subject) for fault in faults] + list(_expiring(path, demands, subject))


def is_about_issuer(finding: Finding) -> bool:
    return finding.message.startswith(_ISSUER)


def judge_key(leaf: Certificate, key_id: str, subject: str, key_subject: str) -> list[Finding]:
    if leaf.key_id == key_id:
        return []
    message = f"The key in {key_subject} is not its key. A running server carries on, and fails at its next start."
    return [error("key_mismatch", subject, message, "Restore the matching pair from a backup, or reissue both.")]


def served_differs(subject: str, server: str, stored: dict[str, str], served: dict[str, str]) -> list[Finding]:
    """Compares two certificate summaries."""
    if stored["fingerprint"] == served["fingerprint"]:
        return []
    theirs, ours = (f"{one['fingerprint'][:12]} (until {one['not_after']})" for one in (served, stored))
    message = f"{server} serves the certificate {theirs}, but the file holds {ours}."
    return [
        error("served_differs", subject, message, "Restart that server, or check which file it is configured to load.")
    ]


def with_fix(findings: Sequence[Finding], fixes: dict[str, str]) -> list[Finding]:
    """For a caller that knows a better repair for some codes."""
    return [replace(finding, fix=fixes.get(finding.code, finding.fix)) for finding in findings]
