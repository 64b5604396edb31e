#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cert_san_verify
short_description: Judge a certificate as Kubernetes does
version_added: 1.0.0
description:
  - Gives the verdict of Go, and so of kubectl and the kubelet, on a certificate's names, chain, dates, usage and key.
  - Takes a file, PEM text or a live endpoint, and reports every fault at once.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [cryptography >= 3.4.8]
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.read_only
  - kubetrust.pki.common.request_timeout
options:
  path:
    description: A certificate in PEM or DER, with any intermediates after it. If the file holds a key too, that must match.
    type: path
  content:
    description: The same as PEM text, without a key.
    type: str
  endpoint:
    description:
      - A C(host:port) or URL to fetch the certificate from. E(HTTPS_PROXY) and E(NO_PROXY) apply as for kubectl.
      - With O(path) or O(content) too, the served certificate must be that one.
    type: str
  server_name:
    description: The name to send to O(endpoint) as SNI. The certificate must cover it.
    type: str
  names:
    description: DNS names and IPs that it must cover. With O(endpoint) alone, that one's host.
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
    description: Its private key, which must match.
    type: path
  usage:
    description: What it must be good for.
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
    description: The time to judge at, in RFC 3339 or epoch seconds. By default, now.
    type: raw
  wait_timeout:
    description: Seconds to keep trying O(endpoint) until all is well, as after a restart or reload.
    type: float
    default: 0
"""

EXAMPLES = r"""
- name: Check that this master's certificate covers the load balancer, and is the one being served
  kubetrust.pki.cert_san_verify:
    path: /etc/kubernetes/pki/apiserver.crt
    key_path: /etc/kubernetes/pki/apiserver.key
    ca_cert: /etc/kubernetes/pki/ca.crt
    endpoint: 127.0.0.1:6443
    names: "{{ api_endpoint | kubetrust.pki.apiserver_sans('10.96.0.0/12') }}"
"""

RETURN = r"""
certificate:
  description: Its C(subject), C(issuer), C(dns_names), C(ip_addresses), C(not_before), C(not_after) and SHA-256 C(fingerprint).
  returned: when it could be read
  type: dict
missing_names:
  description: The names that it does not cover.
  returned: when it could be read
  type: list
  elements: str
findings:
  description: What is wrong or was not checked, each with C(code), C(severity), C(subject), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._options import REQUEST_TIMEOUT
from ..module_utils._pki.verify import verify

ARGUMENTS = {
    "path": {"type": "path"},
    "content": {"type": "str", "no_log": True},  # in case it holds a key
    "endpoint": {"type": "str"},
    "server_name": {"type": "str"},
    "names": {"type": "list", "elements": "str", "default": []},
    "ca_cert": {"type": "path"},
    "ca_content": {"type": "str", "no_log": True},
    "key_path": {"type": "path", "no_log": False},
    "usage": {"choices": ["server", "client", "any"], "default": "server"},
    "warn_days": {"type": "float", "default": 30},
    "min_days": {"type": "float", "default": 0},
    "valid_at": {"type": "raw"},
    "wait_timeout": {"type": "float", "default": 0},
    **REQUEST_TIMEOUT,
}


def main() -> None:
    exclusive = [("path", "content"), ("ca_cert", "ca_content")]
    module = AnsibleModule(ARGUMENTS, mutually_exclusive=exclusive, supports_check_mode=True)
    _edge.run(module, lambda: verify(module.params), libraries=(_edge.CRYPTOGRAPHY,))


if __name__ == "__main__":
    main()
