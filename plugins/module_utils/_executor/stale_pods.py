"""Restarts workloads, each once its namespace publishes the present CA."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from .. import _commands
from .._codes import Code
from .._findings import Finding, Problem, problem
from .._io.api import Api
from .._model import kinds
from .._model.snapshot import Chain
from .._model.steps import RestartWorkloads
from .._x509 import certificates
from . import workloads
from .copies import as_warning
from .waiting import wait_until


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


def restart(api: Api, step: RestartWorkloads, timeout: float) -> list[Finding]:
    findings: list[Finding] = []
    for workload in step.workloads:
        try:
            findings += _restart(api, workload, step.authorities, timeout)
        except Problem as failure:
            findings.append(as_warning(failure, workload, "The workload was not restarted."))
    return findings
