---
- name: Approve the registered nodes' own requests
  hosts: localhost
  become: false
  gather_facts: false
  tasks:
    - name: Approve and wait
      kubetrust.pki.csr_approve_wait:
        kubeconfig: "{{ csr_approve_kubeconfig | mandatory('Set csr_approve_kubeconfig to the kubeconfig of the cluster.') }}"
        context: "{{ csr_approve_context | default(omit) }}"
        node_selector: "{{ csr_approve_node_selector | default('*') }}"
        reserved_addresses: "{{ csr_approve_reserved_addresses | default(omit) }}"
        serving_proof: "{{ csr_approve_serving_proof | default(omit) }}"
        wait_timeout: "{{ csr_approve_wait_timeout | default(120) }}"
