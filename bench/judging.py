"""The controller's work for a fleet: from the hosts' results to the report. Each size runs in a process of its own."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.kubetrust.pki.plugins.module_utils._collect.host import Scope, collect
from ansible_collections.kubetrust.pki.plugins.module_utils._model import codec
from ansible_collections.kubetrust.pki.plugins.plugin_utils import _clusters
from ansible_collections.kubetrust.pki.plugins.plugin_utils._reports import overview, report

from lab import plays
from lab.trees import Trees

SIZES = (1000, 2500, 5000)


def _judge(path: Path) -> None:
    results, began = json.loads(path.read_text()), time.time()
    concluded = report.conclude(_clusters.split("", _clusters.snapshot_of(results, _clusters.Membership())), now=began)
    seconds, peak = (
        time.time() - began,
        int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024,
    )
    counts = overview.of_report(concluded).counts
    print(f"{counts}: {seconds:.2f} s, {peak:.0f} MiB (target 2 s and 300 MiB for 1,000, and linear)")


def judging() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = Trees(Path(folder), ["m1", "m2", "m3", *(f"w{number}" for number in range(SIZES[-1] - 3))])
        results = [(host, {"snapshot": codec.encode(collect(Scope(root=f"{folder}/{host}")))}) for host in site.hosts]
        for size in SIZES:
            Path(folder, "results.json").write_text(json.dumps(dict(results[:size])))
            command = [
                "env",
                f"PYTHONPATH={plays.COLLECTIONS}",
                sys.executable,
                "-m",
                "bench.judging",
                f"{folder}/results.json",
            ]
            subprocess.run(command, check=True, timeout=600)


if __name__ == "__main__":
    _judge(Path(sys.argv[1]))
