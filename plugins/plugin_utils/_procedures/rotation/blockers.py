"""Finds what holds up `switch`, `retire` or a rollback, and puts that in words."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ....module_utils import _commands
from ....module_utils._model.census import Census
from ....module_utils._model.records import Rotation
from ..copies import CENSUS
from ..state import State
from . import holders
from .authority import Authority, Blocker
from .catalog import authorities_of
from .request import RotationRequest

_MOST_LISTED = 30


def nodes_outside_play(state: State, absent: Collection[str]) -> list[str]:
    """Returns the Nodes that no host of the play claims, and that the operator has not left behind."""
    known: set[str | None] = set(absent)
    for host in state.cluster.hosts.values():
        if not host.kubelet:
            continue
        known.add(host.kubelet.node_name)
        kubeconfig = host.kubeconfig(host.kubelet.kubeconfig)
        pair = host.pair(kubeconfig.pair) if kubeconfig else None
        if pair:
            known.add(pair.leaf.common_name.rpartition(":")[2])
    census: Census = state.outputs.get(CENSUS, Census())
    return [name for name in census.nodes if name not in known]


def census_without_absent_pods(state: State, request: RotationRequest) -> Census:
    census: Census = state.outputs.get(CENSUS, Census())
    return census._replace(pods=tuple(pod for pod in census.pods if pod.node not in request.absent))


def without_ignored(found: Iterable[Blocker], request: RotationRequest) -> list[Blocker]:
    """Returns each blocker once, except those that cert_rotate_ignore names."""
    return [blocker for blocker in dict.fromkeys(found) if blocker.subject not in request.carrying.ignored]


def by_authority(state: State, rotation: Rotation, request: RotationRequest) -> dict[str, list[Blocker]]:
    """Returns what blocks `retire`. Pods, objects and Nodes are included only if this run has just taken a census."""
    census = census_without_absent_pods(state, request)
    missing_nodes = nodes_outside_play(state, request.absent)
    shared = [Blocker(f"node {node} is not in the play", f"Node/{node}") for node in missing_nodes]
    shared += holders.not_restarted(state)
    shared += holders.unseen(state)
    by_name = {}
    for authority in authorities_of(rotation):
        found = list(authority.blockers(state, rotation, census))
        if not authority.is_only_on_control_plane:
            found += shared
        by_name[authority.name] = without_ignored(found, request)
    return by_name


def of_retire(state: State, rotation: Rotation, request: RotationRequest) -> list[Blocker]:
    found: list[Blocker] = []
    for of_authority in by_authority(state, rotation, request).values():
        found += of_authority
    return list(dict.fromkeys(found))


def has_unreplaced(state: State, rotation: Rotation) -> bool:
    return any(any(authority.unreplaced(state, rotation)) for authority in authorities_of(rotation))


def of_switch(
    state: State, rotation: Rotation, authorities: Sequence[Authority], request: RotationRequest
) -> list[Blocker]:
    census = census_without_absent_pods(state, request)
    found: list[Blocker] = []
    for authority in authorities:
        found += authority.switch_blockers(state, rotation, census)
    found += holders.not_restarted(state)
    found += holders.unseen(state)
    return without_ignored(found, request)


def of_rollback(state: State, rotation: Rotation, request: RotationRequest) -> list[Blocker]:
    found: list[Blocker] = []
    for authority in authorities_of(rotation):
        found += authority.rollback_blockers(state, rotation)
    return without_ignored(found, request)


def _descriptions(found: Iterable[Blocker]) -> list[list[str]]:
    """Returns up to two groups: what no restart of pods will cure, and then the pods, each named once."""
    others = []
    by_pod: dict[str, str] = {}
    for blocker in found:
        if blocker.pod and not blocker.is_copy:
            by_pod.setdefault(blocker.pod, blocker.description)
        else:
            others.append(blocker.description)
    return [group for group in (others, sorted(by_pod.values())) if group]


def in_lines(found: Iterable[Blocker]) -> list[str]:
    """Describes the blockers, one on each line."""
    lines = []
    for group in _descriptions(found):
        lines += group[:_MOST_LISTED]
        if len(group) > _MOST_LISTED:
            lines.append(f"and {len(group) - _MOST_LISTED} more")
    return lines


def reissue_option(state: State, found: Iterable[Blocker]) -> str:
    """Returns cert_rotate_reissue as an option to paste, with its present entries. It is empty if none is missing."""
    missing = [blocker.reissue_entry for blocker in found if blocker.reissue_entry]
    if not missing:
        return ""
    entries = list(dict.fromkeys((*state.reissue, *missing)))
    return _commands.list_option("cert_rotate_reissue", entries)


def fix_for(state: State, found: Collection[Blocker], request: RotationRequest) -> str:
    fixes = []
    if any(blocker.subject.startswith("Pod/") for blocker in found):
        fixes.append("Restart those pods, or set cert_rotate_restart_pods for those that may be evicted.")
    if any(blocker.is_copy for blocker in found) and not request.carrying.updates_copies:
        fixes.append("Set cert_rotate_update_copies to have the copies updated.")
    if option := reissue_option(state, found):
        fixes.append(f"Sign again only the certificates that you know, by naming them: {option}.")
    fixes.append("Replace the rest yourself, or name in cert_rotate_ignore what you accept losing.")
    return " ".join(fixes)
