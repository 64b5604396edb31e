"""What has been seen of one node during the call. `now` is always the caller's monotonic clock."""

from __future__ import annotations

from dataclasses import dataclass, field

from .objects import CLIENT, DEFAULT_LEASE_SECONDS, Csr, Lease, Node
from .request import NamedNode

_STATUS_PERIOD = 10  # a kubelet corrects a wrong status within this many seconds
_FIRST_RETRY, _SLOWEST_RETRY = 0.05, 5.0


@dataclass(frozen=True)
class ProofFailure:
    message: str
    has_answered: bool = False
    """The kubelet took the connection, and the handshake failed."""


@dataclass
class Proof:
    """A serving proof counts only if nothing about the node has changed since it began."""

    has_passed: bool = False
    is_running: bool = False
    failure: ProofFailure | None = None
    retry_at: float = 0
    delay: float = _FIRST_RETRY

    def end(self, failure: ProofFailure | None, now: float) -> None:
        self.is_running, self.has_passed, self.failure = False, not failure, failure
        self.retry_at, self.delay = now + self.delay, min(self.delay * 2, _SLOWEST_RETRY)


@dataclass
class Evidence:
    named: NamedNode
    node: Node | None = None
    lease: Lease | None = None
    csrs: dict[str, Csr] = field(default_factory=dict)
    arrivals: dict[str, tuple[int, float]] = field(default_factory=dict)
    """Each CSR's resource version and our clock when it was first seen."""
    quiet_since: float = 0
    moved_at: float | None = None
    """When its pulse last moved during the call."""
    renewals: int = 0
    registered_at: float | None = None
    """When its Node was made, if that was during the call."""
    inherited_heartbeat: float | None = None
    """The status that a bootstrapping kubelet found, which says nothing about that kubelet."""
    proof: Proof = field(default_factory=Proof)

    @property
    def pulse(self) -> float | None:
        """Its Lease's renewal or, for kubelets without Leases, its heartbeat. Both are on the node's clock."""
        return self.lease.renewed if self.lease else self.node.heartbeat if self.node else None

    @property
    def lease_seconds(self) -> int:
        return self.lease.seconds if self.lease else DEFAULT_LEASE_SECONDS

    @property
    def has_pulse_after_since(self) -> bool:
        return self.pulse is not None and self.named.since is not None and self.pulse > self.named.since

    def forget_proof(self) -> None:
        self.proof = Proof(failure=self.proof.failure)

    def _note_pulse(self, now: float) -> None:
        if self.named.since is not None and not self.has_pulse_after_since:
            return
        if now - self.quiet_since > self.lease_seconds:
            self.forget_proof()  # after such a gap, this may be another kubelet
        self.moved_at = self.quiet_since = now
        self.renewals += 1

    def see_lease(self, lease: Lease | None, now: float, *, is_baseline: bool) -> None:
        before, self.lease = self.lease, lease
        if is_baseline:
            self.moved_at, self.quiet_since = None, now
        elif lease and lease.renewed and lease.renewed != (before and before.renewed):
            self._note_pulse(now)

    def see_node(self, node: Node | None, now: float, *, is_baseline: bool) -> None:
        before, self.node = self.node, node
        if node != before:
            self.forget_proof()
        if before and (not node or node.uid != before.uid):
            self.moved_at = None
        if node and (not before or node.uid != before.uid) and not is_baseline:
            self.registered_at = now
        if is_baseline:
            self.quiet_since = now
        elif node and not self.lease and node.heartbeat and node.heartbeat != (before and before.heartbeat):
            self._note_pulse(now)

    def see_csr(self, csr: Csr, now: float, *, is_baseline: bool) -> None:
        before = self.csrs.get(csr.uid)
        self.csrs[csr.uid] = csr
        self.arrivals.setdefault(csr.uid, (int(csr.version) if csr.version.isdigit() else 0, now))
        if before and before.state == csr.state:
            return
        self.forget_proof()
        newly_approved = csr.state in ("approved", "issued") and (
            before.state == "pending" if before else not is_baseline
        )
        if newly_approved and csr.kind == CLIENT and not csr.is_from_node:
            self._disown_old_kubelet(csr)

    def _disown_old_kubelet(self, csr: Csr) -> None:
        """A new kubelet is starting, so the old one's signs of life no longer count."""
        if not self.node or not self.node.heartbeat:
            return
        # Watches are not in step: the Node that this very CSR led to can be seen before its approval is.
        if self.registered_at is None or self.node.created < csr.created:
            self.moved_at, self.renewals, self.inherited_heartbeat = None, 0, self.node.heartbeat

    def forget_csr(self, uid: str) -> None:
        self.csrs.pop(uid, None)
        self.arrivals.pop(uid, None)

    def newest_first(self, kind: str) -> list[Csr]:
        """Creation times are whole seconds, so resource versions break ties."""
        of_kind = [csr for csr in self.csrs.values() if csr.kind == kind]
        return sorted(of_kind, key=lambda csr: (csr.created, self.arrivals[csr.uid][0]), reverse=True)

    def is_beating(self, now: float) -> bool:
        return self.moved_at is not None and now - self.moved_at <= self.lease_seconds

    def may_be_alive(self, now: float) -> bool:
        """Alive, if a live serving proof also holds."""
        is_recent = now - self.quiet_since <= self.lease_seconds
        return self.has_pulse_after_since and is_recent and self.inherited_heartbeat is None

    def is_silent(self, now: float, answering_since: float | None) -> bool:
        if self.named.since is not None and not self.has_pulse_after_since:
            return True
        return answering_since is not None and now - max(self.quiet_since, answering_since) > self.lease_seconds

    def is_status_current(self) -> bool:
        heartbeat, since = self.node.heartbeat if self.node else None, self.named.since
        if heartbeat is None or (heartbeat == self.inherited_heartbeat and self.renewals < 2):
            return False
        if since is None or heartbeat >= since:
            return True
        # Heartbeats are cut to whole seconds. One from the second of `since` stands once a kubelet has let it stand.
        return heartbeat == int(since) and (self.pulse or 0) >= since + _STATUS_PERIOD
