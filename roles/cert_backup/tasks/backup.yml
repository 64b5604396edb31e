---
- name: Write and fetch the archives
  ansible.builtin.import_role:
    name: kubetrust.pki._run_change
  vars:
    __change_settings:
      role: cert_backup
      dir: "{{ cert_backup_dir }}"
      recipients: "{{ cert_backup_recipients }}"
      keep: "{{ cert_backup_keep }}"
      root: "{{ cert_preflight_root | default('/') }}"
      break_lock: "{{ kubetrust_break_lock | default([]) }}"
      wait_timeout: 120
      reissue: []
      serial: [1, 25%]
      restart: true
      restart_tasks: ""
    __change_membership:
      cluster: "{{ kubetrust_cluster | default('') }}"
      control_plane: "{{ cert_backup_control_plane }}"

- name: Keep the outcome
  ansible.builtin.set_fact:
    cert_backup_file: "{{ __change_outcome.hosts[inventory_hostname].status.file }}"
    cert_backup_findings: "{{ __change_outcome.hosts[inventory_hostname].findings }}"
  changed_when: __change_outcome.hosts[inventory_hostname].changed

- name: Publish the archives and the findings # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      kubetrust_backups: "{{ __change_outcome.status_by_cluster }}"
      kubetrust_backup_findings: "{{ __change_outcome.findings_by_host }}"
  run_once: true

- name: Fail if the cluster has no whole archive
  ansible.builtin.fail:
    msg: "{{ __change_outcome.hosts[inventory_hostname].failure }}"
  when: __change_outcome.hosts[inventory_hostname].failure | length > 0
