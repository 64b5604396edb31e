"""Loaded before pytest-ansible, because Ansible reads its settings once, on import."""

import os
import sys
import tempfile

import pytest

from lab import BUILD, PROJECT, plays

plays.link_collection()
os.environ.update(plays.environment())
sys.path.insert(0, str(plays.COLLECTIONS))

# These only save processor time. The demo and the benchmarks run without them.
(BUILD / "bytecode").mkdir(exist_ok=True)
_packed_modules = tempfile.TemporaryDirectory(dir=BUILD)
os.environ.update(
    PYTHONPATH=str(PROJECT / "tests/startup"),
    TEST_BYTECODE_FOLDER=str(BUILD / "bytecode"),
    ANSIBLE_CONFIG=str(PROJECT / "tests/startup/ansible.cfg"),
    TEST_PACKED_MODULES=_packed_modules.name,
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"  # a skipped test has checked nothing
    return report
