---
requires_ansible: ">=2.16.0"
plugin_routing:
  modules:
    _host_audit:
      action_plugin: kubetrust.pki.cluster_pki_info
    # With no action named, ansible-core 2.16 looks for one under the part of the name before its underscore, and warns.
    _pki_repair:
      action_plugin: ansible.legacy.normal
action_groups:
  api:
    - csr_approve_wait
    - _api_ping
