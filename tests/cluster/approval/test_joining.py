"""csr_approve_wait, with real kubelets."""

import contextlib
import time

import pytest
import yaml

from lab import kubelet, pki
from lab.host import wait_for
from lab.simulated import BOOTSTRAPPER, as_node, pending_csr
from lab.site import PKI
from tests.support.helpers import (
    EXAMPLES,
    LONG_ENOUGH_TO_JUDGE,
    approve,
    codes,
    join,
    start_and_await_watching,
    start_approving,
    works,
    write_json,
)


def test_fresh_join_then_rerun_then_renewal(cluster, adhoc):
    cluster.start_kubelet("w1")
    cluster.start_kubelet("w2")
    options = {"kubeconfig": str(cluster.admin_kubeconfig), "nodes": "w1,W2"}
    joined = adhoc("localhost", "csr_approve_wait", **options)
    assert works(cluster, "w1") and works(cluster, "w2"), joined
    assert joined["changed"] and joined["findings"] == [] and joined["serving_proof"] == "proxy"
    assert cluster.csr_states() == dict.fromkeys(joined["approved"], "Issued") and len(joined["approved"]) == 4

    cluster.api.call("DELETE", cluster.csrs)
    again = adhoc("localhost", "csr_approve_wait", **options)
    assert not again["changed"] and [node["done"] for node in again["nodes"].values()] == [True, True]

    requests = (pki.csr_object("w1", "client"), pki.csr_object("w1", "serving", names=["w1", cluster["w1"].address]))
    renewals = [pending_csr(cluster, request, as_node("w1")) for request in requests]
    assert sorted(approve(cluster, ["w1"])["approved"]) == sorted(renewals)
    assert set(cluster.csr_states().values()) == {"Issued"}


def test_check_mode_shows_the_newest_csr_and_approves_nothing(cluster):
    older = pending_csr(cluster, pki.csr_object("w1", "client"), BOOTSTRAPPER)
    newer = pending_csr(cluster, pki.csr_object("w1", "client"), BOOTSTRAPPER)
    result = approve(cluster, ["w1"], _ansible_check_mode=True, wait_timeout=3000)
    assert result["changed"] and result["approved"] == [newer] and not result["failed"]
    assert [(left["name"], left["code"]) for left in result["left_pending"]] == [(older, "superseded")]
    assert set(cluster.csr_states().values()) == {"Pending"} and codes(result, "unchecked") == ["not_issued"]


def test_self_signed_kubelet_needs_no_serving_csr(cluster):
    assert len(join(cluster, "w1", serving_csr=False)["approved"]) == 1
    assert approve(cluster, ["w1"], serving_proof="direct")["nodes"]["w1"]["done"]
    by_csr = start_approving(cluster, ["w1"], serving_proof="issued", wait_timeout=LONG_ENOUGH_TO_JUDGE)
    older = start_approving(cluster, [{"name": "w1", "kubelet_version": "1.2"}], wait_timeout=LONG_ENOUGH_TO_JUDGE)
    assert codes(by_csr.result()) == ["no_serving_cert"] and codes(older.result()) == ["wrong_version"]


def test_kubeadms_approver_wins_the_client_round(cluster):
    binding = cluster.bind(
        "system:certificates.k8s.io:certificatesigningrequests:nodeclient", group="system:bootstrappers"
    )
    try:
        cluster.start_kubelet("w1")
        wait_for(lambda: "Issued" in cluster.csr_states().values(), "kubeadm's approver")
        result = approve(cluster, ["w1"])
    finally:
        cluster.api.call("DELETE", binding)
    assert len(result["approved"]) == 1 and works(cluster, "w1")


def test_without_a_network_plugin_it_can_stop_at_registered(cluster):
    cluster.start_kubelet("w1", network=False)
    early = approve(cluster, ["w1"], wait_state="registered")
    assert not early["failed"] and (early["nodes"]["w1"]["state"], early["nodes"]["w1"]["done"]) == (
        "registered",
        False,
    )
    result = approve(cluster, ["w1"], wait_timeout=LONG_ENOUGH_TO_JUDGE)
    assert codes(result) == ["network_not_ready"] and "wait_state" in result["msg"]


def test_a_stopped_kubelet_is_not_done_though_its_node_reads_ready(cluster):
    started = time.time()
    join(cluster, "w1", lease_seconds=40)
    cluster["w1"].systemctl("stop", "kubelet")
    nodes = ["w1", {"name": "w1", "since": started}, {"name": "w1", "since": time.time()}]
    for run in [start_approving(cluster, [node], wait_timeout=4) for node in nodes]:
        assert codes(run.result()) == ["stale_ready"]
    assert cluster.is_ready("w1")


@contextlib.contextmanager
def no_new_csrs(cluster):
    """A kubelet whose CSR is deleted would at once make another."""
    api, metadata = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic", {"name": "no-csrs"}
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "operations": ["CREATE"],
        "resources": ["certificatesigningrequests"],
    }
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}
    cluster.api.call("POST", f"{api}ies", {"metadata": metadata, "spec": policy})
    cluster.api.call(
        "POST",
        f"{api}ybindings",
        {"metadata": metadata, "spec": {"policyName": "no-csrs", "validationActions": ["Deny"]}},
    )

    def statuses():
        trial = pki.csr_object("trial", "client")
        return {
            cluster.direct_api(host).send("POST", f"{cluster.csrs}?dryRun=All", trial)[0] for host in cluster.masters
        }

    wait_for(lambda: statuses() == {422}, "the policy to apply")
    try:
        yield
    finally:
        cluster.api.call("DELETE", f"{api}ybindings/no-csrs")
        wait_for(lambda: statuses() == {201}, "the policy to lapse")


def test_a_ready_node_without_a_serving_certificate_is_not_done(cluster):
    cluster.start_kubelet("w1")
    elsewhere = [{"name": "w1", "addresses": ["203.0.113.0/24"]}]
    cluster.kubectl("certificate", "approve", *wait_for(cluster.csr_states, "the client CSR"))
    wait_for(lambda: cluster.is_ready("w1") and "Pending" in cluster.csr_states().values(), "the serving CSR")
    refused = approve(cluster, elsewhere, wait_timeout=1)
    assert codes(refused) == ["csr_refused"] and cluster["w1"].address in refused["msg"] and not refused["changed"]
    with no_new_csrs(cluster):
        cluster.api.call("DELETE", cluster.csrs)
        runs = [
            start_approving(cluster, ["w1"], serving_proof=proof, wait_timeout=LONG_ENOUGH_TO_JUDGE)
            for proof in ("proxy", "direct")
        ]
        results = [run.result() for run in runs]
    for result in results:
        assert codes(result) == ["no_serving_cert"] and "tls" in result["msg"].lower()


def test_a_denial_is_shown_and_a_new_request_awaited(cluster):
    denied = pending_csr(cluster, pki.csr_object("w1", "client"), BOOTSTRAPPER)
    cluster.kubectl("certificate", "deny", denied)
    result = approve(cluster, ["w1"], wait_timeout=1)
    assert codes(result) == ["csr_denied"] and "KubectlDeny" in result["msg"]
    assert join(cluster, "w1")["nodes"]["w1"]["done"]


def test_a_near_miss_is_shown_and_never_approved(cluster):
    pending_csr(cluster, pki.csr_object("worker-1", "client"), BOOTSTRAPPER)
    result = approve(cluster, ["Worker-1.example.test", "db"], wait_timeout=1)
    near, absent = result["findings"]
    assert codes(result) == ["no_csr", "no_csr"] and not result["changed"]
    assert "has seen worker-1." in near["message"] and "made no CSR" in absent["message"]


def test_unfit_csrs_stay_pending_with_their_reasons(cluster):
    join(cluster, "w1", "w2")
    cluster.api.call("DELETE", cluster.csrs)
    binding = cluster.bind("system:node-bootstrapper", group="strangers")
    node = as_node("w1")

    def subject(*arguments):
        return pki.csr_object("w1", "client", subject=pki.distinguished(*arguments))

    def serving(*names):
        return pki.csr_object("w1", "serving", names=["w1", *names])

    unfit = [
        ("wrong_signer", pki.csr_object("w1", "client", signerName="kubernetes.io/kube-apiserver-client"), node),
        ("wrong_subject", subject("system:node:w1", ["system:nodes", "system:masters"]), node),
        ("wrong_subject", subject(["admin", "system:node:w1"], ["system:nodes"]), node),
        (
            "wrong_usages",
            pki.csr_object("w1", "client", usages=["digital signature", "client auth", "server auth"]),
            node,
        ),
        ("san_refused", pki.csr_object("w1", "client", names=["w1"]), node),
        ("san_refused", serving("bank.example.test"), node),
        ("san_refused", serving(pki.x509.RFC822Name("a@example.test")), node),
        *(
            ("san_reserved", serving(name), node)
            for name in ("*.lab.test", "kubernetes.default.svc", "10.96.0.1", "w2")
        ),
        *(
            ("san_reserved", serving(name), node)
            for name in ("api.lab.test", "192.0.2.1", cluster["w2"].address, "192.0.2.200")
        ),
        ("wrong_requestor", serving(), ("system:node:w2", "strangers")),
        ("wrong_requestor", serving(), BOOTSTRAPPER),
        ("wrong_requestor", pki.csr_object("w1", "client"), ("someone", "strangers")),
        ("node_alive", pki.csr_object("w1", "client"), BOOTSTRAPPER),
    ]
    expected = {pending_csr(cluster, body, who): code for code, body, who in unfit}
    cluster.api.call("DELETE", binding)
    named = [{"name": "w1", "addresses": ["0.0.0.0/0", "api.lab.test", "w2"]}]
    result = approve(cluster, named, reserved_addresses=["192.0.2.200"], wait_timeout=LONG_ENOUGH_TO_JUDGE)
    assert {left["name"]: left["code"] for left in result["left_pending"]} == expected
    assert (
        set(cluster.csr_states().values()) == {"Pending"} and not result["changed"] and codes(result) == ["csr_refused"]
    )


def test_a_bootstrap_csr_for_a_live_node_stays_pending_and_only_warns(cluster):
    join(cluster, "w1")
    intruder = pending_csr(cluster, pki.csr_object("w1", "client"), BOOTSTRAPPER)
    result = approve(cluster, ["w1"])
    assert result["nodes"]["w1"]["done"] and codes(result, "warning") == ["csr_refused"]
    assert cluster.csr_states()[intruder] == "Pending"


def test_an_existing_node_bootstraps_again_once_its_lease_is_silent(cluster):
    join(cluster, "w1")
    # A node can work before it has a Lease, and its silence would then have to last a stock kubelet's 40 seconds.
    wait_for(lambda: "w1" in cluster.kubectl("get", "leases", "--namespace=kube-node-lease"), "the Lease")
    cluster["w1"].systemctl("stop", "kubelet")
    kubelet.remove_credentials(cluster["w1"])
    run = start_and_await_watching(cluster, ["w1"])
    cluster["w1"].systemctl("start", "kubelet")
    result = run.result()
    assert len(result["approved"]) == 2 and works(cluster, "w1")


@pytest.fixture
def approver(cluster, tmp_path):
    """A kubeconfig with exactly the documented ClusterRole, less the rules on the given resources."""
    role = yaml.safe_load((EXAMPLES / "approver-role.yml").read_text())
    binding = cluster.bind(role["metadata"]["name"], group="approvers")

    def make(*without):
        cluster.kubectl(
            "apply",
            "-f-",
            stdin=yaml.dump(role | {"rules": [r for r in role["rules"] if r["resources"][0] not in without]}),
        )
        pair = pki.issue(
            "robot",
            pki.Pair.load(cluster["m1"].path(f"{PKI}/ca.crt")),
            organizations=["approvers"],
            purposes=[pki.CLIENT],
        )
        return write_json(tmp_path / "approver.conf", cluster.kubeconfig(pair.as_user))

    yield make
    cluster.api.call("DELETE", binding)


def test_the_documented_role_is_enough_and_a_missing_right_names_the_identity(cluster, approver):
    cluster.start_kubelet("w1")
    refused = approve(cluster, ["w1"], kubeconfig=approver("signers"))
    assert codes(refused)[0] == "forbidden" and "robot" in refused["msg"] and not refused["changed"]
    result = approve(cluster, ["w1"], kubeconfig=approver())
    assert result["findings"] == [] and result["serving_proof"] == "direct" and works(cluster, "w1")
