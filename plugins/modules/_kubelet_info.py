#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _kubelet_info
short_description: Private to the role kubetrust.pki.csr_approve
version_added: 1.0.0
description: Fills in what the inventory leaves open about this host's node.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [Python >= 3.9]
options:
  node_name: {description: The role's variable of that name., type: str}
  addresses: {description: The role's variable of that name., type: list, elements: str}
  since: {description: The role's variable of that name., type: raw}
  kubelet_version: {description: The role's variable of that name., type: raw}
  restart_timeout: {description: The role's variable of that name., type: float, required: true}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = r"""
node:
  description: An item for O(kubetrust.pki.csr_approve_wait#module:nodes).
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._approval.runtime.kubelet import describe

ARGUMENTS = {
    "node_name": {"type": "str"},
    "addresses": {"type": "list", "elements": "str"},
    "since": {"type": "raw"},
    "kubelet_version": {"type": "raw"},
    "restart_timeout": {"type": "float", "required": True},
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, lambda: describe(module.params, check_mode=module.check_mode), libraries=(), only_reports=True)


if __name__ == "__main__":
    main()
