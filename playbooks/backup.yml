---
- name: Back up each cluster
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  tasks:
    - name: Back up
      ansible.builtin.include_role:
        name: kubetrust.pki.cert_backup
