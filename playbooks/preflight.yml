---
- name: Check the cluster's trust
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  tasks:
    - name: Run the preflight
      ansible.builtin.include_role:
        name: kubetrust.pki.cert_preflight
      vars:
        __cert_preflight_usual_report_dir: kubetrust-report
