"""cluster_pki_info: one host's snapshot, and what can be said of it alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._collect.host import Scope, collect
from .._findings import Finding
from .._model import codec
from .._model.components import Purpose

_PREFERENCE = (Purpose.NODE, Purpose.BOOTSTRAP, Purpose.COMPONENT, Purpose.ADMIN)


def cluster_pki_info(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    host = collect(Scope(**{name: options[name] for name in Scope._fields if options.get(name) not in (None, "")}))
    values: dict[str, Any] = {"layout": host.layout, "is_control_plane": host.api_server is not None}
    if options["output"] != "table":
        in_use = [
            file.path
            for purpose in _PREFERENCE
            for file in host.kubeconfigs
            if file.purpose is purpose and file.is_in_use
        ]
        values |= {
            "snapshot": codec.encode(host),
            "time": None if host.is_copy else host.taken,
            "is_live": host.is_live,
        }
        values |= {"kubeconfigs_in_use": in_use, "cluster_ca": str(host.authorities.get("cluster", ""))}
    if options["output"] == "snapshot":
        return values, []
    from .._checks.judge import judge_host  # here, so that a host that only collects does not compile them
    from .._model import summary

    shown = {"table": summary.table(host)} if options["output"] == "table" else summary.details(host)
    return values | shown, judge_host(host, options["warn_days"])
