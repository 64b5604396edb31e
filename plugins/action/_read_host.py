"""Runs cluster_pki_info for the cert_preflight role."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils import _edge
from ..module_utils._module_bodies.cluster_pki_info import cluster_pki_info
from ..module_utils._options import CLUSTER_PKI_INFO
from ..plugin_utils._host_action import HostAction
from ..plugin_utils._values import plain


def _read_in_this_process(options: Mapping[str, Any]) -> dict[str, Any]:
    checked = ArgumentSpecValidator(CLUSTER_PKI_INFO).validate(plain(options))
    if checked.error_messages:
        raise AnsibleActionFail(checked.error_messages[0])
    values = checked.validated_parameters
    return _edge.result_of(values, lambda: cluster_pki_info(values))[0]


class ActionModule(HostAction):
    def _is_copy_on_controller(self, root: str) -> bool:
        is_as_this_user = not self._connection.become or os.geteuid() == 0
        return os.path.realpath(root) != "/" and self._connection.transport == "local" and is_as_this_user

    def _errors_in_role_variables(self, task_vars: Mapping[str, Any]) -> list[str]:
        """Validates this host's variables against the role's argument spec, as Ansible does in a task of its own."""
        specs = self._loader.load_from_file(f"{task_vars['role_path']}/meta/argument_specs.yml")
        options = plain(specs["argument_specs"]["main"]["options"])
        values = {name: plain(self._templar.template(task_vars[name])) for name in options if name in task_vars}
        return list(ArgumentSpecValidator(options).validate(values).error_messages)

    def _read_on_host(self, options: Mapping[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        """The module is timed, which bounds how far the host's clock is from the controller's."""
        began = time.time()
        result = self.try_module("cluster_pki_info", options, task_vars)
        if result.get("time"):
            result["clock_offset"] = [result["time"] - time.time(), result["time"] - began]
        return result

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        options = dict(self._task.args)
        checks_role_variables = boolean(options.pop("checks_role_variables", False))
        if checks_role_variables and (errors := self._errors_in_role_variables(task_vars or {})):
            message = f"The role's variables are not valid: {'; '.join(errors)}"
            return result | {"failed": True, "has_invalid_variables": True, "msg": message}
        # Only a host's own task can see its role variables, so they travel in its result.
        result["membership"] = plain(options.pop("membership", None))
        if self._is_copy_on_controller(str(options.get("root") or "/")):
            # Starting a module would take ten times as long as reading the files.
            return result | _read_in_this_process(options)
        return result | self._read_on_host(options, task_vars or {})
