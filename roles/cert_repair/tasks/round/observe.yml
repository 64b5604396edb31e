---
- name: Look again
  kubetrust.pki._pki_host:
    reads_tokens: "{{ __cert_repair_round.common.reads_tokens }}"
    abandoned: "{{ __cert_repair_round.observe[inventory_hostname].abandoned | default([]) }}"
    undo: "{{ __cert_repair_round.observe[inventory_hostname].undo | default('') }}"
  when: inventory_hostname in __cert_repair_round.observe
  failed_when: false
  register: __cert_repair_seen
