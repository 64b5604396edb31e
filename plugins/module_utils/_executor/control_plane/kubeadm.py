"""Reads kubeadm's version, and writes the JoinConfiguration that it is given."""

from __future__ import annotations

import re
from typing import Any

from ..._codes import Code
from ..._findings import problem
from ..._io.files import Tree
from ..._kubeconfig import document
from .. import programs

JoinConfiguration = dict[str, Any]
_FIRST_MINOR_WITH_V1BETA4 = 31


def minor_version_in(text: str) -> int | None:
    found = re.search(r"\b v? 1\.(\d+) \.", text, re.VERBOSE)
    return int(found[1]) if found else None


def minor_version_of(program: str) -> int | None:
    arguments = ("version", "--output=short") if program == "kubeadm" else ("--version",)
    return minor_version_in(programs.run(program, *arguments))


def operators_configuration(tree: Tree, path: str) -> JoinConfiguration:
    if not path:
        return {}
    for found in document.parse_all(tree.read(path), path):
        if isinstance(found, dict) and found.get("kind") == "JoinConfiguration":
            sections = (found.get("nodeRegistration") or {}, found.get("controlPlane") or {})
            if all(isinstance(section, dict) for section in sections):
                return found
    message = "This file holds no JoinConfiguration."
    raise problem(Code.INVALID_INPUT, path, message, "Start from the output of: kubeadm config print join-defaults")


def registration_in(configuration: JoinConfiguration) -> dict[str, Any]:
    return configuration.get("nodeRegistration") or {}


def advertised_address_in(configuration: JoinConfiguration) -> str:
    endpoint = (configuration.get("controlPlane") or {}).get("localAPIEndpoint") or {}
    return str(endpoint.get("advertiseAddress") or "")


def completed(configuration: JoinConfiguration, discovery_file: str) -> JoinConfiguration:
    """Adds the discovery and `controlPlane`. Without a certificate key, kubeadm uses the files that are on the host."""
    is_recent = (minor_version_of("kubeadm") or 0) >= _FIRST_MINOR_WITH_V1BETA4
    control_plane = dict(configuration.get("controlPlane") or {})
    control_plane.pop("certificateKey", None)
    return {
        "apiVersion": f"kubeadm.k8s.io/{'v1beta4' if is_recent else 'v1beta3'}",
        "kind": "JoinConfiguration",
        **configuration,
        "discovery": {"file": {"kubeConfigPath": discovery_file}},
        "controlPlane": control_plane,
    }
