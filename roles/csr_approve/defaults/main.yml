---
csr_approve_delegates: [localhost]
csr_approve_restart_timeout: 60
