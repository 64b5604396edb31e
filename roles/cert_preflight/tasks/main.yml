---
# A host that cannot be read is a finding, so no reading task fails.
- name: Check this batch and the control plane
  vars:
    __kubetrust_is_role: true
  module_defaults:
    kubetrust.pki._host_audit:
      layout: "{{ cert_preflight_layout }}"
      live: "{{ cert_preflight_live }}"
      warn_days: "{{ cert_preflight_warn_days }}"
      service_cidr: "{{ cert_preflight_service_cidr | default(omit) }}"
      cluster_domain: "{{ cert_preflight_cluster_domain | default(omit) }}"
      request_timeout: "{{ cert_preflight_request_timeout }}"
    kubetrust.pki._preflight:
      settings: "{{ __cert_preflight_settings }}"
  block:
    - name: Read each host's certificates and kubeconfigs
      kubetrust.pki._host_audit:
        root: "{{ cert_preflight_root }}"
        kubeconfigs: "{{ cert_preflight_kubeconfigs }}"
        ca_cert: "{{ cert_preflight_ca_cert | default(omit) }}"
      failed_when: false
      register: __cert_preflight_info

    - name: List the masters outside this batch # noqa: run-once[task]
      kubetrust.pki._preflight:
        step: absent_masters
      run_once: true
      register: __cert_preflight_absent

    - name: Read those masters too # noqa: run-once[task]
      kubetrust.pki._host_audit:
        root: "{{ hostvars[__cert_preflight_master].cert_preflight_root | default('/') }}"
      loop: "{{ __cert_preflight_absent.hosts }}"
      loop_control:
        loop_var: __cert_preflight_master
      delegate_to: "{{ __cert_preflight_master }}"
      run_once: true
      failed_when: false
      register: __cert_preflight_others

    - name: Find the shared endpoint and each master's address # noqa: run-once[task]
      kubetrust.pki._preflight:
        step: survey
      run_once: true
      register: __cert_preflight_survey

    - name: Try each way to the API
      kubetrust.pki._host_audit:
        kubeconfigs: "{{ cert_preflight_kubeconfigs }}"
        ca_cert: "{{ cert_preflight_ca_cert | default(omit) }}"
        endpoint: "{{ __cert_preflight_survey.endpoint }}"
        masters: "{{ __cert_preflight_survey.masters }}"
      when: __cert_preflight_info.is_live | default(false)
      failed_when: false
      register: __cert_preflight_probes

    - name: Compare the hosts and report # noqa: run-once[task]
      kubetrust.pki._preflight:
        step: conclude
      run_once: true
      register: __cert_preflight_result

  always:
    # A later include may leave a host out, and must not take its old results for new.
    - name: Keep the findings and forget the rest # noqa: run-once[task]
      ansible.builtin.set_fact:
        cert_preflight_findings: "{{ __cert_preflight_result.findings | default([]) }}"
        __cert_preflight_info: {}
        __cert_preflight_probes: {}
      run_once: true

- name: Fail each host that has a fault, or whose control plane has
  ansible.builtin.fail:
    msg: "The preflight failed on {{ __cert_preflight_result.failures[inventory_hostname] }}. Causes and fixes are in the summary above."
  when:
    - inventory_hostname in __cert_preflight_result.failures
    - __cert_preflight_only_finds is not defined
