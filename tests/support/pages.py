"""Runs the commands of a page of the manual as they are printed there."""

import os
import re
import subprocess

from lab import PROJECT, plays


def commands_of(page, cluster, placeholders=None, **more):
    """Each `sh` block of the page, in order, with only its placeholders filled in.

    `-i inventory` becomes the cluster's inventory, unless the caller replaces that too. A placeholder is replaced
    where it is a whole word. One that is no Python name, such as `identity.txt`, goes in the mapping.
    """
    values = {**(placeholders or {}), **more}
    blocks = re.findall(r"```sh\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)
    unused = [name for name in values if not any(name in block for block in blocks)]
    assert not unused, f"No command of {page} has {unused}."
    if "-i inventory" not in values:
        values["-i inventory"] = f"-i {plays.inventory(cluster)}"
    names = "|".join(re.escape(name) for name in sorted(values, key=len, reverse=True))
    return [re.sub(rf"(?<!\w)(?:{names})(?!\w)", lambda found: str(values[found[0]]), block) for block in blocks]


def in_a_shell(script, cluster, *, succeeds=True):
    """Runs the script in the cluster's folder until a command fails, and returns what it printed."""
    done = subprocess.run(
        ["bash", "-ec", script], env=os.environ | plays.environment(), cwd=cluster.folder,
        stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1500, check=False,
    )  # fmt: skip
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout
