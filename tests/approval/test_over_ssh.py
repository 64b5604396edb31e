"""The roles over real SSH, where progress needs a second channel and a dead host fails in Ansible's own way."""

import pytest

from lab import ssh
from tests.helpers import Play, preflight, works


@pytest.mark.parametrize("pipelining", ["0", "1"])
def test_progress_comes_from_a_delegate_while_the_first_one_is_down(cluster, tmp_path, pipelining):
    options = {
        "csr_approve_kubeconfig": "/etc/kubernetes/admin.conf",
        "csr_approve_delegates": ["m1", "m2"],
        "csr_approve_progress_interval": 1,
    }
    with ssh.inventory(cluster, tmp_path, down=("m1",)) as inventory:
        play = Play(
            "kubetrust.pki.approve", inventory, "--limit=workers", env={"ANSIBLE_PIPELINING": pipelining}, **options
        )
        play.await_output("waiting: 0/2 done; w1: client CSR not yet made")
        cluster.start_kubelet("w1")
        play.await_output("waiting: 1/2 done; w2: client CSR not yet made")
        cluster.start_kubelet("w2")
        play.finish()
    assert works(cluster, "w1") and works(cluster, "w2")
    assert not list(cluster["m2"].path("/tmp/ansible").iterdir())


def test_the_preflight_names_the_host_that_refuses_ssh(cluster, tmp_path):
    with ssh.inventory(cluster, tmp_path, down=("m1",)) as inventory:
        # With pipelining, Ansible may report its own broken pipe instead of ssh's reason.
        env = {"ANSIBLE_PIPELINING": "0"}
        play = preflight(cluster, "--limit=control_plane", inventory=inventory, succeeds=False, env=env)
    assert play.found == {("m1", "unreachable")} and "Connection refused" in play.output, play.output
