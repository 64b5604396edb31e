---
DOCUMENTATION:
  name: missing_sans
  short_description: List the names that a certificate does not cover
  version_added: 1.0.0
  author: kubetrust.pki maintainers (@kubetrust)
  description: Matches as Go does. Case is folded, a wildcard covers one label, and an IP matches only an IP SAN.
  positional: wanted
  options:
    _input:
      description: PEM text. Its first certificate counts.
      type: str
      required: true
    wanted:
      description: The DNS names and IPs to look for.
      type: list
      elements: str
      required: true

EXAMPLES: |
  - name: Show which names a new certificate would have to add
    ansible.builtin.debug:
      msg: "{{ certificate | kubetrust.pki.missing_sans(['api.example.test', '10.96.0.1']) }}"

RETURN:
  _value:
    description: The missing names, as given.
    type: list
    elements: str
