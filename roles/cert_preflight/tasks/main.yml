---
# Under import_role, a `when` that skips the first host would otherwise skip every run_once task.
- name: Check the hosts that take part
  ansible.builtin.include_tasks: check.yml
