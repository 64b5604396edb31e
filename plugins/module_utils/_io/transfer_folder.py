"""The folder through which encrypted archives pass between a host and the controller, whose transfers do not use sudo."""

from __future__ import annotations

import os
import secrets
import shutil

from .files import Tree

FOLDER = "/var/lib/kubetrust-pki-transfer"
_NOT_TO_BE_LISTED = 0o711


def clear(tree: Tree) -> None:
    shutil.rmtree(tree.locate(FOLDER), ignore_errors=True)


def new_path(tree: Tree) -> str:
    """Returns a real path that nobody can guess or list. What an earlier run has left in the folder is removed."""
    clear(tree)
    folder = tree.locate(FOLDER)
    os.makedirs(folder)
    os.chmod(folder, _NOT_TO_BE_LISTED)
    return f"{folder}/{secrets.token_hex(16)}"
