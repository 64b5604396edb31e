---
# Checks a small inventory whose hosts are all in the batch. It leaves out the tasks of batch.yml that would have
# nothing to do, since Ansible prints three lines for each.
- name: Read the hosts
  ansible.builtin.import_tasks: read.yml

- name: Try the hosts' connections
  ansible.builtin.import_tasks: try.yml

- name: Compare the hosts # noqa: run-once[task]
  kubetrust.pki._preflight:
    step: conclude
  run_once: true
  register: __cert_preflight_result

- name: Keep the findings
  ansible.builtin.import_tasks: keep.yml

# A `when` on import_playbook can keep a control-plane node out. Only batch.yml can read that node.
# The loop is there for the same reason as the one that ends batch.yml.
- name: Finish
  ansible.builtin.include_tasks: "{{ __cert_preflight_next_file }}.yml"
  loop: ["{{ 'batch' if __cert_preflight_result.lacks_control_plane is defined else __cert_preflight_ending }}"]
  loop_control:
    loop_var: __cert_preflight_next_file
