---
argument_specs:
  main:
    short_description: Approve a batch of nodes' CSRs and wait until each is truly Ready
    version_added: 1.0.0
    description:
      - Include it on the nodes, after their kubelets are started, in a play with the linear strategy.
      - It calls M(kubetrust.pki.csr_approve_wait) once for the batch, and sets C(csr_approve_result) to the result.
        Each host passes or fails on its own node.
      - Variables that are not marked as per host are taken from the batch's first host.
    author: kubetrust.pki maintainers
    options:
      csr_approve_kubeconfig:
        description: The kubeconfig on the delegate. Required, so that the role never acts on whichever cluster is current.
        type: raw
        required: true
      csr_approve_delegates:
        description:
          - Hosts to run on, which need C(cryptography) and PyYAML. The first usable one wins.
          - C(become) applies to them, but never to C(localhost).
            The exception is C(ansible_become) as an extra variable, a fact or a role parameter, which outranks the role's own setting.
        type: list
        elements: str
        default: [localhost]
      csr_approve_node_name:
        description: Per host, its node's name. By default the kubelet's C(--hostname-override), or the host name.
        type: str
      csr_approve_addresses:
        description:
          - Per host, the names, IPs and CIDRs that its serving certificate may hold.
          - By default the host's own names and addresses or, under a cloud provider, the Node's.
        type: list
        elements: str
      csr_approve_since:
        description:
          - Per host, a time after its old kubelet stopped, on its own clock. An empty string means none.
          - By default the running kubelet's start, or now if no kubelet runs or it has no certificate yet.
        type: raw
      csr_approve_kubelet_version:
        description: Per host, the version that its kubelet must report.
        type: raw
      csr_approve_restart_timeout:
        description: Per host, seconds to wait for the end of a kubelet whose program or kubeconfig is gone, or whose restart is queued.
        type: float
        default: 60
      csr_approve_reserved_addresses:
        description: See O(kubetrust.pki.csr_approve_wait#module:reserved_addresses).
        type: list
        elements: str
      csr_approve_wait_state:
        description: See O(kubetrust.pki.csr_approve_wait#module:wait_state).
        type: str
      csr_approve_serving_proof:
        description: See O(kubetrust.pki.csr_approve_wait#module:serving_proof).
        type: str
      csr_approve_rebootstrap:
        description: See O(kubetrust.pki.csr_approve_wait#module:rebootstrap).
        type: str
      csr_approve_bootstrap_users:
        description: See O(kubetrust.pki.csr_approve_wait#module:bootstrap_users).
        type: list
        elements: str
      csr_approve_bootstrap_groups:
        description: See O(kubetrust.pki.csr_approve_wait#module:bootstrap_groups).
        type: list
        elements: str
      csr_approve_wait_timeout:
        description: See O(kubetrust.pki.csr_approve_wait#module:wait_timeout).
        type: float
      csr_approve_request_timeout:
        description: See O(kubetrust.pki.csr_approve_wait#module:request_timeout).
        type: float
      csr_approve_progress_interval:
        description: See O(kubetrust.pki.csr_approve_wait#module:progress_interval).
        type: float
      csr_approve_context:
        description: See O(kubetrust.pki.csr_approve_wait#module:context).
        type: str
      csr_approve_host:
        description: See O(kubetrust.pki.csr_approve_wait#module:host).
        type: str
      csr_approve_api_key:
        description: See O(kubetrust.pki.csr_approve_wait#module:api_key).
        type: str
        no_log: true
      csr_approve_ca_cert:
        description: See O(kubetrust.pki.csr_approve_wait#module:ca_cert).
        type: str
      csr_approve_client_cert:
        description: See O(kubetrust.pki.csr_approve_wait#module:client_cert).
        type: str
      csr_approve_client_key:
        description: See O(kubetrust.pki.csr_approve_wait#module:client_key).
        type: str
      csr_approve_proxy:
        description: See O(kubetrust.pki.csr_approve_wait#module:proxy).
        type: str
        no_log: true
