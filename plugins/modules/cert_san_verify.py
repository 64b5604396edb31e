#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cert_san_verify
short_description: Judge a certificate as Kubernetes does
version_added: 1.0.0
description:
  - Checks a certificate's names, chain, dates, usage and key by the rules of Go, which kubectl and the kubelet follow.
  - The module takes a file, PEM text or a live endpoint, and reports every fault at once. A check that it cannot make does not count as passed.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [Python >= 3.9, cryptography >= 3.4.8, PySocks (only for a SOCKS5 proxy)]
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.read_only
  - kubetrust.pki.common.request_timeout
options:
  path:
    description: A certificate in PEM or DER, with any intermediates after it. If the file holds a key too, that must match.
    type: path
  content:
    description: The certificate and any intermediates as PEM text, without a key.
    type: str
  endpoint:
    description:
      - A C(host:port) or URL to fetch the certificate from. E(HTTPS_PROXY) and E(NO_PROXY) apply as for kubectl.
      - If O(path) or O(content) is given too, the server must present that certificate.
    type: str
  server_name:
    description: The name to send to O(endpoint) as SNI. The certificate must cover it.
    type: str
  names:
    description: The DNS names and IP addresses that the certificate must cover. If only O(endpoint) is given, it must cover that host.
    type: list
    elements: str
    default: []
  ca_cert:
    description: The trust bundle's path. Without a bundle, the chain is reported as unchecked.
    type: path
  ca_content:
    description: The trust bundle as PEM text.
    type: str
  key_path:
    description: The path of the certificate's private key, which must match.
    type: path
  client_cert:
    description: A client certificate that O(endpoint) must accept, such as an etcd peer's. It is sent only to a server whose own certificate has passed.
    type: path
    version_added: 1.1.0
  client_key:
    description: The key of O(client_cert), if that is in another file.
    type: path
    version_added: 1.1.0
  certificates:
    description: Several checks in one task. Each item holds any of the other options, and inherits the rest from the task.
    type: list
    elements: dict
    version_added: 1.1.0
  usage:
    description: The extended key usage that the certificate must allow.
    type: str
    choices: [server, client, any]
    default: server
  warn_days:
    description: Warn if anything in the chain expires within this many days.
    type: float
    default: 30
  min_days:
    description: Fail if anything in the chain expires within this many days.
    type: float
    default: 0
  valid_at:
    description: The time at which the certificate must be valid, in RFC 3339 or epoch seconds. The default is now.
    type: raw
  wait_timeout:
    description: How many seconds to keep trying O(endpoint) until every check passes, as after a restart or reload.
    type: float
    default: 0
"""

EXAMPLES = r"""
- name: Check that this control-plane node's certificate covers the load balancer, and is the one being served
  kubetrust.pki.cert_san_verify:
    path: /etc/kubernetes/pki/apiserver.crt
    key_path: /etc/kubernetes/pki/apiserver.key
    ca_cert: /etc/kubernetes/pki/ca.crt
    endpoint: 127.0.0.1:6443
    names: "{{ api_endpoint | kubetrust.pki.apiserver_sans('10.96.0.0/12') }}"

- name: Check that the other etcd members accept this one
  kubetrust.pki.cert_san_verify:
    ca_cert: /etc/kubernetes/pki/etcd/ca.crt
    client_cert: /etc/kubernetes/pki/etcd/peer.crt
    client_key: /etc/kubernetes/pki/etcd/peer.key
    certificates:
      - endpoint: m2:2380
      - endpoint: m3:2380
"""

RETURN = r"""
certificate:
  description: The certificate that was judged.
  returned: when the certificate could be read
  type: dict
  contains:
    subject: {description: The certificate's subject., type: str}
    issuer: {description: The certificate's issuer., type: str}
    dns_names: {description: The DNS names among the SANs., type: list, elements: str}
    ip_addresses: {description: The IP addresses among the SANs., type: list, elements: str}
    not_before: {description: "When the certificate becomes valid, in RFC 3339.", type: str}
    not_after: {description: "When the certificate expires, in RFC 3339.", type: str}
    fingerprint: {description: The certificate's SHA-256 fingerprint., type: str}
certificates:
  description: A result for each item of O(certificates), in order.
  returned: with O(certificates)
  type: list
  elements: dict
  contains:
    certificate: {description: As RV(certificate)., type: dict}
    missing_names: {description: As RV(missing_names)., type: list, elements: str}
    findings: {description: As RV(findings)., type: list, elements: dict}
  version_added: 1.1.0
missing_names:
  description: The names that the certificate does not cover.
  returned: when the certificate could be read
  type: list
  elements: str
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
from ..module_utils._module_bodies.cert_san_verify import cert_san_verify
from ..module_utils._options import CERT_SAN_VERIFY

ARGUMENTS = CERT_SAN_VERIFY
EXCLUSIVE = [("path", "content"), ("ca_cert", "ca_content")]


def main() -> None:
    module = AnsibleModule(ARGUMENTS, mutually_exclusive=EXCLUSIVE, supports_check_mode=True)

    def work() -> _edge.Outcome:
        checks = _edge.items_of(module.params, "certificates", ARGUMENTS, EXCLUSIVE)
        return cert_san_verify(checks, is_list=module.params["certificates"] is not None)

    _edge.run(module, work, libraries=(_edge.CRYPTOGRAPHY,))


if __name__ == "__main__":
    main()
