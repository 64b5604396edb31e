---
# Before ansible-core 2.19, a file that imports others cannot be named by a host's variable, but can by a loop's.
- name: Repair what was named
  ansible.builtin.include_tasks: "{{ __cert_repair_file }}.yml"
  loop: ["{{ 'repair' if cert_repair_actions or cert_repair_undo | string else 'nothing' }}"]
  loop_control:
    loop_var: __cert_repair_file
