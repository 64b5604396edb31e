---
- name: Undo a repair that was killed while writing
  kubetrust.pki._pki_repair:
    stage: recover
    actions: "{{ cert_repair_actions }}"

- name: Find the faults
  ansible.builtin.include_role:
    name: kubetrust.pki.cert_preflight
  vars:
    cert_preflight_endpoint: "{{ cert_repair_endpoint }}"
    cert_preflight_control_plane: "{{ cert_repair_control_plane }}"
    cert_preflight_extra_names: "{{ cert_repair_extra_names }}"
    cert_preflight_warn_days: "{{ cert_repair_warn_days }}"
    __cert_preflight_only_finds: true

- name: Repair this batch
  module_defaults:
    kubetrust.pki._pki_repair:
      actions: "{{ cert_repair_actions }}"
      findings: "{{ cert_preflight_findings | selectattr('host', 'eq', inventory_hostname) | list }}"
      signers: "{{ __cert_preflight_result.signers }}"
      endpoint: "{{ __cert_preflight_survey.endpoint }}"
      extra_names: "{{ cert_repair_extra_names }}"
      warn_days: "{{ cert_repair_warn_days }}"
      wait_timeout: "{{ cert_repair_wait_timeout }}"
      restarted: "{{ cert_repair_restart_tasks | length > 0 }}"
  block:
    - name: Plan each host's repair
      kubetrust.pki._pki_repair:
        stage: plan
      register: __cert_repair_plan

    - name: Show the plan
      ansible.builtin.debug:
        msg: "{{ __cert_repair_plan.steps }}"
      changed_when: ansible_check_mode
      when: __cert_repair_plan.steps | length > 0

    # The linear strategy runs includes one after another, in the order that hosts report them. So each reports all turns.
    - name: Repair the masters, one at a time
      ansible.builtin.include_tasks: turn.yml
      loop: "{{ __cert_repair_masters }}"
      loop_control:
        loop_var: __cert_repair_turn
      when:
        - inventory_hostname in __cert_repair_masters
        - __cert_repair_plan.steps | length > 0
        - not ansible_check_mode

    - name: Repair the other hosts
      ansible.builtin.include_tasks: host.yml
      when:
        - inventory_hostname not in __cert_repair_masters
        - __cert_repair_plan.steps | length > 0
        - not ansible_check_mode

- name: List what is still to be restarted
  ansible.builtin.debug:
    msg: "Restart these for the repair to take effect, one master at a time: {{ cert_repair_restart_needed | join(', ') }}"
  when: cert_repair_restart_needed | length > 0

- name: Fail each host whose repair is its operator's to make
  ansible.builtin.fail:
    msg: "{{ __cert_repair_plan.by_hand }}"
  when: __cert_repair_plan.by_hand | length > 0
