"""The roles' own cost, with Ansible's start-up included."""

from __future__ import annotations

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from ansible_collections.kubetrust.pki.plugins.filter.pki import pki_drift

from bench.approval import ROUNDS, fast_cluster
from lab import BUILD, LabError, plays
from lab.cluster import Cluster
from lab.modules import ModuleRun
from lab.simulated import Kubelets
from lab.site import PKI


def _time(playbook: str | Path, inventory: Path, *arguments: str, pipelining: bool = True, **variables: Any) -> float:
    began, env = (
        time.time(),
        {"ANSIBLE_COLLECTIONS_PATH": f"{plays.COLLECTIONS}:{BUILD}/baseline", "ANSIBLE_PIPELINING": str(pipelining)},
    )
    play = plays.start_playbook(playbook, inventory, *arguments, variables=variables, env=env)
    output = play.communicate(timeout=1800)[0]
    if play.returncode:
        raise LabError(output[-3000:])
    return time.time() - began


def preflight() -> None:
    with Cluster("bench", masters=1, workers=1) as cluster:
        master, inventory = cluster["m1"], plays.inventory(cluster)
        paths = [f"{PKI}/{path.relative_to(master.path(PKI))}" for path in master.path(PKI).rglob("*.crt")]
        task = {"community.crypto.x509_certificate_info": {"path": "{{ item }}"}, "loop": paths}
        loop = cluster.folder / "loop.yml"
        loop.write_text(json.dumps([{"hosts": "m1", "gather_facts": False, "tasks": [task]}]))
        for pipelining in (False, True):
            runs = ((str(loop),), ("kubetrust.pki.preflight", "--limit=m1"))
            rounds = [
                [_time(run[0], inventory, *run[1:], pipelining=pipelining) for run in runs] for _ in range(5 * ROUNDS)
            ]
            theirs, ours = (statistics.median(column) for column in zip(*rounds))
            print(
                f"one master, pipelining {'on' if pipelining else 'off'}: x509_certificate_info on {len(paths)} files {theirs:.2f} s,",
                end=" ",
            )
            print(f"preflight {ours:.2f} s, ratio {ours / theirs:.2f} (target 0.5)")

        cluster.start_kubelet("w1")
        ModuleRun("csr_approve_wait", {"kubeconfig": cluster.admin_kubeconfig, "nodes": ["w1"]}).result()
        master_info, worker_info = (
            ModuleRun("cluster_pki_info", {}, host=host).result() for host in cluster.hosts.values()
        )
    for size in (500, 1000, 2000):
        hosts = json.loads(
            json.dumps({f"m{n}": master_info for n in range(3)} | {f"w{n}": worker_info for n in range(size - 3)})
        )
        began = time.time()
        pki_drift(hosts)
        print(f"pki_drift, {size} hosts: {time.time() - began:.2f} s (target 2 for 1,000)")


def role() -> None:
    with fast_cluster() as cluster:
        for size in (125, 250, 500):
            cluster.forget_nodes()
            with Kubelets(cluster, [f"n{number}" for number in range(size)], lease_seconds=40) as kubelets:
                hosts = {
                    name: {
                        "csr_approve_node_name": name,
                        "csr_approve_addresses": [address],
                        "csr_approve_since": int(time.time()) - 1,
                    }
                    for name, address in kubelets.addresses.items()
                }
                shared = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
                inventory = cluster.folder / "fleet.json"
                inventory.write_text(json.dumps({"all": {"hosts": hosts, "vars": shared}}))
                kubelets.start()
                seconds = _time("kubetrust.pki.approve", inventory, csr_approve_kubeconfig=cluster.admin_kubeconfig)
            print(f"csr_approve, {size} hosts: {seconds:.1f} s, {1000 * seconds / size:.0f} ms a host")
