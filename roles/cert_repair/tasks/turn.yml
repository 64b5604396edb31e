---
- name: Repair the master whose turn it is
  ansible.builtin.include_tasks: host.yml
  when: inventory_hostname == __cert_repair_turn
