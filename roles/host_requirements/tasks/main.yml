---
- name: Look for Python
  ansible.builtin.raw: command -v {{ ansible_python_interpreter | default('auto') | regex_replace('^auto.*', 'python3') | quote }}
  register: __host_requirements_python
  changed_when: false
  failed_when: false
  check_mode: false

- name: Install Python
  ansible.builtin.raw: >-
    if command -v apt-get; then apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes python3;
    elif command -v zypper; then zypper --non-interactive install python3;
    else dnf install --assumeyes python3; fi
  when: __host_requirements_python.rc != 0
  changed_when: true

- name: Install the libraries
  ansible.builtin.include_tasks: libraries.yml
  when: __host_requirements_python.rc == 0 or not ansible_check_mode

- name: Install age
  ansible.builtin.include_tasks: age.yml
  when: __host_requirements_python.rc == 0 or not ansible_check_mode
