"""A repair and a rotation under Ansible's own settings, callbacks and signals, on simulated hosts."""

import json
import os
import re
import signal
import sys
import threading
from pathlib import Path

import ansible_runner
import pytest

from lab import ageing, plays
from lab.host import wait_for
from lab.simulated_hosts import SimulatedHosts
from lab.simulation import SimulatedCluster
from lab.trees import PKI, Trees
from tests.support.helpers import Play, write_json

REPAIR = {"cert_repair_actions": "renew", "cert_repair_restart": True}
ROTATION = {"cert_rotate_id": "one", "cert_rotate_authorities": "service_account", "cert_rotate_until": "trust"}
EACH_CHANGE = pytest.mark.parametrize(
    ("change", "variables"), [("repair", REPAIR), pytest.param("rotate", ROTATION, marks=pytest.mark.long)]
)
LOCK = "/run/kubetrust-pki/owner"
# Any plugin of type stdout gets the events in this way. This one prints each result as a line of JSON.
JSON_CALLBACK = """
import json
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "json_lines"

    def v2_runner_item_on_ok(self, result):
        print(json.dumps({key: result._result.get(key) for key in ("host", "step", "label")}))

    def v2_playbook_on_stats(self, stats):
        print(json.dumps({"stats": stats.custom["_run"]}))
"""


@pytest.fixture
def hosts(tmp_path):
    """A certificate of m1 is due for renewal."""
    site = Trees(tmp_path, ("m1", "m2", "m3", "w1"))
    ageing.redate(site.path("m1", f"{PKI}/front-proxy-client.crt"), [site.proxy_ca], ageing.EXPIRING)
    with SimulatedHosts(SimulatedCluster(site)) as served:
        yield served


def stall_first_write(hosts):
    """Returns the events that say that the call has arrived, and that let it go on."""
    has_arrived, may_go_on = threading.Event(), threading.Event()

    def stall(_host, _module, options):
        if '"Write"' in options.get("call", "") and not has_arrived.is_set():
            has_arrived.set()
            may_go_on.wait(300)

    hosts.before_module = stall
    return has_arrived, may_go_on


def processes_that_name(path):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if str(path).encode() in (process / "cmdline").read_bytes():
                found.append(process.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize(("change", "variables"), [("repair", REPAIR), ("rotate", ROTATION)])
def test_ansible_runner_hears_of_each_call_under_a_task_timeout(hosts, tmp_path, change, variables):
    (tmp_path / "runner").mkdir()
    run = ansible_runner.run(
        private_data_dir=str(tmp_path / "runner"),
        playbook=f"kubetrust.pki.{change}",
        inventory=str(hosts.inventory()),
        extravars=dict(variables),
        limit="m1" if change == "repair" else None,
        envvars=plays.environment() | {"ANSIBLE_TASK_TIMEOUT": "3600", "PATH": os.path.dirname(sys.executable)},
        quiet=True,
    )
    events = list(run.events)
    assert run.status == "successful", run.stdout.read()
    results = [event["event_data"].get("res", {}) for event in events if event["event"].startswith("runner_")]
    calls_heard = [result for result in results if "host" in result or "reply" in result]
    assert len(calls_heard) == sum(module == "_pki_host" for _host, module in hosts.modules_run)
    assert {"m2", "m3"} <= {result.get("host") for result in calls_heard}
    assert any(re.search(r"m\d: .*(renew|sa.pub)", result.get("step", "")) for result in calls_heard)
    artifacts = events[-1]["event_data"]["artifact_data"]
    if change == "repair":
        assert artifacts == {"kubetrust_repair_findings": {"m1": []}}
    else:
        assert artifacts["kubetrust_rotation_status"]["default"]["service_account"]["phase"] == "trust"
        assert artifacts["kubetrust_rotation_findings"].keys() == {"m1", "m2", "m3", "w1"}


@pytest.mark.long
@EACH_CHANGE
def test_a_task_timeout_ends_one_call_and_the_run_says_so(hosts, change, variables):
    _has_arrived, may_go_on = stall_first_write(hosts)
    play = Play(f"kubetrust.pki.{change}", hosts.inventory(), env={"ANSIBLE_TASK_TIMEOUT": "15"}, **variables)
    output = play.finish(succeeds=False).output
    assert re.search(r"Cause: .*m1 ended with no result.*task timeout is 15 s", output), output
    assert not list(hosts.cluster.site.folder.glob(f"*{LOCK}"))
    may_go_on.set()
    Play(f"kubetrust.pki.{change}", hosts.inventory(), **variables).finish()
    assert ("m1", "kube-apiserver") in hosts.cluster.restarts


@pytest.mark.parametrize("include", ["include_role", pytest.param("import_role", marks=pytest.mark.long)])
@EACH_CHANGE
def test_the_control_plane_is_read_when_a_condition_keeps_it_out(hosts, tmp_path, include, change, variables):
    site = hosts.cluster.site
    certificate = site.path("w1", "/var/lib/kubelet/pki/kubelet-client-current.pem")
    if change == "repair":
        ageing.redate(certificate, [site.ca], ageing.EXPIRED)
        variables = variables | {"cert_repair_actions": "kubelets"}
    before = certificate.read_bytes()
    task = {"block": [{include: {"name": f"kubetrust.pki.cert_{change}"}}], "when": "'workers' in group_names"}
    playbook = write_json(tmp_path / "play.yml", [{"hosts": "all", "gather_facts": False, "tasks": [task]}])
    # A rotation needs every host, and must say so. It must not take the control plane for unreadable.
    output = Play(playbook, hosts.inventory(), **variables).finish(succeeds=change == "repair").output
    assert "unreadable" not in output and ("m3", "_pki_host") in hosts.modules_run
    assert (certificate.read_bytes() != before) == (change == "repair")
    assert {host for host, _component in hosts.cluster.restarts} <= {"w1"}
    assert ("The repair of w1 is done. The API works on every control-plane node." in output) == (change == "repair")


@pytest.mark.long
@EACH_CHANGE
def test_a_json_callback_gets_the_steps_and_the_findings(hosts, tmp_path, change, variables):
    (tmp_path / "json_lines.py").write_text(JSON_CALLBACK)
    settings = {"ANSIBLE_CALLBACK_PLUGINS": str(tmp_path), "ANSIBLE_STDOUT_CALLBACK": "json_lines"}
    output = Play(f"kubetrust.pki.{change}", hosts.inventory(), env=settings, **variables).finish().output
    events = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert any(event.get("host") == "m1" and "restart kube-apiserver" in event["step"] for event in events)
    assert events[-1]["stats"][f"kubetrust_{'repair' if change == 'repair' else 'rotation'}_findings"]["w1"] == []


@EACH_CHANGE
def test_lines_come_through_a_pipe_at_once_and_ctrl_c_leaves_no_process(hosts, change, variables):
    has_arrived, may_go_on = stall_first_write(hosts)
    inventory = hosts.inventory()
    play = Play(f"kubetrust.pki.{change}", inventory, **variables)
    wait_for(lambda: has_arrived.is_set() or play.process.poll() is not None, "the first write", 300)
    wait_for(lambda: re.search(r"\d+ of \d+, .* m1: .*restart kube-apiserver", play.output), "the step's line", 20)
    os.killpg(play.process.pid, signal.SIGINT)
    play.finish(succeeds=False)
    wait_for(lambda: not processes_that_name(inventory), "the playbook's children to end", 20)
    may_go_on.set()
    wait_for(lambda: hosts.cluster.restarts, "the host to end the call that it had got")
    Play(f"kubetrust.pki.{change}", inventory, **variables).finish()


def test_the_lock_of_another_controller_is_broken_by_the_printed_option(hosts):
    for host in ("m1", "m2"):
        hosts.cluster.site.put(host, LOCK, "20300101T000000Z-0badc0de@elsewhere@1")
    refused = Play("kubetrust.pki.repair", hosts.inventory(), **REPAIR).finish(succeeds=False).output
    assert "[locked]" in refused and not hosts.cluster.restarts
    (option,) = re.findall(r"Fix: .* add -e (\S+) ", refused)
    Play("kubetrust.pki.repair", hosts.inventory(), "-e", option, **REPAIR).finish()
    assert hosts.cluster.restarts == [("m1", "kube-apiserver")]


def test_a_connection_variable_may_use_the_hosts_name(hosts, tmp_path):
    inventory = json.loads(hosts.inventory().read_text())
    inventory["all"]["vars"]["ansible_host"] = "{{ inventory_hostname }}"
    Play("kubetrust.pki.repair", write_json(tmp_path / "named.json", inventory), "--limit=w1,m1", **REPAIR).finish()
    assert hosts.cluster.restarts == [("m1", "kube-apiserver")] and ("m3", "_pki_host") in hosts.modules_run


@pytest.mark.long
def test_a_call_that_reaches_another_machine_changes_nothing_there(hosts, tmp_path):
    """An extra variable cannot be pinned, so each delegated call lands on the first host."""
    site = hosts.cluster.site
    for host in site.hosts:
        site.put(host, "/etc/machine-id", host)
    ageing.redate(site.path("m2", f"{PKI}/front-proxy-client.crt"), [site.proxy_ca], ageing.EXPIRING)
    play = Play("kubetrust.pki.repair", hosts.inventory(), ansible_host="{{ inventory_hostname }}", **REPAIR)
    assert "A call for m2 reached another machine" in play.finish(succeeds=False).output
    assert hosts.cluster.restarts == [("m1", "kube-apiserver")]


@pytest.mark.long
def test_options_may_come_from_facts(hosts, tmp_path):
    def role(name, **options):
        return {"include_role": {"name": f"kubetrust.pki.{name}"}, "vars": options}

    failing_preflight = role("cert_preflight", cert_preflight_fail_on="{{ wanted.level }}")
    tasks = [
        {"set_fact": {"wanted": {"level": "warning", "actions": ["renew"]}}},
        {"block": [failing_preflight], "rescue": [{"debug": {"msg": "rescued {{ inventory_hostname }}"}}]},
        role("cert_repair", cert_repair_actions="{{ wanted.actions }}", cert_repair_restart=True),
    ]
    playbook = write_json(tmp_path / "play.yml", [{"hosts": "all", "gather_facts": False, "tasks": tasks}])
    output = Play(playbook, hosts.inventory()).finish().output
    assert "WARNING m1  expiring" in output and "rescued m1" in output
    assert ("m1", "kube-apiserver") in hosts.cluster.restarts


@pytest.mark.long
def test_the_preflight_publishes_its_findings(hosts):
    play = Play("kubetrust.pki.preflight", hosts.inventory(), env={"ANSIBLE_SHOW_CUSTOM_STATS": "1"}).finish()
    stats = json.loads(play.output.partition("RUN: ")[2])["kubetrust_preflight_findings"]
    assert "expiring" in [finding["code"] for finding in stats["m1"]] and "w1" in stats


@pytest.mark.long
def test_a_wave_goes_side_by_side_and_costs_the_other_hosts_no_task(tmp_path):
    site = Trees(tmp_path, ("m1", *(f"w{number}" for number in range(8))))
    arrived = threading.Barrier(3)
    with SimulatedHosts(SimulatedCluster(site)) as hosts:
        hosts.before_module = lambda host, _module, options: (
            host in ("w0", "w1", "w2") and '"Write"' in options.get("call", "") and arrived.wait(120)
        )
        variables = ROTATION | {"cert_rotate_authorities": "cluster", "cert_rotate_serial": "100%"}
        output = Play("kubetrust.pki.rotate", hosts.inventory(), "--forks=3", **variables).finish().output
    assert not arrived.broken and {host for host, _component in hosts.cluster.restarts} == set(site.hosts)
    for task in re.findall(r"Call hosts side by side\].*?\n\n", output, re.DOTALL):
        assert set(re.findall(r"^\w+: \[(\w+)", task, re.MULTILINE)) <= {"m1", "w0", "w1"}
