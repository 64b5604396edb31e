---
DOCUMENTATION:
  name: cert_sans
  short_description: List a certificate's DNS names and IPs
  version_added: 1.0.0
  author: kubetrust.pki maintainers (@kubetrust)
  description: Gives the subject alternative names. The CN is not among them, since Kubernetes ignores it.
  options:
    _input:
      description: PEM text. Its first certificate counts.
      type: str
      required: true

EXAMPLES: |
  - name: Show the certificate's names
    ansible.builtin.debug:
      msg: "{{ certificate | kubetrust.pki.cert_sans }}"

RETURN:
  _value:
    description: The DNS names, then the IPs.
    type: list
    elements: str
