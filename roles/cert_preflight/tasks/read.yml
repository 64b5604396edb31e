---
# A host that cannot be read is a finding, so it does not fail here.
# Where the route to the API is known already, a host connects in this same module run, which nearly halves its cost.
- name: Read each host's certificates and kubeconfigs
  kubetrust.pki._read_host:
    root: "{{ cert_preflight_root }}"
    kubeconfigs: "{{ cert_preflight_kubeconfigs }}"
    ca_cert: "{{ cert_preflight_ca_cert | default(omit) }}"
    connect: "{{ __cert_preflight_expected.cluster == kubetrust_cluster | default('', true) | string }}"
    endpoint: "{{ __cert_preflight_expected.endpoint }}"
    backends: "{{ __cert_preflight_expected.backends }}"
    membership: "{{ __cert_preflight_membership }}"
    checks_role_variables: "{{ __cert_preflight_is_our_playbook is defined }}"
  failed_when: __cert_preflight_info.has_invalid_variables is defined
  register: __cert_preflight_info
