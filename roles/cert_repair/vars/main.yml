---
__cert_repair_masters: "{{ __cert_preflight_result.signers | list }}"
__cert_repair_halted_by: >-
  {{ __cert_repair_masters | map('extract', hostvars) | selectattr('__cert_repair_is_unfinished', 'defined')
     | selectattr('__cert_repair_is_unfinished') | map(attribute='inventory_hostname') | list }}
