---
- name: Look for age
  ansible.builtin.raw: command -v age || test -x /usr/local/bin/age
  register: __host_requirements_age
  changed_when: false
  failed_when: false
  check_mode: false

# Only a backup and a restore need age, and Red Hat has it only in EPEL. So a host that cannot get it does not fail.
- name: Add age
  when: __host_requirements_age.rc != 0
  block:
    - name: Install the distribution's package
      ansible.builtin.package:
        name: age
        update_cache: "{{ true if ansible_facts.pkg_mgr == 'apt' else omit }}"
  rescue:
    - name: Say that this host can take part in no backup
      ansible.builtin.debug:
        msg: >-
          The package age could not be installed, and a control-plane node needs it for a backup or a restore.
          On Red Hat, enable EPEL and run this again. Or put the programs age and age-keygen in /usr/local/bin.
