"""Makes each cluster's run from the role's variables and the first look at the hosts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...module_utils._findings import Finding, Problem
from ...module_utils._model.calls import Call
from .. import _clusters
from .._clusters import Membership, Result
from .._invocation import Invocation
from .._procedures.archive.restore import RestoreCluster
from .._procedures.state import State
from .._values import as_list
from . import archive_file, goals
from .cluster_run import ClusterRun
from .goals import Settings
from .locks import Locks, RunId
from .progress import Progress
from .replies import reply_of


class Start(NamedTuple):
    """What the clusters of one play have in common."""

    settings: Settings
    common: Call
    began: float
    inventory: Sequence[str]
    check_mode: bool


def new_run(
    start: Start, membership: Membership, members: Sequence[str], results: Mapping[str, Result], invocation: Invocation
) -> ClusterRun:
    """`members` are the cluster's hosts in the batch. The first of them says what the issuer is."""
    settings = start.settings
    first_result = results[members[0]]
    issuer = first_result.get("issuer") or {}
    described = _clusters.snapshot_of({}, membership, goals.warn_days_of(settings))
    replies = {host: reply_of(host, results[host]) for host in (*membership.control_plane, *members)}
    state = replace(
        State.seeing(described, replies, tuple(members)),
        restarts=goals.makes_restarts(settings),
        reissue=tuple(as_list(settings["reissue"])),
        inventory=tuple(start.inventory),
        renamed=tuple(as_list(settings.get("rename"))),
        serial=goals.serial_of(settings),
        restarts_by_tasks=bool(settings["restart_tasks"]),
        has_issuer=bool(issuer),
    )
    refusal = _clusters.split(membership.cluster, state.cluster)[0].problem
    if "issuer_problem" in first_result:
        refusal = Finding.from_dict(first_result["issuer_problem"])
    goal = goals.goal_of(settings, membership.cluster)
    if isinstance(goal, RestoreCluster) and not refusal:
        # A procedure opens no file, so the archive is read for it here.
        try:
            contents = archive_file.verify(goal.file, goal.identity)
            goal = replace(goal, contents=contents, run_name=RunId.parse(start.common.run).name, began=start.began)
        except Problem as failure:
            refusal = failure.finding
    return ClusterRun(
        membership.cluster,
        goal,
        state,
        start.common,
        Progress(start.began, start.began),
        invocation,
        check_mode=start.check_mode,
        refusal=refusal,
        locks=Locks(to_break=tuple(as_list(settings["break_lock"]))),
        issuer_tasks=issuer.get("file", ""),
    )
