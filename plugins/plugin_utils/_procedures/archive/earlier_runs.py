"""What the members' records say of a restore of etcd that was killed, or has stopped."""

from __future__ import annotations

from collections.abc import Collection

from ....module_utils._codes import Code
from ....module_utils._findings import Finding, error
from ....module_utils._location import RESTORING_RECORD
from ....module_utils._model.records import Restoring
from ..state import State


def unfinished_restore(state: State) -> Restoring | None:
    records = (host_records.restoring for host_records in state.host_records.values())
    return next((record for record in records if record and not record.has_ended), None)


def has_reached(state: State, restore: Restoring, members: Collection[str]) -> bool:
    records = [state.host_records[name].restoring for name in members]
    return all(record and record.is_data_in_place and record.token == restore.token for record in records)


def half_restored(state: State, members: Collection[str]) -> Finding | None:
    """Members with the restored data and members with the old would form two clusters, so none may be started."""
    restore = unfinished_restore(state)
    if not restore or has_reached(state, restore, members):
        return None
    message = "A restore of etcd's data was begun, and has not reached every member."
    fix = (
        "Run the playbook kubetrust.pki.restore again, with -e cert_restore_etcd=true. "
        f"If you have mended etcd by hand, delete {RESTORING_RECORD} on each member."
    )
    return error(Code.ETCD_UNHEALTHY, "etcd", message, fix)
