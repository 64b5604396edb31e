from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options: {}
attributes:
  check_mode:
    description: The module can run in check mode, and then changes nothing.
  diff_mode:
    description: The module shows what changed, in diff mode.
  idempotent:
    description: A second run with the same options changes nothing.
"""

    REQUIREMENTS = r"""
options: {}
requirements:
  - Python >= 3.9
  - cryptography >= 3.4.8
  - PyYAML >= 5.4
  - oauthlib >= 3.1 (only to refresh an OIDC id-token)
  - PySocks (only for a SOCKS5 proxy)
"""

    READ_ONLY = r"""
options: {}
attributes:
  check_mode:
    support: full
  diff_mode:
    support: N/A
    details: The module changes nothing, except to store an OIDC token that it had to refresh.
  idempotent:
    support: full
"""

    REQUEST_TIMEOUT = r"""
options:
  request_timeout:
    description: How many seconds one request may take.
    type: float
    default: 10
"""

    CONNECTION = r"""
options:
  kubeconfig:
    description:
      - A kubeconfig's path, or several as a list or joined by colons. They are read and merged as kubectl does.
      - This can also be set with E(K8S_AUTH_KUBECONFIG).
      - Without this option, E(KUBECONFIG), C(~/.kube/config) and the pod's service account are tried in that order.
    type: raw
  context:
    description: The context to use in place of the current one. This can also be set with E(K8S_AUTH_CONTEXT).
    type: str
  host:
    description: The API's URL, in place of the kubeconfig's. This can also be set with E(K8S_AUTH_HOST).
    type: str
  api_key:
    description: A bearer token, in place of the kubeconfig's user. This can also be set with E(K8S_AUTH_API_KEY).
    type: str
  ca_cert:
    description: The CA bundle that verifies the server. This can also be set with E(K8S_AUTH_SSL_CA_CERT).
    type: path
  client_cert:
    description: A client certificate, in place of the kubeconfig's user. This can also be set with E(K8S_AUTH_CERT_FILE).
    type: path
  client_key:
    description: The key of O(client_cert). This can also be set with E(K8S_AUTH_KEY_FILE).
    type: path
  proxy:
    description:
      - The URL of an HTTP, HTTPS or SOCKS5 proxy. This can also be set with E(K8S_AUTH_PROXY).
      - Without this option, the kubeconfig's C(proxy-url) applies, and then E(HTTPS_PROXY) with E(NO_PROXY).
    type: str
notes:
  - The server's certificate is always verified. A kubeconfig with C(insecure-skip-tls-verify) or without credentials is refused.
  - An OIDC id-token that has expired is refreshed, and the new tokens are stored in the kubeconfig, as kubectl does. Check mode does neither.
"""
