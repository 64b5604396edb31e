---
- name: Replace the cluster's authorities
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  tasks:
    - name: Rotate
      ansible.builtin.include_role:
        name: kubetrust.pki.cert_rotate
