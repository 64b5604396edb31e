#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_pki_info
short_description: Read and check all of a host's certificates, keys and kubeconfigs
version_added: 1.0.0
description:
  - Checks the chain, names, usage, key and expiry of every certificate that the host's components use, those in kubeconfigs too.
    On a control-plane node, it also compares the files with what the processes have loaded, and asks etcd for its members' health.
  - The module only reports, and does not fail on findings. Only public data leaves the host.
  - Give the results of several hosts to P(kubetrust.pki.pki_drift#filter) to compare them.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.read_only
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
options:
  layout:
    description: The Kubernetes distribution, which decides where the files are looked for.
    type: str
    choices: [auto, kubeadm, kubespray, openshift3, openshift4, k3s, rke2]
    default: auto
  root:
    description: A folder that holds a copy of a host's files, for hosts whose Python is too old. No server is then asked.
    type: path
    default: /
  live:
    description: Whether to ask this host's own API server and etcd, and to look at its processes.
    type: bool
    default: true
  warn_days:
    description: Warn of certificates that expire within this many days. A certificate that is renewed automatically causes a warning only when that is overdue.
    type: float
    default: 30
  search_paths:
    description: More folders in which to look for copies of the cluster's certificates, beside C(/etc) and each C(~/.kube).
    type: list
    elements: path
    default: []
    version_added: 1.3.0
  audit:
    description: Whether also to search the host for private keys, and to judge what C(docs/audit.md) lists.
    type: bool
    default: false
    version_added: 1.3.0
  kubeconfigs:
    description: Further kubeconfigs to check, such as the one that a new host will bootstrap with.
    type: list
    elements: path
    default: []
  ca_cert:
    description: The cluster's CA as a path or PEM text, for a host that does not have it in its layout yet.
    type: str
  service_cidr:
    description: The service range, where the API server's configuration does not show it.
    type: str
  cluster_domain:
    description: The cluster's DNS domain, where the API server's configuration does not show it.
    type: str
  connect:
    description:
      - Whether also to try the kubeconfigs that this host uses, each at its own server.
      - They are tried as by M(kubetrust.pki.kubeconfig_verify), with each component's own proxy.
    type: bool
    default: false
    version_added: 1.2.0
  endpoint:
    description: With O(connect), the shared API URL, to try as well.
    type: str
    version_added: 1.2.0
  backends:
    description: With O(connect), URLs of the API servers behind the load balancer, to try as well.
    type: list
    elements: str
    default: []
    version_added: 1.2.0
  output:
    description: What to return.
    type: str
    choices:
      full: Everything but RV(table).
      table: RV(table) and RV(findings), for a person to read.
      snapshot: >-
        RV(snapshot), with nothing judged. The role C(kubetrust.pki.cert_preflight) uses it, and judges all hosts together.
        On a control-plane node, the jobs of C(docs/jobs.md) are tried too.
    default: full
    version_added: 1.1.0
"""

EXAMPLES = r"""
- name: Read this host's certificates
  kubetrust.pki.cluster_pki_info:
    warn_days: 60
  register: pki

- name: Show the expiry dates
  kubetrust.pki.cluster_pki_info:
    output: table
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
table:
  description: A line for each certificate, the soonest to expire first.
  returned: when O(output=table)
  type: list
  elements: str
  version_added: 1.1.0
certificates:
  description: Each certificate.
  returned: when O(output=full)
  type: list
  elements: dict
  contains:
    path: {description: "The certificate's file and, if it is embedded, its field.", type: str}
    subject: {description: The certificate's subject., type: str}
    issuer: {description: The certificate's issuer., type: str}
    dns_names: {description: The DNS names among the SANs., type: list, elements: str}
    ip_addresses: {description: The IP addresses among the SANs., type: list, elements: str}
    not_before: {description: "When the certificate becomes valid, in RFC 3339.", type: str}
    not_after: {description: "When the certificate expires, in RFC 3339.", type: str}
    fingerprint: {description: The certificate's SHA-256 fingerprint., type: str}
    is_ca: {description: Whether the certificate is a CA's., type: bool}
    rotates: {description: Whether something renews the certificate automatically., type: bool}
kubeconfigs:
  description: Each kubeconfig.
  returned: when O(output=full)
  type: list
  elements: dict
  contains:
    path: {description: The kubeconfig's path., type: str}
    purpose: {description: "V(admin), V(component), V(kubelet), V(bootstrap), V(other), or V(copy) for root's copy of an admin's.", type: str}
    server: {description: The URL that the kubeconfig uses., type: str}
authorities:
  description: An entry for each kind of CA, such as C(cluster) or C(etcd).
  returned: when O(output=full)
  type: dict
  contains:
    path: {description: The bundle's path., type: str}
    keys: {description: The fingerprints of the keys of the bundle's CAs., type: list, elements: str}
service_accounts:
  description: The IDs of a control-plane node's service-account keys.
  returned: when O(output=full)
  type: dict
  contains:
    signer: {description: The key that signs tokens., type: str}
    trusted: {description: The keys that the API server's files trust., type: list, elements: str}
    live: {description: "The keys that the running API server trusts, if they could be read.", type: list, elements: str}
attempts:
  description: Each connection that was tried.
  returned: with O(connect)
  type: list
  elements: dict
  version_added: 1.2.0
  contains:
    path: {description: The kubeconfig., type: str}
    server: {description: The URL., type: str}
    is_backend: {description: Whether the URL is one of O(backends)., type: bool}
    identity: {description: As RV(kubetrust.pki.kubeconfig_verify#module:identity)., type: dict}
    served: {description: "As RV(kubetrust.pki.kubeconfig_verify#module:attempts[].served).", type: dict}
    findings: {description: As RV(findings)., type: list, elements: dict}
snapshot:
  description:
    - All the public facts, for P(kubetrust.pki.pki_drift#filter) of the same release. The format is private.
    - Results that are not listed here are private too.
  returned: unless O(output=table)
  type: str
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
from ..module_utils._module_bodies.cluster_pki_info import cluster_pki_info
from ..module_utils._options import CLUSTER_PKI_INFO

ARGUMENTS = CLUSTER_PKI_INFO


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, lambda: cluster_pki_info(module.params, check_mode=module.check_mode), only_reports=True)


if __name__ == "__main__":
    main()
