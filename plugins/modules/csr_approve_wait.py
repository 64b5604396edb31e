#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: csr_approve_wait
short_description: Approve the named nodes' CSRs and wait until they are truly Ready
version_added: 1.0.0
description:
  - Approves the client and serving certificate requests of the named nodes' kubelets, first requests and renewals alike.
    It approves only the newest fit request of each kind, and never denies or deletes.
  - A node is done when its Node is Ready, its kubelet is alive, its requests are issued and its kubelet serves TLS, all at once.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.connection
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
attributes:
  check_mode:
    support: full
    details: Returns what it would approve now, and does not wait.
  diff_mode:
    support: none
  idempotent:
    support: full
options:
  nodes:
    description:
      - The nodes, as names or as dictionaries with these keys. At most 20,000, each named once.
      - C(name) is the node's name, in any letter case.
      - C(addresses) lists the DNS names, IPs and CIDRs that its serving certificate may hold, beside its name.
        The default is the Node's own addresses, which its kubelet writes.
      - C(since) is a time after its old kubelet stopped, on the node's own clock, in RFC 3339 or epoch seconds.
        Nothing written before it counts.
      - C(kubelet_version) is the version that it must report, such as V(1.34) or V(v1.34.3).
    type: list
    elements: raw
  node_selector:
    description:
      - In place of O(nodes), the registered Nodes that match this label selector, or every one for V(*).
      - Only their own requests are approved, never a bootstrap.
    type: str
    version_added: 1.1.0
  reserved_addresses:
    description:
      - Names, IPs and CIDRs that no serving certificate may hold, such as a floating API address.
      - Wildcards, the C(kubernetes) service, the shared endpoint and other nodes' addresses are always reserved.
    type: list
    elements: str
    default: []
  wait_state:
    description: How far the nodes must come.
    type: str
    choices:
      ready: Done.
      registered: All but Ready, for installs that add the network plugin later.
    default: ready
  serving_proof:
    description: How to prove that a kubelet serves TLS.
    type: str
    choices:
      auto: V(proxy) where that is permitted, else V(direct).
      proxy: The API server reaches the kubelet, as C(kubectl logs) must. Needs C(get) on C(nodes/proxy).
      direct: A TLS handshake from this host with the kubelet. A self-signed certificate will do.
      issued: A serving CSR was issued. Issued CSRs are deleted after an hour.
      none: No proof.
    default: auto
  rebootstrap:
    description: When to approve a bootstrap request for a Node that exists.
    type: str
    choices:
      when_silent: If its Lease has not moved since its C(since), or for its whole duration while the API answered.
      always: Also for a live node, which lets any holder of a bootstrap token take that node over.
      never: The Node must be deleted first.
    default: when_silent
  bootstrap_users:
    description: Users who may ask for a node's first certificate. Add V(system:admin) for OpenShift 3 control-plane nodes.
    type: list
    elements: str
    default:
      - system:serviceaccount:openshift-machine-config-operator:node-bootstrapper
      - system:serviceaccount:openshift-infra:node-bootstrapper
  bootstrap_groups:
    description: Groups whose members may ask for a node's first certificate.
    type: list
    elements: str
    default: [system:bootstrappers]
  wait_timeout:
    description:
      - Seconds allowed for the whole call. The first look may take O(request_timeout), even if that is longer.
      - Before it blames a node it takes a last look, which lasts up to O(request_timeout) if nothing answers.
    type: float
    default: 300
  progress_interval:
    description:
      - Seconds between the lines that say what is still awaited. V(0) turns them off, and so do C(async) and C(no_log).
      - With these lines, the wait runs in a background process on the host, which ends within a minute if the task stops asking for it.
    type: float
    default: 10
  progress_file:
    description: A file to keep the current progress line in, for an C(async) task or another program to read.
    type: path
  progress_job:
    description:
      - The module's action plugin sets this to print progress, and ignores a value in the task.
      - V(new) starts the wait in a background process, and the path of that process's socket follows the wait further.
        Either way, the module returns after O(progress_interval) if the wait has not ended.
    type: str
    version_added: 2.0.0
"""

EXAMPLES = r"""
- name: Approve two workers and wait until they work
  kubetrust.pki.csr_approve_wait:
    kubeconfig: "{{ admin_kubeconfig }}"
    nodes:
      - w1
      - name: w2
        addresses: [w2.example.test, 192.0.2.0/24]
"""

RETURN = r"""
approved:
  description: The CSRs that this call approved or, in check mode, would approve.
  returned: always
  type: list
  elements: str
left_pending:
  description: The named nodes' CSRs that this call did not approve.
  returned: always
  type: list
  elements: dict
  contains:
    name: {description: The CSR's name., type: str}
    node: {description: The node that the CSR is for., type: str}
    code: {description: "Why, as one of the codes in docs/findings.md.", type: str}
    message: {description: "Why, in words.", type: str}
nodes:
  description: An entry for each node, under its name.
  returned: always
  type: dict
  contains:
    done: {description: Whether the node works., type: bool}
    state:
      description: V(ready), V(registered), the code of the finding that holds the node up, or V(unknown) if the API could not tell.
      type: str
    approved:
      description: The node's CSRs among RV(approved).
      type: list
      elements: dict
      contains:
        name: {description: The CSR's name., type: str}
        kind: {description: V(client) or V(serving)., type: str}
    timeline:
      description: What was awaited when.
      type: list
      elements: dict
      contains:
        seconds: {description: Seconds since the call began., type: float}
        event: {description: What happened., type: str}
serving_proof:
  description: The proof that was used.
  returned: when the API answered
  type: str
elapsed:
  description: Seconds spent.
  returned: when the options and credentials could be read
  type: float
findings:
  description: What is wrong or was not checked.
  returned: always
  type: list
  elements: dict
  contains:
    code: {description: One of those in docs/findings.md., type: str}
    severity: {description: "V(error), V(warning), or V(unchecked) for a check that could not be made.", type: str}
    subject: {description: "The file, URL or node at fault.", type: str}
    message: {description: The cause., type: str}
    fix: {description: What to do., type: str}
    date: {description: When it broke or will break., returned: for a dated finding, type: str}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._approval.runtime.csr_approve_wait import approve_and_wait
from ..module_utils._options import CONNECTION

OPENSHIFT_BOOTSTRAPPERS = [
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper",
    "system:serviceaccount:openshift-infra:node-bootstrapper",
]
ARGUMENTS = {
    "nodes": {"type": "list", "elements": "raw"},
    "node_selector": {"type": "str"},
    "reserved_addresses": {"type": "list", "elements": "str", "default": []},
    "wait_state": {"choices": ["ready", "registered"], "default": "ready"},
    "serving_proof": {"choices": ["auto", "proxy", "direct", "issued", "none"], "default": "auto"},
    "rebootstrap": {"choices": ["when_silent", "always", "never"], "default": "when_silent"},
    "bootstrap_users": {"type": "list", "elements": "str", "default": OPENSHIFT_BOOTSTRAPPERS},
    "bootstrap_groups": {"type": "list", "elements": "str", "default": ["system:bootstrappers"]},
    "wait_timeout": {"type": "float", "default": 300},
    "progress_interval": {"type": "float", "default": 10},
    "progress_file": {"type": "path"},
    "progress_job": {"type": "str"},
    **CONNECTION,
}


def main() -> None:
    module = AnsibleModule(
        ARGUMENTS,
        required_one_of=[("nodes", "node_selector")],
        mutually_exclusive=[("nodes", "node_selector")],
        required_together=[("client_cert", "client_key")],
        supports_check_mode=True,
    )
    _edge.run(
        module,
        lambda: approve_and_wait(module.params, check_mode=module.check_mode),
        defaults={"approved": [], "left_pending": [], "nodes": {}},
    )


if __name__ == "__main__":
    main()
