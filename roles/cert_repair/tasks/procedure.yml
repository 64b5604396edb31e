---
# Runs a repair or a rotation. The controller decides each round, and no task fails until all is settled.
- name: Run the procedure
  any_errors_fatal: false
  vars:
    __kubetrust_is_role: true
  module_defaults:
    kubetrust.pki._procedure:
      settings: "{{ __cert_repair_settings }}"
    kubetrust.pki._pki_host:
      # ansible-core 2.16 reads these for every task, also before the first round.
      run: "{{ __cert_repair_round.common.run | default(omit) }}"
      wait_timeout: "{{ __cert_repair_round.common.wait_timeout | default(omit) }}"
      layout: "{{ cert_preflight_layout | default('auto') }}"
      service_cidr: "{{ cert_preflight_service_cidr | default(omit) }}"
      cluster_domain: "{{ cert_preflight_cluster_domain | default(omit) }}"
  block:
    - name: Begin # noqa: run-once[task]
      kubetrust.pki._procedure:
        step: begin
      run_once: true
      register: __cert_repair_round

    - name: Lock and read each host
      kubetrust.pki._pki_host:
        reads_tokens: "{{ __cert_repair_round.common.reads_tokens }}"
      vars:
        __kubetrust_membership: "{{ __cert_repair_membership }}"
      failed_when: false
      register: __cert_repair_first

    - name: Work through the rounds
      ansible.builtin.include_tasks: rounds.yml

    - name: Show the plan
      ansible.builtin.debug:
        msg: "{{ __cert_repair_own.plan }}"
      changed_when: true
      when:
        - ansible_check_mode
        - __cert_repair_own.plan | length > 0
  always:
    # A later include may leave a host out, and must not take its old results for new.
    - name: Forget this batch # noqa: run-once[task]
      ansible.builtin.set_fact:
        __cert_repair_first: {}
      run_once: true
