---
- name: Decide what comes next # noqa: run-once[task]
  kubetrust.pki._procedure:
    step: advance
  run_once: true
  register: __cert_repair_round

- name: Carry it out
  ansible.builtin.include_tasks: "round/{{ __cert_repair_tasks }}"
  loop: "{{ __cert_repair_round.tasks }}"
  loop_control:
    loop_var: __cert_repair_tasks
