---
# No task fails until all is settled, so that a play which stops at the first error still restores a host.
- name: Run the change
  any_errors_fatal: false
  module_defaults:
    kubetrust.pki._change_step:
      settings: "{{ __change_settings }}"
    kubetrust.pki._change_first_look:
      membership: "{{ __change_membership }}"
      options:
        layout: "{{ cert_preflight_layout | default('auto') }}"
        search_paths: "{{ cert_preflight_search_paths | default([]) }}"
        service_cidr: "{{ cert_preflight_service_cidr | default(omit) }}"
        cluster_domain: "{{ cert_preflight_cluster_domain | default(omit) }}"
  block:
    - name: Check the settings # noqa: run-once[task]
      kubetrust.pki._change_step:
        step: begin
      run_once: true
      register: __change_begun

    - name: Make delegated tasks reach the right host
      ansible.builtin.import_role:
        name: kubetrust.pki._pin_connections
      vars:
        __pin_connections_hosts: ["{{ ansible_play_batch }}", "{{ __change_membership.control_plane }}"]

    - name: Lock and read each host
      kubetrust.pki._change_first_look:
        call: "{{ __change_begun.call | string }}" # Without the filter, ansible-core 2.16 parses the JSON.
      failed_when: false
      register: __change_first_look

    - name: List the control-plane nodes outside this batch # noqa: run-once[task]
      kubetrust.pki._change_step:
        step: list_hosts_outside
      run_once: true
      register: __change_outside

    - name: Lock and read those nodes too # noqa: run-once[task] ignore-errors
      kubetrust.pki._change_first_look:
        call: "{{ __change_begun.call | string }}"
        options:
          layout: "{{ hostvars[__change_host].cert_preflight_layout | default(cert_preflight_layout) | default('auto') }}"
          search_paths: "{{ hostvars[__change_host].cert_preflight_search_paths | default(cert_preflight_search_paths) | default([]) }}"
          service_cidr: "{{ hostvars[__change_host].cert_preflight_service_cidr | default(cert_preflight_service_cidr) | default(omit) }}"
          cluster_domain: "{{ hostvars[__change_host].cert_preflight_cluster_domain | default(cert_preflight_cluster_domain) | default(omit) }}"
      loop: "{{ __change_outside.hosts }}"
      loop_control:
        loop_var: __change_host
      delegate_to: "{{ __change_host }}"
      run_once: true
      failed_when: false
      ignore_errors: true # A node that cannot be read is a finding.
      register: __change_outside_looks

    - name: Sort the hosts into clusters # noqa: run-once[task]
      kubetrust.pki._change_step:
        step: start
      run_once: true
      register: __change_callers

    - name: Call the hosts
      ansible.builtin.include_tasks: calls.yml
      when: inventory_hostname in __change_callers.hosts

    - name: Run your own tasks, ask the issuer or approve CSRs, where a step needs that
      ansible.builtin.include_tasks: handovers.yml
      when: __change_next.handovers is defined

    - name: Say how the run has ended # noqa: run-once[task]
      kubetrust.pki._change_step:
        step: conclude
      run_once: true
      register: __change_outcome
  always:
    # A later include may leave a host out, and must not take its old results for new.
    - name: Forget this batch # noqa: run-once[task]
      ansible.builtin.set_fact:
        __change_first_look: {}
      run_once: true
