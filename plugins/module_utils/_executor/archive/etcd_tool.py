"""Runs etcd's own `snapshot restore`: from the member's image if it has one, and otherwise from the host."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress

from ..._codes import Code
from ..._collect import member_settings
from ..._collect.shared_files import path_of_program
from ..._findings import Problem, problem
from ..._model.archive import MemberSettings
from .. import programs

_TOOLS = ("etcdutl", "etcdctl")
"""Kubernetes' images of etcd 3.5 have only etcdctl, which lost the command in 3.6."""
_CONTAINERD = "/run/containerd/containerd.sock"
_CTR = ("ctr", "--namespace=k8s.io")
_PULL_SECONDS, _RESTORE_SECONDS = 600, 3600


def _stored_name(image: str) -> str:
    """Returns the name under which containerd has the image, or an empty string."""
    stored = programs.run(*_CTR, "images", "list", "--quiet").split()
    name, _at, digest = image.partition("@")
    if digest:
        return next((known for known in stored if known.endswith(f"@{digest}")), "")
    return next((known for known in stored if known in (name, f"docker.io/{name}", f"docker.io/library/{name}")), "")


def _pulled(image: str) -> str:
    """crictl goes through the runtime's own mirrors and credentials, so it is preferred."""
    if not _stored_name(image):
        command = ("crictl", "pull") if path_of_program("crictl") else (*_CTR, "images", "pull")
        programs.run(*command, image, timeout=_PULL_SECONDS)
    return _stored_name(image) or image


def _in_a_container(image: str, workspace: str, tool: str) -> list[str]:
    """The container has no network, and sees nothing of the host but the workspace."""
    mount = f"--mount=type=bind,src={workspace},dst={workspace},options=rbind:rw"
    return [*_CTR, "run", "--rm", "--cgroup=", mount, image, f"kubetrust-restore-{secrets.token_hex(4)}", tool]


def _release_of(version: str) -> str:
    return version.rpartition(".")[0]


def _tools_on_the_host(member: MemberSettings) -> Iterator[list[str]]:
    """Beside a member in a container, a tool will do only if it is of the image's release."""
    for tool in _TOOLS:
        beside_etcd = f"{os.path.dirname(member.program)}/{tool}"
        path = beside_etcd if member.program and os.path.exists(beside_etcd) else path_of_program(tool)
        if not path:
            continue
        version = member_settings.version_in(programs.run(path, "version"))
        if not member.image or _release_of(version) == _release_of(member_settings.version_of_image(member.image)):
            yield [path]


def _candidates(member: MemberSettings, workspace: str) -> Iterator[list[str]]:
    if member.image and os.path.exists(_CONTAINERD) and path_of_program("ctr"):
        image = _pulled(member.image)
        yield from (_in_a_container(image, workspace, tool) for tool in _TOOLS)
    yield from _tools_on_the_host(member)


def restore(member: MemberSettings, workspace: str, *arguments: str) -> None:
    for command in _candidates(member, workspace):
        usage = ""
        with suppress(Problem):  # An image may lack this tool.
            usage = programs.run(*command, "snapshot", "restore", "--help")
        if "--bump-revision" in usage:
            programs.run(*command, "snapshot", "restore", *arguments, timeout=_RESTORE_SECONDS)
            return
    message = "Neither the member's image, through containerd, nor this host has a tool that can bump the revision."
    fix = "Put etcdutl in /usr/local/bin, from the newest patch release of the version that this member runs."
    raise problem(Code.ARCHIVE_UNFIT, "etcdutl", message, fix)
