"""What a repair or rotation keeps on a host, so that a later run can go on from there.

These are stored formats: a file from any earlier release must still open.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._codes import Code, Text
from .._findings import Problem, error, problem
from .._x509 import certificates, keys
from .._x509.certificates import Certificate
from .components import ENCRYPTION, SERVICE_ACCOUNT
from .snapshot import LastBackup

WRITING, WRITTEN = "writing", "written"

_ROTATION_TYPES: dict[str, tuple[type, ...]] = {
    "id": (str,),
    "serial": (int,),
    "is_reached": (bool,),
    "is_finished": (bool,),
    "keeps_new_token_key": (bool,),
    "trusted_at": (int, float),
    "switched_at": (int, float),
}


class Damaged(Problem):
    """A record that no release could read. It counts as lost."""


@contextmanager
def _version_1(data: bytes, path: str) -> Iterator[dict[str, Any]]:
    """Yields a record's fields. An error in parsing them, here or in the caller's block, is raised as Damaged."""
    try:
        stored = json.loads(data)
        if stored.pop("version") <= 1:
            yield stored
            return
    except (ValueError, LookupError, TypeError, AttributeError, Problem):
        fix = "A repair or rotation goes on without it, from what the hosts hold."
        raise Damaged(error(Code.REPAIR_FAILED, path, "This record of unfinished work is damaged.", fix)) from None
    message = "A later release of kubetrust.pki wrote this record of unfinished work."
    raise problem(Code.REPAIR_FAILED, path, message, "Finish that work with that release.")


def _require_strings(*values: object) -> None:
    if not all(isinstance(value, str) for value in values):
        raise TypeError


def _parse_certificate(text: str, path: str) -> Certificate:
    return certificates.parse(text.encode(), path)[0]


class Unfinished(NamedTuple):
    """The content of unfinished.json, which lists the files being changed until the host is confirmed to work."""

    backup: str
    """The backup that holds the files as they were."""
    phase: str = WRITING
    """WRITING while the files are being put in place, and WRITTEN once all of them are."""
    paths: tuple[str, ...] = ()
    restart: tuple[str, ...] = ()
    """The components that must be restarted to load the files."""
    was_running: tuple[str, ...] = ()
    """The components that ran before the change."""

    def dump(self) -> bytes:
        return json.dumps({"version": 1, **self._asdict()}).encode()

    @classmethod
    def load(cls, data: bytes, path: str) -> Unfinished:
        with _version_1(data, path) as stored:
            record = cls(
                backup=stored["backup"],
                phase=stored["phase"],
                paths=tuple(stored["paths"]),
                restart=tuple(stored["restart"]),
                was_running=tuple(stored["was_running"]),
            )
            _require_strings(record.backup, *record.paths, *record.restart, *record.was_running)
            if record.phase not in (WRITING, WRITTEN):
                raise TypeError
            return record


class Joining(NamedTuple):
    """The content of joining.json, which lies on a host from the start of its join until that is confirmed or undone."""

    node_name: str
    has_kubeadm_finished: bool = False

    def dump(self) -> bytes:
        return json.dumps({"version": 1, **self._asdict()}).encode()

    @classmethod
    def load(cls, data: bytes, path: str) -> Joining:
        with _version_1(data, path) as stored:
            _require_strings(stored["node_name"])
            return cls(stored["node_name"], stored["has_kubeadm_finished"] is True)


class Restoring(NamedTuple):
    """The content of restoring.json, which says how far the last restore has come on an etcd member."""

    archive_id: str
    token: str
    """The token of the restored etcd cluster. Members with different tokens are from different runs."""
    is_data_in_place: bool
    has_ended: bool = False

    def dump(self) -> bytes:
        return json.dumps({"version": 1, **self._asdict()}).encode()

    @classmethod
    def load(cls, data: bytes, path: str) -> Restoring:
        with _version_1(data, path) as stored:
            _require_strings(stored["archive_id"], stored["token"])
            return cls(
                stored["archive_id"], stored["token"], stored["is_data_in_place"] is True, stored["has_ended"] is True
            )


def dump_last_backup(last_backup: LastBackup) -> bytes:
    return json.dumps({"version": 1, **last_backup._asdict()}).encode()


def load_last_backup(data: bytes, path: str) -> LastBackup:
    with _version_1(data, path) as stored:
        _require_strings(stored["cluster_id"])
        return LastBackup(stored["cluster_id"], float(stored["taken"]))


class Phase(Text):
    TRUST = "trust"
    """Everything trusts both authorities, and the old one still signs."""
    SWITCH = "switch"
    """The new authority signs."""
    RETIRE = "retire"
    """The old authority is no longer trusted."""
    REVERT = "revert"
    """The old authority signs again. This is the first half of a rollback."""
    ROLLBACK = "rollback"
    """The new authority is no longer trusted."""
    EXTEND = "extend"
    """A CA gets a new certificate for the key that it already has."""


class Succession(NamedTuple):
    """An old CA and the one that takes its place."""

    name: str
    """The CA's name in cert_rotate_authorities."""
    old: Certificate
    new: Certificate
    cross: Certificate | None = None
    """The new CA's key signed by the old CA, for clients that trust only the old one."""
    parents: tuple[Certificate, ...] = ()
    """The CAs above the new one, up to a root. They are stored only if there are any."""

    def dump(self) -> dict[str, object]:
        stored: dict[str, object] = {
            "name": self.name,
            "old": self.old.pem,
            "new": self.new.pem,
            "cross": self.cross.pem if self.cross else None,
        }
        if self.parents:
            stored["parents"] = [parent.pem for parent in self.parents]
        return stored

    @classmethod
    def load(cls, stored: Mapping[str, Any], path: str) -> Succession:
        return cls(
            name=stored["name"],
            old=_parse_certificate(stored["old"], path),
            new=_parse_certificate(stored["new"], path),
            cross=_parse_certificate(stored["cross"], path) if stored["cross"] else None,
            parents=tuple(_parse_certificate(text, path) for text in stored.get("parents", ())),
        )


class KeyChange(NamedTuple):
    """The key that encrypts Secrets in etcd, and the key that takes its place."""

    old: tuple[str, ...]
    """The old key's ID. There are several if the control-plane nodes disagreed."""
    new: str
    """The new key's ID."""
    resources: tuple[str, ...]
    """The resources and wildcards whose rules change."""
    is_new_file: bool = False
    """Whether no API server had an EncryptionConfiguration before this rotation."""

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> KeyChange:
        change = cls(tuple(stored["old"]), stored["new"], tuple(stored["resources"]), bool(stored["is_new_file"]))
        _require_strings(*change.old, change.new, *change.resources)
        if not change.old:
            raise TypeError
        return change


class Rotation(NamedTuple):
    """The content of rotation.json, which every control-plane node and etcd host keeps."""

    id: str
    """The operator's cert_rotate_id."""
    serial: int
    """Grows with each save. Where hosts disagree, the record with the highest serial counts."""
    phase: Phase
    successions: tuple[Succession, ...] = ()
    old_token_keys: tuple[bytes, ...] = ()
    """The public halves of the service-account keys that are replaced, in DER."""
    new_token_key: bytes = b""
    """The public half of the new service-account key. It is empty if that key is not rotated."""
    is_reached: bool = False
    """Whether every process has taken up the phase."""
    is_finished: bool = False
    trusted_at: float = 0
    """When the phase `trust` was reached. A pod from before then may know only the old CA."""
    switched_at: float = 0
    """When the phase `switch` was reached."""
    keeps_new_token_key: bool = False
    """Whether the new service-account key stays trusted after a rollback, because its tokens are still in use."""
    earlier_ids: tuple[str, ...] = ()
    """The IDs of the cluster's earlier rotations, so that none is run twice."""
    earlier_names: Mapping[str, tuple[str, ...]] = {}
    """The authorities that each earlier rotation replaced, by its ID.

    This is stored only if there are any, and releases before 1.3.0 did not store it.
    """
    encryption: KeyChange | None = None
    """The change of the encryption key. It is stored only if there is one."""

    @property
    def retired_keys(self) -> tuple[str, ...]:
        """The IDs of the old CA keys and service-account keys, once the rotation has retired them."""
        if self.phase is not Phase.RETIRE or not self.is_finished:
            return ()
        ca_keys = [succession.old.key_id for succession in self.successions]
        return (*ca_keys, *map(keys.key_id, self.old_token_keys))

    @property
    def retired_encryption_keys(self) -> tuple[str, ...]:
        if self.phase is not Phase.RETIRE or not self.is_finished or not self.encryption:
            return ()
        return self.encryption.old

    @property
    def names(self) -> list[str]:
        """The authorities that this rotation replaces, as cert_rotate_authorities names them."""
        names = [succession.name for succession in self.successions]
        if self.new_token_key:
            names.append(SERVICE_ACCOUNT)
        if self.encryption:
            names.append(ENCRYPTION)
        return names

    def dump(self) -> bytes:
        stored = self._asdict()
        stored["successions"] = [succession.dump() for succession in self.successions]
        stored["old_token_keys"] = [base64.b64encode(key).decode() for key in self.old_token_keys]
        stored["new_token_key"] = base64.b64encode(self.new_token_key).decode()
        if not self.earlier_names:
            del stored["earlier_names"]
        if self.encryption:
            stored["encryption"] = self.encryption._asdict()
        else:
            del stored["encryption"]
        return json.dumps({"version": 1, **stored}, indent=1).encode()

    @classmethod
    def load(cls, data: bytes, path: str) -> Rotation:
        with _version_1(data, path) as stored:
            stored["successions"] = tuple(Succession.load(entry, path) for entry in stored["successions"])
            stored["old_token_keys"] = tuple(map(base64.b64decode, stored["old_token_keys"]))
            stored["new_token_key"] = base64.b64decode(stored["new_token_key"])
            stored["phase"] = Phase(stored["phase"])
            stored["earlier_ids"] = tuple(stored["earlier_ids"])
            earlier_names = stored.get("earlier_names", {})
            stored["earlier_names"] = {rotation_id: tuple(names) for rotation_id, names in earlier_names.items()}
            stored["encryption"] = KeyChange.load(stored["encryption"]) if "encryption" in stored else None
            if not all(isinstance(stored[key], kinds) for key, kinds in _ROTATION_TYPES.items()):
                raise TypeError
            return cls(**stored)
