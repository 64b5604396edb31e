---
# Checks any batch of hosts, and reaches the control-plane nodes outside it by delegation.
- name: Check this batch and the control plane
  block:
    - name: Make delegated tasks reach the right host
      ansible.builtin.import_role:
        name: kubetrust.pki._pin_connections
      vars:
        __pin_connections_hosts: ["{{ ansible_play_batch }}", "{{ cert_preflight_control_plane }}"]

    - name: List the control-plane nodes to read ahead of a large batch # noqa: run-once[task]
      kubetrust.pki._preflight:
        step: control_plane_ahead
        membership: "{{ __cert_preflight_membership }}"
        is_live: "{{ cert_preflight_live | bool and cert_preflight_root == '/' }}"
      run_once: true
      register: __cert_preflight_ahead

    - name: Read those nodes # noqa: run-once[task]
      kubetrust.pki._read_host:
        root: "{{ hostvars[__cert_preflight_node].cert_preflight_root | default('/') }}"
      loop: "{{ __cert_preflight_ahead.hosts }}"
      loop_control:
        loop_var: __cert_preflight_node
      delegate_to: "{{ __cert_preflight_node }}"
      run_once: true
      failed_when: false
      register: __cert_preflight_early

    - name: Find the ways to the API that they show # noqa: run-once[task]
      kubetrust.pki._preflight:
        step: expect_route
      run_once: true
      register: __cert_preflight_expected

    - name: Read the batch
      ansible.builtin.import_tasks: read.yml

    - name: List the control-plane nodes outside this batch # noqa: run-once[task]
      kubetrust.pki._preflight:
        step: control_plane_outside
      run_once: true
      register: __cert_preflight_absent

    - name: Read those nodes too # noqa: run-once[task]
      kubetrust.pki._read_host:
        root: "{{ hostvars[__cert_preflight_node].cert_preflight_root | default('/') }}"
      loop: "{{ __cert_preflight_absent.hosts }}"
      loop_control:
        loop_var: __cert_preflight_node
      delegate_to: "{{ __cert_preflight_node }}"
      run_once: true
      failed_when: false
      register: __cert_preflight_others

    - name: Try the batch's connections
      ansible.builtin.import_tasks: try.yml

    - name: Do the same on the control-plane nodes outside this batch # noqa: run-once[task]
      kubetrust.pki._try_connections:
        handshakes: "{{ __cert_preflight_survey.handshakes[__cert_preflight_node] | default(omit) }}"
        objects: "{{ __cert_preflight_survey.objects[__cert_preflight_node] | default(omit) }}"
        request_timeout: "{{ cert_preflight_request_timeout }}"
      loop: "{{ __cert_preflight_survey.asked_outside }}"
      loop_control:
        loop_var: __cert_preflight_node
      delegate_to: "{{ __cert_preflight_node }}"
      run_once: true
      failed_when: false
      register: __cert_preflight_tried_outside

    - name: Compare the hosts # noqa: run-once[task]
      kubetrust.pki._preflight:
        step: conclude
      run_once: true
      register: __cert_preflight_result

  always:
    - name: Keep the findings
      ansible.builtin.import_tasks: keep.yml

# Before ansible-core 2.19, a file that imports others cannot be named by a host's variable, but can by a loop's.
- name: Finish # noqa: run-once[task]
  ansible.builtin.include_tasks: "{{ __cert_preflight_last_file }}.yml"
  loop: ["{{ __cert_preflight_ending }}"]
  loop_control:
    loop_var: __cert_preflight_last_file
  run_once: "{{ __cert_preflight_ending == 'verdict' }}" # Only a failure has work for each host.
