"""The Grafana dashboard's queries, answered by a real Prometheus that has scraped report.prom."""

import contextlib
import functools
import json
import re
import socket
import subprocess
import threading
import time
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._model.snapshot import LastBackup
from ansible_collections.kubetrust.pki.plugins.plugin_utils._clusters import Cluster
from ansible_collections.kubetrust.pki.plugins.plugin_utils._reports import prometheus, report

from lab import PROJECT, ageing, programs
from lab.host import wait_for
from lab.trees import PKI, Trees
from tests.support.simulation import Simulation

DASHBOARD = json.loads((PROJECT / "docs/examples/grafana-dashboard.json").read_text())
QUERIES = {panel["title"]: target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]}
(CLUSTERS,) = (variable for variable in DASHBOARD["templating"]["list"] if variable["name"] == "cluster")
ALL = CLUSTERS["allValue"]
AGE_OF_REPORT = 3600
CLIENT = f"{PKI}/front-proxy-client.crt"


def metrics_of_three_clusters(folder):
    """A certificate of the unnamed cluster expires soon. In `broken` it has expired, and the API is down."""
    clusters = []
    for number, (name, days_left) in enumerate({"": 20.5, "broken": -2.5, "sound": 100.5}.items()):
        site = Trees(folder / str(number), ("m1",), network=number)
        ageing.redate(site.path("m1", CLIENT), [site.proxy_ca], (-200, days_left))
        snapshot = Simulation(site).cluster()
        last_backup = LastBackup("id", time.time() - 2 * AGE_OF_REPORT) if name == "sound" else None
        host = replace(snapshot.hosts["m1"], last_backup=last_backup)
        clusters.append(Cluster(name, replace(snapshot, hosts={f"host{number}": host})))
    return prometheus.render(report.conclude(clusters, now=time.time() - AGE_OF_REPORT, ignore=["not_checked"]))


class Prometheus:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"

    def get(self, path, parameters):
        url = f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url, timeout=30) as answer:
            return json.load(answer)["data"]

    def has_scraped(self):
        with contextlib.suppress(OSError):
            return self.get("query", {"query": "up == 1"})["result"]
        return False

    def panel(self, title, cluster, *labels):
        """Returns each row as the given labels and its value."""
        rows = self.get("query", {"query": QUERIES[title].replace("$cluster", cluster)})["result"]
        return [(*(row["metric"].get(label, "") for label in labels), float(row["value"][1])) for row in rows]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "metrics.txt").write_text(metrics_of_three_clusters(folder))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with contextlib.ExitStack() as stack:
        exporter = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=exporter.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(exporter.shutdown)
        targets = [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]
        job = {"job_name": "node", "scrape_interval": "1s", "metrics_path": "/metrics.txt", "static_configs": targets}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        running = Prometheus()
        command = [
            programs.prometheus() / "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={running.address}",
        ]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        wait_for(running.has_scraped, "Prometheus to scrape the metrics")
        yield running


PANELS = [
    ("Errors", ALL, (), [(2,)]),
    ("Errors", "sound", (), [(0,)]),
    ("Warnings", ALL, (), [(1,)]),
    ("Warnings", "broken", (), [(0,)]),
    ("Days to the next expiry", ALL, (), [(20,)]),
    ("Days to the next expiry", "sound", (), [(100,)]),
    ("Age of the oldest report", ALL, (), [(pytest.approx(AGE_OF_REPORT, abs=300),)]),
    ("Age of the oldest backup", ALL, (), [(pytest.approx(2 * AGE_OF_REPORT, abs=300),)]),
    ("Age of the oldest backup", "broken", (), []),
    (
        "Findings",
        ALL,
        ("cluster", "host", "code"),
        [("", "host0", "expiring", 1), ("broken", "host1", "expired", 1), ("broken", "host1", "refused", 1)],
    ),
    ("Findings", "sound", ("code",), []),
    ("Findings over time", ALL, ("severity",), [("error", 2), ("warning", 1)]),
    ("Findings over time", "broken", ("severity",), [("error", 2)]),
]


@pytest.mark.parametrize(("title", "cluster", "labels", "expected"), PANELS)
def test_a_panel_shows_what_the_preflight_found(server, title, cluster, labels, expected):
    assert sorted(server.panel(title, cluster, *labels)) == expected


def test_the_table_of_expiry_dates_has_the_soonest_certificates(server):
    rows = sorted(server.panel("Expiry dates", ALL, "host", "path"), key=lambda row: row[-1])
    assert rows[:3] == [("host1", CLIENT, -3), ("host0", CLIENT, 20), ("host2", CLIENT, 100)]
    assert {host for host, _days in server.panel("Expiry dates", "sound", "host")} == {"host2"}


def test_the_named_clusters_can_be_chosen(server):
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", CLUSTERS["query"]).groups()
    assert server.get(f"label/{label}/values", {"match[]": metric}) == ["broken", "sound"]


def test_no_panel_is_left_untested():
    assert set(QUERIES) == {"Expiry dates", *(title for title, *_rest in PANELS)}
