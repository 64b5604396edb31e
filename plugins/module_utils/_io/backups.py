"""Backups of a host's files. Each change has a folder, which holds plain copies at their original paths."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field

from .._location import STATE
from . import files
from .files import Tree

HOME = f"{STATE}/backups"
_COPIES_SUFFIX = "-copies"
"""This suffix marks the folder of a run's API objects and personal files, which an undo does not put back."""
_CREATED_LIST = "/created.json"
"""This file in a backup lists the paths that did not exist before the change."""
_OUR_FOLDER_NAME = re.compile(r"\d{8}T\d{6}Z-\w{8}(-rotate|-undo|-nodes|-restore)?(\.\d+|-copies)?")


def _our_folders(tree: Tree) -> list[str]:
    """An operator may keep files of their own beside our backups. Those are never listed, read or removed."""
    names_like_ours = filter(_OUR_FOLDER_NAME.fullmatch, tree.names_in(HOME))
    return [name for name in names_like_ours if os.path.isdir(tree.locate(f"{HOME}/{name}"))]


def _run_of(folder: str) -> str:
    """Returns the run's name. A run that changes a host twice makes the folders NAME and NAME.2."""
    return folder.partition(".")[0]


def _folders_of_run(tree: Tree, name: str) -> list[str]:
    return [folder for folder in tree.names_in(HOME) if _run_of(folder) == name]


def names(tree: Tree) -> list[str]:
    """Returns the names of the runs that have backed up files on this host."""
    runs = [_run_of(folder) for folder in _our_folders(tree) if not folder.endswith(_COPIES_SUFFIX)]
    return list(dict.fromkeys(runs))


def names_of_copies(tree: Tree) -> list[str]:
    """Returns the names of the runs that have backed up API objects or personal files on this host."""
    return [folder.removesuffix(_COPIES_SUFFIX) for folder in _our_folders(tree) if folder.endswith(_COPIES_SUFFIX)]


def remove(tree: Tree, name: str) -> None:
    """Removes a run's folders. Each is moved away first, so that a kill leaves no half backup for an undo to use."""
    for folder in _our_folders(tree):
        if name not in (_run_of(folder), folder.removesuffix(_COPIES_SUFFIX)):
            continue
        scratch = tree.locate(f"{STATE}/scratch")
        make_private_folder(scratch)
        os.rename(tree.unfollowed(f"{HOME}/{folder}"), f"{scratch}/{folder}")
        shutil.rmtree(f"{scratch}/{folder}")


def new_folder(tree: Tree, name: str) -> str:
    """Returns the path for the backup of a run's next change. The folder is not created."""
    existing = _folders_of_run(tree, name)
    if existing:
        return f"{HOME}/{name}.{len(existing) + 1}"
    return f"{HOME}/{name}"


def make_private_folder(path: str) -> None:
    """Creates the folder and its missing parents, all for their owner alone."""
    if not os.path.isdir(path):
        make_private_folder(os.path.dirname(path))
        os.mkdir(path, 0o700)


def _created_paths(tree: Tree, folder: str) -> list[str]:
    return list(json.loads(tree.text(folder + _CREATED_LIST) or "[]"))


def add(tree: Tree, folder: str, path: str) -> None:
    """Backs up a file, or notes that it does not exist. What the folder already holds for that path is kept."""
    if tree.exists(folder + path):
        return
    created = _created_paths(tree, folder)
    if path in created:
        return
    if os.path.exists(tree.locate(path)):
        target = tree.locate(folder + path)
        data = tree.read(path)
    else:
        target = tree.locate(folder + _CREATED_LIST)
        data = json.dumps([*created, path]).encode()
    make_private_folder(os.path.dirname(target))
    files.write(target, data)


def add_copy(tree: Tree, name: str, path: str, data: bytes) -> None:
    """Backs up an API object or a personal file, unless this run has already done so."""
    target = tree.locate(f"{HOME}/{name}{_COPIES_SUFFIX}{path}")
    if not os.path.exists(target):
        make_private_folder(os.path.dirname(target))
        files.write(target, data)


def _files_below(tree: Tree, folder: str) -> list[str]:
    """Returns the paths with `folder` cut off, so that each starts with a slash."""
    real_folder = tree.locate(folder)
    paths = []
    for parent, _subfolders, file_names in os.walk(real_folder):
        paths += [f"{parent}/{name}".removeprefix(real_folder) for name in file_names]
    return paths


def all_copies(tree: Tree) -> list[str]:
    """Returns the path of every file in our backups."""
    paths = []
    for folder in _our_folders(tree):
        paths += [f"{HOME}/{folder}{path}" for path in _files_below(tree, f"{HOME}/{folder}")]
    return paths


def partial_copies(tree: Tree) -> list[str]:
    """Returns the files in our backups that were staged, but never put in place."""
    return [path for path in all_copies(tree) if path.endswith(".partial")]


def copies_in(tree: Tree, folder: str) -> dict[str, str | None]:
    """Maps each backed-up path to its copy, or to None if the file did not exist."""
    copies: dict[str, str | None] = dict.fromkeys(_created_paths(tree, folder))
    for path in _files_below(tree, folder):
        if path != _CREATED_LIST and not path.endswith(".partial"):
            copies[path] = folder + path
    return copies


def copies_of_run(tree: Tree, name: str) -> dict[str, str | None]:
    """Works like `copies_in` for a whole run. Each copy shows its file as it was before the run first changed it."""
    folders = [folder for folder in _folders_of_run(tree, name) if not folder.endswith(_COPIES_SUFFIX)]
    newest_first = sorted(folders, key=lambda folder: (len(folder), folder), reverse=True)
    copies: dict[str, str | None] = {}
    for folder in newest_first:
        copies |= copies_in(tree, f"{HOME}/{folder}")
    return copies


@dataclass(frozen=True)
class Overlay(Tree):
    """A host's files as they would be with a backup put back."""

    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """Maps the real path of a file to the real path that is read in its place."""

    def locate(self, path: str) -> str:
        real_path = super().locate(path)
        return self.stand_ins.get(real_path, real_path)

    def exists(self, path: str) -> bool:
        if super().locate(path) in self.stand_ins:
            return os.path.exists(self.locate(path))
        return super().exists(path)
