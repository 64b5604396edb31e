#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _pki_host
short_description: Private to the cert_repair and cert_rotate roles
description: Takes the steps that were planned for this host or, with none, observes it.
author: kubetrust.pki maintainers (@kubetrust)
options:
  steps: {description: "The steps, encoded.", type: str}
  run: {description: The run's ID., type: str, required: true}
  host: {description: This host's name in the inventory., type: str, default: ""}
  backup: {description: The name for this run's backups., type: str, default: ""}
  abandoned: {description: Runs whose locks may be taken over., type: list, elements: str, default: []}
  undo: {description: A backup to look into., type: str, default: ""}
  reads_tokens: {description: Whether to note which keys signed the pods' tokens., type: bool, default: false}
  layout: {description: As in cluster_pki_info., type: str, default: auto}
  service_cidr: {description: As in cluster_pki_info., type: str}
  cluster_domain: {description: As in cluster_pki_info., type: str}
  wait_timeout: {description: The role's variable of that name., type: float, default: 120}
"""

EXAMPLES = r"""
# Only its roles call it.
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._workflows.procedure_host import observe_or_take

ARGUMENTS = {
    "steps": {"type": "str"},
    "run": {"type": "str", "required": True},
    "host": {"type": "str", "default": ""},
    "backup": {"type": "str", "default": ""},
    "abandoned": {"type": "list", "elements": "str", "default": []},
    "undo": {"type": "str", "default": ""},
    "reads_tokens": {"type": "bool", "default": False, "no_log": False},
    "layout": {"type": "str", "default": "auto"},
    "service_cidr": {"type": "str"},
    "cluster_domain": {"type": "str"},
    "wait_timeout": {"type": "float", "default": 120},
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, lambda: observe_or_take(module.params, check_mode=module.check_mode), only_reports=True)


if __name__ == "__main__":
    main()
