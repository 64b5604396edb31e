"""The environment of the component that uses a kubeconfig, which decides the proxy that it goes through."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._model.components import KUBELET
from .configuration import Configuration


def environment_for(path: str) -> Mapping[str, str]:
    """The task's own for a kubeconfig that people use."""
    configuration = Configuration()
    users = [file.component for file in configuration.kubeconfig_files if file.path == path] or [KUBELET]
    configured = configuration.component(users[0]) if users[0] else None
    return configured.environment if configured else {} if users[0] else os.environ
