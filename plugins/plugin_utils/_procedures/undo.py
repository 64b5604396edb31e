"""cert_repair_undo: puts a backup back, through the same gates as any change."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils import _commands
from ...module_utils._checks import authorities
from ...module_utils._codes import Code
from ...module_utils._findings import Problem, listed, problem
from ...module_utils._model.snapshot import HostSnapshot
from ...module_utils._model.steps import PutBack
from . import changing
from .base import BackupSuffix, Procedure
from .state import Ending, Round, State


def _require_no_former_authority(state: State, restored: dict[str, HostSnapshot]) -> None:
    """A backup from before a rotation's end holds the authorities that it took out, and their keys may have leaked."""
    if not any(records.rotation for records in state.host_records.values()):
        return
    trusted_keys: set[str] = set()
    for host in (*state.cluster.api_server_hosts.values(), *state.cluster.etcd_hosts.values()):
        trusted_keys.update(authorities.trusted_on(host))
    for name, host in restored.items():
        for key, location in authorities.trusted_on(host).items():
            if key not in trusted_keys:
                message = f"The backup would make {name} trust an authority again that a rotation has taken out."
                fix = f"Do not put this backup back. To fix a fault, run: {_commands.repair('all')}"
                raise problem(Code.RETIRED_AUTHORITY, str(location), message, fix)


def _require_no_lost_file(state: State, restored: dict[str, HostSnapshot]) -> None:
    for name, host in restored.items():
        if lost := sorted(host.lost_files.keys() - state.cluster.hosts[name].lost_files.keys()):
            message = f"In this backup of {name}, these files are missing, empty or cut, so it was not put back."
            raise problem(Code.INVALID_INPUT, listed(lost, 3), message, "Set cert_repair_undo to another backup.")


def _no_such_backup(state: State) -> Problem:
    backups: set[str] = set()
    for name in state.present:
        backups.update(state.host_records[name].backups)
    message = f"No host has such a backup. The hosts' backups are: {listed(sorted(backups, reverse=True))}."
    return problem(Code.INVALID_INPUT, "cert_repair_undo", message, "Set cert_repair_undo to one of those names.")


@dataclass(frozen=True)
class Undo(Procedure):
    job = "repair"
    is_all_or_nothing = False
    backup_suffix = BackupSuffix.UNDO

    backup: str

    def backup_to_put_back(self, state: State) -> str:
        if self.backup != "last":
            return self.backup
        suffixes = tuple(suffix.value for suffix in BackupSuffix)
        backups = [name for host in state.present for name in state.host_records[host].backups]
        return max((name for name in backups if not name.endswith(suffixes)), default="none")

    def next_round(self, state: State) -> Round | None:
        backups = {}
        for name, records in state.host_records.items():
            if records.undone and name in state.batch:
                backups[name] = records.undone
        if not backups:
            raise _no_such_backup(state)
        due = {name: backup for name, backup in backups.items() if backup.paths and not state.edits_made(name)}
        restored = {name: backup.snapshot for name, backup in due.items()}
        _require_no_former_authority(state, restored)
        _require_no_lost_file(state, restored)

        if settling := changing.settle(state):
            return settling
        if state.failures:
            return None
        # Workers go first, unlike in a repair, since they may depend on a name that the repair gave the API servers.
        workers = [name for name in due if not state.cluster.is_control_plane(name)]
        edits = {}
        restarts = {}
        for name in workers or list(due):
            backup = due[name]
            edits[name] = [PutBack(backup.backup)]
            users_now = changing.users_of(state.cluster.hosts[name], backup.paths)
            users_after = changing.users_of(backup.snapshot, backup.paths)
            restarts[name] = users_now | users_after
        return changing.write(state, edits, restarts)

    def ending(self, state: State) -> Ending:
        return Ending()

    def old_keys(self, state: State) -> str:
        return "They still work: an undo takes no authority out."
