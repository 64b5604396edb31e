---
- name: Look again, on masters outside this batch # noqa: run-once[task]
  kubetrust.pki._pki_host:
    reads_tokens: "{{ __cert_repair_round.common.reads_tokens }}"
    abandoned: "{{ __cert_repair_round.observe[__cert_repair_master].abandoned | default([]) }}"
    undo: "{{ __cert_repair_round.observe[__cert_repair_master].undo | default('') }}"
  loop: "{{ __cert_repair_round.outside.observe }}"
  loop_control:
    loop_var: __cert_repair_master
  delegate_to: "{{ __cert_repair_master }}"
  run_once: true
  failed_when: false
  register: __cert_repair_seen_outside
