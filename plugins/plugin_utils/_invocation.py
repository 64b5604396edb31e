"""How a run was started, so that each command that we print keeps its hosts, its settings and its check mode."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..module_utils import _commands
from ._procedures.repair.actions import ALL
from ._values import as_list

Settings = Mapping[str, Any]
_OF_THE_GOAL = {
    **dict.fromkeys(("actions", "adopt", "rename", "undo", "id", "authorities", "remove", "add", "join_config"), ""),
    **dict.fromkeys(("dir", "recipients", "file", "identity"), ""),
    "keep": "all",
    "etcd": "false",
    "join": "true",
    "until": "switch",
    "keep_key": "false",
}
"""These settings say what to do, so a fix's own command decides them. The values here and below are the playbooks' defaults."""
_OF_THE_METHOD = {
    **dict.fromkeys(("endpoint", "control_plane", "restart_tasks", "reissue"), ""),
    "serial": "1,25%",
    "wait_timeout": "120",
    **dict.fromkeys(("absent", "extra_names", "ignore", "encryption_provider"), ""),
    **dict.fromkeys(("restart_pods", "update_copies", "jwks_published", "forget_encryption_keys"), "false"),
    "days": "3650",
    "keep_backups": "3",
    "restart": "true",
    "warn_days": "30",
}
_EVERY_ROLE = ("preflight", "repair", "rotate")
_ROLES_WITH = {
    **dict.fromkeys(("endpoint", "control_plane"), _EVERY_ROLE),
    **dict.fromkeys(("restart_tasks", "reissue", "serial", "wait_timeout"), ("repair", "rotate")),
    **dict.fromkeys(("extra_names", "warn_days"), ("preflight", "repair")),
}
"""The settings that mean the same in several roles."""
OF_THE_PREFLIGHT = {
    **dict.fromkeys(("search_paths", "ignore", "service_cidr", "cluster_domain", "extra_names", "kubeconfigs"), ""),
    "layout": "auto",
    "warn_days": "30",
    "request_timeout": "5",
    "live": "true",
}
"""These settings decide what a repair or rotation sees."""


def _as_text(value: object) -> str:
    if isinstance(value, (list, tuple)):
        return ",".join(map(str, value))
    return "" if value is None else str(value)


def _option(name: str, value: object) -> str:
    if isinstance(value, (list, tuple)):
        return _commands.list_option(name, [str(item) for item in value])
    return _commands.option(name, value if isinstance(value, Mapping) else str(value))


def _variables_in(command: str) -> dict[str, Any]:
    words = shlex.split(command)
    variables: dict[str, Any] = {}
    for flag, word in zip(words, words[1:]):
        if flag != "-e":
            continue
        if word.startswith("{"):
            variables.update(json.loads(word))
        else:
            name, _equals, value = word.partition("=")
            variables[name] = value
    return variables


def _actions_in(variables: Mapping[str, Any]) -> set[str]:
    actions = set(as_list(variables.get("cert_repair_actions")))
    return actions.union(map(str, ALL)) if "all" in actions else actions


class Invocation(NamedTuple):
    playbook: str
    variables: Mapping[str, Any]
    """The variables that differ from their defaults."""
    flags: tuple[str, ...] = ()

    @property
    def command(self) -> str:
        """The command that runs the same again."""
        options = [_option(name, value) for name, value in self.variables.items()]
        return _commands.playbook(self.playbook, *options, *self.flags)

    def _variables_for(self, playbook: str) -> dict[str, Any]:
        """Returns this run's settings, under the names by which that playbook knows them."""
        kept = {}
        for name, value in self.variables.items():
            setting = name.removeprefix(f"cert_{self.playbook}_")
            if setting in _ROLES_WITH and playbook in _ROLES_WITH[setting]:
                kept[f"cert_{playbook}_{setting}"] = value
                continue
            is_for_every_role = name.startswith(("cert_preflight_", "kubetrust_"))
            if is_for_every_role or (playbook == self.playbook and setting not in _OF_THE_GOAL):
                kept[name] = value
        return kept

    def as_repair(self, actions: str) -> Invocation:
        return Invocation("repair", {"cert_repair_actions": actions, **self._variables_for("repair")}, self.flags)

    def with_its_scope(self, text: str) -> str:
        """Gives the command at the end of a fix this run's hosts and settings."""
        found = _commands.IN_A_FIX.search(text)
        if not found or found["playbook"] not in (*_EVERY_ROLE, self.playbook):
            return text
        variables = self._variables_for(found["playbook"]) | _variables_in(found[0])
        return text[: found.start()] + Invocation(found["playbook"], variables, self.flags).command

    def has_done(self, command: str) -> bool:
        """Whether a finding's command asks for nothing that this run did not."""
        if command.split()[1].rpartition(".")[2] != self.playbook:
            return False
        asked = _variables_in(command)
        if not _actions_in(asked) <= _actions_in(self.variables):
            return False
        asked.pop("cert_repair_actions", None)
        if self.playbook == "rotate":
            asked.setdefault("cert_rotate_until", "")
        return all(_as_text(value) == _as_text(self.variables.get(name)) for name, value in asked.items())


def _changed(prefix: str, given: Settings, defaults: Mapping[str, str]) -> dict[str, Any]:
    changed = {}
    for name, default in defaults.items():
        if name in given and _as_text(given[name]).lower() != default:
            changed[f"{prefix}_{name}"] = given[name]
    return changed


def variables_of(
    role: str, settings: Settings, membership: Settings, preflight: Settings, issuer: Settings
) -> dict[str, Any]:
    """Returns the variables of a role's run that were not left at their defaults."""
    variables = _changed(role, {**settings, **membership}, _OF_THE_GOAL | _OF_THE_METHOD)
    if "control_plane_control_plane" in variables:
        variables["control_plane_hosts"] = variables.pop("control_plane_control_plane")
    variables |= _changed("cert_preflight", preflight, OF_THE_PREFLIGHT)
    variables |= _changed("kubetrust", membership, {"key_type": "", "leaf_days": ""})
    if issuer:  # VAULT_TOKEN stands in for the token, which must be on no command line.
        variables["kubetrust_issuer"] = {name: value for name, value in issuer.items() if name != "token"}
    return variables
