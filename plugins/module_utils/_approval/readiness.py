"""The rule for "done", and what is missing when a node is not."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._findings import ERROR, Finding, error, quoted
from .._times import rfc3339
from .evidence import Evidence
from .objects import CLIENT, SERVING, Node, version_matches
from .request import Settings
from .rounds import Rounds

DONE, REGISTERED = "ready", "registered"
_READ_LOG = "Read the kubelet's log on that host (journalctl -u kubelet)."
_AWAITING = {
    "csr_refused": "CSR refused",
    "csr_denied": "CSR denied",
    "csr_failed": "signer failed",
    "not_issued": "CSR not yet issued",
}
_NETWORK_WORDS = ("NetworkPluginNotReady", "NetworkReady=false")


@dataclass(frozen=True)
class Standing:
    state: str
    awaiting: str = ""
    """A few words, for the progress line."""
    obstacle: Finding | None = None
    needs_proof: bool = False


def _held_by(obstacle: Finding, awaiting: str) -> Standing:
    return Standing(obstacle.code, awaiting, obstacle)


def _unregistered(name: str, rounds: Rounds) -> Standing:
    if (csr := rounds.newest.get(CLIENT)) and csr.state == "issued":
        message = f"Its client CSR {csr.name} was issued, but no Node of that name has registered."
        return _held_by(error("not_registered", name, message, _READ_LOG), "Node not yet registered")
    fix = "Check that the kubelet runs, and run kubeconfig_verify on its bootstrap kubeconfig."
    return _held_by(error("no_csr", name, "It has no Node, and has made no CSR.", fix), "client CSR not yet made")


def _lifeless(evidence: Evidence, node: Node) -> Standing:
    pulse, since = evidence.pulse, evidence.named.since
    last = f"Its last sign of life was at {rfc3339(pulse)}" if pulse else "It has given no sign of life"
    period = f"since {rfc3339(since)}" if since and not evidence.has_pulse_after_since else "lately"
    message = f"The Node {'still reads' if node.is_ready else 'is not'} Ready, and its kubelet has not been heard from {period}. {last}, by its own clock."
    fix = "Start the kubelet, or run kubeconfig_verify on its kubeconfig. A live kubelet shows within 10 s."
    return _held_by(
        error("stale_ready" if node.is_ready else "not_ready", node.name, message, fix), "no sign of life yet"
    )


def _status_obstacle(evidence: Evidence, node: Node, settings: Settings) -> Standing | None:
    wanted = evidence.named.kubelet_version
    if wanted and not version_matches(node.kubelet_version, wanted):
        message = f"Its kubelet reports {node.kubelet_version or 'no version'}, not {wanted}."
        obstacle = error("wrong_version", node.name, message, "Install that version and restart the kubelet.")
        return _held_by(obstacle, f"kubelet still at {node.kubelet_version}")
    if not evidence.is_status_current():
        written = (
            f"at {rfc3339(node.heartbeat)}, before this kubelet started" if node.heartbeat else "by no kubelet yet"
        )
        fix = "Restart the kubelet, or correct since. Kubelets 1.32.0 to 1.32.2 can take 5 minutes to write a status."
        return _held_by(
            error("stale_ready", node.name, f"The Node's status was written {written}.", fix),
            "status not yet rewritten",
        )
    if node.is_ready or settings.wait_state == REGISTERED:
        return None
    message = f"Its kubelet is alive, but not Ready: {quoted(node.ready_remark)}."
    if any(word in node.ready_remark for word in _NETWORK_WORDS):
        fix = "Install the network plugin or, if that comes later, set wait_state to registered."
        return _held_by(error("network_not_ready", node.name, message, fix), "no network plugin yet")
    return _held_by(error("not_ready", node.name, message, _READ_LOG), "not yet Ready")


def _has_issued_serving_csr(rounds: Rounds) -> bool:
    serving, client = rounds.newest.get(SERVING), rounds.newest.get(CLIENT)
    if not serving or serving.state != "issued":
        return False
    return not client or client.is_from_node or serving.created >= client.created  # else it was the old kubelet's


def _unproven(evidence: Evidence, rounds: Rounds, *, is_live: bool) -> Standing:
    has_csr = _has_issued_serving_csr(rounds)
    cause = (
        (evidence.proof.failure or "The serving proof did not finish in time.")
        if is_live
        else "No serving CSR of its was issued."
    )
    if has_csr:
        fix = "Check that the kubelet's port is reachable, and that the API server trusts its certificate."
    elif is_live:
        fix = "It has no serving CSR pending. With serverTLSBootstrap, restart the kubelet; else check its port."
    else:
        fix = "Kubelets ask only with serverTLSBootstrap, and issued CSRs vanish after an hour: use another serving_proof."
    obstacle = error("no_serving_cert", evidence.named.name, cause, fix)
    return replace(
        _held_by(obstacle, "serving proof awaited" if has_csr else "serving CSR not yet made"), needs_proof=is_live
    )


def assess(evidence: Evidence, rounds: Rounds, settings: Settings, now: float) -> Standing:
    node, is_live = evidence.node, settings.serving_proof not in ("issued", "none")
    if rounds.blockers:
        awaiting = (
            "bootstrap CSR held until its Lease is silent"
            if rounds.awaits_silence
            else _AWAITING[rounds.blockers[0].code]
        )
        return _held_by(rounds.blockers[0], awaiting)
    is_beating = evidence.is_beating(now)
    if not node or not (is_beating or (is_live and evidence.may_be_alive(now))):
        standing = _lifeless(evidence, node) if node else _unregistered(evidence.named.name, rounds)
        if rounds.strangers and standing.state != "not_registered":
            return _held_by(replace(rounds.strangers[0], severity=ERROR), "CSR refused")
        return standing
    if obstacle := _status_obstacle(evidence, node, settings):
        return obstacle
    if is_live and not evidence.proof.has_passed:
        if is_beating or "tls" in evidence.proof.failure.lower():
            return _unproven(evidence, rounds, is_live=True)
        return replace(_lifeless(evidence, node), needs_proof=True)
    if settings.serving_proof == "issued" and not _has_issued_serving_csr(rounds):
        return _unproven(evidence, rounds, is_live=False)
    return Standing(DONE if node.is_ready else REGISTERED)
