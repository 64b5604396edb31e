"""One call: threads talk to the cluster, and this loop alone changes what is known and decides."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..._codes import Code
from ..._findings import ERROR, UNCHECKED, Finding, Problem, error, printable
from ..._io.api import Api
from ..._io.threads import Workers
from ..rules import objects
from ..rules.evidence import Proof, ProofFailure
from ..rules.fleet import APPROVING, Fleet, Steps
from ..rules.objects import Csr, Node, Raw
from ..rules.request import NamedNode, Settings
from ..rules.reserved import EVERYTHING, NOTHING, PRIMARY_ADDRESSES, ApiAddresses
from ..rules.triage import Moment, is_rebootstrap
from .cluster import LEASES, NODES, Cluster
from .follower import Follower
from .refresh import Refresh
from .writer import ApprovalWriter

T = TypeVar("T")
_FEW_NODES = 4  # up to this many get watches of their own, sparing the read of every Node
_WRITERS, _PROVERS = 8, 16
_TICK = 0.05
_CROWD = 20
_FULL_REVIEW = 5.0
_PULSE_POLL, _LONGEST_PULSE_GAP = 1.0, 4.0
_NAMES_AFTER = 1.0


class Call:
    def __init__(
        self, api: Api, named: Mapping[str, NamedNode], settings: Settings, *, timeout: float, check_mode: bool = False
    ) -> None:
        self._cluster, self._check_mode = Cluster(api), check_mode
        self._fleet = Fleet(named, settings, time.monotonic())
        # Even with no time to wait, there must be time to look.
        self._look_until = self._fleet.started + max(timeout, api.timeout)
        self._deadline = self._fleet.started + timeout
        if check_mode:
            self._look_until = self._deadline = min(self._look_until, self._fleet.started + 6 * api.timeout)
        self._approvals = ApprovalWriter(self._cluster)
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._background, self._writers, self._provers = (
            Workers(2 * _FEW_NODES + 8),
            Workers(_WRITERS),
            Workers(_PROVERS),
        )
        self._followers: list[Follower] = []
        self._requests: dict[str, tuple[str, objects.SigningRequest | None]] = {}
        self._findings: list[Finding] = []
        self._proof = settings.serving_proof
        self._is_prepared = self._has_judged = self._is_polling = False
        self._depth_asked = NOTHING
        self._writing: set[tuple[str, str]] = set()
        self._written: dict[tuple[str, str], Csr] = {}
        self._answered: tuple[float, float] | None = None
        """The first and last of an unbroken run of answers."""
        self._refresh = Refresh(api, self._followers)

    def _start(self, workers: Workers, job: Callable[[], T], then: Callable[[T], object] = lambda _value: None) -> None:
        """`then` runs in the loop, and so does the raising of anything that the job raised."""
        workers.submit(job).add_done_callback(lambda future: self._inbox.put(lambda: then(future.result())))

    def _parse_csr(self, raw: Raw) -> tuple[tuple[str, str], Csr] | None:
        uid = raw["metadata"]["uid"]
        node, known = self._requests.get(uid) or (objects.claimed_node(raw), None)
        if node is not None and node in self._fleet.evidence:
            csr = objects.parse_csr(raw, node, known)
            self._requests[uid] = (node, csr.request)
            return (node, uid), csr
        if node and node not in self._fleet.other_requestors:
            self._inbox.put(partial(self._fleet.other_requestors.add, node))
        return None

    def _parse_lease(self, raw: Raw) -> tuple[str, objects.Lease] | None:
        name = raw["metadata"]["name"]
        return (name, objects.parse_lease(raw)) if name in self._fleet.evidence else None

    def _see_csr(self, key: tuple[str, str], csr: Csr | None, now: float, *, is_baseline: bool) -> None:
        if csr:
            self._approvals.see(csr)
            self._fleet.see_csr(csr, now, is_baseline=is_baseline)
        else:
            self._fleet.forget_csr(*key)

    def _follow(self, path: str, query: dict[str, str], parse: Any, see: Callable[..., None]) -> None:
        def report(key: object, value: object, is_baseline: bool) -> None:
            self._inbox.put(partial(see, key, value, time.monotonic(), is_baseline=is_baseline))

        wake = partial(self._inbox.put, lambda: None)
        follower = Follower(
            self._cluster, path, query, parse=parse, report=report, wake=wake, is_optional=path == LEASES
        )
        self._followers.append(follower)
        self._start(self._background, follower.run)

    def _begin(self, _discovered: None) -> None:
        fleet = self._fleet
        is_few = len(fleet.evidence) <= _FEW_NODES
        self._follow(self._cluster.csrs, {}, self._parse_csr, self._see_csr)
        for query in [{"fieldSelector": f"metadata.name={name}"} for name in fleet.evidence] if is_few else [{}]:
            self._follow(NODES, query, lambda raw: (raw["metadata"]["name"], objects.parse_node(raw)), fleet.see_node)
            self._follow(LEASES, query, self._parse_lease, fleet.see_lease)
        if not is_few:
            self._depth_asked = fleet.reserved.owners.depth = EVERYTHING
        self._start(self._background, self._survey, self._prepare)

    def _survey(self) -> tuple[ApiAddresses, list[Finding]]:
        surveyed = self._cluster.api_addresses()
        if self._proof == "auto":  # asked last, when a server that was starting has loaded its roles
            self._proof = "proxy" if self._cluster.may_proxy() else "direct"
        return surveyed

    def _prepare(self, surveyed: tuple[ApiAddresses, list[Finding]]) -> None:
        self._fleet.reserved = replace(self._fleet.reserved, api=surveyed[0])
        self._findings += surveyed[1]
        self._is_prepared = True

    def _read_other_nodes(self, depth: int) -> None:
        if depth > self._depth_asked and self._depth_asked == self._fleet.reserved.owners.depth:
            self._depth_asked = depth
            self._start(
                self._background,
                partial(self._cluster.node_addresses, depth),
                lambda found: self._fleet.see_other_nodes(found, depth),
            )

    def _approve(self, csr: Csr) -> None:
        key, evidence = (csr.uid, csr.version), self._fleet.evidence[csr.node]
        if key in self._writing or key in self._written:
            return
        if self._check_mode:
            self._written[key] = replace(csr, raw=None)
            return
        must_be_silent = is_rebootstrap(csr, evidence) and self._fleet.settings.rebootstrap == "when_silent"
        pulse, judged_at = evidence.pulse, time.monotonic()
        is_silent_by_since = evidence.is_silent(judged_at, None)

        def write() -> bool:
            if not self._fleet.would_approve(csr):  # a retry, after which the watch has brought news
                return False
            if must_be_silent:
                lease, node = self._cluster.pulse(csr.node)  # a watch may be lagging or dead
                is_unchanged = (lease.renewed if lease else node and node.heartbeat) == pulse
                if not is_unchanged or not (is_silent_by_since or self._cluster.last_failure_at < judged_at):
                    self._cluster.stopped.wait(_PULSE_POLL)
                    return False
            self._approvals.write(csr)
            return True

        def finish(is_written: bool) -> None:
            self._writing.discard(key)
            if is_written:
                self._written[key] = replace(csr, raw=None)
            self._fleet.reconsider([csr.node])

        self._writing.add(key)
        self._fleet.note(csr.node, f"{APPROVING} {csr.kind} CSR {csr.name}", judged_at)
        self._start(self._writers, partial(self._cluster.persist, write), finish)

    def _prove(self, node: Node, proof: Proof) -> None:
        def attempt() -> ProofFailure | None:
            if self._fleet.evidence[node.name].proof is not proof:
                return ProofFailure("overtaken")
            return (self._cluster.prove_by_proxy if self._proof == "proxy" else self._cluster.prove_directly)(node)

        self._start(
            self._provers, attempt, lambda failure: self._fleet.end_proof(node.name, proof, failure, time.monotonic())
        )

    def _answering_since(self, now: float) -> float | None:
        """A Lease's silence means something only while its kubelet could have renewed it."""
        if not self._answered or now - self._answered[1] > _LONGEST_PULSE_GAP:
            return None
        return max(self._answered[0], self._cluster.last_failure_at)

    def _poll_pulse(self, node: str) -> None:
        def ask() -> None:
            self._cluster.pulse(node)
            self._inbox.put(answered)
            self._cluster.stopped.wait(_PULSE_POLL)

        def answered() -> None:
            now = time.monotonic()
            self._answered = (self._answering_since(now) or now, now)

        self._is_polling = True
        self._start(self._background, ask, lambda _none: setattr(self, "_is_polling", False))

    def _take(self, steps: Steps, now: float) -> None:
        for csr in steps.approvals:
            self._approve(csr)
        # For near misses, and so that a serving CSR need not wait for it.
        wants_names = self._fleet.unfinished and (self._check_mode or now - self._fleet.started > _NAMES_AFTER)
        self._read_other_nodes(max(steps.depth_needed, PRIMARY_ADDRESSES if wants_names else NOTHING))
        if self._check_mode:
            return
        for node, proof in steps.proofs:
            self._prove(node, proof)
        if self._fleet.awaiting_silence and not self._is_polling:
            self._poll_pulse(next(iter(self._fleet.awaiting_silence)))

    def _is_confirmed(self, now: float) -> bool:
        """Success rests on watches opened after the last evidence, never on ones that may have died silently."""
        if self._fleet.unfinished or self._writing:
            self._refresh.cancel()
            return False
        return self._refresh.advance(now) and self._inbox.empty()

    def _drain_inbox(self) -> None:
        with suppress(queue.Empty):
            self._inbox.get(timeout=_TICK)()
            if len(self._fleet.unfinished) > _CROWD:
                time.sleep(_TICK)  # judging events in batches costs far less than waking for each
            for _item in range(self._inbox.qsize()):
                self._inbox.get_nowait()()

    def _judge(self, now: float) -> None:
        self._fleet.tick(now)
        moment = Moment(now, self._cluster.api.server_time(), self._answering_since(now))
        self._take(self._fleet.advance(moment), now)
        self._has_judged = True

    def _loop(self, on_turn: Callable[[], None]) -> bool:
        """Whether it ended before the deadline."""
        reviewed_at = time.monotonic()
        self._start(self._background, self._cluster.discover, self._begin)
        while True:
            has_listed = self._is_prepared and all(follower.has_listed for follower in self._followers)
            self._drain_inbox()
            now = time.monotonic()
            if has_listed:
                if now - reviewed_at > _FULL_REVIEW:
                    self._fleet.reconsider()
                    reviewed_at = now
                self._judge(now)
            is_busy = not has_listed or self._depth_asked > self._fleet.reserved.owners.depth or bool(self._writing)
            if not is_busy and (self._check_mode or self._is_confirmed(now)):
                return True
            is_closing = has_listed and not self._fleet.unfinished
            if now >= (self._look_until if is_busy else self._deadline + is_closing):
                return False
            on_turn()

    def _look_again(self) -> bool:
        """Past the deadline: whether fresh watches bear out the verdicts. A dead connection is no node's fault."""
        if not self._has_judged or not self._fleet.unfinished:
            return False
        self._refresh.cancel()
        until, is_fresh = time.monotonic() + self._cluster.api.timeout, False
        while not self._cluster.failing and (now := time.monotonic()) < until:
            had_unfinished = bool(self._fleet.unfinished)
            self._judge(now)
            if self._fleet.unfinished:
                is_fresh = self._refresh.advance(now)
                if is_fresh and not self._fleet.awaits_first_proof():
                    return True
            elif had_unfinished:
                self._refresh.cancel()  # success at the last moment needs a refresh of its own
                is_fresh = False
            elif self._is_confirmed(now):
                return True
            self._drain_inbox()
        return is_fresh and not self._cluster.failing

    def progress(self) -> str:
        failure = next(iter(list(self._cluster.failing.values())), None)
        return self._fleet.progress() + (f"; waiting for the API ({failure.finding.code})" if failure else "")

    def _outage(self) -> list[Finding]:
        failure = next(iter(list(self._cluster.failing.values())), None)
        if failure:
            return [failure.finding]
        message = "The API did not answer in time, so the nodes' state could not be confirmed."
        return [
            error(
                Code.TIMEOUT,
                self._cluster.api.route.endpoint.url,
                message,
                "Check the API servers and their load balancer.",
            )
        ]

    def run(self, on_turn: Callable[[], None] = lambda: None) -> tuple[dict[str, Any], list[Finding]]:
        try:
            trouble = [] if self._loop(on_turn) or self._look_again() else self._outage()
        except Problem as failure:
            trouble = [failure.finding]
        finally:
            self._cluster.stopped.set()
        about_nodes, nodes = self._fleet.findings(), self._fleet.nodes()
        if self._check_mode:
            about_nodes = [
                replace(one, severity=UNCHECKED, message=f"Check mode does not wait. So far: {one.message}")
                if one.severity == ERROR
                else one
                for one in about_nodes
            ]
        if trouble and not self._fleet.unfinished:
            nodes = {name: {**node, "done": False, "state": "unknown"} for name, node in nodes.items()}
        approved = list(self._written.values()) if self._check_mode else self._approvals.approved
        for csr in approved:
            nodes[csr.node]["approved"].append({"name": printable(csr.name), "kind": csr.kind})
        result = {
            "changed": bool(approved) or self._approvals.has_changed,
            "approved": [printable(csr.name) for csr in approved],
            "left_pending": self._fleet.left_pending(),
            "nodes": nodes,
            "serving_proof": self._proof,
            "elapsed": round(time.monotonic() - self._fleet.started, 2),
        }
        return result, [*trouble, *about_nodes, *self._findings, *self._approvals.findings()]
