#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_objects_verify
short_description: Check the certificates and tokens that a cluster holds in its API
version_added: 1.3.0
description:
  - Judges admission webhooks, conversion webhooks and APIServices by what they really serve, against their C(caBundle).
  - Judges TLS Secrets, token Secrets, and copies of the cluster's CAs, certificates and kubeconfigs in any Secret or ConfigMap.
  - Names the pods that started with a former CA of the cluster, as after a restore of etcd. It reads the logs of pods that are older than the CA.
  - The module needs only a kubeconfig, so it works on a managed cluster too.
  - The module fails if a finding is an error. A check for which it lacks the rights is reported as V(unchecked).
  - No private key or token leaves the module.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.read_only
  - kubetrust.pki.common.connection
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
options:
  warn_days:
    description: Warn of a certificate that expires within this many days, and is in the last tenth of its life.
    type: float
    default: 30
  reach:
    description:
      - How to reach a webhook's pods. V(direct) dials their addresses, and V(port_forward) goes through the API server.
      - V(auto) is V(direct) on a host that runs an API server, and V(port_forward) elsewhere.
    type: str
    choices: [auto, direct, port_forward]
    default: auto
  authorities:
    description: The cluster's CAs as PEM text, etcd's too. By default, the CAs that the API publishes are used.
    type: list
    elements: str
    default: []
  retired_authorities:
    description: The cluster's former CAs as PEM text. A copy of one, or a certificate from one, is V(stale_copy).
    type: list
    elements: str
    default: []
  audit:
    description: Whether also to list who can get in, and to warn of tokens that never expire and of administrators' certificates.
    type: bool
    default: false
  endpoint:
    description: The API's shared address. If this is given, a ConfigMap or DaemonSet that gives pods another address is V(stale_copy).
    type: str
"""

EXAMPLES = r"""
- name: Check a managed cluster from the controller
  kubetrust.pki.cluster_objects_verify:
    kubeconfig: ~/.kube/config
    context: production
  delegate_to: localhost
"""

RETURN = r"""
findings:
  description:
    - What is wrong or was not checked. Each finding has C(code), C(severity), C(subject), C(message) and C(fix).
    - A subject is C(Kind/namespace/name) or C(Kind/name).
  returned: always
  type: list
  elements: dict
was_read:
  description: Whether the API answered, so that the findings are about its objects.
  returned: always
  type: bool
certificates:
  description: The certificates of TLS Secrets, webhooks and copies, each with C(path), C(subject), C(not_after), C(fingerprint) and C(rotates).
  returned: always
  type: list
  elements: dict
access:
  description: Bootstrap tokens, token Secrets and client certificates, each with C(who), C(groups), C(kind), C(place) and C(until).
  returned: with O(audit)
  type: list
  elements: dict
nodes:
  description: The Nodes' names.
  returned: with O(audit)
  type: list
  elements: str
links:
  description: Each webhook and copy, with C(channel), C(presenter), C(verifier) and C(reason), which is empty if it works.
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._module_bodies.cluster_objects_verify import cluster_objects_verify
from ..module_utils._options import CLUSTER_OBJECTS_VERIFY

ARGUMENTS = CLUSTER_OBJECTS_VERIFY


def main() -> None:
    module = AnsibleModule(ARGUMENTS, required_together=[("client_cert", "client_key")], supports_check_mode=True)
    _edge.run(
        module,
        lambda: cluster_objects_verify(module.params, check_mode=module.check_mode),
        defaults={"was_read": False, "certificates": [], "links": []},
    )


if __name__ == "__main__":
    main()
