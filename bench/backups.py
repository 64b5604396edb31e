"""A backup beside `etcdctl snapshot save` piped through age, and the restore of a single node onto a new disk."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bench import timing
from lab import LabError, pki, plays
from lab.archives import Identity
from lab.fast_api import FastApi
from lab.pods import workloads
from lab.pods.cluster import PodsCluster
from lab.site import PKI

_MEBIBYTES = [int(size) for size in os.environ.get("DATABASES", "100 1024").split()]
_ROUNDS = 3
_SECRET_BYTES = 2**19
_SECRETS = "/api/v1/namespaces/default/secrets"


def _grow_database(cluster: PodsCluster, mebibytes: int) -> None:
    api = FastApi(cluster.admin_kubeconfig, cluster.endpoint)
    present = cluster["m1"].path("/var/lib/etcd/member/snap/db").stat().st_size

    def add_secret(_number: int) -> None:
        value = pki.b64(os.urandom(_SECRET_BYTES // 2).hex())
        api.call("POST", _SECRETS, {"metadata": {"generateName": "bulk-"}, "data": {"value": value}})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add_secret, range((mebibytes * 2**20 - present) // _SECRET_BYTES)))


@contextmanager
def _peaks_of_modules(cluster: PodsCluster) -> Iterator[list[int]]:
    """Collects, in kB, the most that a module or one of its programs has held."""
    peaks = [0]
    stop = threading.Event()

    def sample() -> None:
        command = ["pgrep", "--full", f"^{cluster.host_python}$"]
        while not stop.wait(0.5):
            pids = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
            peaks.extend(timing.peak_of(int(pid)) for pid in pids)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(sample)
        try:
            yield peaks
        finally:
            stop.set()


def _seconds_by_hand(cluster: PodsCluster, identity: Identity) -> float:
    """etcdctl cannot write a snapshot to a pipe, so age reads its file."""
    pair = f"{PKI}/etcd/healthcheck-client"
    save = f"etcdctl --cacert={PKI}/etcd/ca.crt --cert={pair}.crt --key={pair}.key snapshot save /root/snapshot.db"
    seal = f"age --recipient={identity.recipient} </root/snapshot.db >/root/snapshot.db.age"
    began = time.time()
    cluster["m1"].run("sh", "-ec", f"{save}; {seal}")
    seconds = time.time() - began
    cluster["m1"].run("rm", "/root/snapshot.db", "/root/snapshot.db.age")
    return seconds


def _measure_backup(cluster: PodsCluster, identity: Identity, folder: Path) -> Path:
    variables = {"cert_backup_dir": folder, "cert_backup_recipients": identity.recipient, "cert_backup_keep": 1}
    inventory = plays.inventory(cluster)
    backups, by_hand, preflights = [], [], []
    host_peak = 0
    for _round in range(_ROUNDS):
        by_hand.append(_seconds_by_hand(cluster, identity))
        preflights.append(timing.playbook("kubetrust.pki.preflight", inventory).seconds)
        with _peaks_of_modules(cluster) as peaks:
            backups.append(
                timing.playbook("kubetrust.pki.backup", inventory, collections=plays.COLLECTIONS, **variables)
            )
        host_peak = max(host_peak, *peaks)
    (archive,) = folder.iterdir()
    allowed = [1.5 * seconds + preflight for seconds, preflight in zip(by_hand, preflights)]
    seconds = [backup.seconds for backup in backups]
    print(f"backup of {archive.stat().st_size / 2**20:.0f} MiB: {timing.compared(seconds, allowed)} (target 1)")
    print(f"  etcdctl and age took {min(by_hand):.1f} to {max(by_hand):.1f} s")
    controller_peak = max(backup.mebibytes for backup in backups)
    print(
        f"  {host_peak / 1024:.0f} MiB on the host and {controller_peak:.0f} on the controller (target 150)", flush=True
    )
    return archive


def _measure_restore(cluster: PodsCluster, identity: Identity, archive: Path) -> None:
    cluster.replace_disk(cluster["m1"])
    variables = {"cert_restore_file": archive, "cert_restore_identity": identity.file, "cert_restore_etcd": True}
    timed = timing.playbook(
        "kubetrust.pki.restore", plays.inventory(cluster), collections=plays.COLLECTIONS, **variables
    )
    if workloads.nodes_that_run_pods(cluster) != ["m1"]:
        raise LabError("the restored node runs no pod")
    print(f"  restore onto a new disk: {timed.seconds:.0f} s (target 180), in {timed.mebibytes:.0f} MiB", flush=True)


def backups() -> None:
    with PodsCluster("bench", masters=1, workers=0) as cluster:
        cluster.install()
        identity = Identity(cluster.folder / "identity")
        for mebibytes in _MEBIBYTES:
            _grow_database(cluster, mebibytes)
            archive = _measure_backup(cluster, identity, cluster.folder / "archives")
            _measure_restore(cluster, identity, archive)
