---
requires_ansible: ">=2.16.0"
action_groups:
  api:
    - csr_approve_wait
    - _api_ping
