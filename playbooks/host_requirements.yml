---
- name: Install what the modules need
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  tasks:
    - name: Install
      ansible.builtin.include_role:
        name: kubetrust.pki.host_requirements
