---
# A start for your own cert_repair_restart_tasks. cert_repair_restart does the same with no file.
- name: Restart the kubelet
  ansible.builtin.systemd_service:
    name: kubelet
    state: restarted
    no_block: true
  when: cert_repair_component == 'kubelet'

# A kubelet that has not reached the API ignores a moved manifest, but always replaces a process that has ended.
- name: Restart a static pod
  when: cert_repair_component != 'kubelet'
  block:
    - name: Find its process
      ansible.builtin.command:
        argv: [pgrep, --full, "^(/[^ ]*/)?{{ cert_repair_component | regex_escape }} "]
      register: old_process
      changed_when: false
      failed_when: old_process.rc > 1

    - name: Ask it to stop, and end it after ten seconds
      ansible.builtin.command:
        argv: [sh, -c, 'kill "$0"; timeout 10 tail --pid="$0" -s 0.2 -f /dev/null || kill -KILL "$0"', "{{ item }}"]
      loop: "{{ old_process.stdout_lines }}"
      changed_when: true
