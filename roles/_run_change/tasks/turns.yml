---
# Ansible has no while loop. This file takes some turns, and then includes itself if more are needed.
- name: Go on calling the hosts
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ range(__change_next.turns | default(0)) | list }}"
  loop_control:
    loop_var: __change_turn_number

- name: Take more turns if calls are left
  ansible.builtin.include_tasks: turns.yml
  when: __change_next.turns is defined
