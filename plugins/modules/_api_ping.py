#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _api_ping
short_description: Private to the role kubetrust.pki.csr_approve
version_added: 1.0.0
description: Fails unless M(kubetrust.pki.csr_approve_wait) could reach the API from this host.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.connection
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._approval.runtime.csr_approve_wait import ping
from ..module_utils._options import CONNECTION


def main() -> None:
    module = AnsibleModule(CONNECTION, supports_check_mode=True)
    _edge.run(module, lambda: ping(module.params, check_mode=module.check_mode))


if __name__ == "__main__":
    main()
