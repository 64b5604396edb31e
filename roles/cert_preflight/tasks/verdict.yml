---
- name: Publish the findings # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      kubetrust_preflight_findings: "{{ __cert_preflight_result.findings_by_host }}"
  run_once: true
  when: __cert_preflight_only_finds is not defined

- name: Give the verdict # noqa: run-once[task]
  kubetrust.pki._preflight:
    step: print_summary
  run_once: true
