---
- name: Approve the CSRs of the inventory's hosts
  hosts: "{{ target | default('all') }}"
  gather_facts: false
  tasks:
    - name: Approve and wait
      ansible.builtin.include_role:
        name: kubetrust.pki.csr_approve
