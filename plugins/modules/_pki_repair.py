#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _pki_repair
short_description: Private to the cert_repair role
description: Takes one stage of one host's repair.
author: kubetrust.pki maintainers (@kubetrust)
options:
  stage: {description: Which stage., type: str, choices: [recover, plan, apply, verify, restore], required: true}
  actions: {description: The role's variable of that name., type: list, elements: str, required: true}
  findings: {description: The preflight's findings for this host., type: list, elements: dict, default: []}
  signers: {description: Each master's public service-account key., type: dict, default: {}}
  endpoint: {description: The shared endpoint., type: str}
  extra_names: {description: The role's variable of that name., type: list, elements: str, default: []}
  warn_days: {description: The role's variable of that name., type: float, default: 30}
  wait_timeout: {description: The role's variable of that name., type: float, default: 120}
  restarted: {description: Whether the operator's restart tasks have run., type: bool, default: false}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._repair.repair import run_stage

ARGUMENTS = {
    "stage": {"choices": ["recover", "plan", "apply", "verify", "restore"], "required": True},
    "actions": {"type": "list", "elements": "str", "required": True},
    "findings": {"type": "list", "elements": "dict", "default": []},
    "signers": {"type": "dict", "default": {}},
    "endpoint": {"type": "str"},
    "extra_names": {"type": "list", "elements": "str", "default": []},
    "warn_days": {"type": "float", "default": 30},
    "wait_timeout": {"type": "float", "default": 120},
    "restarted": {"type": "bool", "default": False},
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, lambda: run_stage(module.params, check_mode=module.check_mode))


if __name__ == "__main__":
    main()
