"""The add-ons are the judges of the other tests, so each must be able to fail. The preflight must then say why."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import ageing, faults, pki
from lab.addons.addon import APPS, CORE
from lab.addons.clients import LoginUser, StaticPod
from lab.addons.network import KUBECONFIG
from lab.host import wait_for
from lab.site import PKI
from tests.support.helpers import module, preflight, secrets_in
from tests.support.repairing import PROMETHEUS, repair

COREDNS = "/apis/apps/v1/namespaces/kube-system/deployments/coredns/scale"
EXPECTED = {
    "network": "w1: Failed to create pod sandbox",
    "dns": "curl: (",
    "admission": "certificate has expired",
    "conversion": "certificate signed by unknown authority",
    "aggregated": "callers/self: 503",
    "prometheus": "tls: ",
    "agent": "Unauthorized",
    "shop": "1 of its pods are healthy",
    "job": "'failed': 1",
    "token": "401",
    "login_user": "logged in",
}


def test_etcd_has_kubeadms_own_probes(cluster):
    (etcd,) = cluster.api.get("/api/v1/namespaces/kube-system/pods/etcd-m1")["spec"]["containers"]
    assert [etcd[f"{kind}Probe"]["httpGet"]["path"] for kind in ("liveness", "readiness")] == ["/livez", "/readyz"]
    assert (
        json.loads(cluster.etcdctl(cluster["m1"], "endpoint", "status", "-wjson"))[0]["Status"]["version"][:4] == "3.5."
    )


def signed_by_a_former_key(cluster):
    token = base64.b64decode(cluster.api.get(f"{CORE}/secrets/token")["data"]["token"]).decode()
    header = pki.b64(json.dumps({"alg": "RS256", "kid": "former"})).rstrip("=")
    return f"{header}.{token.partition('.')[2]}"


def assert_the_preflight_names_each(cluster):
    play = preflight(cluster, "-vvvv", succeeds=False)
    found = {
        (one["host"], one["subject"], one["code"], one["severity"]): one
        for one in play.report["findings"]
        if one.get("holder")
    }
    admission = ("(cluster)", "MutatingWebhookConfiguration/admission", "expired", "error")
    conversion = ("(cluster)", "CustomResourceDefinition/widgets.shop.lab.test", "untrusted", "error")
    assert found.keys() == {
        admission,
        conversion,
        ("(cluster)", "APIService/v1.callers.lab.test", "expired", "error"),
        ("(cluster)", "Secret/addons/prometheus", "expired", "error"),
        ("(cluster)", "Secret/addons/token", "stale_copy", "error"),
        ("w1", KUBECONFIG, "unauthorized", "error"),
        ("m3", StaticPod.kubeconfig, "stale_copy", "error"),
        ("m1", LoginUser.kubeconfig, "expired", "warning"),
    }
    named = ("admission.lab.test", "Secret/addons/admission", found[admission]["date"][:10])
    assert all(one in found[admission]["message"] for one in named)
    assert all(one in found[conversion]["message"] for one in ("CN=conversion-ca", "CN=other"))
    assert 'path="Secret/addons/admission"' in (cluster.folder / "kubetrust-report/report.prom").read_text()
    assert secrets_in(play.output, cluster) == []
    # From outside the cluster, with only a kubeconfig.
    alone = module("cluster_objects_verify", kubeconfig=cluster.admin_kubeconfig)
    assert {(one["subject"], one["code"]) for one in alone["findings"]} == {
        (subject, code)
        for host, subject, code, _severity in found
        if host == "(cluster)" and "prometheus" not in subject
    }


def break_those_in_pods(cluster, addons):
    other = pki.authority("other")
    addons["admission"].save_certificate(days=ageing.EXPIRED)
    addons["conversion"].register(
        {"caBundle": pki.b64(other.pem), "service": {"name": "conversion", "namespace": "addons"}}
    )
    addons["aggregated"].save_certificate(days=ageing.EXPIRED)
    (copy := cluster.folder / "copy.crt").write_text(
        cluster["m1"].path(f"{PKI}/etcd/healthcheck-client.crt").read_text()
    )
    ageing.redate(copy, ageing.authorities_of(cluster["m1"]), ageing.EXPIRED)
    cluster.api.call(
        "PATCH", f"{CORE}/secrets/prometheus", {"data": {"healthcheck-client.crt": pki.b64(copy.read_text())}}
    )
    for name in ("admission", "aggregated", "prometheus"):
        addons[name].restart()
    for name in ("admission", "aggregated", "prometheus"):
        addons[name].wait_for_pods(1)
    cluster.api.call("PATCH", COREDNS, {"spec": {"replicas": 0}})
    cluster.api.call("PATCH", f"{APPS}/deployments/shop/scale", {"spec": {"replicas": 1}})
    cluster.api.call("DELETE", f"{CORE}/pods?labelSelector=app=job")
    cluster.api.call("PATCH", f"{CORE}/secrets/token", {"data": {"token": pki.b64(signed_by_a_former_key(cluster))}})


@pytest.mark.long
def test_each_fails_when_what_it_holds_is_broken_and_works_again_afterwards(cluster, addons):
    m1, _m2, m3, w1 = cluster.joined
    files = (m1.path(f"{PKI}/front-proxy-client.crt"), w1.path(KUBECONFIG))
    before = {path: path.read_text() for path in files}
    break_those_in_pods(cluster, addons)
    faults.from_another_ca(m1, f"{PKI}/front-proxy-client.crt")
    ageing.age(m1, LoginUser.kubeconfig)
    faults.from_another_ca(m3, StaticPod.kubeconfig)
    addons["agent"].restart()
    faults.set_user(w1, KUBECONFIG, {"token": "void"})

    said = dict.fromkeys(addons, "")

    def each_says_why():
        unexplained = [name for name, words in EXPECTED.items() if words not in said[name]]
        said.update(addons.broken(*unexplained) if unexplained else {})
        return not unexplained

    try:
        assert wait_for(each_says_why, "each to fail") and said.keys() == EXPECTED.keys()
        assert_the_preflight_names_each(cluster)
    finally:
        print(said)
        for path, text in before.items():
            path.write_text(text)
        cluster.api.call("PATCH", COREDNS, {"spec": {"replicas": 2}})
        for name in ("admission", "aggregated", "conversion", "agent", "shop", "job", "token"):
            addons[name].hand_out()
    repair(cluster, "copies", cert_repair_reissue=PROMETHEUS)  # This also renews the login user's kubeconfig.
    addons.wait_until_working()


@pytest.mark.long
def test_a_pod_that_starts_while_the_network_plugin_is_replaced_gets_its_network_at_the_next_try(cluster, addons):
    network = addons["network"]
    cluster.kubectl("delete", "daemonset", "network", "--namespace=addons", "--cascade=foreground")
    cluster.api.call("DELETE", f"{CORE}/events")
    time.sleep(10)  # for which an API server remembers a good token
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(network.ask)
        wait_for(lambda: "(Unauthorized)" in cluster.api.send("GET", f"{CORE}/events")[1], "a refusal")
        assert not asked.done()
        network.install()
        assert asked.exception() is None
