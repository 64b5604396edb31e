#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_pki_info
short_description: Read and check all of a host's certificates, keys and kubeconfigs
version_added: 1.0.0
description:
  - Checks the chain, names, key and expiry of every certificate in the host's layout, those in kubeconfigs too.
    On a master it also compares the files with what the API server is running with.
  - It only reports, and does not fail on findings. Only public data leaves the host.
  - Give the results of several hosts to P(kubetrust.pki.pki_drift#filter) to compare them.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [cryptography >= 3.4.8, PyYAML]
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.audit
  - kubetrust.pki.common.read_only
  - kubetrust.pki.common.request_timeout
"""

EXAMPLES = r"""
- name: Read this host's certificates
  kubetrust.pki.cluster_pki_info:
    warn_days: 60
  register: pki
"""

RETURN = r"""
layout:
  description: The layout, or V(none).
  returned: success
  type: str
is_control_plane:
  description: Whether the host has an API server.
  returned: success
  type: bool
certificates:
  description: Each certificate as M(kubetrust.pki.cert_san_verify) returns it, with C(path), C(is_ca) and C(rotates).
  returned: success
  type: list
  elements: dict
kubeconfigs:
  description: Each kubeconfig's C(path), C(purpose) and C(server).
  returned: success
  type: list
  elements: dict
authorities:
  description: For each kind of CA, its C(path) and the fingerprints of its C(keys).
  returned: success
  type: dict
service_accounts:
  description:
    - On a master, the IDs of the key that it signs with (C(signer)), of those that its files trust (C(trusted)),
      and of those that its running server trusts (C(live)).
    - Results that are not listed here are for P(kubetrust.pki.pki_drift#filter) alone.
  returned: success
  type: dict
findings:
  description: What is wrong or was not checked, each with C(code), C(severity), C(subject), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._audit.host import audit, from_options
from ..module_utils._options import AUDIT

ARGUMENTS = AUDIT


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, lambda: audit(from_options(module.params)), only_reports=True)


if __name__ == "__main__":
    main()
