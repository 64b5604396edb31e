"""All the named nodes: takes what was seen, and says what to do next. It has no clock and sends nothing."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..._codes import Code
from ..._findings import Finding, listed, printable
from . import readiness, triage
from .evidence import Evidence, Proof, ProofFailure
from .objects import SERVING, Csr, Lease, Node
from .readiness import Readiness
from .request import NamedNode, Settings
from .reserved import NOTHING, ApiAddresses, Owners, Reserved
from .triage import Moment, Triage

_NEAR_MISS_SEARCHES = 20  # each compares with every name in the cluster
_TIMELINE_LENGTH = 40
_FLEETING = 1.0  # a wait shorter than this explains nothing
_SERVING_CSR_DELAY = 0.5
APPROVING = "approving"


@dataclass
class Steps:
    approvals: list[Csr] = field(default_factory=list)
    proofs: list[tuple[Node, Proof]] = field(default_factory=list)
    depth_needed: int = NOTHING


class Fleet:
    def __init__(self, named: Mapping[str, NamedNode], settings: Settings, started: float) -> None:
        self.settings, self.started = settings, started
        self.evidence = {name: Evidence(node) for name, node in named.items()}
        self.reserved = Reserved(settings.reserved, ApiAddresses(), Owners(named.values()))
        self.unfinished = set(named)
        self.awaiting_silence: set[str] = set()
        self.other_requestors: set[str] = set()
        """Nodes that were not named and have a CSR."""
        self._stale = set(named)
        self._timed: set[str] = set()
        self._serving_csr_seen_at = 0.0
        self._judged: dict[str, tuple[Triage, Readiness]] = {}
        self._timelines: dict[str, list[dict[str, Any]]] = {name: [] for name in named}
        for name in named:
            self.reserved.owners.record(name, ())

    def see_csr(self, csr: Csr, now: float, *, is_baseline: bool = False) -> None:
        self.evidence[csr.node].see_csr(csr, now, is_baseline=is_baseline)
        self._stale.add(csr.node)
        if csr.kind == SERVING:
            self._serving_csr_seen_at = now

    def forget_csr(self, node: str, uid: str) -> None:
        self.evidence[node].forget_csr(uid)
        self._stale.add(node)

    def see_node(self, name: str, node: Node | None, now: float, *, is_baseline: bool = False) -> None:
        if name in self.evidence and node == self.evidence[name].node:
            return  # most changes to a Node, such as its taints, are none of our business
        if node or name in self.evidence:
            self.reserved.owners.record(name, node.addresses if node else ())
        else:
            self.reserved.owners.forget(name)
        if name in self.evidence:
            self.evidence[name].see_node(node, now, is_baseline=is_baseline)
            self._stale.add(name)

    def see_lease(self, name: str, lease: Lease | None, now: float, *, is_baseline: bool = False) -> None:
        self.evidence[name].see_lease(lease, now, is_baseline=is_baseline)
        self._stale.add(name)

    def see_other_nodes(self, addresses: Mapping[str, Iterable[str]], depth: int) -> None:
        for name in addresses.keys() - self.evidence.keys():
            self.reserved.owners.record(name, addresses[name])
        self.reserved.owners.depth = depth
        self.reconsider()

    def end_proof(self, name: str, proof: Proof, failure: ProofFailure | None, now: float) -> None:
        proof.end(failure, now)
        self._stale.add(name)

    def reconsider(self, names: Iterable[str] | None = None) -> None:
        self._stale.update(self.evidence if names is None else names)

    def _is_proof_due(self, evidence: Evidence, now: float) -> bool:
        if evidence.registered_at is not None and all(csr.kind != SERVING for csr in evidence.csrs.values()):
            # Its serving CSR, if it makes one, is about to come, or is queued behind those that are coming.
            return now >= max(
                evidence.proof.retry_at, max(evidence.registered_at, self._serving_csr_seen_at) + _SERVING_CSR_DELAY
            )
        return now >= evidence.proof.retry_at

    def tick(self, now: float) -> None:
        """Time alone can make a proof due, or a silence long enough."""
        self._stale.update(
            self.awaiting_silence, (name for name in self._timed if self._is_proof_due(self.evidence[name], now))
        )

    def note(self, name: str, event: str, now: float) -> None:
        timeline, seconds = self._timelines[name], round(now - self.started, 1)
        if not timeline or timeline[-1]["event"] != event:
            if (
                timeline
                and seconds - timeline[-1]["seconds"] < _FLEETING
                and not timeline[-1]["event"].startswith(APPROVING)
            ):
                timeline.pop()
            timeline.append({"seconds": seconds, "event": printable(event)})
            del timeline[_TIMELINE_LENGTH // 2 : -_TIMELINE_LENGTH // 2]

    def advance(self, moment: Moment) -> Steps:
        steps = Steps()
        for name in self._stale:
            evidence = self.evidence[name]
            sorted_csrs = triage.sort(evidence, self.settings, self.reserved, moment)
            assessed = readiness.assess(evidence, sorted_csrs, self.settings, moment.now)
            self._judged[name] = (sorted_csrs, assessed)
            if not sorted_csrs.to_approve:
                self.note(name, assessed.awaiting or assessed.state, moment.now)
            steps.approvals += sorted_csrs.to_approve
            steps.depth_needed = max(steps.depth_needed, sorted_csrs.depth_needed)
            proof = evidence.proof
            if (
                assessed.needs_proof
                and evidence.node
                and not proof.is_running
                and self._is_proof_due(evidence, moment.now)
            ):
                proof.is_running = True
                steps.proofs.append((evidence.node, proof))
            for group, is_member in (
                (self.unfinished, assessed.obstacle is not None),
                (self.awaiting_silence, sorted_csrs.awaits_silence),
                (self._timed, assessed.needs_proof and not proof.is_running),
            ):
                (group.add if is_member else group.discard)(name)
        self._stale = set()
        return steps

    def awaits_first_proof(self) -> bool:
        proofs = (self.evidence[name].proof for name in self.unfinished)
        return any(proof.is_running and not proof.failure for proof in proofs)

    def would_approve(self, csr: Csr) -> bool:
        return csr in self._judged[csr.node][0].to_approve

    def progress(self) -> str:
        waiting = [
            f"{name}: {self._judged[name][1].awaiting}" for name in sorted(self.unfinished)[:3] if name in self._judged
        ]
        more = (
            [f"{len(self.unfinished) - len(waiting)} more"] if waiting and len(self.unfinished) > len(waiting) else []
        )
        return printable(
            "; ".join([f"{len(self.evidence) - len(self.unfinished)}/{len(self.evidence)} done", *waiting, *more])
        )

    def _with_near_misses(self, obstacle: Finding) -> Finding:
        name = obstacle.subject
        others = sorted({*self.other_requestors, *self.reserved.owners.node_names} - self.evidence.keys())
        near = [other for other in others if other.lower().partition(".")[0] == name.partition(".")[0]]
        near = near or difflib.get_close_matches(name, self.other_requestors, cutoff=0.8)
        if not near:
            return obstacle
        message = f"It has no Node or CSR under that name, but the cluster has seen {listed(near, 3)}."
        return replace(
            obstacle, message=message, fix="If that is this host, name it so (csr_approve_node_name in the role)."
        )

    def findings(self) -> list[Finding]:
        found, searches = [], itertools.count()
        for name in self.evidence:
            if name not in self._judged:
                continue
            sorted_csrs, assessed = self._judged[name]
            obstacle = assessed.obstacle
            if obstacle:
                is_searched = obstacle.code == Code.NO_CSR and next(searches) < _NEAR_MISS_SEARCHES
                found.append(self._with_near_misses(obstacle) if is_searched else obstacle)
            found += [one for one in sorted_csrs.strangers[:3] if not obstacle or one.message != obstacle.message]
        return found

    def left_pending(self) -> list[dict[str, str]]:
        return [
            {
                "name": printable(csr.name),
                "node": name,
                "code": str(refusal.code),
                "message": printable(f"It {refusal.reason}."),
            }
            for name in self.evidence
            if name in self._judged
            for csr, refusal in self._judged[name][0].left
        ]

    def nodes(self) -> dict[str, dict[str, Any]]:
        states = {name: self._judged[name][1].state if name in self._judged else "unknown" for name in self.evidence}
        return {
            name: {"done": state == readiness.DONE, "state": state, "approved": [], "timeline": self._timelines[name]}
            for name, state in states.items()
        }
