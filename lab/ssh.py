"""Real OpenSSH on the lab's hosts, for what depends on Ansible's connection plugin."""

from __future__ import annotations

import contextlib
import json
import socket
from collections.abc import Iterator
from pathlib import Path

from lab import programs
from lab.cluster import Cluster
from lab.host import Host, run, wait_for

_PORT = 2222
# As root, sshd needs more users than the seal maps. This one owns the host's files, and has no privileges.
_USER, _AS_USER = "deploy", ("unshare", "--map-user=2000", "--map-group=2000")


def _is_listening(host: Host) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host.address, _PORT)) == 0


def _start_server(host: Host, key: Path) -> None:
    host.write("/etc/passwd", f"root:x:0:0::/root:/bin/sh\n{_USER}:x:2000:2000::/tmp:/bin/sh\n")
    host.write("/etc/authorized_keys", key.with_suffix(".pub").read_text())
    host.write("/etc/host_key", key.read_text())
    host.path("/etc/host_key").chmod(0o600)
    settings = f"Port {_PORT}\nHostKey /etc/host_key\nAuthorizedKeysFile /etc/authorized_keys\nStrictModes no\n"
    host.write("/etc/sshd_config", f"{settings}PidFile none\nSubsystem sftp internal-sftp\n")
    host.define("sshd", *_AS_USER, str(programs.openssh() / "sshd"), "-De", "-f", "/etc/sshd_config")
    host.systemctl("start", "sshd")
    wait_for(lambda: _is_listening(host), f"sshd on {host.name}", 20)


@contextlib.contextmanager
def inventory(cluster: Cluster, folder: Path, *, down: tuple[str, ...] = ()) -> Iterator[Path]:
    """`down` hosts refuse the connection."""
    key, tools = folder / "key", programs.openssh()
    run(tools / "ssh-keygen", "-t", "ed25519", "-N", "", "-f", key)
    (folder / "known_hosts").write_text(f"* {key.with_suffix('.pub').read_text()}")
    settings = {
        "ansible_user": _USER,
        "ansible_become": False,
        "ansible_port": _PORT,
        "ansible_ssh_private_key_file": str(key),
        "ansible_ssh_common_args": f"-F none -o UserKnownHostsFile={folder}/known_hosts",
        "ansible_control_path_dir": "/run/ssh-control",
        "ansible_ssh_use_tty": False,
        "ansible_python_interpreter": cluster.host_python,
        "ansible_remote_tmp": "/tmp/ansible",
        **{f"ansible_{tool}_executable": str(tools / tool) for tool in ("ssh", "sftp", "scp")},
    }
    groups = {
        name: {"hosts": {host.name: {"ansible_host": host.address} for host in hosts}, "vars": settings}
        for name, hosts in (("control_plane", cluster.masters), ("workers", cluster.workers))
    }
    (folder / "inventory.json").write_text(json.dumps(groups))
    with contextlib.ExitStack() as servers:
        for host in cluster.hosts.values():
            if host.name not in down:
                _start_server(host, key)
                servers.callback(host.systemctl, "stop", "sshd")
        yield folder / "inventory.json"
