#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _pki_host
short_description: Private to the roles that change a cluster
version_added: 1.1.0
description: Takes the steps that were planned for this host, and observes it.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.requirements
options:
  call: {description: "What the driver asks, encoded.", type: str, required: true}
  layout: {description: As in M(kubetrust.pki.cluster_pki_info)., type: str, default: auto}
  search_paths: {description: As in M(kubetrust.pki.cluster_pki_info)., type: list, elements: path, default: []}
  service_cidr: {description: As in M(kubetrust.pki.cluster_pki_info)., type: str}
  cluster_domain: {description: As in M(kubetrust.pki.cluster_pki_info)., type: str}
"""

EXAMPLES = r"""
# Only its roles call it.
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._collect.host import Scope
from ..module_utils._executor.host import Host
from ..module_utils._io.files import HOST

ARGUMENTS = {
    "call": {"type": "str", "required": True},
    "layout": {"type": "str", "default": "auto"},
    "search_paths": {"type": "list", "elements": "path", "default": []},
    "service_cidr": {"type": "str"},
    "cluster_domain": {"type": "str"},
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    call = module.params.pop("call")  # or Ansible would echo it
    host = Host(HOST, Scope(request_timeout=5, **module.params))
    _edge.run(module, lambda: ({"reply": host.answer(call, check_mode=module.check_mode)}, []))


if __name__ == "__main__":
    main()
