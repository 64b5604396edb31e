---
- name: Say what is wrong
  ansible.builtin.import_tasks: verdict.yml

- name: Fail each host that has a fault, or whose control plane has
  ansible.builtin.fail:
    msg: "The preflight failed on {{ __cert_preflight_result.failures[inventory_hostname] }}. Causes and fixes are in the summary above."
  when: inventory_hostname in __cert_preflight_result.failures
