"""The stages of one host's repair: plan, apply, then verify or restore."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._audit import drift, topology
from .._audit.host import Scope, audit, local_server
from .._findings import ERROR, UNCHECKED, Finding, error, errors_in, listed, warning
from .._io import machine
from .._io.files import HOST
from .._io.journal import WRITING, WRITTEN, Journal, Record
from .._layouts import API_SERVER, KUBELET
from .._pki import names, verdict
from . import comeback, plan
from .plan import Situation, Step
from .steps import Hands

Outcome = tuple[dict[str, Any], list[Finding]]
_DOWN = ("refused", "timeout", "tls_failed")


class Repair:
    def __init__(self, options: Mapping[str, Any], journal: Journal) -> None:
        self._options, self._journal = options, journal
        self._scope = Scope(warn_days=options["warn_days"], request_timeout=5)
        self._server = local_server(self._scope)[0]

    def _missing_names(self, info: Mapping[str, Any]) -> list[str]:
        config, endpoint = self._server.config, self._options["endpoint"]
        wanted = [*names.service_names(config.service_cidr, config.cluster_domain), *filter(None, [config.advertised])]
        wanted += [names.parse_endpoint(endpoint, "endpoint").host] if endpoint else []
        wanted += names.checked_names(self._options["extra_names"], "extra_names")
        chains = topology.serving_chains(info) if info["api_server"] else []
        return [
            name
            for name in dict.fromkeys(wanted)
            if chains and all(chain[0].missing([name]) for _path, chain in chains)
        ]

    def _plan(self, info: Mapping[str, Any]) -> tuple[list[Step], list[Finding]]:
        options, authorities = self._options, [one["path"] for one in info["authorities"].values()]
        situation = Situation(
            layout=self._server.layout,
            info=info,
            findings=[Finding(*(one[key] for key in Finding.__dataclass_fields__)) for one in options["findings"]],
            now=time.time(),
            warn_days=options["warn_days"],
            endpoint=options["endpoint"] or None,
            missing_names=self._missing_names(info),
            signers=options["signers"],
            signing_authorities=[path for path in authorities if HOST.exists(path.removesuffix(".crt") + ".key")],
        )
        return plan.plan(situation, options["actions"])

    def recover(self, *, check_mode: bool) -> Outcome:
        """A run killed while writing is undone. One killed later is finished by the next `apply`."""
        record = self._journal.read()
        if not record or record.phase != WRITING:
            return {}, []
        if not check_mode:
            self._journal.restore(record)
        return {"changed": True, "restored": record.paths}, []

    def plan(self) -> Outcome:
        steps, by_hand = self._plan(audit(self._scope)[0])
        unfinished = self._journal.read()
        lines = [step.description + (f", then restart {step.restart}" if step.restart else "") for step in steps]
        lines += ["finish the repair that was interrupted"] if unfinished else []
        restart = _restarts(steps, unfinished)
        return {"steps": lines, "restart": restart, "by_hand": [finding.as_dict() for finding in by_hand]}, []

    def apply(self) -> Outcome:
        info, findings = self._examine()
        steps, unfinished = self._plan(info)[0], self._journal.read()
        tolerated = [[one.code, one.subject] for one in errors_in(findings)]
        record = unfinished or Record(self._journal.new_backup(), tolerated=tolerated, was_running=_running(info))
        mended = [[finding.code, finding.subject] for step in steps for finding in step.mends]
        mended += [["served_differs", step.path] for step in steps]
        record = self._journal.save(
            replace(record, phase=WRITING, restart=_restarts(steps, unfinished), mended=record.mended + mended)
        )

        def back_up(path: str) -> None:
            nonlocal record
            record = self._journal.back_up(record, path)

        hands = Hands(self._server, self._journal.scratch(), back_up, self._options["wait_timeout"])
        for step in steps:
            hands.take(step)
        self._journal.save(replace(record, phase=WRITTEN))
        advice = [_keep_names(step, self._server.layout.name) for step in steps if step.action == plan.APISERVER_SANS]
        return {"changed": True, "restart": record.restart, "backup": record.backup}, advice

    def _examine(self) -> Outcome:
        """The preflight's checks, as far as one host can make them by itself."""
        info, findings = audit(self._scope)
        alone = {"this host": info}
        found = topology.survey(alone, endpoint=self._options["endpoint"] or None)
        compared = drift.compare(alone, found, self._options["extra_names"])
        return info, findings + [finding for _host, finding in compared if finding.code != "sa_key_mismatch"]

    def _unloaded_keys(self, accounts: Mapping[str, Any]) -> list[Finding]:
        is_due = self._options["restarted"] and plan.SERVICE_ACCOUNT_KEYS in self._options["actions"]
        if not is_due or accounts.get("live") is None or set(accounts["trusted"]) <= set(accounts["live"]):
            return []
        message = "The API server has not loaded the new keys."
        return [error("sa_key_mismatch", accounts["path"], message, "Check that the restart tasks restart it.")]

    def _check(self, record: Record) -> list[Finding]:
        """Errors call for a restore."""

        def counts(finding: Finding) -> bool:
            if finding.code in _DOWN:  # expired etcd certificates keep a server down until enough masters are mended
                return API_SERVER in record.was_running
            if [finding.code, finding.subject] in record.mended:
                return finding.severity != UNCHECKED and not verdict.is_about_issuer(finding)
            return finding.severity == ERROR and [finding.code, finding.subject] not in record.tolerated

        info, findings = self._examine()
        faults = [replace(finding, severity=ERROR) for finding in findings if counts(finding)]
        if API_SERVER in record.restart:
            faults += self._unloaded_keys(info["service_accounts"])
        restarted = record.restart if self._options["restarted"] else []
        return faults + comeback.judge(record.was_running, _running(info), restarted)

    def verify(self) -> Outcome:
        record, deadline = self._journal.read(), time.monotonic() + self._options["wait_timeout"]
        if not record:
            return {}, []
        while errors_in(findings := self._check(record)):
            if time.monotonic() > deadline:
                return {}, findings
            time.sleep(1)
        self._journal.close()
        return {}, findings

    def restore(self) -> Outcome:
        record = self._journal.read()
        if record:
            self._journal.restore(record)
        was_written = record is not None and record.phase == WRITTEN
        return {
            "changed": bool(record and record.paths),
            "restart": record.restart if record and was_written else [],
        }, []


def _running(info: Mapping[str, Any]) -> list[str]:
    listening = {name for name, port in comeback.PORTS.items() if machine.is_listening(port)}
    if machine.is_restarting(KUBELET):  # the listener is the old process
        listening.discard(KUBELET)
    return comeback.running(listening, is_server_ready=bool((info["api_server"] or {}).get("is_ready")))


def _restarts(steps: list[Step], unfinished: Record | None) -> list[str]:
    order = ("etcd", API_SERVER)  # what the others depend on comes first
    components = dict.fromkeys(
        [*(unfinished.restart if unfinished else ()), *(step.restart for step in steps if step.restart)]
    )
    return sorted(components, key=lambda name: order.index(name) if name in order else len(order))


def _keep_names(step: Step, layout: str) -> Finding:
    place = "apiServer.certSANs in the kubeadm-config ConfigMap (kubectl -n kube-system edit configmap kubeadm-config)"
    place = "supplementary_addresses_in_ssl_keys in kubespray's inventory" if layout == "kubespray" else place
    message = f"It now covers {listed(step.details['names'])}. So that upgrades and new masters keep that, add the same to {place}."
    return warning("stored_config", step.path, message, f"Update {place}.")


def run_stage(options: Mapping[str, Any], *, check_mode: bool) -> Outcome:
    repair = Repair(options, Journal())
    if options["stage"] == "recover":
        return repair.recover(check_mode=check_mode)
    if check_mode and options["stage"] != "plan":
        return {}, []
    return {"plan": repair.plan, "apply": repair.apply, "verify": repair.verify, "restore": repair.restore}[
        options["stage"]
    ]()
