---
- name: Keep the cause
  ansible.builtin.set_fact:
    __cert_repair_rescued:
      round: "{{ __cert_repair_round.common.run }} {{ __cert_repair_round.number }}"
      msg: "{{ ansible_failed_result.msg | default('It gave no message.') }}"
