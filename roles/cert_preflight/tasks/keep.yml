---
# A later include may leave a host out, and must not take its old results for new.
- name: Keep the findings and forget the rest # noqa: run-once[task]
  ansible.builtin.set_fact:
    cert_preflight_findings: "{{ __cert_preflight_result.findings | default([]) }}"
    __cert_preflight_info: {}
    __cert_preflight_early: {}
    __cert_preflight_others: {}
    __cert_preflight_tried: {}
    __cert_preflight_tried_outside: {}
  run_once: true
