---
DOCUMENTATION:
  name: csr_node
  short_description: Tell which node a CSR is for
  version_added: 1.0.0
  author: kubetrust.pki maintainers (@kubetrust)
  description: Reads the request's subject. This is what the CSR claims, and no judgement of whether it is fit to approve.
  options:
    _input:
      description: A CertificateSigningRequest object.
      type: dict
      required: true

EXAMPLES: |
  - name: Show the node of each CSR
    ansible.builtin.debug:
      msg: "{{ csrs | map('kubetrust.pki.csr_node') | list }}"

RETURN:
  _value:
    description: C(node) and C(kind), which is V(client) or V(serving). Both are null for a CSR that is not a kubelet's.
    type: dict
