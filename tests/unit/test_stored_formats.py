"""What a release left on disk must open in every later one."""

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import Problem
from ansible_collections.kubetrust.pki.plugins.module_utils._io.journal import Journal

from tests.helpers import write_json


def test_a_version_1_repair_record_restores_its_backup_and_a_later_one_is_left_alone(tmp_path):
    damaged, backup = tmp_path / "apiserver.crt", tmp_path / "backup"
    damaged.write_text("half")
    (copy := backup / damaged.relative_to("/")).parent.mkdir(parents=True)
    copy.write_text("whole")
    record = {
        "backup": str(backup),
        "phase": "writing",
        "paths": [str(damaged)],
        "restart": ["etcd"],
        "mended": [["expired", str(damaged)]],
        "tolerated": [],
        "was_running": ["etcd", "kube-apiserver"],
    }
    journal = Journal(str(tmp_path))

    write_json(tmp_path / "unfinished.json", {"version": 2, **record})
    with pytest.raises(Problem, match="later release"):
        journal.read()
    write_json(tmp_path / "unfinished.json", {"version": 1, **record})
    journal.restore(journal.read())
    assert damaged.read_text() == "whole" and journal.read() is None
