---
- name: Read the distribution and the interpreter
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", distribution, pkg_mgr, python]

- name: Look for the libraries
  ansible.builtin.command:
    argv: "{{ __host_requirements_import }}"
  register: __host_requirements_found
  changed_when: false
  failed_when: false
  check_mode: false

- name: Add them
  when: __host_requirements_found.rc != 0
  block:
    - name: Fetch the package lists
      ansible.builtin.apt:
        update_cache: true
      when: ansible_facts.pkg_mgr == 'apt'

    - name: Install the distribution's packages
      ansible.builtin.package:
        name: "{{ ansible_facts | kubetrust.pki._packages_for }}"

    - name: Check that the interpreter finds them
      ansible.builtin.command:
        argv: "{{ __host_requirements_import }}"
      changed_when: false
