"""The csr_approve role, through the shipped plays."""

import re
import shutil
import sys
import time
from pathlib import Path

import pytest

from lab import PROJECT, kubelet, pki, plays, programs
from lab.host import run, wait_for
from lab.simulated import BOOTSTRAPPER, pending_csr
from tests.support.helpers import LONG_ENOUGH_TO_JUDGE, PLAYS, Play, approve, codes, join, module, works, write_json

APPROVE = "kubetrust.pki.approve"


@pytest.mark.long
def test_install_play_with_become_limit_check_and_other_inventory_names(cluster):
    kubelet.prepare(cluster, cluster["w1"])
    kubelet.prepare(cluster, cluster["w2"], node_name="renamed")
    cluster["w1"].systemctl("start", "kubelet")
    wait_for(cluster.csr_states, "w1's CSR")
    inventory = plays.inventory(cluster, suffix=".inventory.test")
    # If become reached the controller, this would fail its task.
    hostile = {"ANSIBLE_BECOME_ALLOW_SAME_USER": "1", "ANSIBLE_BECOME_EXE": "/usr/local/bin/lab-sudo"}
    for host in cluster.hosts.values():
        host.write("/usr/local/bin/lab-sudo", '#!/bin/sh\nwhile [ "$1" != /bin/sh ]; do shift; done\nexec "$@"\n')
        host.path("/usr/local/bin/lab-sudo").chmod(0o755)
    arguments = (PLAYS / "join_kubelets.yml", inventory, "--limit=workers")

    Play(*arguments, "--check", env=hostile, admin_kubeconfig=cluster.admin_kubeconfig).finish()
    assert list(cluster.csr_states().values()) == ["Pending"]
    Play(*arguments, env=hostile, admin_kubeconfig=cluster.admin_kubeconfig).finish()
    assert works(cluster, "w1") and works(cluster, "renamed")


def test_each_host_passes_or_fails_on_its_own_node_and_progress_is_shown(cluster):
    join(cluster, "w1")
    options = {
        "csr_approve_kubeconfig": cluster.admin_kubeconfig,
        "csr_approve_wait_timeout": LONG_ENOUGH_TO_JUDGE,
        "csr_approve_progress_interval": 1,
    }
    play = Play(APPROVE, plays.inventory(cluster), "--limit=workers", **options).finish(succeeds=False)
    assert (play.count("w1", "failed"), play.count("w2", "failed")) == (0, 1)
    assert "w2: No Node has this name, and the kubelet has made no CSR. [no_csr]" in play.output
    assert "waiting: 1/2 done; w2: client CSR not yet made" in play.output


@pytest.mark.parametrize("is_old_kubelet_running", [False, pytest.param(True, marks=pytest.mark.long)])
def test_it_is_not_done_before_a_late_csr_exists(cluster, is_old_kubelet_running):
    host = cluster["w1"]
    join(cluster, "w1", lease_seconds=40)
    if not is_old_kubelet_running:
        host.systemctl("stop", "kubelet")
    kubelet.remove_credentials(host)
    before = set(cluster.csr_states())
    play = Play(APPROVE, plays.inventory(cluster), "--limit=w1", csr_approve_kubeconfig=cluster.admin_kubeconfig)
    play.await_output("Ask each host about its kubelet")
    time.sleep(12)  # past a renewal of the Lease
    assert play.process.poll() is None and cluster.is_ready("w1")
    host.systemctl("restart", "kubelet")
    play.finish()
    assert [state for name, state in cluster.csr_states().items() if name not in before] == ["Issued", "Issued"]
    assert works(cluster, "w1") and host.path("/var/lib/kubelet/pki/kubelet-server-current.pem").is_symlink()


@pytest.mark.long
def test_upgrade_play_with_the_first_control_plane_node_and_delegate_down(cluster):
    join(cluster, "m2", "m3", version=programs.PREVIOUS)
    cluster["m1"].systemctl("stop", "kube-apiserver")
    try:
        wanted = {
            "kubelet_version": cluster.version,
            "new_kubelet": cluster.programs / "kubelet",
            "cert_preflight_ignore": ["unreachable"],
        }
        Play(PLAYS / "upgrade_kubelets.yml", plays.inventory(cluster, down=("m1",)), "--limit=m2,m3", **wanted).finish()
    finally:
        cluster.start_apiservers(cluster["m1"])
    nodes = cluster.api.get("/api/v1/nodes")["items"]
    assert [node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes] == [f"v{cluster.version}"] * 2
    assert works(cluster, "m2") and works(cluster, "m3")


@pytest.mark.long
def test_a_batch_goes_on_without_its_first_host(cluster):
    cluster.start_kubelet("w1")
    inventory, variables = plays.inventory(cluster, down=("m1",)), {"csr_approve_kubeconfig": cluster.admin_kubeconfig}
    play = Play(APPROVE, inventory, "--limit=m1,w1", **variables).finish(succeeds=False)
    assert (play.count("m1", "unreachable"), play.count("w1", "failed")) == (1, 0) and works(cluster, "w1")


def test_a_dead_delegate_is_skipped_and_localhost_gets_no_become_from_a_variable(cluster, tmp_path):
    cluster.start_kubelet("w1")
    variables = {
        "ansible_become": True,
        "ansible_become_exe": "/bin/false",
        "csr_approve_kubeconfig": str(cluster.admin_kubeconfig),
        "csr_approve_delegates": ["m1", "localhost"],
        # With these three, no module runs on the node.
        "csr_approve_node_name": "w1",
        "csr_approve_addresses": [cluster["w1"].address],
        "csr_approve_since": "",
    }
    tasks = [
        {"include_role": {"name": "kubetrust.pki.csr_approve"}},
        {"assert": {"that": "csr_approve_result.nodes.w1.done"}},
    ]
    path = write_json(
        tmp_path / "play.yml", [{"hosts": "w1", "gather_facts": False, "vars": variables, "tasks": tasks}]
    )
    Play(path, plays.inventory(cluster, down=("m1",)), env={"ANSIBLE_BECOME_ALLOW_SAME_USER": "1"}).finish()
    assert works(cluster, "w1")


def test_a_remote_delegate_shows_progress_and_its_result_is_kept(cluster):
    options = {
        "csr_approve_kubeconfig": "/etc/kubernetes/admin.conf",
        "csr_approve_delegates": "m2",
        "csr_approve_wait_timeout": 4,
        "csr_approve_progress_interval": 1,
    }
    arguments = (APPROVE, plays.inventory(cluster), "--limit=w1")
    output = Play(*arguments, env={"ANSIBLE_PIPELINING": "0"}, **options).finish(succeeds=False).output
    assert "waiting: 0/1 done" in output and "w1: approved nothing; not done (no_csr)" in output, output


@pytest.mark.parametrize(
    ("delegates", "expected"), [("m1", "gave no result for this node"), ("m1,m2", "No delegate is usable. m1: ")]
)
def test_without_a_live_delegate_the_host_fails_with_the_reason(cluster, delegates, expected):
    options = {"csr_approve_kubeconfig": "/etc/kubernetes/admin.conf", "csr_approve_delegates": delegates}
    play = Play(APPROVE, plays.inventory(cluster, down=("m1", "m2")), "--limit=w1", **options).finish(succeeds=False)
    assert expected in play.output and play.count("w1", "failed") == 1, play.output


def test_the_role_needs_a_kubeconfig(cluster):
    play = Play(APPROVE, plays.inventory(cluster), "--limit=w1").finish(succeeds=False)
    assert "missing required arguments: csr_approve_kubeconfig" in play.output


@pytest.mark.parametrize("source", ["tarball", pytest.param("git", marks=pytest.mark.long)])
def test_installed_outside_the_checkout_it_joins_a_node(cluster, tmp_path, source):
    galaxy, copy = Path(sys.executable).with_name("ansible-galaxy"), tmp_path / "source"
    shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    if source == "git":
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=lab", "-c", "user.email=lab@lab.test", "commit", "-m", "Copy"],
        ):
            run("git", "-C", copy, *step)
    else:
        run(galaxy, "collection", "build", copy, "--output-path", tmp_path)
    package = f"git+file://{copy}" if source == "git" else next(tmp_path.glob("*.tar.gz"))
    run(galaxy, "collection", "install", "--force", package, "-p", tmp_path / "installed")
    shutil.rmtree(copy)
    shipped = {path.name for path in (tmp_path / "installed/ansible_collections/kubetrust/pki").iterdir()}
    assert shipped == {
        "CHANGELOG.rst",
        "CONTRIBUTING.md",
        "COPYING",
        "SECURITY.md",
        "changelogs",
        "tests",
        "FILES.json",
        "MANIFEST.json",
        "README.md",
        "docs",
        "meta",
        "playbooks",
        "plugins",
        "requirements.txt",
        "roles",
    }
    cluster.start_kubelet("w1")
    env = {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "installed"), "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "0"}
    Play(
        APPROVE, plays.inventory(cluster), "--limit=w1", env=env, csr_approve_kubeconfig=cluster.admin_kubeconfig
    ).finish()
    assert works(cluster, "w1")


@pytest.mark.long
def test_import_role_may_skip_the_first_host_and_each_node_gets_a_line(cluster, tmp_path):
    cluster.start_kubelet("w2")
    task = {"import_role": {"name": "kubetrust.pki.csr_approve"}, "when": "inventory_hostname == 'w2'"}
    path = write_json(tmp_path / "play.yml", [{"hosts": "workers", "gather_facts": False, "tasks": [task]}])
    output = Play(path, plays.inventory(cluster), csr_approve_kubeconfig=cluster.admin_kubeconfig).finish().output
    assert re.search(
        r"^w2: approved client CSR \S+, serving CSR \S+; Ready, .* the API server reaches it$", output, re.MULTILINE
    )
    assert works(cluster, "w2")


@pytest.mark.long
def test_the_schedule_serves_renewals_past_a_node_that_is_down_and_never_a_bootstrap(cluster):
    join(cluster, "w1", "w2")
    cluster["w2"].systemctl("stop", "kubelet")
    bootstrap = pending_csr(cluster, pki.csr_object("w2", "client"), BOOTSTRAPPER)
    cluster["w1"].path("/var/lib/kubelet/pki/kubelet-server-current.pem").unlink()
    cluster["w1"].systemctl("restart", "kubelet")
    wait_for(lambda: list(cluster.csr_states().values()).count("Pending") == 2, "w1's renewal")
    options = {"csr_approve_kubeconfig": cluster.admin_kubeconfig, "csr_approve_wait_timeout": LONG_ENOUGH_TO_JUDGE}
    output = Play("kubetrust.pki.approve_renewals", plays.inventory(cluster), **options).finish(succeeds=False).output
    assert works(cluster, "w1") and "w2: " in output
    assert [name for name, state in cluster.csr_states().items() if state == "Pending"] == [bootstrap]
    assert list(approve(cluster, None, node_selector="kubernetes.io/hostname=w1")["nodes"]) == ["w1"]
    assert codes(approve(cluster, None, node_selector="no=such")) == ["invalid_input"]


def test_a_stopped_cloud_kubelets_flags_are_read_from_its_unit(cluster):
    unit = cluster["w1"].path("/etc/systemd/system/kubelet.service")
    cluster["w1"].write(
        "/etc/systemd/system/kubelet.service",
        "[Service]\nExecStart=/kubelet --cloud-provider external --hostname-override=Own\n",
    )
    try:
        node = module("_kubelet_info", cluster["w1"], restart_timeout=0)["node"]
    finally:
        unit.unlink()
    assert (node["name"], node["addresses"]) == ("own", None)


def test_host_requirements_leaves_a_ready_host_alone(cluster):
    play = Play("kubetrust.pki.host_requirements", plays.inventory(cluster), "--limit=w1").finish()
    assert play.count("w1", "changed") == 0 and "Look for the libraries" in play.output
