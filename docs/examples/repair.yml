---
- name: Repair the cluster's trust
  hosts: control_plane:workers
  become: true
  gather_facts: false
  tasks:
    - name: Repair
      ansible.builtin.include_role:
        name: kubetrust.pki.cert_repair
        apply: {tags: [cert_repair]}
      tags: [cert_repair]
      vars:
        cert_repair_actions: [kubeconfigs, apiserver_sans, renew, service_account_keys]
        cert_repair_restart_tasks: "{{ playbook_dir }}/tasks/restart.yml"
