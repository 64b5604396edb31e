---
argument_specs:
  main:
    short_description: Repair what the preflight finds
    description:
      - Include it on the hosts to repair, with C(become), in a play with the linear strategy. Check mode prints the plan.
      - It takes only the actions named, only where the preflight finds that fault, and one master at a time.
        It backs up first and verifies after. On failure it restores that host and stops.
      - It sets C(cert_repair_restart_needed) to the components of this host that still have to be restarted.
    author: kubetrust.pki maintainers
    options:
      cert_repair_actions:
        description:
          - V(kubeconfigs) mends wrong servers, dangling users, and a certificate embedded beside the rotating one.
          - V(apiserver_sans) reissues the API certificate with the names that it lacks.
          - V(renew) reissues expired and expiring certificates, but never a CA.
          - V(service_account_keys) makes every master trust every master's public key.
        type: list
        elements: str
        choices: [kubeconfigs, apiserver_sans, renew, service_account_keys]
        default: []
      cert_repair_endpoint:
        description: See O(kubetrust.pki.cert_preflight#role:main:cert_preflight_endpoint).
        type: str
        default: ""
      cert_repair_control_plane:
        description: See O(kubetrust.pki.cert_preflight#role:main:cert_preflight_control_plane).
        type: list
        elements: str
        default: []
      cert_repair_extra_names:
        description: See O(kubetrust.pki.cert_preflight#role:main:cert_preflight_extra_names).
        type: list
        elements: str
        default: []
      cert_repair_restart_tasks:
        description:
          - The absolute path of your task file that restarts the component named in C(cert_repair_component), which is
            V(etcd), V(kube-apiserver), V(kube-controller-manager), V(kube-scheduler) or V(kubelet).
          - It must not return while the old process runs. Without it, nothing is restarted.
        type: str
        default: ""
      cert_repair_warn_days:
        description: V(renew) takes certificates that expire within this many days.
        type: float
        default: 30
      cert_repair_wait_timeout:
        description: Seconds for a host to come right before it is restored. An API server can take 60 to load a new certificate.
        type: float
        default: 120
