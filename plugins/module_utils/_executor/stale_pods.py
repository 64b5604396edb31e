"""Restarts workloads, each once its namespace publishes the present CA."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from .. import _commands
from .._codes import Code
from .._findings import Finding, Problem, error, listed, problem
from .._io.api import Api
from .._model import kinds
from .._model.snapshot import Chain
from .._model.steps import RestartWorkloads
from .._x509 import certificates
from . import workloads
from .waiting import wait_until

_MOST_FAILURES_IN_A_ROW = 3


def _publishes_any(api: Api, subject: str, authorities: Chain) -> bool:
    with suppress(Problem, KeyError):
        bundle = api.call(kinds.path_of(subject))["data"]["ca.crt"]
        return not set(certificates.parse(bundle.encode(), subject)).isdisjoint(authorities)
    return False


def _restart(api: Api, workload: str, authorities: Chain, timeout: float) -> list[Finding]:
    published = f"{kinds.CONFIG_MAP}/{workload.split('/')[1]}/kube-root-ca.crt"
    if not wait_until(timeout, partial(_publishes_any, api, published, authorities)):
        message = (
            "The controller-manager has not published the present CA there, so a new pod would get the former one."
        )
        raise problem(Code.STALE_CLUSTER_OBJECT, published, message, _commands.RUN_PREFLIGHT)
    return workloads.restart(api, workload, timeout)


def restart(api: Api, step: RestartWorkloads, timeout: float) -> tuple[Finding, ...]:
    """When restarts keep failing, no pod can start. The other workloads then keep the pods that they have."""
    findings: list[Finding] = []
    failures_in_a_row = 0
    for position, workload in enumerate(step.workloads):
        if failures_in_a_row == _MOST_FAILURES_IN_A_ROW:
            message = "These workloads were not restarted, since the restarts before them have failed."
            fix = "Find out why new pods do not start."
            return (*findings, error(Code.STALE_POD, listed(step.workloads[position:]), message, fix))
        try:
            findings += _restart(api, workload, step.authorities, timeout)
            failures_in_a_row = 0
        except Problem as failure:
            message = f"This workload's pods may hold a former CA, and were not replaced. {failure.finding.message}"
            findings.append(error(Code.STALE_POD, workload, message, failure.finding.fix))
            failures_in_a_row += 1
    return tuple(findings)
