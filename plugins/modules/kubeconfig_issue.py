#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: kubeconfig_issue
short_description: Give a person a short-lived kubeconfig of their own
version_added: 1.3.0
description:
  - Makes a key on the host, has the cluster sign a certificate through the CSR API, tests that against the server, and then writes the kubeconfig.
  - The module changes nothing while the file is good. It renews the certificate in the last third of its life, when the server rejects it,
    and when the issuer's kubeconfig has another CA or server, as after a rotation.
  - The certificate gives the person a name, but no rights. Bind roles to that user or its groups.
  - The module refuses every name that starts with C(system:), and the names in kubeadm's own certificates.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [Kubernetes >= 1.22]
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.connection
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
attributes:
  check_mode:
    support: full
  diff_mode:
    support: none
  idempotent:
    support: full
options:
  path:
    description:
      - The kubeconfig to write, readable by its owner alone.
      - An existing file is renewed only if it holds this person's certificate for this cluster, and no other credential.
        Any other file is refused and left as it is, even if its user, cluster and context have the same names.
    type: path
    required: true
  user:
    description: The person's name in the cluster.
    type: str
    required: true
  groups:
    description: The person's groups. On kubeadm 1.29 and later, C(kubeadm:cluster-admins) makes an administrator.
    type: list
    elements: str
    default: []
  days:
    description: How many days the certificate is valid, from ten minutes to 365 days. A certificate cannot be revoked, so keep this short.
    type: float
    default: 7
  key_type:
    description: The type of the new key.
    type: str
    choices: [rsa-2048, rsa-3072, rsa-4096, ecdsa-p256, ecdsa-p384]
    default: ecdsa-p256
  owner:
    description: The file's owner. By default, it is not changed.
    type: str
  wait_timeout:
    description: How many seconds to wait for the signer.
    type: float
    default: 30
"""

EXAMPLES = r"""
- name: Let an administrator in for a week
  kubetrust.pki.kubeconfig_issue:
    kubeconfig: /etc/kubernetes/admin.conf
    path: "/home/{{ person }}/.kube/config"
    owner: "{{ person }}"
    user: "{{ person }}"
    groups: [kubeadm:cluster-admins]
"""

RETURN = r"""
not_after:
  description: When the certificate expires.
  returned: on success, unless check mode would make one
  type: str
fingerprint:
  description: The certificate's SHA-256 fingerprint.
  returned: with RV(not_after)
  type: str
backup_file:
  description:
    - A copy of the former file. It is made when that file seems to be this cluster's but nothing proves it, as after the server's address
      has changed, or after a whole rotation that the file missed.
  version_added: 2.0.0
  returned: when a copy was made
  type: str
findings:
  description: What is wrong or was not checked. Each finding has C(code), C(severity), C(subject), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._module_bodies.kubeconfig_issue import kubeconfig_issue
from ..module_utils._options import CONNECTION
from ..module_utils._x509.policy import KEY_TYPES

ARGUMENTS = {
    "path": {"type": "path", "required": True},
    "user": {"type": "str", "required": True},
    "groups": {"type": "list", "elements": "str", "default": []},
    "days": {"type": "float", "default": 7},
    "key_type": {"choices": list(KEY_TYPES), "default": "ecdsa-p256", "no_log": False},
    "owner": {"type": "str"},
    "wait_timeout": {"type": "float", "default": 30},
    **CONNECTION,
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, required_together=[("client_cert", "client_key")], supports_check_mode=True)

    def set_owner(path: str) -> bool:
        return bool(module.set_owner_if_different(path, module.params["owner"], False))

    _edge.run(module, lambda: kubeconfig_issue(module.params, set_owner, check_mode=module.check_mode))


if __name__ == "__main__":
    main()
