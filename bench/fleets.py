"""The roles on many hosts, beside a play of one ping task on the same hosts."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import timing
from bench.approval import fast_cluster
from lab import plays
from lab.cluster import Cluster
from lab.modules import ModuleRun
from lab.simulated import Kubelets
from lab.trees import Trees

SIZES = [int(size) for size in os.environ.get("HOSTS", "100,1000").split(",")]
_LOCAL = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable, "ansible_become": False}


def _beside_ping(
    what: str, target: float, folder: Path, inventory: dict[str, Any], name: str, **variables: Any
) -> None:
    (path := folder / "fleet.json").write_text(json.dumps(inventory))
    ping, size = timing.one_task(folder, "workers", {"ping": None}), len(inventory["workers"]["hosts"])
    pings, ours = zip(
        *(
            (timing.playbook(ping, path).seconds, timing.playbook(name, path, target="workers", **variables))
            for _round in range(5 if size <= 100 else 1)
        )
    )
    times, peak = timing.compared([one.seconds for one in ours], pings), max(one.mebibytes for one in ours)
    print(f"{what}, {size} hosts: {times} (target {target}); {peak:.0f} MiB", flush=True)


def approve_role() -> None:
    with fast_cluster() as cluster:
        for size in SIZES:
            cluster.forget_nodes()
            with Kubelets(
                cluster, [f"n{number}" for number in range(size)], lease_seconds=max(40, size // 5)
            ) as kubelets:
                since = int(time.time()) - 1
                kubelets.start()
                ModuleRun(
                    "csr_approve_wait", {"kubeconfig": cluster.admin_kubeconfig, "nodes": list(kubelets.addresses)}
                ).result(600)
                hosts = {
                    name: {
                        "csr_approve_node_name": name,
                        "csr_approve_addresses": [address],
                        "csr_approve_since": since,
                    }
                    for name, address in kubelets.addresses.items()
                }
                inventory = {"workers": {"hosts": hosts, "vars": _LOCAL}}
                _beside_ping(
                    "csr_approve",
                    1.3,
                    cluster.folder,
                    inventory,
                    "kubetrust.pki.approve",
                    csr_approve_kubeconfig=cluster.admin_kubeconfig,
                )


def preflight_on_copies() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = Trees(Path(folder), ["m1", "m2", "m3", *(f"w{number}" for number in range(max(SIZES)))])
        roots = [(host, {"cert_preflight_root": f"{folder}/{host}"}) for host in site.hosts]
        for size in SIZES:
            groups = {
                "all": {"vars": _LOCAL},
                "control_plane": {"hosts": dict(roots[:3])},
                "workers": {"hosts": dict(roots[3 : 3 + size])},
            }
            _beside_ping("cert_preflight on copied trees", 1.5, Path(folder), groups, "kubetrust.pki.preflight")


def preflight_live() -> None:
    """Every worker of the inventory is the lab's one real worker."""
    with Cluster("bench", workers=1) as cluster:
        cluster.start_kubelet("w1")
        ModuleRun("csr_approve_wait", {"kubeconfig": cluster.admin_kubeconfig, "nodes": ["w1"]}).result()
        groups = json.loads(plays.inventory(cluster).read_text())
        for size in SIZES:
            workers = {
                "hosts": dict.fromkeys(f"w{number}" for number in range(size)),
                "vars": groups["workers"]["hosts"]["w1"],
            }
            _beside_ping(
                "cert_preflight with live checks",
                2.5,
                cluster.folder,
                groups | {"workers": workers},
                "kubetrust.pki.preflight",
            )
