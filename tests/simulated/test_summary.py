"""What the operator reads first, in the terminal and on the page."""

import html
import json
import re
import time

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils import _commands
from ansible_collections.kubetrust.pki.plugins.module_utils._times import DAY, rfc3339
from ansible_collections.kubetrust.pki.plugins.plugin_utils._clusters import Cluster
from ansible_collections.kubetrust.pki.plugins.plugin_utils._reports import page, report, terminal

from lab import ageing
from lab.simulated_hosts import SimulatedHosts
from lab.simulation import SimulatedCluster
from lab.trees import PKI, Trees
from tests.support.helpers import Play, write_json
from tests.support.simulation import Simulation

RENEW = _commands.repair("renew")
NOW = 1_900_000_000


def printed(made):
    return [line for line, _color in terminal.summary(made)]


def finding(subject, fix, host="m1", severity="error", **more):
    return {"host": host, "code": "expired", "severity": severity, "subject": subject, "message": "", "fix": fix} | more


def certificate(path, days_left, rotates=False):
    return {"path": path, "not_after": rfc3339(NOW + days_left * DAY), "rotates": rotates}


def report_of(findings=(), certificates=(), **checks):
    row = {
        "layout": "kubeadm",
        "is_control_plane": True,
        "checks": {"clock": "ok"} | checks,
        "certificates": certificates,
    }
    return {"generated": rfc3339(NOW), "findings": findings, "ignored": [], "hosts": {"m1": row, "m2": row}}


def test_faults_with_one_cure_print_its_command_once_and_count_as_the_cards_do(tmp_path):
    site = Trees(tmp_path)
    ageing.redate(site.path("m1", f"{PKI}/front-proxy-client.crt"), [site.proxy_ca], (-300, 20.5))
    ageing.redate(site.path("m2", f"{PKI}/apiserver.crt"), [site.ca], ageing.EXPIRED)  # which also stops that server
    made = report.conclude([Cluster("", Simulation(site).cluster())], now=time.time())
    lines, text = printed(made), page.render(made)
    assert "\n".join(lines).count(RENEW) == 1 and text.count(RENEW) == 1 and f"<code>{RENEW}</code>" in text
    unchecked = text.count('<article class="unchecked">')
    assert [text.count(f'<article class="{severity}">') for severity in ("error", "warning")] == [2, 1]
    assert lines[-2] == f"Not healthy. 4 hosts: 2 errors, 1 warning, {unchecked} unchecked"
    assert sum(line.startswith(("UNCHECKED", "Not checked")) for line in lines) == unchecked > 0
    assert lines[-1].endswith(f"(expired), {PKI}/apiserver.crt on m2")
    opening = ("<h1>Not healthy", lines[-2].partition(". ")[2], "Next expiry", "<h2>What to do", "<h2>Hosts")
    positions = [text.index(words) for words in opening]
    assert positions == sorted(positions)


def test_one_command_keeps_each_faults_advice():
    made = report_of(
        [finding("a", f"Renew a, or run: {RENEW}"), finding("b", "Ask."), finding("c", f"Or run: {RENEW}")]
    )
    assert [line.strip() for line in printed(made)[:5]] == [
        "ERROR m1  expired  a:",
        "ERROR m1  expired  c:",
        "fix: Renew a, or run:",
        "Or run:",
        RENEW,
    ]


def test_a_fault_that_hosts_share_is_one_card_and_counts_once():
    text = page.render(report_of([finding("a", "Ask.", host) for host in ("m1", "m2")]))
    assert text.count("<article") == 1 and "2 hosts: 1 error," in text and "<b>m1, m2</b>" in text


def test_hosts_with_the_same_fault_keep_their_own_commands():
    made = report_of([finding("a", f"Run: {_commands.adopt([host])}", host) for host in ("m1", "m2")])
    assert re.findall(r"cert_repair_adopt=(\w+)", "\n".join(printed(made))) == ["m1", "m2"]


def test_a_command_is_printed_even_if_its_fault_is_cut_off():
    many = [finding(str(number), "Ask.") for number in range(20)]
    lines = printed(report_of([*many, finding("last", f"Run: {RENEW}")]))
    assert f" fix for some: {RENEW}" in lines and sum("Ask." in line for line in lines) == 1


def test_each_unchecked_item_is_named_once():
    explained = finding("members", "Ask.", severity="unchecked", check="etcd")
    lines = printed(report_of([explained], etcd="unchecked", encryption="unchecked"))
    assert lines[0].startswith("UNCHECKED m1") and lines[2:5] == [
        "Not checked in full: encryption, on m1, m2",
        "Not checked in full: etcd, on m2",
        "Healthy as far as checked. 2 hosts: 0 errors, 0 warnings, 3 unchecked",
    ]


def test_the_next_expiry_is_one_that_needs_the_operator():
    held = [certificate("/unused", -5), certificate("/kubelet", 2, rotates=True), certificate("/leaf", 40)]
    assert printed(report_of(certificates=held)) == [
        "Healthy. 2 hosts: 0 errors, 0 warnings, 0 unchecked",
        "Next expiry: 2030-04-26 (in 40 days), /leaf on m1, m2",
    ]
    stuck = finding("/kubelet", "Ask.", severity="warning", code="expiring")
    assert printed(report_of([stuck], held))[-1].endswith("(in 2 days), /kubelet on m1")
    assert printed(report_of())[-1].startswith("Next expiry: unknown.")


@pytest.mark.parametrize("fix", ["On m1, run: rm </code><img>", "Try `rm </code><img>` first."])
def test_a_command_is_set_as_code_and_stays_text(fix):
    text = page.render(report_of([finding("a", fix)]))
    assert f"<code>{html.escape('rm </code><img>')}</code>" in text and "<img" not in text


@pytest.fixture
def hosts(tmp_path):
    with SimulatedHosts(SimulatedCluster(Trees(tmp_path, ("m1", "w1")))) as serving:
        yield serving


def test_the_playbook_validates_each_hosts_variables(hosts, tmp_path):
    inventory = json.loads(hosts.inventory().read_text())
    inventory["workers"]["vars"] = {"cert_preflight_fail_on": "sometimes"}
    play = Play("kubetrust.pki.preflight", write_json(tmp_path / "bad.json", inventory)).finish(succeeds=False)
    assert "cert_preflight_fail_on must be one of" in play.output and "w1" not in dict(hosts.modules_run)


def test_an_imported_playbook_reads_the_control_plane_that_its_when_leaves_out(hosts, tmp_path):
    ageing.redate(hosts.cluster.site.path("m1", f"{PKI}/apiserver.crt"), [hosts.cluster.site.ca], ageing.EXPIRED)
    imported = {"import_playbook": "kubetrust.pki.preflight", "when": "inventory_hostname == 'w1'"}
    check = {"assert": {"that": "'expired' in cert_preflight_findings | map(attribute='code')"}}
    playbook = write_json(tmp_path / "play.yml", [imported, {"hosts": "w1", "gather_facts": False, "tasks": [check]}])
    play = Play(playbook, hosts.inventory(), cert_preflight_fail_on="never").finish()
    assert play.output.count("Not healthy. 2 hosts: 1 error") == 1


def test_a_workers_fault_fails_only_that_worker(hosts):
    hosts.cluster.site.put("w1", f"{PKI}/ca.crt", "")
    play = Play("kubetrust.pki.preflight", hosts.inventory()).finish(succeeds=False)
    assert [play.count(host, "failed") for host in ("m1", "w1")] == [0, 1]
