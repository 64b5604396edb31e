"""The playbooks on simulated hosts: what an operator sees, and which hosts are called."""

import os
import re
import subprocess
import time
from collections import Counter

import pytest

from lab import ageing, plays
from lab.host import wait_for
from lab.simulated_hosts import SimulatedHosts
from lab.simulation import SimulatedCluster
from lab.trees import PKI, Trees
from tests.support.helpers import Play
from tests.support.operating import count_of_steps

ROTATION = {
    "cert_rotate_id": "one",
    "cert_rotate_authorities": "cluster,front_proxy,etcd,service_account",
    "cert_rotate_until": "retire",
}


def renewal_is_due(site, *hosts):
    for host in hosts:
        ageing.redate(site.path(host, f"{PKI}/front-proxy-client.crt"), [site.proxy_ca], ageing.EXPIRING)


@pytest.mark.long
def test_a_rotation_of_four_hosts_can_be_followed_and_fails_in_one_block(tmp_path):
    with SimulatedHosts(SimulatedCluster(Trees(tmp_path))) as hosts:
        crashes = iter([True])
        hosts.cluster.crashes = lambda host, component: (host, component) == ("m2", "etcd") and next(crashes, False)
        failed = Play("kubetrust.pki.rotate", hosts.inventory(), **ROTATION).finish(succeeds=False).output
        (block,) = re.findall(r"^The rotation stopped at step 8 of \d+\.\n(?:  .*\n)+", failed, re.MULTILINE)
        assert re.findall(r"^  (\w[\w ]*):", block, re.MULTILINE) == ["Cause", "Fix", "Cluster", "Old keys", "Next"]
        assert failed.count("This component worked before the change") == 1 and "They still work" in block

        playbook, _flag, inventory, *arguments = block.partition("Next:     ansible-playbook ")[2].split()
        Play(playbook, type(tmp_path)(inventory), *arguments).finish()

        output = Play("kubetrust.pki.rotate", hosts.inventory(), **ROTATION | {"cert_rotate_id": "two"}).finish().output
    assert count_of_steps(output) > 15
    assert output.index("The phase retire restarts") < output.index("\n1 of ") and len(output.splitlines()) <= 300


def test_a_host_with_nothing_to_do_is_only_read_and_released(tmp_path):
    site = Trees(tmp_path, ("m1", "m2", "m3", "w1", "w2"))
    renewal_is_due(site, "m1", "m2")
    with SimulatedHosts(SimulatedCluster(site)) as hosts:
        play = Play("kubetrust.pki.repair", hosts.inventory(), "--limit=!m3", cert_repair_actions="all").finish()
    assert [play.count(host, "changed") for host in ("m1", "m2", "w1")] == [1, 1, 0]
    assert Counter(hosts.modules_run)["w1", "_pki_host"] == 2 and not list(tmp_path.glob("*/run/kubetrust-pki/owner"))


def test_text_from_a_host_is_never_a_template(tmp_path):
    site = Trees(tmp_path, ("m1",))
    path = "/etc/{{ 1 / 0 }}/client.crt"
    site.save("m1", path, site.client("etcd-client", ca=site.etcd_ca, days=ageing.EXPIRING))
    site.add_flags("m1", "kube-apiserver", f"--etcd-certfile={path}", f"--etcd-keyfile={path[:-3]}key")
    with SimulatedHosts(SimulatedCluster(site)) as hosts:
        assert (
            f"renew {path}"
            in Play("kubetrust.pki.repair", hosts.inventory(), cert_repair_actions="renew").finish().output
        )


def test_a_killed_playbook_takes_no_further_step(tmp_path):
    site = Trees(tmp_path)
    renewal_is_due(site, *site.masters)
    with SimulatedHosts(SimulatedCluster(site)) as hosts:
        play = Play("kubetrust.pki.repair", hosts.inventory(), cert_repair_actions="renew")
        hosts.before_module = lambda _host, _module, options: '"Write"' in options["call"] and play.kill()
        wait_for(lambda: hosts.cluster.restarts, "the first step")
        time.sleep(2)
        assert hosts.cluster.restarts == [("m1", "kube-apiserver")]


def test_the_preflights_fix_can_be_pasted(tmp_path):
    renewal_is_due(site := Trees(tmp_path / "with space", ("m1", "w1", "w2")), "m1")
    with SimulatedHosts(SimulatedCluster(site)) as hosts:
        options = {"target": "all:!w2", "cert_preflight_live": False}
        output = Play("kubetrust.pki.preflight", hosts.inventory(), **options).finish().output
        (command,) = re.findall(r"ansible-playbook .*", output)
        done = subprocess.run(
            command,
            shell=True,
            env=os.environ | plays.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        assert done.returncode == 0 and hosts.cluster.restarts == [("m1", "kube-apiserver")], done.stdout
    assert "w2" not in dict(hosts.modules_run)


@pytest.mark.long
def test_a_call_that_takes_long_says_so(tmp_path):
    site = Trees(tmp_path, ("m1",))
    renewal_is_due(site, "m1")
    with SimulatedHosts(SimulatedCluster(site)) as hosts:
        play = Play("kubetrust.pki.repair", hosts.inventory(), cert_repair_actions="renew")
        hosts.before_module = lambda _host, _module, options: (
            '"Write"' in options["call"] and play.await_output("still waiting for m1: renew")
        )
        assert "still waiting for m1: renew" in play.finish().output
