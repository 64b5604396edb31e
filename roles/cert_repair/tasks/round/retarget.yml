---
- name: Point the kubeconfigs at their servers, with proof
  kubetrust.pki.kubeconfig_loopback:
    kubeconfigs: "{{ __cert_repair_round.retargets[inventory_hostname] }}"
  when:
    - inventory_hostname in __cert_repair_round.retargets
    - __cert_repair_taken.outputs is defined # they have been backed up
  failed_when: false
  register: __cert_repair_retargeted
