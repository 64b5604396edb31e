---
__csr_approve_nodes: >-
  {{ ansible_play_batch | map('extract', hostvars) | selectattr('__csr_approve_host.node', 'defined')
     | map(attribute='__csr_approve_host.node') | list }}
__csr_approve_delegates: "{{ csr_approve_delegates | kubetrust.pki._as_list }}"
__csr_approve_delegate: "{{ __csr_approve_delegates | kubetrust.pki._choose_delegate(__csr_approve_pings.results) }}"
__csr_approve_failure: "{{ csr_approve_result | kubetrust.pki._failure_of(__csr_approve_host, check_mode=ansible_check_mode) }}"
