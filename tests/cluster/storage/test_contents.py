"""What we read in a real etcd and have a real API server store again, judged by etcdctl."""

import base64
import os
import re
import subprocess

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._collect import etcd_contents, running
from ansible_collections.kubetrust.pki.plugins.module_utils._collect.host import Scope, collect, read_files
from ansible_collections.kubetrust.pki.plugins.module_utils._executor import rewriting
from ansible_collections.kubetrust.pki.plugins.module_utils._io.files import HOST
from ansible_collections.kubetrust.pki.plugins.module_utils._key_material.encryption_keys import Key
from ansible_collections.kubetrust.pki.plugins.module_utils._model.steps import Rewrite
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from lab import programs
from lab.bare import ADMIN_CONF, MAIN_PORT, etcd_url
from lab.host import wait_for

OLD, NEW = Key.new("aesgcm", "old"), Key.new("secretbox", "new")
SECRETS_PORT, APPS_PORT = 2479, 2579
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
WIDGETS = "/apis/example.test/v1/namespaces/default/widgets"
TAINT_RULES = (
    "--runtime-config=resource.k8s.io/v1alpha3=true",
    "--feature-gates=DynamicResourceAllocation=true,DRADeviceTaints=true",
)


def rule(resources, *keys):
    providers = [{key.provider: {"keys": [{"name": key.name, "secret": key.secret}]}} for key in keys]
    return {"resources": resources, "providers": providers}


def sealed(key, *paths):
    values = {}
    for path in paths:
        nonce = os.urandom(12)
        box = AESGCM(base64.b64decode(key.secret)).encrypt(nonce, b"k8s\0an object", path.encode())
        values[path] = f"k8s:enc:aesgcm:v1:{key.name}:".encode() + nonce + box
    return values


def named(name, **more):
    return {"metadata": {"name": name}, **more}


def make_widget(api):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    api.call("POST", DEFINITIONS, named("widgets.example.test", spec=spec))
    widget = named("w", apiVersion="example.test/v1", kind="Widget")
    wait_for(lambda: api.send("POST", WIDGETS, widget)[0] == 201, "a widget")


def stored():
    server = collect(Scope(tries_access=False)).api_server
    assert server.stored is not None, server.why_unread
    return server.stored


def under(key):
    return {(data.resource, data.is_left_over): data.objects for data in stored() if data.key == key.id}


def paths_under(node, key, *other_ports):
    prefix = f"k8s:enc:{key.provider}:v1:{key.name}:".encode()
    stores = [node.values(port=port) for port in (MAIN_PORT, *other_ports)]
    return sorted(path for values in stores for path, value in values.items() if value.startswith(prefix))


def rewrite(key=NEW):
    host, kubeconfigs = read_files(Scope(), HOST)
    api = running.administrator(host, kubeconfigs.selections, 30)
    return {warning.subject: warning for warning in rewriting.rewrite(api, host, Rewrite(key.id, 0))}


def paste(fix):
    """Runs the command that a fix ends with."""
    command = re.search(r": ((?:kubectl|\S*etcdctl) .*)$", fix)[1]
    path = f"{programs.etcd()}:{programs.kubernetes()}:{os.environ['PATH']}"
    subprocess.run(
        command, shell=True, check=True, timeout=60, env={"PATH": path, "KUBECONFIG": str(ADMIN_CONF), "HOME": "/run"}
    )


def test_every_store_and_folder_is_read_and_stored_again(node):
    for port in (MAIN_PORT, SECRETS_PORT, APPS_PORT):
        node.start_etcd(port=port)
    flags = (
        f"--etcd-servers-overrides=/secrets#{etcd_url(SECRETS_PORT)}",
        f"--etcd-servers-overrides=apps/*#{etcd_url(APPS_PORT)},example.test/widgets#{etcd_url(APPS_PORT)}",
        f"--etcd-servers-overrides=/podtemplates#https://localhost:{MAIN_PORT}",
        *TAINT_RULES,
    )
    covered = ["secrets", "podtemplates", "controllerrevisions.apps", "widgets.example.test", "*.resource.k8s.io"]
    node.start_api_server(*flags, rules=[rule(covered, OLD)])
    template = {"spec": {"containers": [{"name": "c", "image": "i"}]}}
    node.api.call("POST", "/api/v1/namespaces/default/secrets", named("s"))
    node.api.call("POST", "/api/v1/namespaces/default/podtemplates", named("t", template=template))
    node.api.call("POST", "/apis/apps/v1/namespaces/default/controllerrevisions", named("r", revision=1, data={}))
    taint = {"taint": {"key": "example.test/k", "effect": "NoSchedule"}}
    node.api.call("POST", "/apis/resource.k8s.io/v1alpha3/devicetaintrules", named("d", spec=taint))
    make_widget(node.api)
    assert list(node.values(port=SECRETS_PORT)) == ["/registry/secrets/default/s"]
    assert list(node.values(port=APPS_PORT)) == ["/registry/controllerrevisions/default/r"]
    expected = {(resource, False): 1 for resource in (*covered[:-1], "devicetaintrules.resource.k8s.io")}
    assert under(OLD) == expected

    node.stop("kube-apiserver")
    assert under(OLD) == expected

    node.start_api_server(*flags, rules=[rule(covered, NEW, OLD)])
    node.put(sealed(OLD, "/registry/secrets/default/s"))  # This one is from before the override.
    assert under(OLD) == expected | {("secrets", True): 1}
    warnings = rewrite()
    assert list(warnings) == ["secrets"]
    paste(warnings["secrets"].fix)
    assert paths_under(node, OLD, SECRETS_PORT, APPS_PORT) == []
    assert under(NEW) == expected
    assert node.api.answers("/api/v1/namespaces/default/secrets/s")

    node.configure_api_server(*flags, rules=[rule(["secrets"], NEW)])
    assert under(NEW) == expected

    node.configure_api_server(*flags)
    assert {data.resource for data in stored() if data.key == "secretbox/new"} == {name for name, _ in expected}
    with_former = etcd_contents.summary(read_files(Scope(), HOST)[0], 10, former_keys=[OLD, NEW])
    assert sum(data.objects for data in with_former if data.key == NEW.id) == len(expected)

    node.stop(f"etcd-{APPS_PORT}")
    server = collect(Scope(tries_access=False)).api_server
    assert server.stored is None and server.why_unread.subject == etcd_url(APPS_PORT)


def test_what_cannot_be_stored_again_is_named_with_a_fix_that_works(node):
    node.start_etcd()
    node.start_api_server(rules=[rule(["*.*"], OLD)])
    for namespace in ("gone", "lost"):
        node.api.call("POST", "/api/v1/namespaces", named(namespace))
        node.api.call("POST", f"/api/v1/namespaces/{namespace}/secrets", named("s"))
        deleted = node.api.call("DELETE", f"/api/v1/namespaces/{namespace}")
        node.api.call("PUT", f"/api/v1/namespaces/{namespace}/finalize", deleted | {"spec": {"finalizers": []}})
        assert not node.api.answers(f"/api/v1/namespaces/{namespace}")
    make_widget(node.api)
    (version,) = node.api.get(f"{DEFINITIONS}/widgets.example.test")["spec"]["versions"]
    node.api.call("PATCH", f"{DEFINITIONS}/widgets.example.test", {"spec": {"versions": [version | {"served": False}]}})
    node.api.call("POST", "/api/v1/namespaces/default/serviceaccounts", named("guarded"))
    webhook = {
        "name": "guard.example.test",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["serviceaccounts"]}
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    node.api.call("POST", webhooks, named("guard", webhooks=[webhook]))
    left_over = {
        "podsecuritypolicies.policy": "/registry/podsecuritypolicy/restricted",
        "gadgets.former.test": "/registry/former.test/gadgets/default/g",
        "leasecandidates.coordination.k8s.io": "/registry/leasecandidates/default/l",
        "odd things;.unknown": "/registry/odd things;/x",
        "stray.unknown": "/registry/stray",
    }
    node.put(sealed(OLD, *left_over.values()))
    node.put({"/registry/another-program/setting": b"1", "/registry/stray-not": b""})

    node.start_api_server(rules=[rule(["*.*"], NEW, OLD)])
    assert {data.resource for data in stored() if data.is_left_over and data.removal} == set(left_over)
    assert all(data.key in (OLD.id, NEW.id) for data in stored())
    warnings = rewrite()
    assert set(warnings) == {*left_over, "secrets", "widgets.example.test", "serviceaccounts"}
    assert "2 objects of secrets could not be stored again: gone/s, lost/s." in warnings["secrets"].message
    assert "guard.example.test" in warnings["serviceaccounts"].message
    assert sum(under(OLD).values()) == len(paths_under(node, OLD)) == len(left_over) + 4

    for warning in warnings.values():
        paste(warning.fix)
    wait_for(lambda: node.api.answers(WIDGETS), "widgets to be served")
    assert rewrite() == {}
    assert paths_under(node, OLD) == []
    assert node.api.answers("/api/v1/namespaces/gone/secrets/s") and node.api.answers(f"{WIDGETS}/w")
    assert "/registry/another-program/setting" in node.values()

    node.configure_api_server(rules=[rule(["*.*"], OLD, NEW)])  # The running server has not loaded this.
    assert "stored nothing" in rewrite(OLD)["secrets"].message


def test_with_the_api_down_nothing_is_offered_for_deletion(node):
    node.start_etcd()
    node.configure_api_server(rules=[rule(["*.*"], NEW)])
    node.put(sealed(OLD, "/registry/podsecuritypolicy/p", "/registry/newthings/n", "/registry/pods/default/p"))
    assert {(data.resource, data.key, data.is_left_over, data.removal) for data in stored()} == {
        ("podsecuritypolicies.policy", "aesgcm/old", True, ""),
        ("newthings.unknown", "aesgcm/old", False, ""),
        ("pods", "aesgcm/old", False, ""),
    }


@pytest.mark.parametrize("clear", [b"k8s\0object", b'{"kind": "Object"}', b"", b"k8s:", b"\xff"])
@pytest.mark.parametrize("compared_at_once", [10_000, 100])
def test_one_encrypted_value_among_many_in_clear_is_found(node, monkeypatch, clear, compared_at_once):
    monkeypatch.setattr(etcd_contents, "_COMPARED_AT_ONCE", compared_at_once)
    node.start_etcd()
    node.configure_api_server(rules=[rule(["secrets"], OLD)])
    paths = [f"/registry/pods/default/{number:04}" for number in range(1200)]
    node.put(dict.fromkeys(paths, clear) | sealed(OLD, paths[700]))
    assert [(data.resource, data.key, data.objects, data.example) for data in stored()] == [
        ("pods", OLD.id, 1, "default/0700")
    ]


def test_two_keys_of_one_name_are_told_apart_in_every_value(node):
    namesake = Key.new(OLD.provider, OLD.name)
    node.start_etcd()
    node.configure_api_server("--etcd-prefix=own//", rules=[rule(["secrets"], OLD)])
    paths = [f"/own/secrets/default/{number:03}" for number in range(300)]
    for values in (sealed(OLD, *paths[:140]), sealed(namesake, *paths[140:143]), sealed(OLD, *paths[143:])):
        node.put(values)
    found = etcd_contents.summary(read_files(Scope(), HOST)[0], 10, former_keys=[namesake])
    assert {data.key: data.objects for data in found} == {OLD.id: 297, namesake.id: 3}
