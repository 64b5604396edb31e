---
__csr_approve_delegates: "{{ csr_approve_delegates | kubetrust.pki._as_list }}"
__csr_approve_delegate: "{{ __csr_approve_delegates | kubetrust.pki._choose_delegate(__csr_approve_pings.results) }}"
