---
- name: Restart with the operator's tasks
  block:
    - name: Restart what has to load the files
      ansible.builtin.include_tasks: "{{ __cert_repair_settings.restart_tasks }}"
      loop: "{{ __cert_repair_round.restarts[inventory_hostname] | default([]) }}"
      loop_control:
        loop_var: cert_repair_component
      vars:
        __kubetrust_is_role: false
  rescue:
    - name: Keep the cause
      ansible.builtin.import_tasks: rescue.yml
