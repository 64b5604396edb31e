---
- name: Take the steps, on masters outside this batch # noqa: run-once[task]
  kubetrust.pki._pki_host:
    backup: "{{ __cert_repair_round.common.backup }}"
    host: "{{ __cert_repair_master }}"
    steps: "{{ __cert_repair_round.steps[__cert_repair_master] | string }}" # or ansible-core 2.16 parses the JSON
  loop: "{{ __cert_repair_round.outside.steps }}"
  loop_control:
    loop_var: __cert_repair_master
  delegate_to: "{{ __cert_repair_master }}"
  run_once: true
  failed_when: false
  register: __cert_repair_taken_outside
