---
- name: Audit the cluster's trust
  hosts: "{{ target | default('all') }}"
  become: true
  gather_facts: false
  tasks:
    - name: Run the preflight with the audit
      ansible.builtin.import_role: # an include would be one more task for every host
        name: kubetrust.pki.cert_preflight
        rolespec_validate: false # the task that reads a host validates its variables, which saves one more
      vars:
        cert_preflight_audit: true
        __cert_preflight_usual_report_dir: kubetrust-report
        __cert_preflight_is_our_playbook: true
