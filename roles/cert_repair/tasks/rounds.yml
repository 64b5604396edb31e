---
- name: Take the next rounds
  ansible.builtin.include_tasks: round.yml
  loop: "{{ range(__cert_repair_round.rounds) | list }}"
  loop_control:
    loop_var: __cert_repair_count

- name: Go on
  ansible.builtin.include_tasks: rounds.yml
  when: not __cert_repair_round.is_finished
