"""The report in each of its forms."""

import html.parser
import json
import os
import re
import subprocess
import time
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._times import from_rfc3339, rfc3339
from ansible_collections.kubetrust.pki.plugins.plugin_utils import _clusters
from ansible_collections.kubetrust.pki.plugins.plugin_utils._clusters import Cluster
from ansible_collections.kubetrust.pki.plugins.plugin_utils._reports import (
    junit,
    overview,
    page,
    prometheus,
    report,
    saving,
    terminal,
)

from lab import PROJECT, ageing, pki, programs
from lab.trees import PKI, Trees
from tests.support.simulation import Simulation

HOSTILE = '<img src=x onerror="alert(1)">\\ {{ 7 * 7 }}\n\x1b[2J'


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    site = Trees(tmp_path_factory.mktemp("broken"))
    site.save("m1", f"{PKI}/apiserver-kubelet-client.crt", site.client(HOSTILE, ca=pki.authority(HOSTILE)))
    ageing.redate(site.path("m2", f"{PKI}/apiserver.crt"), [site.ca], ageing.EXPIRING)
    cluster = Simulation(site).cluster()
    hosts = {"<script>" if name == "w1" else name: host for name, host in cluster.hosts.items()}
    return report.conclude([Cluster("", replace(cluster, hosts=hosts))], now=time.time()) | {"play": "one"}


def test_links_say_who_trusts_whom(broken):
    assert [
        (one["channel"], one["presenter"]["hosts"], one["verifier"]["hosts"])
        for one in broken["links"]
        if one["state"] != "ok"
    ] == [("kubelet-client", ["m1"], ["<script>", "m1", "m2", "m3"])]
    assert len({one["channel"] for one in broken["links"]}) == 9


def test_text_from_certificates_stays_text(broken):
    tags, texts, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _attributes: tags.add(tag), texts.append
    parser.feed(page.render(broken))
    text = "".join(texts)
    assert (
        not tags & {"img", "script", "link", "a"}
        and "<script>" in texts
        and "onerror" in text
        and "{{ 7 * 7 }}" in text
    )
    assert "\x1b" not in text + "".join(line for line, _color in terminal.summary(broken)) and "✗ broken" in text


def test_junit_fails_each_error_once(broken):
    root = ElementTree.fromstring(junit.render(broken))
    assert [case.get("classname") for case in root.iter("testcase") if case.find("failure") is not None] == ["m1"]
    assert root.get("failures") == "1" and int(root.get("tests")) == len(list(root.iter("testcase")))


def test_promtool_accepts_the_metrics_and_the_sample_alerts_fire(broken, tmp_path):
    text, promtool = prometheus.render(broken), programs.promtool()
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True, timeout=60)
    assert 'kubetrust_findings{host="m1",code="untrusted",severity="error"} 1\n' in text
    now, samples = (
        from_rfc3339(broken["generated"]),
        [line.rpartition(" ") for line in text.splitlines() if line[0] != "#"],
    )
    # promtool's clock starts at zero.
    series = [
        {"series": name, "values": f"{float(value) - (now if 'seconds' in name else 0):.0f}+0x60"}
        for name, _space, value in samples
    ]
    firing = [
        {"labels": f'{{alertname="{name}"}}', "value": 1}
        for name in ("KubetrustError", "KubetrustCertificateEnding", "KubetrustBackupOld")
    ]
    checks = [{"expr": "count by (alertname) (ALERTS)", "eval_time": "30m", "exp_samples": firing}]
    test = {
        "rule_files": [str(PROJECT / "docs/examples/alerts.yml")],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}],
    }
    (tmp_path / "test.json").write_text(json.dumps(test))
    subprocess.run([promtool, "test", "rules", tmp_path / "test.json"], check=True, timeout=60)


def test_the_umask_decides_the_files_modes(broken, tmp_path):
    before = os.umask(0o027)
    try:
        saving.save(broken, str(tmp_path))
    finally:
        os.umask(before)
    assert {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {
        f"report.{end}": 0o640 for end in ("json", "html", "junit.xml", "prom")
    }


@pytest.mark.parametrize(
    ("seconds_left", "shown"), [(-1, "(expired)"), (1, "(in less than a day)"), (9 * 86400 - 1, "(in 8 days)")]
)
def test_the_timeline_counts_whole_days_left(broken, seconds_left, shown):
    row = broken["hosts"]["m1"]
    ending = [row["certificates"][0] | {"not_after": rfc3339(from_rfc3339(broken["generated"]) + seconds_left)}]
    assert shown in page.render(broken | {"hosts": {"m1": row | {"certificates": ending}}})


def test_each_cluster_is_judged_alone_and_the_worst_comes_first(tmp_path):
    sites = {name: Trees(tmp_path / name, ("m1", "w1"), network=n) for n, name in enumerate(("sound", "soon", "worst"))}
    ageing.redate(sites["soon"].path("m1", f"{PKI}/apiserver.crt"), [sites["soon"].ca], (-1, 89.5))
    sites["worst"].put("m1", f"{PKI}/sa.pub", "")
    snapshots = {name: Simulation(site).cluster() for name, site in sites.items()}
    clusters = [
        Cluster(name, replace(one, hosts={f"{name}-{host}": facts for host, facts in one.hosts.items()}))
        for name, one in snapshots.items()
    ]
    concluded = report.conclude(clusters, now=time.time())
    assert list(overview.of_each_cluster(concluded)) == ["worst", "soon", "sound"]
    opening = page.render(concluded).partition("<h2>")[0]
    assert re.findall(r"<tr><th>(\w+)</th><td", opening) == ["worst", "soon", "sound"] and "(in 89 days)" in opening
    assert list(report.failures(concluded, "error")) == [
        "worst-m1",
        "worst-w1",
    ] and 'cluster="worst"' in prometheus.render(concluded)


@pytest.mark.parametrize(
    ("result", "code"),
    [
        ({"is_unreachable": True, "msg": "word " * 200}, "unreachable"),
        ({"rc": 127, "msg": "The module interpreter was not found."}, "missing_library"),
        ({"rc": 1, "module_stderr": "Traceback\nSyntaxError: invalid syntax", "msg": "MODULE FAILURE"}, "unreadable"),
    ],
)
def test_why_a_host_was_not_read(result, code):
    finding = _clusters.why_unread("w1", result)
    assert finding.code == code and finding.message.endswith(("word ...", "one.", "invalid syntax"))


def test_a_report_of_the_first_release_reads_the_same_way(broken, tmp_path):
    stored = json.loads((PROJECT / "tests/support/stored/report.json").read_text())
    assert report.failures(stored, "error") == dict.fromkeys(("m1", "w1"), "m1 (expired)")
    assert overview.of_report(stored).counts == "2 hosts: 1 error, 0 warnings, 3 unchecked"
    assert all("expired" in form.render(stored) for form in (page, junit, prometheus))
    assert report.merged(stored, broken)["hosts"]["w1"] == stored["hosts"]["w1"]

    def shape(value):
        return {key: type(item) for key, item in value.items()}.items()

    new = json.loads(json.dumps(broken))
    for old_part, new_part in (
        (stored, new),
        (stored["findings"][0], new["findings"][0]),
        (stored["hosts"]["m1"], new["hosts"]["m1"]),
    ):
        assert shape(old_part) <= shape(new_part)
    for part in ("checks", "certificates"):
        old_part, new_part = (one["hosts"]["m1"][part] for one in (stored, new))
        assert shape(old_part if part == "checks" else old_part[0]) <= shape(
            new_part if part == "checks" else new_part[0]
        )
