"""Runs Ansible against the lab, with the checkout standing in as the installed collection."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from lab import BUILD, PROJECT, programs
from lab.site import Site

COLLECTIONS = BUILD / "collections"


def link_collection() -> None:
    collection = COLLECTIONS / "ansible_collections/kubetrust/pki"
    collection.mkdir(parents=True, exist_ok=True)
    for part in ("galaxy.yml", "meta", "playbooks", "plugins", "roles"):
        try:
            (collection / part).symlink_to(os.path.relpath(PROJECT / part, collection))
        except FileExistsError:
            continue


def environment() -> dict[str, str]:
    return {
        "ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS),
        "ANSIBLE_CONNECTION_PLUGINS": str(PROJECT / "lab/connection_plugins"),
        "ANSIBLE_HOME": str(BUILD / "ansible-home"),
        "ANSIBLE_REMOTE_TMP": str(BUILD / "ansible-home/tmp"),
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_LOCALHOST_WARNING": "0",
        "ANSIBLE_INVENTORY_UNPARSED_WARNING": "0",
        "ANSIBLE_INJECT_FACT_VARS": "0",
        "PATH": f"{os.environ['PATH']}:{programs.age()}",
        "PYTHONUNBUFFERED": "",  # with it, Python reads a pipelined module one byte at a time
    }


def inventory(cluster: Site[Any], *, down: tuple[str, ...] = (), suffix: str = "", **own: dict[str, Any]) -> Path:
    """`down` hosts are unreachable, `suffix` makes inventory names differ from node names, and `own` are hosts' variables."""
    shared = {"ansible_python_interpreter": cluster.host_python, "ansible_remote_tmp": "/tmp/ansible"}
    own |= {name: {"lab_enter": "", "ansible_port": 9} for name in down}

    def group(hosts: list[Any]) -> dict[str, Any]:
        wanted = (host for host in hosts if host.name not in cluster.spare)
        return {
            "hosts": {host.name + suffix: cluster.connection(host) | shared | own.get(host.name, {}) for host in wanted}
        }

    path = cluster.folder / f"inventory{suffix}{'-'.join(own)}.json"
    path.write_text(json.dumps({name: group(hosts) for name, hosts in cluster.groups().items()}))
    return path


def start_playbook(
    playbook: str | Path,
    hosts: Path,
    *arguments: str,
    variables: dict[str, Any] | None = None,
    env: dict[str, str] | None = None,
) -> subprocess.Popen[str]:
    program = Path(sys.executable).with_name("ansible-playbook")
    return subprocess.Popen(
        [sys.executable, program, playbook, "-i", hosts, "-e", json.dumps(variables or {}, default=str), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment() | (env or {}),
        cwd=hosts.parent,
        start_new_session=True,
    )
