---
- name: Take the steps
  kubetrust.pki._pki_host:
    backup: "{{ __cert_repair_round.common.backup }}"
    host: "{{ inventory_hostname }}"
    steps: "{{ __cert_repair_round.steps[inventory_hostname] | string }}" # or ansible-core 2.16 parses the JSON
  when: inventory_hostname in __cert_repair_round.steps
  failed_when: false
  register: __cert_repair_taken
