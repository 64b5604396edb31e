"""Backs up and restores simulated clusters. age, tar and the files are real; etcd's gateway and its tool are fakes."""

import base64
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.kubetrust.pki.plugins.module_utils._executor.archive import (
    awaiting,
    etcd_data,
    etcd_tool,
    fitness,
    writing,
)
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import Problem
from ansible_collections.kubetrust.pki.plugins.module_utils._model.calls import Reply
from ansible_collections.kubetrust.pki.plugins.plugin_utils._driver import archive_file, transfers
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.archive.backup import Backup
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.archive.restore import RestoreCluster

from lab import programs, simulation
from lab.archives import Identity
from lab.trees import Trees
from tests.support.simulation import Simulation, rotate

DATA, ETCD_VERSION = "/var/lib/etcd", "3.5.16"
_LOCAL_COPY = SimpleNamespace(put_file=shutil.copyfile, fetch_file=shutil.copyfile)


def gateway_lines(database, *, piece=1000, digest=None):
    """What etcd's JSON gateway streams for a snapshot."""
    messages = [
        {"remaining_bytes": str(max(0, len(database) - start - piece)), "blob": database[start : start + piece]}
        for start in range(0, len(database), piece)
    ]
    messages.append({"blob": digest or hashlib.sha256(database).digest()})
    for message in messages:
        yield json.dumps({"result": message | {"blob": base64.b64encode(message["blob"]).decode()}}).encode() + b"\n"


def set_image(site, host, component, tag):
    site.edit_manifest(
        host, component, lambda spec: spec["containers"][0].update(image=f"example.test/{component}:{tag}")
    )


class Archived(Simulation):
    """Each member's data is one file, with what the simulation's etcd held when that file was written."""

    def __init__(self, folder, monkeypatch, hosts=("m1", "m2", "m3", "w1"), cluster_id="11111111-aaaa"):
        site = Trees(folder / "hosts", hosts)
        for host in site.masters:
            site.add_flags(host, "etcd", f"--data-dir={DATA}")
            site.mount(host, "etcd", DATA)
            site.put(host, f"{DATA}/member/snap/db", "the old data")
            set_image(site, host, "etcd", f"{ETCD_VERSION}-0")
            set_image(site, host, "kube-apiserver", "v1.34.3")
        super().__init__(site)
        self.skips_waits, self.folder, self.cluster_id, self.tool_calls = True, folder, cluster_id, []
        self.kubelet_version = "1.34.3"
        self.identity, self.archives = Identity(folder / "identity"), folder / "archives"
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{programs.age()}")
        monkeypatch.setattr(writing, "Store", lambda *_settings: self._store())
        monkeypatch.setattr(writing, "_cluster_id", lambda _means, _host: self.cluster_id)
        monkeypatch.setattr(writing.etcd_clients, "as_api_server", lambda _host: SimpleNamespace(context=None))
        monkeypatch.setattr(writing.etcd_contents, "summary", lambda *_arguments: self.snapshot(site.masters[0]).stored)
        monkeypatch.setattr(etcd_tool, "restore", self._run_tool)
        monkeypatch.setattr(
            etcd_data, "stop_control_plane", lambda tree, *_: self.running[Path(tree.root).name].clear()
        )
        monkeypatch.setattr(fitness, "path_of_program", lambda name: name)
        monkeypatch.setattr(fitness, "_kubelet_version", lambda: self.kubelet_version)
        monkeypatch.setattr(fitness.etcd_members, "has_listener", lambda _url: self.out_of_reach_only)
        monkeypatch.setattr(awaiting, "await_nodes", lambda *_arguments: time.time())
        monkeypatch.setattr(simulation._Executor, "api", lambda _executor: None)

    def _store(self):
        database = json.dumps([[*name, key] for name, key in self.stored.items()]).encode()
        status = {"version": ETCD_VERSION, "dbSize": len(database), "header": {"revision": "7"}}
        return SimpleNamespace(
            call=lambda *_: status,
            cluster_id=lambda _prefix: "1",
            stream=lambda _method: gateway_lines(database),
            close=lambda: None,
        )

    def _run_tool(self, _member, workspace, snapshot, *flags):
        self.tool_calls.append(dict(flag.partition("=")[::2] for flag in flags))
        Path(workspace, "data/member/snap").mkdir(parents=True)
        Path(workspace, "data/member/snap/db").write_bytes(Path(snapshot).read_bytes()[:-32])

    def data_of(self, host):
        return self.site.path(host, f"{DATA}/member/snap/db").read_text()

    def start(self, host, component):
        is_first_member = component == "etcd" and not any("etcd" in own for own in self.running.values())
        if is_first_member and self.data_of(host).startswith("["):
            self.stored = {(resource, name): key for resource, name, key in json.loads(self.data_of(host))}
        super().start(host, component)

    def _reply(self, host, call):
        try:
            for step in call.steps:
                if isinstance(step, transfers.KINDS):
                    transfers.make(step, _LOCAL_COPY, self.folder)
        except Problem as failure:
            return Reply(findings=(failure.finding,))
        return super()._reply(host, call)

    def back_up(self, keep=0, **options):
        """Returns each host's errors. The archive is then in `newest`."""
        errors = self.run(Backup("", str(self.archives), (self.identity.recipient,), keep), **options)
        self.newest = max(self.archives.glob(f"*-{self.cluster_id[:8]}-*Z.tar.age"), default=None)
        return errors

    def restore_goal(self, archive=None, *, etcd=False, identity=None):
        file, identity = str(archive or self.newest), str(identity or self.identity.file)
        contents = archive_file.verify(file, identity)
        return RestoreCluster("", file, identity, etcd, (), contents, f"run-{time.time_ns()}", time.time())

    def restore(self, archive=None, *, etcd=False, **options):
        return self.run(self.restore_goal(archive, etcd=etcd), joins_rounds=True, **options)

    def replace(self, *authorities, name="first"):
        assert self.run(rotate("retire", authorities, name), joins_rounds=True) == {}

    def replace_disk(self, *hosts):
        for host in hosts:
            shutil.rmtree(self.site.folder / host)
            self.site.put(host, "/etc/hostname", f"{host}\n")
            self.site.put(host, "/usr/lib/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n")
            self.running[host] = {}

    def everything(self):
        files = (file for file in self.site.folder.rglob("*") if file.is_file() and "/run/" not in str(file))
        return {file: file.read_bytes() for file in files}
