---
- name: Bring the nodes back
  block:
    - name: Approve the CSRs and wait until the nodes work
      ansible.builtin.include_role:
        name: kubetrust.pki.csr_approve
      vars:
        csr_approve_kubeconfig: "{{ __cert_repair_round.approvals[inventory_hostname].kubeconfig }}"
        csr_approve_delegates: "{{ __cert_repair_round.approvals[inventory_hostname].delegates }}"
        csr_approve_wait_timeout: "{{ __cert_repair_round.common.wait_timeout }}"
      when: inventory_hostname in __cert_repair_round.approvals
  rescue:
    - name: Keep the cause
      ansible.builtin.import_tasks: rescue.yml
