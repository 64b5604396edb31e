#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _host_audit
short_description: Private to the cert_preflight role
description:
  - Does what cluster_pki_info does or, given O(masters), runs kubeconfig_verify's probe on every way from this host to the API.
  - One module serves both tasks because Ansible takes longer to pack a module than these take to run.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.audit
  - kubetrust.pki.common.request_timeout
options:
  endpoint: {description: The shared endpoint., type: str}
  masters: {description: Each master's own URL., type: dict}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._audit.paths import audit_or_probe
from ..module_utils._options import AUDIT


def main() -> None:
    module = AnsibleModule(
        {**AUDIT, "endpoint": {"type": "str"}, "masters": {"type": "dict"}}, supports_check_mode=True
    )
    _edge.run(module, lambda: audit_or_probe(module.params), only_reports=True)


if __name__ == "__main__":
    main()
