---
- name: Stop if a master's repair has failed
  ansible.builtin.fail:
    msg: "This host was left as it is, because the repair of {{ __cert_repair_halted_by | join(', ') }} failed."
  when: __cert_repair_halted_by | length > 0

# It stays set if the host fails or drops out, even where the caller rescues that.
- name: Take this host's turn
  ansible.builtin.set_fact:
    __cert_repair_is_unfinished: true

- name: Repair this host, or restore it
  block:
    - name: Back up and rewrite the files
      kubetrust.pki._pki_repair:
        stage: apply
      register: __cert_repair_applied

    - name: Restart what has to load them
      ansible.builtin.include_tasks: "{{ cert_repair_restart_tasks }}"
      loop: "{{ __cert_repair_applied.restart }}"
      loop_control:
        loop_var: cert_repair_component
      when: cert_repair_restart_tasks | length > 0

    - name: Verify the repair
      kubetrust.pki._pki_repair:
        stage: verify

  rescue:
    - name: Keep the cause
      ansible.builtin.set_fact:
        __cert_repair_cause: "{{ ansible_failed_result.msg | default('a restart task failed') }}"

    - name: Restore the files
      kubetrust.pki._pki_repair:
        stage: restore
      register: __cert_repair_restored

    - name: Restart on the restored files
      ansible.builtin.include_tasks: "{{ cert_repair_restart_tasks }}"
      loop: "{{ __cert_repair_restored.restart }}"
      loop_control:
        loop_var: cert_repair_component
      when: cert_repair_restart_tasks | length > 0

    - name: Stop
      ansible.builtin.fail:
        msg: "The repair of {{ inventory_hostname }} failed, and its files were restored. Cause: {{ __cert_repair_cause }}"

- name: End this host's turn
  ansible.builtin.set_fact:
    __cert_repair_is_unfinished: false
    cert_repair_restart_needed: "{{ [] if cert_repair_restart_tasks else __cert_repair_applied.restart }}"
