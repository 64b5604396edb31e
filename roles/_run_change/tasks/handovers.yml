---
# Ansible has no while loop. This file runs the handovers that the plan foresees, and then includes itself if more are needed.
- name: Run the handovers that are foreseen
  ansible.builtin.include_tasks: "{{ __change_handover_file }}.yml"
  loop: "{{ __change_next.handovers }}"
  loop_control:
    loop_var: __change_handover_file

- name: Run more handovers if some are left
  ansible.builtin.include_tasks: handovers.yml
  when: __change_next.handovers is defined
