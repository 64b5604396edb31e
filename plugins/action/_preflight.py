"""The cert_preflight role's steps on the controller, each taken once for a batch."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ansible.utils.display import Display

from ..module_utils._checks import handshakes
from ..module_utils._codes import Code
from ..module_utils._findings import Finding, quoted, unchecked
from ..module_utils._model.cluster import Probe
from ..plugin_utils import _clusters, _play
from ..plugin_utils._clusters import Cluster, Result
from ..plugin_utils._reports import report as reports
from ..plugin_utils._reports import saving, terminal
from ..plugin_utils._values import as_list


def _findings(result: Result) -> tuple[Finding, ...]:
    return tuple(map(Finding.from_dict, result["findings"]))


def _not_tried(result: Result, subject: str) -> Probe:
    message = f"Its connections could not be tried: {quoted(str(result.get('msg')))}"
    return Probe("", subject, (unchecked(Code.NOT_CHECKED, subject, message, "Run that task's module on it."),))


def _api_probes(result: Result) -> Iterator[Probe]:
    if "attempts" not in result:
        yield _not_tried(result, "https://(the API)")
    for one in result.get("attempts", ()):
        served = one["served"] or {"fingerprint": "", "issuer": ""}
        yield Probe(
            one["path"], one["server"], _findings(one), one["is_backend"], served["fingerprint"], served["issuer"]
        )


def _etcd_probes(result: Result) -> Iterator[Probe]:
    asked = result["__cert_preflight_handshakes"]["certificates"]
    for options, one in zip(asked, result.get("certificates") or [None] * len(asked)):
        yield (
            Probe(options["client_cert"], options["endpoint"], _findings(one))
            if one
            else _not_tried(result, options["endpoint"])
        )


class ActionModule(_play.ControllerAction):
    def _clusters(self) -> list[Cluster]:
        batch = _play.registered(self.variables, "__cert_preflight_info")
        others = {
            one["__cert_preflight_master"]: one for one in _play.looped(self.variables, "__cert_preflight_others")
        }
        return [
            cluster
            for name, membership in _clusters.memberships(batch, self.variables).items()
            for results in [_clusters.results_of(membership, batch, others)]
            for cluster in _clusters.split(
                name, _clusters.snapshot_of(results, membership, float(self.settings["warn_days"]))
            )
        ]

    def absent_masters(self) -> dict[str, Any]:
        batch = _play.registered(self.variables, "__cert_preflight_info")
        return {"hosts": _clusters.outside_batch(batch, _clusters.memberships(batch, self.variables))}

    def survey(self) -> dict[str, Any]:
        clusters = [cluster.snapshot for cluster in self._clusters()]
        routes = [
            {
                "endpoint": cluster.endpoint.url if cluster.endpoint else "",
                "backends": [
                    host.api_server.url
                    for host in cluster.masters.values()
                    if host.is_live and host.api_server and host.api_server.url
                ],
            }
            for cluster in clusters
        ]
        return {
            "routes": routes,
            "route_of": {host: index for index, cluster in enumerate(clusters) if index for host in cluster.hosts},
            "handshakes": [
                {"host": host, "certificates": wanted}
                for cluster in clusters
                for host in cluster.hosts
                if (wanted := handshakes.with_etcd(cluster, host))
            ],
        }

    def _play_id(self) -> str:
        """The batches of a serial play add to one report."""
        first, hosts = self.variables["ansible_play_batch"][0], self.variables["ansible_play_hosts_all"]
        earlier = reversed(list(itertools.takewhile(lambda host: host != first, hosts)))
        results = (self.variables["hostvars"][host].get("__cert_preflight_result") or {} for host in earlier)
        return next((str(result["play"]) for result in results if "play" in result), str(uuid.uuid4()))

    def conclude(self) -> dict[str, Any]:
        api = {
            host: tuple(_api_probes(result))
            for host, result in _play.registered(self.variables, "__cert_preflight_attempts").items()
        }
        etcd = {
            one["__cert_preflight_handshakes"]["host"]: tuple(_etcd_probes(one))
            for one in _play.looped(self.variables, "__cert_preflight_etcd")
        }

        def with_probes(cluster: Cluster) -> Cluster:
            own = [
                {host: one for host, one in probes.items() if host in cluster.snapshot.hosts} for probes in (api, etcd)
            ]
            return cluster._replace(snapshot=replace(cluster.snapshot, api_probes=own[0], etcd_probes=own[1]))

        report = reports.conclude(
            list(map(with_probes, self._clusters())), now=time.time(), ignore=as_list(self.settings["ignore"])
        )
        report["play"] = self._play_id()
        for line, color in terminal.summary(report):
            Display().display(line, color=color)
        if self.settings["report_dir"] and self._task.check_mode:
            Display().display("Check mode: no report was written.")
        elif self.settings["report_dir"]:
            Display().display(f"Report: {saving.save(report, self.settings['report_dir'])}")
        return {
            "findings": report["findings"],
            "failures": reports.failures(report, self.settings["fail_on"]),
            "play": report["play"],
        }
