"""Runs any module for one of our roles. meta/runtime.yml says which."""

from __future__ import annotations

from ..plugin_utils._play import HostAction


class ActionModule(HostAction):
    pass
