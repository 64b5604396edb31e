"""Copies that lie in several files or in an unusual encoding. Each is carried through `retire`, or blocks it."""

import base64
import os
import ssl
import textwrap
from dataclasses import replace

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._io import files, personal_files
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.rotation.holders import Carrying
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from lab import faults, pki
from lab.trees import PKI, Trees, kubeconfig
from tests.support.simulation import Killed, Simulation, rotate

PERSON, PERSONS_ID = "/home/someone", 2000
BLOCKED = {"m1": {"rotation_blocked"}}


def retire(*, updates_copies=True):
    return rotate("retire", ("cluster",), carrying=Carrying(updates_copies))


def serving(site, **options):
    return pki.issue("web", site.ca, names=["web.test"], purposes=[pki.SERVER], **options)


def certificates_in(site, path):
    return x509.load_pem_x509_certificates(site.path("m1", path).read_bytes())


def assert_is_a_new_pair(site, certificate, key):
    """OpenSSL is the judge of whether the two match."""
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(site.path("m1", certificate), site.path("m1", key))
    (present_ca,) = certificates_in(site, f"{PKI}/ca.crt")
    certificates_in(site, certificate)[0].verify_directly_issued_by(present_ca)
    assert not faults.holds_something_of(site.ca, site.path("m1", certificate).read_text())


def wrapped(text, indent=""):
    return textwrap.indent(base64.encodebytes(text.encode()).decode(), indent)


def test_pairs_in_several_files_block_retire_by_name_and_are_then_carried(tmp_path):
    site = Trees(tmp_path, ("m1",))
    apart, chained, twice = serving(site), serving(site), serving(site)
    copies = {
        "/etc/ssl/certs/web.crt": apart.pem,
        "/etc/ssl/private/web.key": apart.key_pem,
        "/etc/proxy/tls/cert.pem": chained.pem,
        "/etc/proxy/tls/fullchain.pem": chained.pem + site.ca.pem,
        "/etc/proxy/tls/privkey.pem": chained.key_pem,
        "/etc/proxy/tls/combined.pem": chained.key_pem + chained.pem,
        **{f"/etc/{name}/tls.crt": twice.pem for name in ("first", "second")},
        **{f"/etc/{name}/tls.key": twice.key_pem for name in ("first", "second")},
        "/etc/tool/kube.yaml": f"ca: |\n{wrapped(site.ca.pem, '  ')}done\n",
    }
    for path, text in copies.items():
        site.put("m1", path, text)
    simulation = Simulation(site)
    assert simulation.run(retire(updates_copies=False)) == BLOCKED
    for path in ("certs/web.crt", "tls/cert.pem", "first/tls.crt", "second/tls.crt", "kube.yaml"):
        assert f"{path} on m1" in " ".join(simulation.block)

    assert simulation.run(retire()) == {}
    assert_is_a_new_pair(site, "/etc/ssl/certs/web.crt", "/etc/ssl/private/web.key")
    for name in ("cert", "fullchain"):
        assert_is_a_new_pair(site, f"/etc/proxy/tls/{name}.pem", "/etc/proxy/tls/privkey.pem")
    assert_is_a_new_pair(site, "/etc/proxy/tls/combined.pem", "/etc/proxy/tls/combined.pem")
    for name in ("first", "second"):
        assert_is_a_new_pair(site, f"/etc/{name}/tls.crt", f"/etc/{name}/tls.key")
    assert certificates_in(site, "/etc/proxy/tls/fullchain.pem")[1:] == certificates_in(site, f"{PKI}/ca.crt")
    present_ca = site.path("m1", f"{PKI}/ca.crt").read_text()
    assert site.path("m1", "/etc/tool/kube.yaml").read_text() == f"ca: |\n{wrapped(present_ca, '  ')}done\n"


def test_a_stray_copy_of_a_key_is_named_and_gets_no_new_key_if_ignored(tmp_path):
    site, stray = Trees(tmp_path, ("m1",)), "/etc/shared/certs/stray.key"
    site.save("m1", "/etc/web/tls.crt", pair := serving(site))
    site.put("m1", stray, pair.key_pem)
    simulation = Simulation(site)
    simulation.run(retire(), check_mode=True)
    assert stray in "\n".join(simulation.said)
    assert simulation.run(replace(retire(), carrying=Carrying(True, (stray,)))) == {}
    assert_is_a_new_pair(site, "/etc/web/tls.crt", "/etc/web/tls.key")
    assert site.path("m1", stray).read_text() == pair.key_pem


def test_what_cannot_be_carried_blocks_retire_with_its_reason_and_stays_as_it_is(tmp_path):
    site = Trees(tmp_path, ("m1",))
    shared, with_der_key = serving(site), serving(site)
    copies = {
        "/etc/alone/tls.crt": serving(site).pem,
        "/etc/shared/tls.crt": shared.pem,
        "/etc/shared/tls.key": shared.key_pem,
        "/etc/shared/public.crt": pki.issue("web", pki.authority("public"), key=shared.key).pem,
        "/etc/java/tls.crt": with_der_key.pem,
        "/etc/archive/expired.crt": serving(site, days=(-9, -1)).pem,
    }
    for path, text in copies.items():
        site.put("m1", path, text)
    der = serialization.Encoding.DER
    key = with_der_key.key.private_bytes(der, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    site.path("m1", "/etc/java/key.der").write_bytes(key)
    site.path("m1", "/etc/java/ca.cer").write_bytes(site.ca.certificate.public_bytes(der))
    simulation = Simulation(site)
    assert simulation.run(retire()) == BLOCKED
    for reason in (
        "/etc/alone/tls.crt on m1 holds a certificate from the old cluster CA (it lacks the certificate's key)",
        "(its key also belongs to another certificate, in /etc/shared/public.crt)",
        "(/etc/java/key.der belongs to the pair, and it is in DER)",
        "/etc/java/ca.cer on m1 trusts only the old cluster CA (it is in DER)",
    ):
        assert reason in " ".join(simulation.block)
    assert "expired.crt" not in " ".join(simulation.block)
    assert {path: site.path("m1", path).read_text() for path in copies} == copies


@pytest.mark.parametrize("common_names", ["Acme, Inc. + friends", []], ids=["a comma", "no CN"])
def test_a_ca_of_any_name_has_its_copies_carried(tmp_path, common_names):
    site = Trees(tmp_path, ("m1",))
    site.ca = pki.authority(common_names, organizations=["Acme"])
    site.install("m1")
    site.save("m1", "/etc/web/tls.crt", serving(site))
    site.put("m1", "/etc/other/ca.crt", site.ca.pem)
    assert Simulation(site).run(retire()) == {}
    assert_is_a_new_pair(site, "/etc/web/tls.crt", "/etc/web/tls.key")
    assert certificates_in(site, "/etc/other/ca.crt") == certificates_in(site, f"{PKI}/ca.crt")


@pytest.fixture
def site_with_a_person(tmp_path, monkeypatch):
    """The person's kubeconfig names its three files. Their rights are not taken on, so that any user can run this."""
    site, real_stat = Trees(tmp_path, ("m1",)), os.stat
    named = {"client-certificate": "../certs/me.crt", "client-key": f"{PERSON}/keys/me"}
    config = kubeconfig(site.endpoint, "", named)
    config["clusters"][0]["cluster"] = {"server": site.endpoint, "certificate-authority": "cas/cluster"}
    pair = site.client("someone")
    for path, content in {".kube/config": config, ".kube/cas/cluster": site.ca.pem}.items():
        site.put("m1", f"{PERSON}/{path}", content)
    site.put("m1", f"{PERSON}/certs/me.crt", pair.pem)
    site.put("m1", f"{PERSON}/keys/me", pair.key_pem)

    def stat_as_the_persons(path, **options):
        status = real_stat(path, **options)
        if options or not str(path).startswith(str(site.path("m1", PERSON))):
            return status
        return os.stat_result((*status[:4], PERSONS_ID, *status[5:]))

    monkeypatch.setattr(os, "stat", stat_as_the_persons)
    for call in ("setgroups", "setegid", "seteuid", "chown"):
        monkeypatch.setattr(os, call, lambda *_arguments: None)
    return site


def test_the_files_that_a_kubeconfig_names_are_carried_with_a_kill_between_them(site_with_a_person, monkeypatch):
    site, real_write = site_with_a_person, files.write
    simulation = Simulation(site)

    def write_until_the_certificate(path, data, **options):
        if path == str(site.path("m1", f"{PERSON}/certs/me.crt")):
            raise Killed
        real_write(path, data, **options)

    key_before = site.path("m1", f"{PERSON}/keys/me").read_text()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(files, "write", write_until_the_certificate)
        simulation.run(retire())
    assert site.path("m1", f"{PERSON}/keys/me").read_text() != key_before
    (half_written,) = (holder for holder in simulation.snapshot("m1").holders if holder.credentials)
    assert [fault.code for fault in half_written.faults] == ["key_mismatch"]

    assert simulation.run(retire()) == {}
    assert_is_a_new_pair(site, f"{PERSON}/certs/me.crt", f"{PERSON}/keys/me")
    assert certificates_in(site, f"{PERSON}/.kube/cas/cluster") == certificates_in(site, f"{PKI}/ca.crt")
    assert list(site.path("m1", personal_files.RECORDS).iterdir()) == []


def test_a_persons_kubeconfig_cannot_have_someone_elses_file_written(site_with_a_person):
    site = site_with_a_person
    site.put("m1", "/opt/roots/ca.crt", site.ca.pem)
    site.path("m1", f"{PERSON}/.kube/cas/cluster").unlink()
    site.path("m1", f"{PERSON}/.kube/cas/cluster").symlink_to("/opt/roots/ca.crt")
    simulation = Simulation(site)
    assert simulation.run(retire()) == BLOCKED and "it belongs to someone else" in " ".join(simulation.block)
    assert site.path("m1", "/opt/roots/ca.crt").read_text() == site.ca.pem
