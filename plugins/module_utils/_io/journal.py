"""Backups, and the record of a repair that is under way, so that a killed one can be undone or finished."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from dataclasses import asdict, dataclass, field, replace

from .._findings import problem
from . import files
from .files import HOST

VERSION = 1
HOME = "/var/lib/kubetrust-pki"
WRITING, WRITTEN = "writing", "written"


@dataclass(frozen=True)
class Record:
    backup: str
    phase: str = WRITING
    paths: list[str] = field(default_factory=list)
    restart: list[str] = field(default_factory=list)
    mended: list[list[str]] = field(default_factory=list)
    """The code and subject of each finding that must go."""
    tolerated: list[list[str]] = field(default_factory=list)
    """The same, for errors that the host had before."""
    was_running: list[str] = field(default_factory=list)


class Journal:
    def __init__(self, home: str = HOME) -> None:
        self._home, self._path = home, f"{home}/unfinished.json"

    def read(self) -> Record | None:
        if not HOST.exists(self._path):
            return None
        try:
            stored = json.loads(HOST.read(self._path))
            if stored.pop("version") == VERSION:
                return Record(**stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        fix = f"Use the release that wrote it, or restore by hand from {self._home}/backups and remove it."
        raise problem(
            "repair_failed", self._path, "This record of an unfinished repair is damaged, or of a later release.", fix
        )

    def _folder(self, name: str) -> str:
        try:
            for path in (self._home, f"{self._home}/{name}"):
                os.makedirs(path, 0o700, exist_ok=True)
        except OSError as failure:
            raise files.write_failed(self._home, failure) from None
        return f"{self._home}/{name}"

    def scratch(self) -> str:
        shutil.rmtree(f"{self._home}/scratch", ignore_errors=True)  # a killed run may have left keys there
        return self._folder("scratch")

    def new_backup(self) -> str:
        return tempfile.mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()), dir=self._folder("backups"))

    def save(self, record: Record) -> Record:
        files.write(self._path, json.dumps({"version": VERSION, **asdict(record)}).encode())
        return record

    def back_up(self, record: Record, path: str) -> Record:
        """Must come before the file's first change."""
        if path in record.paths:
            return record
        os.makedirs(os.path.dirname(record.backup + path), 0o700, exist_ok=True)
        files.write(record.backup + path, HOST.read(path))
        return self.save(replace(record, paths=[*record.paths, path]))

    def restore(self, record: Record) -> None:
        self.save(replace(record, phase=WRITING))  # so that a kill now leads to another restore
        for path in record.paths:
            files.write(path, HOST.read(record.backup + path))
        self.close()

    def close(self) -> None:
        os.unlink(self._path)
