---
- name: Forget the last certificate # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    kubetrust_certificate: ""

# Before ansible-core 2.19, a file that imports others cannot be named by a host's variable, but can by a loop's.
- name: Run the issuer's tasks
  ansible.builtin.include_tasks: "{{ __change_issuer_file }}"
  loop: ["{{ __change_next.issuer_tasks_file }}"]
  loop_control:
    loop_var: __change_issuer_file

- name: Keep the certificate
  ansible.builtin.set_fact:
    __change_signed: "{{ __change_signed | default({}) | combine({kubetrust_request.name: kubetrust_certificate}) }}"
