"""From a role's variables to its procedure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Union

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._codes import Code
from ...module_utils._findings import ERROR, problem
from ...module_utils._model.records import Phase
from ...module_utils._procedures.repair import Repair, Undo
from ...module_utils._procedures.repair_files import Action
from ...module_utils._procedures.rotation import Rotate
from .._values import as_list

Goal = Union[Repair, Undo, Rotate]
Settings = Mapping[str, Any]
_MAX_DAYS = 36500


def _rotation(settings: Settings, cluster: str) -> Rotate:
    name, days = str(settings["id"]).strip(), float(settings["days"])
    if not re.fullmatch(r"[\w.:-]{1,80}", name):
        raise problem(
            Code.INVALID_INPUT,
            "cert_rotate_id",
            "It is empty, long, or holds a space or sign.",
            "Name it like 2030-leak.",
        )
    if not 1 <= days <= _MAX_DAYS:
        raise problem(
            Code.INVALID_INPUT,
            "cert_rotate_days",
            f"{days:g} is out of range.",
            f"Give a number from 1 to {_MAX_DAYS}.",
        )
    errors = (one for one in settings["preflight"] if one["severity"] == ERROR and one.get("cluster", "") == cluster)
    return Rotate(
        id=name,
        authorities=tuple(as_list(settings["authorities"])),
        until=Phase(settings["until"]),
        keeps_key=boolean(settings["keep_key"]),
        days=days,
        restarts_pods=boolean(settings["restart_pods"]),
        preflight_errors=tuple(f"{one['host']} ({one['code']})" for one in errors),
    )


def goal_of(settings: Settings, cluster: str) -> Goal:
    if "id" in settings:
        return _rotation(settings, cluster)
    named = as_list(settings["actions"])
    if named and settings["undo"]:
        raise problem(
            Code.INVALID_INPUT, "cert_repair_undo", "It was given beside cert_repair_actions.", "Give one of the two."
        )
    if settings["undo"]:
        return Undo(str(settings["undo"]))
    actions = (one for one in Action if one in named or ("all" in named and one is not Action.ENDPOINT))
    return Repair(tuple(actions), tuple(as_list(settings["ignore"])), mends_all="all" in named)


def backup_name(run: str, settings: Settings) -> str:
    """An undo's and a rotation's are marked, so that `last` passes them over."""
    return run.partition("@")[0] + ("-rotate" if "id" in settings else "-undo" if settings["undo"] else "")


def is_repairs(backup: str) -> bool:
    return not backup.endswith(("-rotate", "-undo"))
