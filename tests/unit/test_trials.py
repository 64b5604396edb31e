"""The trials against a scripted API, and whom their failures are blamed on. tests/cluster/links/test_jobs.py breaks the real thing."""

import base64
import json
import time
from dataclasses import replace

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._checks.judge import judge
from ansible_collections.kubetrust.pki.plugins.module_utils._codes import Code
from ansible_collections.kubetrust.pki.plugins.module_utils._collect.trials import (
    attempt,
    bindings,
    joining,
    nodes,
    renewal,
    tokens,
)
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import error, unchecked
from ansible_collections.kubetrust.pki.plugins.module_utils._io.api import ApiError
from ansible_collections.kubetrust.pki.plugins.module_utils._io.network import Route
from ansible_collections.kubetrust.pki.plugins.module_utils._model import codec
from ansible_collections.kubetrust.pki.plugins.module_utils._model.trials import (
    KUBELET_SIGNER,
    ApiServiceTrial,
    ControllerManager,
    JoinTrial,
    KubeletTrial,
    LostRight,
    NodeFacts,
    NodeTrials,
    RenewalTrial,
    TokenTrial,
    Trials,
)
from ansible_collections.kubetrust.pki.plugins.module_utils._times import rfc3339
from ansible_collections.kubetrust.pki.plugins.module_utils._x509.names import Endpoint
from ansible_collections.kubetrust.pki.plugins.plugin_utils._clusters import Cluster
from ansible_collections.kubetrust.pki.plugins.plugin_utils._reports import report
from cryptography.hazmat.primitives import hashes, hmac

from lab import pki
from lab.simulation import failure
from lab.trees import Trees
from tests.support.simulation import Simulation

MASTERS, NOW, RBAC = ("m1", "m2", "m3"), time.time(), "/apis/rbac.authorization.k8s.io/v1"
MANAGER = ControllerManager(age=9999, elects_leader=True, approves=True, signs=True, signs_cluster_info=True)
LOST_RENEWAL = LostRight(renewal._AUTO_APPROVAL, has_binding=False, has_role=True)
METRICS = ApiServiceTrial("v1beta1.metrics.k8s.io", "kube-system", "metrics-server")


def facts(name, **changes):
    return NodeFacts(name, (), True, True, True, True)._replace(**changes)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Trees(tmp_path_factory.mktemp("trials"))


@pytest.fixture(scope="module")
def untried(site):
    return Simulation(site).cluster()


@pytest.fixture
def tried(site, untried):
    """Makes the cluster with healthy trials, but for what `change` does to each control-plane node's."""

    def make(change=lambda _name, trials: trials, **settings):
        hosts = dict(untried.hosts)
        for name in MASTERS:
            calls = tuple(KubeletTrial(node, address) for node, address in site.addresses.items())
            healthy = Trials(
                tuple(TokenTrial(site.addresses[other]) for other in MASTERS if other != name),
                NodeTrials(tuple(map(facts, MASTERS)), facts(name), calls, True, False),
                (METRICS,),
                JoinTrial(),
                RenewalTrial(leader_silence=1),
                MANAGER,
            )
            trials = codec.Decoder()(codec.encode(change(name, healthy)))
            server, etcd = hosts[name].api_server._replace(trials=trials), hosts[name].etcd._replace(is_list_live=True)
            hosts[name] = replace(hosts[name], api_server=server, etcds={"etcd": etcd})
        return replace(untried, hosts=hosts, **settings)

    return make


def found(cluster):
    return sorted((host, str(finding.code), finding.severity) for host, finding in judge(cluster).findings)


def cells(cluster):
    rows = report.conclude([Cluster("", cluster)], now=NOW)["hosts"]
    return [row["checks"]["jobs"] for row in rows.values()]


def everywhere(**fields):
    return lambda _name, trials: trials._replace(**fields)


def on(servers, **fields):
    return lambda name, trials: trials._replace(**fields) if name in servers else trials


def of_nodes(servers, **fields):
    return lambda name, trials: trials._replace(nodes=trials.nodes._replace(**fields)) if name in servers else trials


def calls_fail(servers, node_names, **traits):
    def change(name, trials):
        calls = list(trials.nodes.kubelets)
        for index, call in enumerate(calls):
            if name in servers and call.node in node_names:
                calls[index] = call._replace(failure="no route", **traits)
        return trials._replace(nodes=trials.nodes._replace(kubelets=tuple(calls)))

    return change


def test_a_pass_is_shown_only_for_trials_that_were_made(tried, untried):
    assert found(tried()) == [] and cells(tried()) == ["ok", "ok", "ok", "n/a"]
    assert found(untried) == [] and cells(untried) == ["unchecked", "unchecked", "unchecked", "n/a"]
    late = tried(on(["m2"], api_services=None, not_made=(("APIServices", "No answer in time."),)))
    assert found(late) == [("m2", "not_checked", "unchecked")] and cells(late)[:3] == ["ok", "unchecked", "ok"]


CASES = {
    "one API server reaches no worker": (calls_fail(["m2"], ["w1"]), ("m2", "kubelet_unreachable", "error")),
    "no API server reaches one node": (calls_fail(MASTERS, ["w1"]), ("w1", "kubelet_unreachable", "warning")),
    "a serving CSR is never approved": (calls_fail(MASTERS, ["w1"], lacks_certificate=True), ("w1", "no_serving_cert", "warning")),
    "an APIService fails through one": (on(["m3"], api_services=(METRICS._replace(failure="x"),)), ("m3", "apiservice_unavailable", "error")),
    "an APIService fails through all": (everywhere(api_services=(METRICS._replace(failure="x"),)), ("(cluster)", "apiservice_unavailable", "error")),
    "the renewals' binding is gone": (everywhere(renewal=RenewalTrial(LOST_RENEWAL)), ("(cluster)", "renewal_broken", "error")),
    "another approver": (everywhere(renewal=RenewalTrial(LOST_RENEWAL, has_other_approver=True)), None),
    "another approver that has stopped": (
        everywhere(renewal=RenewalTrial(LOST_RENEWAL, has_other_approver=True, unapproved=("csr-1",))),
        ("(cluster)", "renewal_broken", "warning"),
    ),
    "another signer": (everywhere(renewal=RenewalTrial(has_other_signer=True), controller_manager=MANAGER._replace(signs=False)), None),
    "no signer": (everywhere(controller_manager=MANAGER._replace(signs=False)), ("(cluster)", "renewal_broken", "warning")),
    "an approved CSR is not signed": (everywhere(renewal=RenewalTrial(unsigned=("csr-1",))), ("(cluster)", "renewal_broken", "error")),
    "no leader, and so no signature": (
        everywhere(renewal=RenewalTrial(leader_silence=600, unsigned=("csr-1",)), join=JoinTrial(unsigned_tokens=("abcdef",))),
        ("(cluster)", "renewal_broken", "error"),
    ),
    "the controller-managers have just started": (
        everywhere(
            renewal=RenewalTrial(leader_silence=600, unsigned=("csr-1",)),
            join=JoinTrial(unsigned_tokens=("abcdef",)),
            controller_manager=MANAGER._replace(age=5),
        ),
        None,
    ),
    "a Lease from before leader election was turned off": (
        everywhere(renewal=RenewalTrial(leader_silence=600), controller_manager=MANAGER._replace(elects_leader=False)),
        None,
    ),
    "cluster-info is not signed": (everywhere(join=JoinTrial(unsigned_tokens=("abcdef",))), ("(cluster)", "join_broken", "error")),
    "kubeadm-config is gone": (everywhere(join=JoinTrial(missing_config_maps=("kube-system/kubeadm-config",))), ("(cluster)", "join_broken", "error")),
    "a cluster that kubeadm did not set up": (
        everywhere(join=None, renewal=None, controller_manager=MANAGER._replace(signs=False, approves=False)),
        None,
    ),
    "an API server issues no tokens": (everywhere(tokens=None), None),
    "an API server is not among the endpoints": (on(["m1"], tokens=()), ("m1", "not_checked", "unchecked")),
    "an untainted control-plane node": (of_nodes(["m3"], local=facts("m3", has_control_plane_taint=False)), None),
    "only the label is missing": (of_nodes(["m3"], local=facts("m3", has_control_plane_label=False)), ("m3", "half_joined", "warning")),
    "kubeadm is still joining": (of_nodes(["m3"], local=facts("m3", has_control_plane_label=False), is_kubeadm_running=True), None),
    "a control-plane node of the play is not Ready": (of_nodes(MASTERS, control_plane=(facts("m3", is_ready=False),)), None),
    "a control-plane node outside the play works": (of_nodes(MASTERS, control_plane=(facts("m4"),)), None),
    "a control-plane Node remains": (of_nodes(MASTERS, control_plane=(facts("m4", is_ready=False),)), ("(cluster)", "node_left_over", "error")),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_each_failure_goes_to_its_culprit_and_stops_no_rotation(tried, name):
    change, expected = CASES[name]
    rows = report.conclude([Cluster("", tried(change))], now=NOW)["findings"]
    assert {(row["host"], row["code"], row["severity"]) for row in rows} == ({expected} if expected else set())
    assert all(row["holder"] for row in rows)


def test_a_proxy_is_blamed_even_if_every_api_server_has_it_and_once_for_the_apiservices_too(tried):
    def change(name, trials):
        trials = calls_fail(MASTERS, ["w1"], proxy="http://proxy:3128")(name, trials)
        return trials._replace(api_services=(METRICS._replace(failure="proxyconnect tcp: refused"),))

    assert found(tried(change)) == [(name, "kubelet_unreachable", "error") for name in MASTERS]


def test_a_kubelet_that_denies_the_right_leads_to_the_binding_and_not_to_the_cas(tried):
    def change(name, trials):
        calls = [call._replace(failure="Forbidden (user=x)", is_about_trust=True) for call in trials.nodes.kubelets]
        return trials._replace(nodes=trials.nodes._replace(kubelets=tuple(calls)))

    (fix,) = {row["fix"] for row in report.conclude([Cluster("", tried(change))], now=NOW)["findings"]}
    assert fix.endswith("cert_repair_actions=bindings")


def test_a_refused_token_goes_to_the_odd_one_and_stops_a_rotation(tried, site):
    def change(name, trials):
        odd = site.addresses["m2"]
        reviews = [
            trial._replace(refusal="invalid" if name == "m2" or trial.address == odd else "") for trial in trials.tokens
        ]
        return trials._replace(tokens=tuple(reviews))

    (row,) = report.conclude([Cluster("", tried(change))], now=NOW)["findings"]
    assert (row["host"], row["code"]) == ("m2", "sa_key_mismatch") and "holder" not in row


def test_what_another_finding_explains_is_not_said_again(tried):
    cluster = tried(calls_fail(MASTERS, ["w1"], is_about_trust=True))
    broken = replace(cluster.hosts["w1"], file_problems=(error(Code.UNREADABLE, "/ca.crt", "Cut.", "Restore it."),))
    assert found(replace(cluster, hosts={**cluster.hosts, "w1": broken})) == [("w1", "unreadable", "error")]

    down, subject = everywhere(api_services=(METRICS._replace(failure="x"),)), f"APIService/{METRICS.name}"
    expired = tried(down, object_findings=(error(Code.EXPIRED, subject, "Expired.", "Renew it."),))
    assert found(expired) == [("(cluster)", "expired", "error")] and cells(expired)[0] == "error"
    unseen = tried(down, object_findings=(unchecked(Code.NOT_CHECKED, subject, "Not reached.", "Look."),))
    assert found(unseen) == [("(cluster)", "apiservice_unavailable", "error")]


def test_a_node_that_may_only_be_missing_from_the_play_is_not_called_left_over_for_sure(tried):
    cluster = tried(of_nodes(MASTERS, control_plane=(facts("m4", is_ready=False),)))
    cluster = replace(cluster, hosts={name: replace(host, etcds={}) for name, host in cluster.hosts.items()})
    assert ("(cluster)", "node_left_over", "warning") in found(cluster)
    away = replace(cluster, unread={"alias": failure("unreachable")}, control_plane=(*MASTERS, "alias"))
    assert "node_left_over" not in str(found(away))


class ScriptedApi:
    """Answers from a table of paths. An answer may be a failure, or a function of the query and the body."""

    route, timeout = Route(Endpoint("127.0.0.1", 6443), "kubernetes"), 1

    def __init__(self, answers, others=None):
        self.answers, self.others, self.asked = answers, others or {}, []

    def call(self, path, query=None, *, body=None, **_options):
        self.asked.append((path, body))
        answer = self.answers.get(path, refusal(404, "not found"))
        if isinstance(answer, Exception):
            raise answer
        return answer(query, body) if callable(answer) else answer

    touch = call

    def find(self, path):
        return self.answers.get(path)

    def items(self, path, **query):
        return self.call(path, query)["items"]

    def at(self, route, _timeout):
        return self.others.get(route.endpoint.host, self)

    def server_time(self):
        return NOW

    def drop_idle_connections(self):
        pass


def refusal(status, said):
    return ApiError(error(Code.API_ERROR, "the API", said, ""), status, said=said)


def node(name, *, ready="True", age=86400):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return {"metadata": {"name": name, "creationTimestamp": rfc3339(NOW - age)}, "spec": {}, "status": status}


def listing(all_nodes):
    return lambda query, _body: {"items": [] if "labelSelector" in query else all_nodes[: query["limit"]]}


def test_of_5000_nodes_a_sample_is_called(untried):
    fleet = [node(f"n{number}") for number in range(5000)]
    answers = {f"/api/v1/nodes/n{number}/proxy/healthz/ping": "ok" for number in range(5000)}
    api = ScriptedApi({"/api/v1/nodes": listing(fleet), **answers})
    assert [call.failure for call in nodes.try_nodes(untried.hosts["m1"], api).kubelets] == [""] * 8
    assert len(api.asked) == 11


def test_a_node_that_is_down_or_still_joining_is_left_out(untried):
    fleet = [node("down", ready="Unknown"), node("stopped"), node("new", age=60), node("forgotten"), node("walled")]
    answers = {"/api/v1/nodes": listing(fleet)}
    for name, silence, said in (
        ("stopped", 25, "connection refused"),
        ("new", 1, "remote error: tls: internal error"),
        ("forgotten", 1, "remote error: tls: internal error"),
        ("walled", 9, "no route to host"),
    ):
        answers[f"/api/v1/nodes/{name}/proxy/healthz/ping"] = refusal(503, said)
        answers[f"{nodes._LEASES}/{name}"] = {"spec": {"renewTime": rfc3339(NOW - silence), "leaseDurationSeconds": 40}}
    calls = nodes.try_nodes(untried.hosts["m1"], ScriptedApi(answers)).kubelets
    assert [(call.node, call.lacks_certificate) for call in calls] == [("forgotten", True), ("walled", False)]


def test_a_token_goes_only_to_the_hosts_own_server_and_into_no_result(untried, site):
    addresses = [{"ip": site.addresses[name]} for name in MASTERS]
    own = {
        "/api/v1": {"resources": [{"name": "serviceaccounts/token"}]},
        "/api/v1/namespaces/default/endpoints/kubernetes": {
            "subsets": [{"addresses": addresses, "ports": [{"port": 6443}]}]
        },
        "/apis/authentication.k8s.io/v1/tokenreviews": lambda _query, body: {
            "status": {"error": f"bad {body['spec']['token']}"}
        },
    }
    others = {
        site.addresses["m2"]: ScriptedApi({tokens._TOKEN_PATH: {"status": {"token": "s3cret"}}}),
        site.addresses["m3"]: ScriptedApi({tokens._TOKEN_PATH: refusal(0, "No answer in time.")}),
    }
    assert tokens.try_tokens(untried.hosts["m1"], ScriptedApi(own, others)) == (
        TokenTrial(site.addresses["m2"], refusal="bad [hidden]"),
        TokenTrial(site.addresses["m3"], obstacle="No answer in time."),
    )
    assert not any("s3cret" in str(other.asked) for other in others.values())


def test_a_trial_that_cannot_be_made_says_why_and_spares_the_others(untried):
    api = ScriptedApi({"/api/v1": {"resources": []}, "/api/v1/nodes": {"items": [{"unheard": "of"}]}})
    trials = attempt.try_each_job(untried.hosts["m1"], api)
    assert [title for title, _reason in trials.not_made] == ["calls to kubelets", "APIServices"]
    assert attempt.try_each_job(untried.hosts["m1"], None).not_made


@pytest.mark.parametrize(
    ("status", "layout", "is_lost"), [(401, "kubeadm", False), (403, "kubespray", False), (403, "kubeadm", True)]
)
def test_cluster_info_need_not_be_public_where_nodes_join_with_a_file(untried, monkeypatch, status, layout, is_lost):
    monkeypatch.setattr(joining, "_anonymous_status", lambda _host, _api: status)
    trial = joining._try_discovery(replace(untried.hosts["m1"], layout=layout), ScriptedApi({}), MANAGER)
    assert bool(trial.lost_rights) == is_lost and not trial.missing_config_maps


def test_only_a_live_tokens_signature_is_required_and_it_must_fit_the_content(untried, monkeypatch):
    def secret(name, *, age=600, **more):
        fields = {"token-id": name, "token-secret": "s" * 16, "usage-bootstrap-signing": "true"} | more
        metadata = {"name": f"bootstrap-token-{name}", "creationTimestamp": rfc3339(NOW - age)}
        return {"metadata": metadata, "data": {key: pki.b64(value) for key, value in fields.items()}}

    def signature(content):
        parts = [
            base64.urlsafe_b64encode(text.encode()).rstrip(b"=") for text in (json.dumps({"alg": "HS256"}), content)
        ]
        signer = hmac.HMAC(b"s" * 16, hashes.SHA256())
        signer.update(b".".join(parts))
        return (parts[0] + b".." + base64.urlsafe_b64encode(signer.finalize()).rstrip(b"=")).decode()

    secrets = [
        *(secret(name) for name in ("signed", "stale0", "absent")),
        secret("recent", age=1),
        secret("ended0", expiration=rfc3339(NOW - 1)),
        secret("nosign", **{"usage-bootstrap-signing": "false"}),
    ]
    data = {"kubeconfig": "now", "jws-kubeconfig-signed": signature("now"), "jws-kubeconfig-stale0": signature("then")}
    answers = {
        "/api/v1/namespaces/kube-system/secrets": {"items": secrets},
        "/api/v1/namespaces/kube-public/configmaps/cluster-info": {"data": data},
    }
    monkeypatch.setattr(joining, "_anonymous_status", lambda _host, _api: 200)

    def unsigned_under(manager):
        return joining._try_discovery(untried.hosts["m1"], ScriptedApi(answers), manager).unsigned_tokens

    assert unsigned_under(MANAGER) == unsigned_under(None) == ("stale0", "absent")
    assert unsigned_under(MANAGER._replace(signs_cluster_info=False)) == ("stale0", "absent", "recent")


@pytest.mark.parametrize(
    ("role", "rule", "counts"),
    [
        ("ours", {"resources": ["signers"], "verbs": ["approve"], "resourceNames": [KUBELET_SIGNER]}, True),
        ("serving-only", {"resources": ["signers"], "verbs": ["approve"], "resourceNames": ["kubernetes.io/kubelet-serving"]}, False),
        ("cluster-admin", {"resources": ["*"], "verbs": ["*"]}, False),
        ("system:controller:certificate-controller", {"resources": ["signers"], "verbs": ["approve"]}, False),
    ],
)  # fmt: skip
def test_another_approver_is_known_by_its_role(role, rule, counts):
    answers = {
        f"{RBAC}/clusterroles": {"items": [{"metadata": {"name": role}, "rules": [rule]}]},
        f"{RBAC}/clusterrolebindings": {"items": [{"roleRef": {"name": role}, "subjects": [{"name": "someone"}]}]},
    }
    assert bindings.has_other_controller(ScriptedApi(answers), "approve") == counts
