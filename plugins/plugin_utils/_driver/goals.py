"""From a role's variables to its procedure."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._codes import Code
from ...module_utils._findings import ERROR, Problem, listed, problem
from ...module_utils._key_material.encryption_ids import PROVIDERS
from ...module_utils._model.calls import Call
from ...module_utils._model.records import Phase
from ...module_utils._secrets import looks_secret
from ...module_utils._x509.names import canonical
from .._procedures.archive.backup import Backup
from .._procedures.archive.restore import RestoreCluster
from .._procedures.base import Procedure
from .._procedures.control_plane.procedure import ChangeControlPlane
from .._procedures.repair.actions import ALL, Action
from .._procedures.repair.housekeeping import Pruning
from .._procedures.repair.procedure import Repair
from .._procedures.rotation.catalog import AUTHORITIES
from .._procedures.rotation.holders import Carrying
from .._procedures.rotation.procedure import Rotate
from .._procedures.undo import Undo
from .._values import as_list
from .locks import RunId

Settings = Mapping[str, Any]
_MAX_DAYS, _MAX_SECONDS, _MAX_BACKUPS = 36500, 1_000_000, 1_000_000
_RECIPIENT = re.compile(r"age1[0-9a-z]{50,4000}|ssh-(ed25519|rsa) [A-Za-z0-9+/=]{60,4000}( .*)?")
_GOALS = ("trust", "switch", "retire", "rollback")


def _invalid(variable: str, message: str, fix: str) -> Problem:
    return problem(Code.INVALID_INPUT, variable, message, fix)


def _chosen(variable: str, given: object, choices: Sequence[str]) -> list[str]:
    """Choices are checked here, because a role's argument spec refuses `a, b` for its space."""
    names = as_list(given)
    if unknown := [name for name in names if name not in choices]:
        raise _invalid(
            variable, f"This variable has no choice {listed(unknown)}.", f"Choose from {listed(choices, 20)}."
        )
    return names


def _number(settings: Settings, name: str, least: float, most: float) -> float:
    """A role's argument spec checks a type, but does not convert to it, and it lets null pass."""
    variable = f"{settings['role']}_{name}"
    fix = f"Give a number from {least:.0f} to {most:.0f}."
    try:
        number = float(settings[name])
    except (TypeError, ValueError):
        raise _invalid(variable, "This value is not a number.", fix) from None
    if not least <= number <= most:
        raise _invalid(variable, f"{number:g} is out of range.", fix)
    return number


def _switch(settings: Settings, name: str) -> bool:
    try:
        return bool(boolean(settings[name]))
    except TypeError:
        variable = f"{settings['role']}_{name}"
        raise _invalid(variable, "This value is not a boolean.", "Give true or false.") from None


def _text(settings: Settings, name: str) -> str:
    return "" if settings[name] is None else str(settings[name]).strip()


def warn_days_of(settings: Settings) -> float:
    return _number(settings, "warn_days", 0, _MAX_DAYS) if "warn_days" in settings else 0


def makes_restarts(settings: Settings) -> bool:
    return bool(settings["restart_tasks"]) or _switch(settings, "restart")


def serial_of(settings: Settings) -> tuple[str, ...]:
    given = settings["serial"]
    sizes = as_list(list(map(str, given)) if isinstance(given, list) else str(given))
    if not sizes or not all(re.fullmatch(r"[1-9][0-9]{0,5}%?", size) for size in sizes):
        message = "This value is not a list of counts and percentages above 0."
        raise _invalid(f"{settings['role']}_serial", message, "Write it like 1,25%.")
    return tuple(sizes)


def _preflight_errors(settings: Settings, cluster: str) -> tuple[str, ...]:
    """Returns the errors that keep a rotation from starting. Those of absent hosts and of other holders do not."""
    absent = as_list(settings["absent"])
    errors = []
    for finding in settings["preflight"]:
        is_clusters_error = finding.get("cluster", "") == cluster and finding["severity"] == ERROR
        if is_clusters_error and finding["host"] not in absent and not finding.get("holder"):
            errors.append(f"{finding['host']} ({finding['code']})")
    return tuple(errors)


def _rotation(settings: Settings, cluster: str) -> Rotate:
    until = _chosen("cert_rotate_until", _text(settings, "until"), _GOALS)
    if len(until) != 1:
        raise _invalid("cert_rotate_until", "This value names no phase.", f"Choose from {listed(_GOALS)}.")
    name = _text(settings, "id")
    if not re.fullmatch(r"[\w.:-]{1,80}", name):
        raise _invalid(
            "cert_rotate_id", "This name is empty, long, or holds a space or sign.", "Name it like 2030-leak."
        )
    provider = _text(settings, "encryption_provider").lower()
    if provider and provider not in PROVIDERS:
        message = f"This variable has no choice {provider[:20]}."
        raise _invalid("cert_rotate_encryption_provider", message, f"Choose from {listed(PROVIDERS)}.")
    return Rotate(
        id=name,
        authorities=tuple(_chosen("cert_rotate_authorities", settings["authorities"], list(AUTHORITIES))),
        until=Phase(until[0]),
        keeps_key=_switch(settings, "keep_key"),
        days=_number(settings, "days", 1, _MAX_DAYS),
        restarts_pods=_switch(settings, "restart_pods"),
        preflight_errors=_preflight_errors(settings, cluster),
        absent=tuple(as_list(settings["absent"])),
        carrying=Carrying(_switch(settings, "update_copies"), tuple(as_list(settings["ignore"]))),
        are_keys_published=_switch(settings, "jwks_published"),
        encryption_provider=provider,
        ignored_codes=tuple(as_list(settings["ignored_codes"])),
    )


def _change_of_control_plane(settings: Settings) -> ChangeControlPlane:
    remove = tuple(dict.fromkeys(map(canonical, as_list(settings["remove"]))))
    add = tuple(dict.fromkeys(as_list(settings["add"])))
    if not remove and not add:
        fix = "Name a Node in control_plane_remove, or a host in control_plane_add."
        raise _invalid("control_plane", "Nothing is to be removed or added.", fix)
    if not_names := [name for name in remove if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]{0,252}", name)]:
        message = f"{listed(not_names)[:300]} cannot be the name of a Node."
        raise _invalid("control_plane_remove", message, "Give the names that `kubectl get nodes` shows.")
    return ChangeControlPlane(remove, add, _switch(settings, "join"), _text(settings, "join_config"))


def _path(settings: Settings, name: str, meaning: str) -> str:
    """The value is never repeated, since a key may have been given in place of its path."""
    path = _text(settings, name)
    if not path or "\n" in path or looks_secret(path):
        message = "This variable is empty, or holds a file's content."
        raise _invalid(f"{settings['role']}_{name}", message, f"Give the path of {meaning}, on the controller.")
    return os.path.abspath(os.path.expanduser(path))


def _backup(settings: Settings, cluster: str) -> Backup:
    recipients = tuple(dict.fromkeys(as_list(settings["recipients"])))
    if not recipients or not all(map(_RECIPIENT.fullmatch, recipients)):
        message = "This variable is empty, or holds something that is no public key of age or SSH."
        fix = "Give what `age-keygen -y IDENTITY_FILE` prints. It starts with age1."
        raise _invalid("cert_backup_recipients", message, fix)
    keeps_all = _text(settings, "keep").lower() == "all"
    keep = 0 if keeps_all else int(_number(settings, "keep", 1, _MAX_BACKUPS))
    return Backup(cluster, _path(settings, "dir", "a folder for the archives"), recipients, keep)


def _restore(settings: Settings, cluster: str) -> RestoreCluster:
    file = _path(settings, "file", "an archive")
    identity = _path(settings, "identity", "an age identity file")
    return RestoreCluster(cluster, file, identity, _switch(settings, "etcd"), tuple(as_list(settings["ignored_codes"])))


def goal_of(settings: Settings, cluster: str) -> Procedure:
    if settings["role"] == "cert_backup":
        return _backup(settings, cluster)
    if settings["role"] == "cert_restore":
        return _restore(settings, cluster)
    if settings["role"] == "control_plane":
        return _change_of_control_plane(settings)
    if settings["role"] == "cert_rotate":
        return _rotation(settings, cluster)
    named = _chosen("cert_repair_actions", settings["actions"], [*map(str, Action), "all"])
    if named and settings["undo"]:
        raise _invalid(
            "cert_repair_undo", "This variable was given beside cert_repair_actions.", "Give one of the two."
        )
    if settings["undo"]:
        return Undo(str(settings["undo"]))
    adopted = as_list(settings["adopt"])
    if bool(adopted) != (Action.ADOPT in named):
        message = "This variable and the action adopt need each other."
        raise _invalid("cert_repair_adopt", message, "Give both: the action, and the workers' names here.")
    actions = [action for action in Action if action in named or ("all" in named and action in ALL)]
    pruning = Pruning(
        int(_number(settings, "keep_backups", 0, _MAX_BACKUPS)), _switch(settings, "forget_encryption_keys")
    )
    return Repair(tuple(actions), tuple(as_list(settings["ignored_codes"])), "all" in named, tuple(adopted), pruning)


def timeout_of(settings: Settings) -> float:
    return _number(settings, "wait_timeout", 0, _MAX_SECONDS)


def common_call(goal: Procedure, run: str, timeout: float) -> Call:
    suffix = goal.backup_suffix.value if goal.backup_suffix else ""
    backup = RunId.parse(run).name + suffix
    return Call(run, timeout, backup=backup, reads_tokens=goal.reads_tokens, asks_rights=goal.asks_rights)
