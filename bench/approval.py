"""Simulated kubelets against a real API server and signer. Each clock starts when the kubelets do."""

from __future__ import annotations

import contextlib
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench import timing
from lab import LabError, pki, plays
from lab.cluster import Cluster
from lab.host import wait_for
from lab.interposer import Interposer
from lab.modules import ModuleRun
from lab.simulated import BOOTSTRAPPER, Kubelets, pending_csr
from lab.site import ENDPOINT

ROUNDS = 9
_SETTLE = 10  # the node controller writes an event for each Node that went, which would burden the next round


@contextlib.contextmanager
def fast_cluster() -> Iterator[Cluster]:
    with Cluster("bench", workers=0) as cluster:
        cluster.signer.systemctl("stop", "kube-controller-manager")
        # The grace period is for the slowed Leases of the largest fleets.
        cluster.start_signer("--kube-api-qps=2000", "--kube-api-burst=2000", "--node-monitor-grace-period=1h")
        _module(cluster, 1)  # waits out the signer's start
        yield cluster


def _fleet(cluster: Cluster, size: int) -> Kubelets:
    cluster.forget_nodes()
    time.sleep(_SETTLE)
    # Past 500 nodes, renewals are held to the 50 a second of 500 stock kubelets.
    return Kubelets(cluster, [f"n{number}" for number in range(size)], lease_seconds=max(40, 40 * size // 500))


def _start(cluster: Cluster, nodes: list[str], kubeconfig: Path | None = None) -> ModuleRun:
    options = {"kubeconfig": kubeconfig or cluster.admin_kubeconfig, "nodes": nodes, "wait_timeout": 900}
    return ModuleRun("csr_approve_wait", options | {"progress_file": cluster.folder / "progress"})


def _module(cluster: Cluster, size: int) -> dict[str, float]:
    with _fleet(cluster, size) as kubelets:
        run, peak = _start(cluster, list(kubelets.addresses)), 0
        time.sleep(2)
        began, used = time.time(), os.times()
        kubelets.start()
        while run.is_running:
            with contextlib.suppress(OSError, IndexError):
                peak = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{run.process.pid}/status").read_text())[0])
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.process.wait(0.2)
        ended, result, now_used = time.time(), run.result(), os.times()
    if result["failed"] or len(result["approved"]) != 2 * size:
        raise LabError(result.get("msg", "it did not approve every CSR"))
    return {
        "seconds": ended - began,
        "processor_seconds": now_used.children_user
        + now_used.children_system
        - used.children_user
        - used.children_system,
        "mebibytes": peak / 1024,
        "after_evidence": ended - max(kubelets.serving.values()),
    }


def _floor(cluster: Cluster, size: int, *more: str) -> float:
    with _fleet(cluster, size) as kubelets:
        floor = subprocess.Popen(
            [sys.executable, "-m", "bench.floor", cluster.admin_kubeconfig, ENDPOINT, str(size), *more]
        )
        time.sleep(2)
        began = time.time()
        kubelets.start()
        floor.wait(900)
        return time.time() - began


def _kubectl_loop(cluster: Cluster, size: int) -> float:
    with _fleet(cluster, size) as kubelets:
        began = time.time()
        kubelets.start()
        while len(kubelets.serving) < size and time.time() < began + 900:
            if pending := [name for name, state in cluster.csr_states().items() if state == "Pending"]:
                cluster.kubectl("certificate", "approve", *pending)
        return time.time() - began


def fleet() -> None:
    with fast_cluster() as cluster:
        floors, proving, ours = zip(
            *((_floor(cluster, 500), _floor(cluster, 500, "proofs"), _module(cluster, 500)) for _ in range(ROUNDS))
        )
        print(f"500 nodes: {timing.compared([one['seconds'] for one in ours], floors)} (target 1.10)")
        print(f"  the floor with proofs: {timing.compared(proving, floors)}")
        print(
            f"  returned at most {max(one['after_evidence'] for one in ours):.2f} s after the last certificate (target 1)"
        )
        print(
            f"50 nodes: kubectl loop {_kubectl_loop(cluster, 50):.1f} s, csr_approve_wait {_module(cluster, 50)['seconds']:.1f} s"
        )


def _as_task(cluster: Cluster, size: int) -> float:
    """A play of that one task, less a play of one ping. The kubelets start when a ping would have ended."""
    inventory = plays.inventory(cluster)
    with _fleet(cluster, size) as kubelets:
        start_up = timing.playbook(timing.one_task(cluster.folder, "localhost", {"ping": None}), inventory).seconds
        options = {"kubeconfig": str(cluster.admin_kubeconfig), "nodes": list(kubelets.addresses)}
        task = timing.one_task(cluster.folder, "localhost", {"kubetrust.pki.csr_approve_wait": options})
        threading.Timer(start_up, kubelets.start).start()
        return timing.playbook(task, inventory).seconds - start_up


def whole_task() -> None:
    with fast_cluster() as cluster:
        floors, ours = zip(*((_floor(cluster, 300), _as_task(cluster, 300)) for _ in range(ROUNDS)))
        print(f"300 nodes as a whole task: {timing.compared(ours, floors)} (target 1.25)")


def largest() -> None:
    with fast_cluster() as cluster:
        for size in (500, 2000, 5000):
            floor, one = _floor(cluster, size), _module(cluster, size)
            print(
                f"{size} nodes: {one['seconds']:.1f} s, {1000 * one['seconds'] / size:.1f} ms a node (floor {1000 * floor / size:.1f}), "
                f"{1000 * one['processor_seconds'] / size:.1f} ms of processor a node, {one['mebibytes']:.0f} MiB (target 300)"
            )


def _whole_call(cluster: Cluster, name: str) -> tuple[float, float]:
    with Kubelets(cluster, [name], lease_seconds=40) as kubelets:
        kubelets.start()
        result: dict[str, Any] = _start(cluster, [name]).result()
        after = time.time() - max(kubelets.serving.values())
    cluster.api.call("DELETE", f"/api/v1/nodes/{name}")
    return result["elapsed"], after


def one_node() -> None:
    with fast_cluster() as cluster:
        cluster.forget_nodes()
        alone = [_whole_call(cluster, f"alone{n}") for n in range(5)]
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    lambda n: pending_csr(cluster, pki.csr_object(f"other{n}", "client"), BOOTSTRAPPER), range(2000)
                )
            )
        crowded = [_whole_call(cluster, f"crowded{n}") for n in range(5)]
        quiet, busy = (statistics.median(one[0] for one in calls) for calls in (alone, crowded))
        print(f"one node: {quiet:.2f} s; beside 2,000 pending CSRs {busy:.2f} s, {busy - quiet:.2f} s more (target 1)")
        print(
            f"  returned at most {max(one[1] for one in alone + crowded):.2f} s after the last certificate (target 1)"
        )
        with Interposer(cluster) as between:
            run = _start(cluster, ["absent"], between.kubeconfig)
            wait_for(lambda: any("as=Table" in request[3] for request in between.requests), "the first look")
            before = len(between.requests)
            time.sleep(60)
            run.process.kill()
            print(f"an idle minute: {len(between.requests) - before} requests")
