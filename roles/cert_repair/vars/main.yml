---
__cert_repair_own: "{{ __cert_repair_round.hosts[inventory_hostname] }}"
