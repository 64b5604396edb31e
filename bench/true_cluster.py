"""The preflight, the full recovery and the rotation, on three masters and a worker made by kubeadm."""

from __future__ import annotations

import re
import statistics
import time
from collections import Counter

from bench import timing
from lab import ageing, plays
from lab.pods import workloads
from lab.pods.cluster import PodsCluster
from lab.site import PKI


def _preflight(cluster: PodsCluster) -> None:
    master, inventory = cluster["m1"], plays.inventory(cluster)
    paths = [f"{PKI}/{path.relative_to(master.path(PKI))}" for path in master.path(PKI).rglob("*.crt")]
    loop = timing.one_task(
        cluster.folder, "m1", {"community.crypto.x509_certificate_info": {"path": "{{ item }}"}, "loop": paths}
    )
    alone = {"cert_preflight_control_plane": ["m1"]}
    rounds = [
        (timing.playbook(loop, inventory), timing.playbook("kubetrust.pki.preflight", inventory, "--limit=m1", **alone))
        for _ in range(3)
    ]
    theirs, ours = (statistics.median(one.seconds for one in column) for column in zip(*rounds))
    print(
        f"one master: x509_certificate_info on {len(paths)} files {theirs:.1f} s, the preflight {ours:.1f} s (target: less)",
        flush=True,
    )


def _recovery(cluster: PodsCluster) -> None:
    for host in cluster.joined:
        ageing.age(host, *ageing.leaves_below(host.folder), master=cluster["m1"])
        host.reboot()
    timed = timing.playbook("kubetrust.pki.repair", plays.inventory(cluster), cert_repair_actions="all")
    cluster.fetch_admin_kubeconfig()
    print(
        f"full recovery: {timed.seconds:.0f} s (target 180); pods then run on {workloads.nodes_that_run_pods(cluster)}",
        flush=True,
    )


def _rotation(cluster: PodsCluster) -> None:
    inventory = plays.inventory(cluster)
    wanted = {
        "cert_rotate_id": "bench",
        "cert_rotate_authorities": "cluster,front_proxy,etcd,service_account",
        "cert_rotate_restart_pods": True,
    }
    runs, calls = [], []
    for phase in ("switch", "retire"):
        cluster.fetch_admin_kubeconfig()  # as an operator hands it out again
        with workloads.outside_client(cluster) as made:
            runs.append(timing.playbook("kubetrust.pki.rotate", inventory, cert_rotate_until=phase, **wanted))
        calls.append(made)
    lines = re.findall(r"^\[\w+\] \w+: restart (.*)", "".join(one.output for one in runs), re.MULTILINE)
    print(f"rotation of all four: {' + '.join(f'{one.seconds:.0f}' for one in runs)} s (target 1,200)")
    print(f"  restarts: {dict(Counter(name for line in lines for name in line.split(', ')))}")
    print(
        f"  refused calls: {sum(len(one.refusals) for one in calls)}; longest gap: {max(one.longest_gap for one in calls):.1f} s (target 15)"
    )


def true_cluster() -> None:
    began = time.time()
    with PodsCluster("bench") as cluster:
        cluster.install()
        print(f"the lab: up in {time.time() - began:.0f} s (target 80)", flush=True)
        for measure in (_preflight, _recovery, _rotation):
            measure(cluster)
