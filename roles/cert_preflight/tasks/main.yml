---
- name: Check the cluster's trust
  module_defaults:
    kubetrust.pki._read_host:
      output: snapshot
      layout: "{{ cert_preflight_layout }}"
      live: "{{ cert_preflight_live }}"
      audit: "{{ cert_preflight_audit }}"
      search_paths: "{{ cert_preflight_search_paths }}"
      service_cidr: "{{ cert_preflight_service_cidr | default(omit) }}"
      cluster_domain: "{{ cert_preflight_cluster_domain | default(omit) }}"
      request_timeout: "{{ cert_preflight_request_timeout }}"
    kubetrust.pki._preflight:
      settings: "{{ __cert_preflight_settings }}"
  block:
    # Under import_role, a `when` that skips the first host would otherwise skip every run_once task.
    - name: Check the hosts that take part
      ansible.builtin.include_tasks: "{{ 'whole_inventory' if __cert_preflight_needs_no_delegation | bool else 'batch' }}.yml"
