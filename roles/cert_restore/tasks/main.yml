---
# Under import_role, a `when` that skips the first host would otherwise skip every run_once task.
- name: Restore the cluster, with the hosts that take part
  ansible.builtin.include_tasks: restore.yml
