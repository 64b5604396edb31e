"""Reads every file that the kubelet would run as a static pod."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from .._findings import Problem
from .._io.files import Tree
from .._kubeconfig import document
from .._model.components import API_SERVER, CONTROLLERS
from . import pod_command
from .config_files import Document, container_of, expecting, words_of
from .mounts import Mounts
from .pod_command import Command

_USUAL_ENDINGS = (".yaml", ".yml", ".json")


class Container(NamedTuple):
    name: str
    pod_uid: str
    words: list[str]
    """The container's command and args, with the variables that the manifest sets filled in."""
    command: Command
    environment: dict[str, str]
    mounts: Mounts
    image: str


class Manifest(NamedTuple):
    path: str
    pod: Document

    @property
    def _metadata(self) -> Document:
        return self.pod.get("metadata") or {}

    @property
    def pod_name(self) -> str:
        """NAMESPACE/NAME, by which the kubelet tells its static pods apart. It is empty if the pod has no name."""
        name = self._metadata.get("name")
        if not name:
            return ""
        namespace = self._metadata.get("namespace") or "default"
        return f"{namespace}/{name}"

    def is_for(self, component: str) -> bool:
        """Returns whether this is the component's manifest, whatever the file is called."""
        if self.pod_name == f"kube-system/{component}":
            return True
        labels = self._metadata.get("labels", {})
        if self.pod_name.startswith("kube-system/") and labels.get("component") == component:
            return True
        # Other people's pods may run an etcd or a scheduler too, so for those two the program proves nothing.
        if component not in (API_SERVER, CONTROLLERS) or not self.pod_name:
            return False
        container = container_of(self.pod, component)
        words = words_of(container)
        if words and posixpath.basename(words[0]) == component:
            return True
        return bool(container.get("name") == component)

    def rivals(self, manifests: Sequence[Manifest]) -> list[Manifest]:
        """Returns the other files that describe the same pod."""
        if not self.pod_name:
            return []
        return [other for other in manifests if other.pod_name == self.pod_name and other.path != self.path]

    def container(self, tree: Tree, program: str) -> Container:
        """Returns the container that runs the program."""
        with expecting("a pod's manifest", self.path):
            container = container_of(self.pod, program)
            variables = _variables(container)
            words = [pod_command.expand(word, variables) for word in words_of(container)]
            return Container(
                name=str(container.get("name") or ""),
                pod_uid=str(self._metadata.get("uid") or ""),
                words=words,
                command=pod_command.parse(words, program, uses_entry_point=not container.get("command")),
                environment=variables,
                mounts=Mounts(tree, _mount_sources(self.pod, container, variables)),
                image=str(container.get("image") or ""),
            )


def _variables(container: Document) -> dict[str, str]:
    """Returns the environment variables whose values are in the manifest. Each may refer to the ones before it."""
    variables: dict[str, str] = {}
    for variable in container.get("env") or ():
        if not variable.get("valueFrom"):
            variables[variable["name"]] = pod_command.expand(str(variable.get("value") or ""), variables)
    return variables


def _mount_sources(pod: Document, container: Document, variables: dict[str, str]) -> dict[str, str | None]:
    """Maps each mount point to the host's path behind it, or to None if its volume is no hostPath."""
    volumes = pod["spec"].get("volumes") or ()
    host_paths = {volume["name"]: volume.get("hostPath") for volume in volumes}
    sources: dict[str, str | None] = {}
    for mount in container.get("volumeMounts") or ():
        if mount["name"] not in host_paths:
            continue
        mount_point = posixpath.normpath(posixpath.join("/", mount["mountPath"])).rstrip("/")
        host_path = host_paths[mount["name"]]
        if host_path:
            sub_path = mount.get("subPath") or pod_command.expand(mount.get("subPathExpr") or "", variables)
            sources[mount_point] = posixpath.normpath(posixpath.join(host_path["path"], sub_path))
        else:
            sources[mount_point] = None
    return sources


def read(tree: Tree, path: str) -> Manifest:
    documents = document.parse_all(tree.read(path), path)
    with expecting("a pod's manifest", path):
        pod = documents[0]  # The kubelet ignores any further documents.
        pod["metadata"] = dict(pod.get("metadata") or {})
        pod["metadata"]["labels"] = dict(pod["metadata"].get("labels") or {})
        if pod.get("kind", "Pod") != "Pod":
            raise ValueError
        container_of(pod, "")  # This raises if the pod has no container, or one of the wrong shape.
        return Manifest(path, pod)


def _is_folder(tree: Tree, path: str) -> bool:
    return os.path.isdir(tree.locate(path))


def _usual_names_first(path: str) -> tuple[bool, int, str]:
    """Sorts etcd.yaml before copies such as etcd.yaml.bak and etcd-old.yaml."""
    return not path.endswith(_USUAL_ENDINGS), len(path), path


def read_all(tree: Tree, static_pod_path: str) -> list[Manifest]:
    """Reads the pods in a folder or a single file. Of two files for one pod, the one with the usual name comes first.

    The kubelet takes every file whose name does not begin with a dot, and passes over those that hold no pod.
    """
    paths = [static_pod_path]
    if _is_folder(tree, static_pod_path):
        paths = [f"{static_pod_path}/{name}" for name in tree.names_in(static_pod_path) if not name.startswith(".")]
    manifests = []
    for path in sorted(paths, key=_usual_names_first):
        try:
            manifests.append(read(tree, path))
        except Problem:
            continue
    return manifests


def changed_at(tree: Tree, path: str) -> float:
    """Returns when the kubelet last had a reason to replace this pod.

    That is the later ctime of the file and its folder, since a file that is moved into place keeps its mtime.
    """
    try:
        file_status = os.stat(tree.locate(path))
        folder_status = os.stat(tree.locate(posixpath.dirname(path)))
    except OSError:
        return 0
    return max(file_status.st_ctime, folder_status.st_ctime)
