"""What carries an archive: its list of contents, etcd's snapshot stream, and a file that appears whole or not at all."""

import hashlib
import json
import os
import signal
import subprocess
import sys

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import Problem
from ansible_collections.kubetrust.pki.plugins.module_utils._io import large_files
from ansible_collections.kubetrust.pki.plugins.module_utils._io.etcd_snapshot import SnapshotReader
from ansible_collections.kubetrust.pki.plugins.module_utils._model import archive

from lab import PROJECT, plays
from tests.support.archiving import gateway_lines

DATABASE = bytes(range(256)) * 20


def read_whole(chunks):
    reader = SnapshotReader(chunks, "etcd")
    return reader.read(10) + reader.read(reader.size - 10)


@pytest.mark.parametrize("size", [1, 700, 10**6])
def test_a_snapshot_is_the_database_and_its_hash_however_it_arrives(size):
    stream = b"".join(gateway_lines(DATABASE))
    chunks = (stream[start : start + size] for start in range(0, len(stream), size))
    assert read_whole(chunks) == DATABASE + hashlib.sha256(DATABASE).digest()


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (list(gateway_lines(DATABASE))[:-1], "ended early"),
        ([], "ended early"),
        ([next(gateway_lines(DATABASE)), b'{"error": {"message": "stopped"}}'], "broke off.*stopped"),
        (list(gateway_lines(DATABASE, digest=bytes(32))), "SHA-256"),
    ],
)
def test_a_snapshot_that_is_cut_or_changed_is_refused(lines, words):
    with pytest.raises(Problem, match=words):
        read_whole(lines)


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_a_file_appears_only_when_its_block_ends_well(tmp_path, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    with pytest.raises(KeyError), large_files.creating(str(tmp_path / "file")) as file:
        file.stream.write(b"half")
        raise KeyError
    assert list(tmp_path.iterdir()) == []
    with large_files.creating(str(tmp_path / "file")) as file:
        subprocess.run(["sh", "-c", 'echo whole > "$0"', file.path], check=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "whole\n")]


def test_a_kill_leaves_no_partial_file(tmp_path):
    script = (
        f"import os, {large_files.__name__} as large_files\n"
        "with large_files.creating('./file') as file:\n"
        "    os.write(file.stream.fileno(), b'half'); os.kill(os.getpid(), 9)"
    )
    env = os.environ | {"PYTHONPATH": str(plays.COLLECTIONS)}
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=False)
    assert ended.returncode == -signal.SIGKILL and list(tmp_path.iterdir()) == []


def test_a_stored_list_of_contents_of_version_1_opens_whole():
    stored = (PROJECT / "tests/support/stored/contents.json").read_bytes()
    contents, digests = archive.load(stored, "the archive")
    assert json.loads(archive.dump(contents, digests)) == json.loads(stored)
    assert (
        set(contents.member_names()) == set(digests)
        and contents.nodes[0].members["etcd"].data_folder == "/var/lib/etcd"
    )
