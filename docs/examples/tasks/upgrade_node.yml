---
- name: Install the new kubeadm
  ansible.builtin.file:
    src: "{{ new_programs }}/kubeadm"
    dest: /usr/local/bin/kubeadm
    state: link
    force: true

- name: Upgrade this node's configuration and static pods
  ansible.builtin.command:
    argv: "{{ ['kubeadm', 'upgrade'] + (first if inventory_hostname == groups['control_plane'][0] else ['node']) + options }}"
  vars:
    first: [apply, "v{{ kubernetes_version }}", --yes]
    options:
      - --patches={{ kubeadm_patches | default('') }}
      - --ignore-preflight-errors={{ kubeadm_node.ignorePreflightErrors | default([]) | join(',') }}
  changed_when: true
