---
# Under import_role, a `when` that skips the first host would otherwise skip every run_once task.
- name: Approve for the hosts that take part
  ansible.builtin.include_tasks: approve.yml
