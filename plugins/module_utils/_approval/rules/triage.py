"""Sorts a node's CSRs into those to approve, those to leave, and those that keep it from being done."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._codes import Code
from ..._findings import Finding, error, quoted, warning
from . import policy
from .evidence import Evidence
from .objects import CLIENT, SERVING, Csr
from .policy import Refusal
from .request import Settings
from .reserved import NOTHING, Reserved

KUBELET_PATIENCE = 15 * 60  # after this a kubelet gives a request up and makes another


@dataclass(frozen=True)
class Moment:
    now: float
    server_time: float
    answering_since: float | None = None
    """Since when the API is known to have answered without a break."""


@dataclass
class Triage:
    to_approve: list[Csr] = field(default_factory=list)
    left: list[tuple[Csr, Refusal]] = field(default_factory=list)
    newest: dict[str, Csr] = field(default_factory=dict)
    """The newest acceptable CSR of each kind."""
    blockers: list[Finding] = field(default_factory=list)
    strangers: list[Finding] = field(default_factory=list)
    """Fresh, refused CSRs that the node did not make."""
    awaits_silence: bool = False
    depth_needed: int = NOTHING


def is_rebootstrap(csr: Csr, evidence: Evidence) -> bool:
    return csr.kind == CLIENT and not csr.is_from_node and evidence.node is not None


def _refuse_rebootstrap(evidence: Evidence, settings: Settings, moment: Moment) -> Refusal | None:
    if settings.rebootstrap == "never":
        fix = "Delete the Node, or set rebootstrap to when_silent."
        return Refusal(
            Code.NODE_EXISTS, "asks for a first certificate for a Node that exists, and rebootstrap is never", fix
        )
    if settings.rebootstrap == "always" or evidence.is_silent(moment.now, moment.answering_since):
        return None
    if evidence.is_beating(moment.now):
        fix = "Check whether two hosts use this node name. To replace the node, stop its kubelet first."
        return Refusal(Code.NODE_ALIVE, "asks for a first certificate for a node whose kubelet is alive", fix)
    reason = f"asks for a first certificate for a Node whose Lease has not yet been seen silent for {evidence.lease_seconds} s"
    return Refusal(Code.AWAITING_SILENCE, reason, "Allow a longer wait_timeout, or give the node's since.")


def _refuse(csr: Csr, evidence: Evidence, settings: Settings, reserved: Reserved, moment: Moment) -> Refusal | None:
    refusal = policy.refuse_form(csr, settings)
    if refusal or csr.state in ("approved", "issued"):
        return refusal
    if csr.kind == SERVING:
        return policy.refuse_addresses(csr, evidence.named, evidence.node, reserved)
    return _refuse_rebootstrap(evidence, settings, moment) if is_rebootstrap(csr, evidence) else None


def _unissued(csr: Csr) -> Finding:
    what = f"Its {csr.kind} CSR {csr.name}"
    if csr.state == "denied":
        fix = "Correct or stop the approver that denies it; the kubelet then asks again by itself."
        return error(
            Code.CSR_DENIED, csr.node, f"{what} was denied: {quoted(csr.remark)}. No newer request has come.", fix
        )
    if csr.state == "failed":
        fix = "Correct what the signer reports, then restart the kubelet."
        return error(
            Code.CSR_FAILED, csr.node, f"{what} was approved, but the signer failed: {quoted(csr.remark)}.", fix
        )
    if csr.state == "approved":
        fix = "Check that kube-controller-manager runs, with its csrsigning controller and --cluster-signing-* files."
        return error(Code.NOT_ISSUED, csr.node, f"{what} is approved, but no certificate was issued.", fix)
    fix = "Check the API servers' health, then run this again."
    return error(Code.NOT_ISSUED, csr.node, f"{what} is fit, but its approval has not gone through.", fix)


def _note_refusal(triage: Triage, csr: Csr, refusal: Refusal, evidence: Evidence) -> None:
    message = f"Its {csr.kind} CSR {csr.name} {refusal.reason}."
    triage.awaits_silence |= refusal.code in (Code.NODE_ALIVE, Code.AWAITING_SILENCE)
    # A renewal from before the request may be the last breath of the kubelet that it replaces.
    is_unanswered = (
        refusal.code in (Code.NODE_ALIVE, Code.AWAITING_SILENCE)
        and (evidence.moved_at or 0) <= evidence.arrivals[csr.uid][1]
    )
    if csr.is_from_node or is_unanswered:
        triage.blockers.append(error(Code.CSR_REFUSED, csr.node, message, refusal.fix))
    else:
        triage.strangers.append(warning(Code.CSR_REFUSED, csr.node, message, refusal.fix))


def sort(evidence: Evidence, settings: Settings, reserved: Reserved, moment: Moment) -> Triage:
    triage = Triage()
    for csr in (*evidence.newest_first(CLIENT), *evidence.newest_first(SERVING)):
        newer = triage.newest.get(csr.kind)
        is_fresh = moment.server_time - csr.created <= KUBELET_PATIENCE
        if newer and csr.state != "pending":
            continue
        refusal = _refuse(csr, evidence, settings, reserved, moment)
        if csr.state in ("denied", "failed") and csr.is_from_node:
            refusal = policy.refuse_form(csr, settings)  # the other approver's word is what stopped it
        if refusal or newer:
            if csr.state == "pending":
                triage.left.append(
                    (
                        csr,
                        refusal
                        or Refusal(Code.SUPERSEDED, f"is older than {newer and newer.name}, which the kubelet awaits"),
                    )
                )
                if refusal and is_fresh and not newer:
                    _note_refusal(triage, csr, refusal, evidence)
            continue
        triage.newest[csr.kind] = csr
        if csr.state == "pending":
            if csr.kind == SERVING:
                triage.depth_needed = reserved.owners.depth_needed(evidence.named, policy.requested_addresses(csr))
            if csr.kind == CLIENT or triage.depth_needed <= reserved.owners.depth:
                triage.to_approve.append(csr)
        if csr.state == "pending" or (csr.state != "issued" and is_fresh):
            triage.blockers.append(_unissued(csr))
    return triage
