---
- name: Verify the archive, and restore from it
  ansible.builtin.import_role:
    name: kubetrust.pki._run_change
  vars:
    __change_settings:
      role: cert_restore
      file: "{{ cert_restore_file }}"
      identity: "{{ cert_restore_identity }}"
      etcd: "{{ cert_restore_etcd }}"
      reissue: "{{ cert_restore_reissue }}"
      wait_timeout: "{{ cert_restore_wait_timeout }}"
      ignored_codes: "{{ cert_preflight_ignore | default([]) }}"
      root: "{{ cert_preflight_root | default('/') }}"
      break_lock: "{{ kubetrust_break_lock | default([]) }}"
      warn_days: 30
      serial: [1, 25%]
      restart: true
      restart_tasks: ""
    __change_membership:
      cluster: "{{ kubetrust_cluster | default('') }}"
      key_type: "{{ kubetrust_key_type | default('') }}"
      leaf_days: "{{ kubetrust_leaf_days | default('') | string }}"
      endpoint: "{{ cert_restore_endpoint }}"
      control_plane: "{{ cert_restore_control_plane }}"

- name: Keep the outcome
  ansible.builtin.set_fact:
    cert_restore_findings: "{{ __change_outcome.hosts[inventory_hostname].findings }}"
  changed_when: __change_outcome.hosts[inventory_hostname].changed

- name: Publish the findings # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      kubetrust_restore_findings: "{{ __change_outcome.findings_by_host }}"
  run_once: true

- name: Fail if the cluster does not work
  ansible.builtin.fail:
    msg: "{{ __change_outcome.hosts[inventory_hostname].failure }}"
  when: __change_outcome.hosts[inventory_hostname].failure | length > 0
