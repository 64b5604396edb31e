import base64
import json
import os
import re
import signal
import threading
from collections.abc import Mapping

from lab import PROJECT, faults, pki, plays
from lab.host import wait_for
from lab.modules import ModuleRun

EXAMPLES, PLAYS = PROJECT / "docs/examples", PROJECT / "tests/support/plays"
# For a call that is meant to time out, but must first see a Lease renewed or make a request, on a busy machine too.
# It is no time for a kubelet to join in: one that was kept waiting asks again only every 32 s.
LONG_ENOUGH_TO_JUDGE = 12


def codes(result, severity="error"):
    findings = result["findings"] if isinstance(result, Mapping) else [vars(finding) for finding in result]
    return sorted(finding["code"] for finding in findings if finding["severity"] == severity)


def module(name, host=None, env=None, **options):
    return ModuleRun(name, options, host=host, env=env).result()


def start_approving(cluster, nodes, env=None, **options):
    defaults = {"kubeconfig": cluster.admin_kubeconfig, "nodes": nodes, "wait_timeout": 90}
    return ModuleRun(
        "csr_approve_wait", {key: value for key, value in (defaults | options).items() if value is not None}, env=env
    )


def approve(cluster, nodes, **options):
    return start_approving(cluster, nodes, **options).result()


def start_and_await_watching(cluster, nodes, **options):
    """Returns once the call has read the cluster."""
    progress = cluster.folder / "progress"
    progress.unlink(missing_ok=True)
    run = start_approving(cluster, nodes, progress_file=progress, **options)
    wait_for(
        lambda: not run.is_running or (progress.exists() and ": " in progress.read_text()), "the call's first look"
    )
    return run


def join(cluster, *names, **settings):
    for name in names:
        cluster.start_kubelet(name, **settings)
    result = approve(cluster, list(names))
    assert not result["failed"], result["msg"]
    return result


def works(cluster, node):
    return cluster.is_ready(node) and cluster.reaches_kubelet(node)


class Play:
    def __init__(self, playbook, inventory, *arguments, env=None, **variables):
        self.process = plays.start_playbook(playbook, inventory, *arguments, variables=variables, env=env)
        self._lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.append(line)

    @property
    def output(self):
        return "".join(self._lines)

    def await_output(self, text):
        wait_for(lambda: text in self.output or not self._reader.is_alive(), repr(text), 1200)
        assert text in self.output, self.output

    def kill(self):
        """With its workers and their connections."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(60)

    def finish(self, *, succeeds=True):
        try:
            self.process.wait(1800)
            self._reader.join(60)
        finally:
            self.process.kill()
        assert (self.process.returncode == 0) == succeeds, self.output
        # Ansible's own check of a role's arguments raises the first.
        complaints = r"DEPRECATION WARNING\]: (?!Using a mapping for `action`)|plugin load|is already in use\."
        assert not re.search(complaints, self.output), self.output
        return self

    def count(self, host, column):
        return int(
            re.findall(rf"^{re.escape(host)} +: ok.*", self.output, re.MULTILINE)[-1].split(f"{column}=")[1].split()[0]
        )


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def preflight(cluster, *arguments, succeeds, inventory=None, playbook="kubetrust.pki.preflight", **variables):
    """The run, with `found`: the host and code of each error and warning."""
    folder = cluster.folder / "kubetrust-report"
    (folder / "report.json").unlink(missing_ok=True)
    play = Play(playbook, inventory or plays.inventory(cluster), *arguments, **variables).finish(succeeds=succeeds)
    printed = re.findall(r"^(?:ERROR|WARNING) (.+?)  (\w+)  ", play.output, re.MULTILINE)
    play.found = {(host, code) for hosts, code in printed for host in hosts.split(", ")}
    play.report = json.loads((folder / "report.json").read_text()) if (folder / "report.json").exists() else None
    return play


def _private_parts(key):
    """A piece of its PEM that no certificate shares, and the same in base64."""
    start = len(key) - 300 if len(key) > 900 else 48 if "EC PRIVATE" in key else 93
    start = key.index("\n", start) + 3 if len(key) > 900 else start
    start -= start % 3
    return key[start : start + 24], pki.b64(key[start : start + 24])


def secrets_in(text, cluster):
    """Which of the hosts' private keys and tokens it shows, as PEM, base64 or DER in base64."""
    files = faults.files_of(cluster).values()
    stored = "".join(content.decode(errors="replace") for content in files if isinstance(content, bytes))
    embedded = re.findall(r"client-key-data\"?: \"?([\w+/=]+)", stored)
    stored += "".join(base64.b64decode(one).decode() for one in embedded)
    keys = re.findall(r"-----BEGIN [A-Z ]*PRIVATE KEY-----\n.*?-----END", stored, re.DOTALL)
    samples = [sample for key in keys for sample in _private_parts(key)]
    assert keys
    return [one for one in ("PRIVATE KEY", cluster.bootstrap_token, *samples) if one in text] + re.findall(
        r"eyJ[\w-]{20,}\.eyJ", text
    )


def token_from(cluster, master):
    request = {"spec": {"expirationSeconds": 3600}}
    return cluster.direct_api(master).call("POST", "/api/v1/namespaces/default/serviceaccounts/default/token", request)[
        "status"
    ]["token"]


def accepts(cluster, master, token):
    review = cluster.direct_api(master).call(
        "POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}}
    )
    return review["status"].get("authenticated", False)
