---
# Restarts cert_repair_component on a kubeadm host. A static pod stops while its manifest is away.
- name: Restart the kubelet
  ansible.builtin.systemd_service:
    name: kubelet
    state: restarted
    no_block: true
  when: cert_repair_component == 'kubelet'

- name: Restart a static pod
  when: cert_repair_component != 'kubelet'
  vars:
    manifest: /etc/kubernetes/manifests/{{ cert_repair_component }}.yaml
    parked: /etc/kubernetes/{{ cert_repair_component }}.yaml.parked
    ports: {etcd: 2379, kube-apiserver: 6443, kube-controller-manager: 10257, kube-scheduler: 10259}
  block:
    - name: Move the manifest away
      ansible.builtin.command:
        argv: [mv, "{{ manifest }}", "{{ parked }}"]
        removes: "{{ manifest }}"

    - name: Wait for the pod to stop
      ansible.builtin.wait_for:
        port: "{{ ports[cert_repair_component] }}"
        state: stopped
        timeout: 90
  always:
    - name: Put the manifest back
      ansible.builtin.command:
        argv: [mv, "{{ parked }}", "{{ manifest }}"]
        removes: "{{ parked }}"
