"""The steps of a repair or rotation that need no host. The task's `step` names the method."""

from __future__ import annotations

import shutil
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ansible import constants

from ..module_utils._codes import Code
from ..module_utils._distributions.kubeadm import ADMIN_CONF
from ..module_utils._findings import Finding, Problem, error, listed, problem
from ..module_utils._model import calls, codec
from ..plugin_utils import _clusters, _play
from ..plugin_utils._driver import goals, issuers, locks, starting, task_files
from ..plugin_utils._driver.dispatch import Dispatcher, dispatcher_of
from ..plugin_utils._driver.handovers import Handover, HandoverKind
from ..plugin_utils._driver.outcome import Outcome
from ..plugin_utils._driver.replies import task_failure
from ..plugin_utils._terminal import Terminal
from ..plugin_utils._values import as_list, plain

_TASKS_OF_THE_OPERATOR = {HandoverKind.RESTARTS: "its restart tasks", HandoverKind.ISSUER_TASKS: "the issuer's tasks"}


class ActionModule(_play.ControllerAction):
    @property
    def _begun(self) -> dict[str, Any]:
        return dict(plain(self.variables["__change_begun"]))

    def _issuer_settings(self) -> dict[str, Any]:
        """kubetrust_issuer is no option of any task, so that its token is in no result or log."""
        given = plain(self._templar.template(self.variables.get("kubetrust_issuer")))
        return issuers.settings_of(given, self._search_path)

    @property
    def _search_path(self) -> Sequence[str]:
        return list(self.variables["ansible_search_path"])

    def _require_hosts_of_the_play(self, setting: str) -> None:
        in_play = self.variables["ansible_play_hosts_all"]
        if strangers := [name for name in as_list(self.settings.get(setting)) if name not in in_play]:
            message = f"The play has no host {listed(strangers)}."
            variable = f"{self.settings['role']}_{setting}"
            raise problem(Code.INVALID_INPUT, variable, message, "Give the hosts' inventory names.")

    def begin(self) -> dict[str, Any]:
        """Refuses bad settings before any host is locked."""
        if str(self.settings["root"]).rstrip("/"):
            message = "This variable names a copy of a host's files, and a copy cannot be changed."
            fix = "Run this on the hosts themselves, without cert_preflight_root."
            raise problem(Code.INVALID_INPUT, "cert_preflight_root", message, fix)
        goal = goals.goal_of(self.settings, "")
        goals.serial_of(self.settings)
        goals.warn_days_of(self.settings)
        self._issuer_settings()
        for setting in ("adopt", "rename", "add"):
            self._require_hosts_of_the_play(setting)
        run_id = locks.new_run_id()
        call = goals.common_call(goal, run_id, goals.timeout_of(self.settings))
        found_tasks = {}
        if given := self.settings["restart_tasks"]:
            found_tasks[given] = task_files.find(
                str(given), self._search_path, f"{self.settings['role']}_restart_tasks"
            )
        return {
            "run_id": run_id,
            "call": codec.encode(call),
            "began": time.time(),
            "task_files": found_tasks,
            "kubeconfig": ADMIN_CONF,
        }

    def list_hosts_outside(self) -> dict[str, Any]:
        batch = _play.registered(self.variables, "__change_first_look")
        return {"hosts": _clusters.outside_batch(batch, _clusters.memberships(batch, self.variables))}

    def _callers_among(self, hosts: Sequence[str]) -> tuple[str, ...]:
        in_play = set(self.variables["ansible_play_batch"])
        return tuple(host for host in hosts if host in in_play)[: int(self.variables["ansible_forks"])]

    def start(self) -> dict[str, Any]:
        batch = _play.registered(self.variables, "__change_first_look")
        outside = {result["__change_host"]: result for result in _play.looped(self.variables, "__change_outside_looks")}
        results = outside | batch
        begun = self._begun
        start = starting.Start(
            self.settings,
            common=calls.decode(begun["call"]),
            began=begun["began"],
            inventory=[str(host) for host in self.variables["groups"]["all"]],
            check_mode=bool(self._task.check_mode),
        )
        runs = []
        memberships = _clusters.memberships(batch, self.variables)
        for membership in memberships.values():
            members = _clusters.members_of(membership, batch)
            first = batch[members[0]]
            given_membership = _clusters.Membership.of(first)._asdict()
            invocation = self.invocation(self.settings["role"], batch, given_membership, first.get("issuer") or {})
            runs.append(starting.new_run(start, membership, members, results, invocation))
        if len(memberships) > 1 and as_list(self.settings.get("remove")):
            message = f"The play has the clusters {listed(memberships)}, and each may have a Node of that name."
            for run in runs:
                run.refusal = error(Code.SEVERAL_CLUSTERS, "control_plane_remove", message, "Use --limit to name one.")
        if len(memberships) > 1 and self.settings["role"] == "cert_restore":
            message = f"The play has the clusters {listed(memberships)}, and an archive is of one."
            for run in runs:
                run.refusal = error(Code.SEVERAL_CLUSTERS, "cert_restore_file", message, "Use --limit to name one.")
        module_options = {host: result.get("module_options", {}) for host, result in results.items()}
        dispatcher = Dispatcher(begun["run_id"], tuple(runs), module_options, self._callers_among(list(batch)))
        dispatcher.save()
        return {"hosts": dispatcher.callers}

    def sign(self) -> dict[str, Any]:
        """Runs for the first host of the cluster that needs its issuer."""
        handover = dispatcher_of(self._begun["run_id"]).handover
        try:
            issuer = issuers.issuer_of(self._issuer_settings())
            if not handover or not issuer or isinstance(issuer, issuers.Tasks):
                raise AssertionError("No request waits for an issuer that the controller can ask.")
            return {"signed": codec.encode(issuer.sign(handover.by_host[self.variables["inventory_hostname"]]))}
        except Problem as failure:
            return {"refusal": failure.finding.as_dict()}

    def _failed_tasks(self, handover: Handover) -> dict[str, Finding]:
        rescued = _play.registered(self.variables, "__change_rescued")
        failures = {}
        for host in handover.by_host:
            if host not in self.variables["ansible_play_batch"]:
                failures[host] = task_failure(host, {"is_unreachable": True, "msg": "The host has left the play."})
            elif host in rescued and rescued[host]["handover_id"] == self._task.args["handover_id"]:
                failures[host] = task_failure(_TASKS_OF_THE_OPERATOR.get(handover.kind, host), rescued[host])
        return failures

    def _outcome_of(self, handover: Handover) -> tuple[dict[str, Finding], Mapping[str, bytes]]:
        """Returns each host's failure, and the issuer's answers."""
        if failures := self._failed_tasks(handover):
            return failures, {}
        if handover.kind is HandoverKind.ISSUER:
            (host,) = handover.by_host
            answer = plain(self.variables["hostvars"][host]["__change_issuers_answer"])
            if "refusal" in answer:
                return {host: Finding.from_dict(answer["refusal"])}, {}
            return {}, calls.decode(answer["signed"])
        signed = {}
        if handover.kind is HandoverKind.ISSUER_TASKS:
            for certificates in _play.registered(self.variables, "__change_signed").values():
                signed.update({name: str(text).encode() for name, text in certificates.items() if text})
        return {}, signed

    def take_back(self) -> dict[str, Any]:
        """Ends a handover. The role includes the handovers that the plan foresees, so there may be none of this kind."""
        dispatcher = dispatcher_of(self._begun["run_id"])
        handover = dispatcher.handover
        if handover and handover.kind.value == self._task.args["kind"]:
            dispatcher.driver.take_back(*self._outcome_of(handover))
            dispatcher.handover = None
        # The operator's tasks may have taken a caller out of the play.
        dispatcher.callers = self._callers_among([host for run in dispatcher.runs for host in run.state.batch])
        dispatcher.save()
        return {"hosts": dispatcher.callers}

    def conclude(self) -> dict[str, Any]:
        dispatcher = dispatcher_of(self._begun["run_id"])
        shutil.rmtree(dispatcher.folder.path)
        if not dispatcher.is_over:
            message = "The run did not come to its end, because a task on the controller failed. Its cause is above."
            raise problem(Code.REPAIR_FAILED, "the controller", message, "Remove that cause, and run this again.")
        terminal = Terminal(_play.inventory_options(self._task, self.variables))
        hosts = {}
        status_by_cluster = {}
        for run in dispatcher.runs:
            outcome = Outcome(run)
            for line in (*outcome.remarks(), *outcome.notes, *outcome.restarts_left(), *outcome.success()):
                terminal.say(run.with_its_name(line))
            for line in outcome.failure():
                terminal.say(run.with_its_name(line), constants.COLOR_ERROR)
            status = run.goal.status(run.state)
            status_by_cluster[run.name or "default"] = status
            for host in run.state.batch:
                hosts[host] = {**outcome.of_host(host), "status": status}
        findings = {host: result["findings"] for host, result in hosts.items()}
        return {"hosts": hosts, "findings_by_host": findings, "status_by_cluster": status_by_cluster}
