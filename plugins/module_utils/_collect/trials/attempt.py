"""Tries each of the cluster's jobs through this host's API server, side by side. No trial stores anything."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._distributions.catalog import distribution_of
from ..._findings import Problem
from ..._io.api import Api
from ..._io.threads import side_by_side, within
from ..._model.snapshot import HostSnapshot
from ..._model.trials import Trials
from . import api_services, joining, nodes, renewal, tokens

_REQUEST_SECONDS = 5
_REQUEST_TIMEOUTS_PER_TRIAL = 4
_TITLES = {
    "tokens": "tokens",
    "nodes": "calls to kubelets",
    "api_services": "APIServices",
    "join": "joining",
    "renewal": "kubelets' renewals",
}


def _attempt(seconds: float, trial: Callable[[], Any]) -> tuple[Any, str]:
    """Returns what the trial saw, or why it could not be made."""
    try:
        return within(seconds, trial), ""
    except Problem as failure:
        return None, failure.finding.message
    except TimeoutError:
        return None, f"The trial did not end within {seconds:g} s."
    except (LookupError, TypeError, ValueError, AttributeError):
        return None, "The API server gave an answer of an unknown form."


def try_each_job(host: HostSnapshot, administrator: Api | None) -> Trials:
    if not administrator:
        return Trials(not_made=(("every job", "No admin kubeconfig on this host works with its API server."),))
    began = time.monotonic()
    api = administrator.at(administrator.route, min(administrator.timeout, _REQUEST_SECONDS))
    trials: dict[str, Callable[[], Any]] = {
        "tokens": partial(tokens.try_tokens, host, api),
        "nodes": partial(nodes.try_nodes, host, api),
        "api_services": partial(api_services.try_api_services, api),
    }
    manager = renewal.controller_manager(host)
    if distribution_of(host).has_kubeadm_pki:
        trials["join"] = partial(joining.try_joining, host, api, manager)
        trials["renewal"] = partial(renewal.try_renewal, host, api, manager)
    seconds_per_trial = _REQUEST_TIMEOUTS_PER_TRIAL * api.timeout
    outcomes = side_by_side(partial(_attempt, seconds_per_trial), list(trials.values()))
    api.drop_idle_connections()

    results = {}
    not_made = []
    for field, (result, obstacle) in zip(trials, outcomes):
        results[field] = result
        if obstacle:
            not_made.append((_TITLES[field], obstacle))
    return Trials(
        **results,
        controller_manager=manager,
        not_made=tuple(not_made),
        seconds=time.monotonic() - began,
    )
