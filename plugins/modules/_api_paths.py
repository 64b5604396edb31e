#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _api_paths
short_description: Private to the cert_preflight role
description: Runs kubeconfig_verify's probe on every way from this host to the API, in one task.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment: [kubetrust.pki.common.request_timeout]
options:
  kubeconfigs: {description: From this host's cluster_pki_info., type: list, elements: dict, required: true}
  authorities: {description: From this host's cluster_pki_info., type: dict, required: true}
  endpoint: {description: The shared endpoint., type: str}
  masters: {description: Each master's own URL., type: dict, required: true}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._audit.paths import probe_all
from ..module_utils._connection_options import REQUEST_TIMEOUT

ARGUMENTS = {
    "kubeconfigs": {"type": "list", "elements": "dict", "required": True},
    "authorities": {"type": "dict", "required": True},
    "endpoint": {"type": "str"},
    "masters": {"type": "dict", "required": True},
    **REQUEST_TIMEOUT,
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, lambda: probe_all(module.params), only_reports=True)


if __name__ == "__main__":
    main()
