"""Reads how a host runs its etcd members, and which versions its manifests name."""

from __future__ import annotations

import os
import posixpath
import re
from contextlib import suppress

from .._io.files import Tree
from .._model.archive import MemberSettings
from .._model.components import API_SERVER, CONTROLLERS, ETCDS, SCHEDULER
from .configuration import Configuration, Configured

_USUAL_PROGRAM = "/usr/local/bin/etcd"


def version_in(text: str) -> str:
    """Returns the first version in a program's output or in an image's tag, or an empty string."""
    found = re.search(r"\d+\.\d+\.\d+", text)
    return found[0] if found else ""


def version_of_image(image: str) -> str:
    name_and_tag = posixpath.basename(image.partition("@")[0])
    return version_in(name_and_tag.partition(":")[2])


def kubernetes_version(tree: Tree) -> str:
    configuration = Configuration(tree)
    for component in (API_SERVER, CONTROLLERS, SCHEDULER):
        configured = configuration.component(component)
        if configured and configured.container:
            return version_of_image(configured.container.image)
    return ""


def _owner_of(tree: Tree, folder: str) -> tuple[int, int]:
    with suppress(OSError):
        status = os.stat(tree.locate(folder))
        return status.st_uid, status.st_gid
    return os.getuid(), os.getgid()


def _settings_of(tree: Tree, etcd: Configured) -> MemberSettings:
    programs = [word for word in etcd.arguments if word.startswith("/") and word.endswith("/etcd")]
    return MemberSettings(
        name=etcd.flag("name", "default"),
        peer_urls=tuple(etcd.flag("initial-advertise-peer-urls").split(",")),
        data_folder=posixpath.normpath(etcd.file("data-dir")),
        image=etcd.container.image if etcd.container else "",
        program="" if etcd.container else next(iter(programs), _USUAL_PROGRAM),
        has_wal_folder=bool(etcd.flag("wal-dir")),
        owner=_owner_of(tree, etcd.file("data-dir")),
    )


def members(tree: Tree) -> dict[str, MemberSettings]:
    """Returns the members that the host's own files or processes configure, by component."""
    configuration = Configuration(tree)
    found = {}
    for component in ETCDS:
        etcd = configuration.component(component)
        if etcd and etcd.file("data-dir") and etcd.flag("initial-advertise-peer-urls"):
            found[component] = _settings_of(tree, etcd)
    return found
