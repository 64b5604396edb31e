---
- name: Restore a cluster from its archive
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  tasks:
    - name: Restore
      ansible.builtin.include_role:
        name: kubetrust.pki.cert_restore
