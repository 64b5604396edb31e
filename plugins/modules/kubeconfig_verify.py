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
  - The module works with a bootstrap token too. Credentials go only to a server whose certificate has passed.
  - An OIDC id-token that has expired is refreshed, and the new tokens are stored in the kubeconfig, as kubectl does.
    Check mode does neither, and reports C(not_checked).
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.read_only
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
options:
  path:
    description: The kubeconfig. Give this or O(paths).
    type: path
  paths:
    description:
      - Several kubeconfigs, each tried at its own server. A file that has a fault of its own is not tried.
      - O(endpoint) and O(backends) are tried with the first file that has no fault.
    type: list
    elements: path
    version_added: 1.1.0
  endpoint:
    description: The shared API URL, to try as well. O(backends) are then asked for its name.
    type: str
    version_added: 1.1.0
  ca_cert:
    description: A CA, as a path or PEM text. If none of O(paths) is sound, O(endpoint) and O(backends) are checked against it, with no credentials.
    type: str
    version_added: 1.1.0
  proxy_environment:
    description: Whose E(HTTPS_PROXY) and E(NO_PROXY) apply.
    type: str
    choices:
      task: Use this task's variables.
      component: Use the variables of the component that uses the file, such as the kubelet. An administrator's file takes the task's.
    default: task
    version_added: 1.1.0
  context:
    description: The context to check in place of the current one.
    type: str
  backends:
    description:
      URLs of the API servers behind the load balancer. Each is tried with the same credentials, under the name of
      O(endpoint), or else of the server in O(path), or else V(kubernetes).
    type: list
    elements: str
    default: []
  connect:
    description: V(false) checks only the file and the files that it refers to.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Check that the kubelet will get through, whichever control-plane node answers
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
  description: The identity that the server sees. Before Kubernetes 1.28, either part may be empty for a token.
  returned: when the server recognised the caller of O(path)
  type: dict
  contains:
    username: {description: The user's name., type: str}
    groups: {description: The user's groups., type: list, elements: str}
backends:
  description: A result for each of O(backends).
  returned: when the module connected with O(path)
  type: list
  elements: dict
  contains:
    server: {description: The backend's URL., type: str}
    identity: {description: As RV(identity)., type: dict}
attempts:
  description: Each connection that was tried.
  returned: with O(paths), and when the module connected with O(path)
  type: list
  elements: dict
  contains:
    path: {description: The kubeconfig., type: str}
    server: {description: The URL., type: str}
    is_backend: {description: Whether the URL is one of O(backends)., type: bool}
    identity: {description: As RV(identity)., type: dict}
    served:
      description: The server's certificate, if it showed one.
      type: dict
      contains:
        fingerprint: {description: The certificate's SHA-256 fingerprint., type: str}
        issuer: {description: The certificate's issuer., type: str}
    findings: {description: As RV(findings)., type: list, elements: dict}
  version_added: 1.1.0
findings:
  description: What is wrong or was not checked.
  returned: always
  type: list
  elements: dict
  contains:
    code: {description: One of the codes in docs/findings.md., type: str}
    severity: {description: "V(error), V(warning), or V(unchecked) for a check that could not be made.", type: str}
    subject: {description: "The file, URL or node at fault.", type: str}
    message: {description: The cause., type: str}
    fix: {description: What to do., type: str}
    date: {description: When the subject broke or will break., returned: for a dated finding, type: str}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._module_bodies.kubeconfig_verify import kubeconfig_verify
from ..module_utils._options import KUBECONFIG_VERIFY

ARGUMENTS = KUBECONFIG_VERIFY


def main() -> None:
    module = AnsibleModule(
        ARGUMENTS, required_one_of=[("path", "paths")], mutually_exclusive=[("path", "paths")], supports_check_mode=True
    )
    _edge.run(module, lambda: kubeconfig_verify(module.params, check_mode=module.check_mode))


if __name__ == "__main__":
    main()
