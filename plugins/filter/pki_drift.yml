---
DOCUMENTATION:
  name: pki_drift
  short_description: Compare the certificates and kubeconfigs of several hosts
  version_added: 1.0.0
  author: kubetrust.pki maintainers (@kubetrust)
  description:
    - Finds broken links between hosts, stale cluster objects, control-plane nodes that lack the shared name,
      hosts pinned to one control-plane node, and clock skew.
    - The filter leaves out what each host's own result already has.
  positional: endpoint, extra_names, control_plane
  options:
    _input:
      description: Each host's whole result of M(kubetrust.pki.cluster_pki_info).
      type: dict
      required: true
    endpoint:
      description: The shared API URL. By default, the one in the control-plane nodes' admin kubeconfigs.
      type: str
    extra_names:
      description: Further names that every control-plane node's certificate must cover.
      type: list
      elements: str
    control_plane:
      description: The control-plane nodes. It is an error if one of these hosts could not be read.
      type: list
      elements: str

EXAMPLES: |
  - name: Compare the hosts, each of which has registered kubetrust.pki.cluster_pki_info as pki
    ansible.builtin.debug:
      msg: "{{ dict(ansible_play_hosts | zip(ansible_play_hosts | map('extract', hostvars, 'pki'))) | kubetrust.pki.pki_drift }}"

RETURN:
  _value:
    description: Findings, each with the C(host) at fault.
    type: list
    elements: dict
