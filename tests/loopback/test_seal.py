import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lab import PROJECT
from lab.host import wait_for


def is_daemon_running():
    return any(
        subprocess.run(["cat", path], capture_output=True, check=False).stdout == b"sleep\x00987\x00"
        for path in Path("/proc").glob("[0-9]*/cmdline")
    )


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_lab_leaves_nothing_running(ending):
    command = [sys.executable, "-m", "lab", "run", "sh", "-c", "setsid -f sleep 987; sleep 60"]
    interruptible = ["env", "--default-signal=INT", *command]  # a background job inherits it ignored
    with subprocess.Popen(interruptible, cwd=PROJECT, start_new_session=True) as lab:
        wait_for(is_daemon_running, "the daemon")
        os.killpg(lab.pid, ending)
    assert wait_for(lambda: not is_daemon_running(), "its end", 20)
