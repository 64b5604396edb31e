#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: kubeconfig_verify
short_description: Check that a kubeconfig reaches the API and is recognised
version_added: 1.0.0
description:
  - Tells apart a failed DNS look-up, a refused connection, a timeout, an untrusted CA, a wrong name, rejected credentials,
    an anonymous caller and a forbidden one, and names the file and field to change.
  - Works with a bootstrap token. Credentials go only to a server whose certificate has passed.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [cryptography >= 3.4.8, PyYAML]
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.read_only
  - kubetrust.pki.common.request_timeout
options:
  path:
    description: The kubeconfig.
    type: path
    required: true
  context:
    description: The context to check in place of the current one.
    type: str
  backends:
    description: URLs of the masters behind the load balancer. Each is tried with the same server name and credentials.
    type: list
    elements: str
    default: []
  connect:
    description: V(false) checks only the file and those that it refers to.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Check that the kubelet will get through, whichever master answers
  kubetrust.pki.kubeconfig_verify:
    path: /etc/kubernetes/kubelet.conf
    backends: [https://m1:6443, https://m2:6443, https://m3:6443]
"""

RETURN = r"""
server:
  description: The server's URL.
  returned: when the file could be read
  type: str
context:
  description: The context that was checked.
  returned: when the file could be read
  type: str
identity:
  description: The C(username) and C(groups) that the server sees. Before Kubernetes 1.28, either may be empty for a token.
  returned: when the server recognised the caller
  type: dict
backends:
  description: The C(server) and C(identity) of each backend.
  returned: when it connected
  type: list
  elements: dict
findings:
  description: What is wrong or was not checked, each with C(code), C(severity), C(subject), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._kubeconfig.verify import verify
from ..module_utils._options import REQUEST_TIMEOUT

ARGUMENTS = {
    "path": {"type": "path", "required": True},
    "context": {"type": "str"},
    "backends": {"type": "list", "elements": "str", "default": []},
    "connect": {"type": "bool", "default": True},
    **REQUEST_TIMEOUT,
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, lambda: verify(module.params))


if __name__ == "__main__":
    main()
