"""The cert_preflight role's steps on the controller, each taken once for a batch."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean
from ansible.utils.display import Display

from ..module_utils import _commands
from ..module_utils._checks import handshakes
from ..module_utils._model.cluster import WHOLE_CLUSTER
from ..plugin_utils import _clusters, _play, _probes
from ..plugin_utils._clusters import Cluster, Membership, Result
from ..plugin_utils._reports import report as reports
from ..plugin_utils._reports import saving, terminal
from ..plugin_utils._values import as_list, plain

_LARGE_BATCH = 20
"""With fewer hosts than this beside the control plane, reading the control plane ahead saves nothing."""


def _findings_by_host(report: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Every host gets a list, so that a later preflight's statistics replace an earlier one's."""
    by_host: dict[str, list[Any]] = {host: [] for host in (*report["hosts"], WHOLE_CLUSTER)}
    for finding in report["findings"]:
        by_host.setdefault(finding["host"], []).append(finding)
    return by_host


class ActionModule(_play.ControllerAction):
    def _batch(self) -> dict[str, Result]:
        return _play.registered(self.variables, "__cert_preflight_info")

    def _read_by_delegation(self, variable: str) -> dict[str, Result]:
        return {result["__cert_preflight_node"]: result for result in _play.looped(self.variables, variable)}

    def _others(self) -> dict[str, Result]:
        read_ahead = self._read_by_delegation("__cert_preflight_early")
        return read_ahead | self._read_by_delegation("__cert_preflight_others")

    def _clusters(self, batch: Mapping[str, Result]) -> list[Cluster]:
        others = self._others()
        clusters = []
        for name, membership in _clusters.memberships(batch, self.variables).items():
            results = _clusters.results_of(membership, batch, others)
            snapshot = _clusters.snapshot_of(results, membership, float(self.settings["warn_days"]))
            clusters += _clusters.split(name, snapshot)
        return clusters

    def control_plane_ahead(self) -> dict[str, Any]:
        """Lists the control plane of the first host's cluster only: this task sees no other host's role variables."""
        first_host = {self.variables["inventory_hostname"]: plain(self._task.args)}
        (membership,) = _clusters.memberships(first_host, self.variables).values()
        workers = set(self.variables["ansible_play_batch"]).difference(membership.control_plane)
        is_wanted = len(workers) >= _LARGE_BATCH and boolean(self._task.args["is_live"])
        return {"hosts": membership.control_plane if is_wanted else [], "membership": membership._asdict()}

    def expect_route(self) -> dict[str, Any]:
        """The route is a guess, since the other hosts have a say too. The survey tells whether it was right."""
        membership = Membership.of(plain(self.variables["__cert_preflight_ahead"]))
        control_plane = _clusters.snapshot_of(self._read_by_delegation("__cert_preflight_early"), membership)
        route = _probes.route_to_api(control_plane)
        is_clear = route["backends"] and len(_clusters.split(membership.cluster, control_plane)) == 1
        return {**route, "cluster": membership.cluster if is_clear else None}

    def _outside(self, batch: Mapping[str, Result]) -> list[str]:
        return _clusters.outside_batch(batch, _clusters.memberships(batch, self.variables))

    def control_plane_outside(self) -> dict[str, Any]:
        outside = self._outside(self._batch())
        read_ahead = self._read_by_delegation("__cert_preflight_early")
        return {"hosts": [host for host in outside if host not in read_ahead]}

    def survey(self) -> dict[str, Any]:
        """Works out which connections the next tasks must try."""
        batch = self._batch()
        expected = plain(self.variables["__cert_preflight_expected"])
        survey: dict[str, Any] = {"routes": [], "is_as_expected": True, "route_of": {}, "objects": {}, "handshakes": {}}
        of_objects = {"reach": "direct", "audit": self._task.args["audit"], "warn_days": self.settings["warn_days"]}
        for index, cluster in enumerate(self._clusters(batch)):
            snapshot = cluster.snapshot
            route = _probes.route_to_api(snapshot)
            survey["routes"].append(route)
            has_connected = any("attempts" in batch.get(host, ()) for host in snapshot.hosts)
            if has_connected and not route.items() <= expected.items():
                survey["is_as_expected"] = False
            if index:  # The role takes the first route for a host that is not listed.
                survey["route_of"].update(dict.fromkeys(snapshot.hosts, index))
            if boolean(self._task.args["judges_objects"]):
                for host, options in _probes.options_for_objects(snapshot).items():
                    survey["objects"][host] = options | of_objects
            for host in snapshot.hosts:
                if certificates := handshakes.with_etcd(snapshot, host):
                    survey["handshakes"][host] = {"certificates": certificates}
        asked = sorted({*survey["objects"], *survey["handshakes"]})
        survey["asked_in_batch"] = [host for host in asked if host in batch]
        survey["asked_outside"] = [host for host in asked if host not in batch]
        return survey

    def _give_commands_this_scope(self, findings: list[dict[str, Any]], batch: Mapping[str, Result]) -> None:
        """A fix runs on this play's hosts and their control plane, which the preflight has judged too."""
        if not findings:
            return
        outside = self._outside(batch)
        membership = Membership.of(next(iter(batch.values())))._asdict()
        invocation = self.invocation("cert_preflight", batch, membership, {}, outside)
        inventory = _play.inventory_options(self._task, self.variables, outside)
        for finding in findings:
            finding["fix"] = invocation.with_its_scope(finding["fix"]).replace(_commands.INVENTORY, inventory)

    def _play_id(self) -> str:
        """The batches of a serial play add to one report, so a later batch takes the ID of an earlier one."""
        hosts = list(self.variables["ansible_play_hosts_all"])
        earlier_hosts = hosts[: hosts.index(self.variables["ansible_play_batch"][0])]
        for host in reversed(earlier_hosts):
            result = self.variables["hostvars"][host].get("__cert_preflight_result") or {}
            if "play" in result:
                return str(result["play"])
        return str(uuid.uuid4())

    def _tried_connections(self, batch: Mapping[str, Result]) -> _probes.Tried:
        api = {host: result for host, result in batch.items() if result.get("is_live")}
        results = _play.registered(self.variables, "__cert_preflight_tried")
        survey = plain(self.variables["__cert_preflight_survey"])
        # A module run that has failed as a whole stands for each of its parts.
        for host, result in results.items():
            has_connected = "attempts" in api.get(host, ()) and survey["is_as_expected"]
            if host in api and not has_connected:
                api[host] = result.get("kubeconfigs", result)
        results.update(self._read_by_delegation("__cert_preflight_tried_outside"))
        etcd = {}
        for host, asked in survey["handshakes"].items():
            etcd[host] = (asked["certificates"], results[host].get("handshakes", results[host]))
        objects = {host: results[host].get("objects", results[host]) for host in survey["objects"]}
        return _probes.Tried(api, etcd, objects)

    def _save(self, report: reports.Report) -> str:
        """Writes the report if one is wanted, and returns the line that tells the operator so."""
        if not self.settings["report_dir"]:
            return ""
        if self._task.check_mode:
            return "Check mode: no report was written."
        return f"Report: {saving.save(report, self.settings['report_dir'])}"

    def conclude(self) -> dict[str, Any]:
        batch = self._batch()
        if not self._others().keys() >= set(self._outside(batch)):
            return {"lacks_control_plane": True}
        tried = self._tried_connections(batch)
        clusters = [tried.added_to(cluster) for cluster in self._clusters(batch)]
        report = reports.conclude(clusters, now=time.time(), ignore=as_list(self.settings["ignore"]))
        report["play"] = self._play_id()
        self._give_commands_this_scope([*report["findings"], *report["ignored"]], batch)
        report_line = self._save(report)
        return {
            "summary": terminal.summary(report, report_line),
            "findings": report["findings"],
            "findings_by_host": _findings_by_host(report),
            "failures": reports.failures(report, self.settings["fail_on"]),
            "play": report["play"],
        }

    def print_summary(self) -> dict[str, Any]:
        """This is a step of its own, so that no other task's lines come between the verdict and the recap."""
        for line, color in plain(self.variables["__cert_preflight_result"]["summary"]):
            Display().display(line, color=color)
        return {}
