---
- name: Take the steps
  kubetrust.pki._pki_host:
    backup: "{{ __cert_repair_round.common.backup }}"
    host: "{{ inventory_hostname }}"
    steps: "{{ __cert_repair_round.steps[inventory_hostname] }}"
  when: inventory_hostname in __cert_repair_round.steps
  failed_when: false
  register: __cert_repair_taken
