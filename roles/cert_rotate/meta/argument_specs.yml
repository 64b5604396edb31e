---
argument_specs:
  main:
    short_description: Replace a cluster's CAs, service-account key and encryption key with no downtime
    version_added: 1.1.0
    description:
      - Include it on every host of a kubeadm or kubespray cluster, with C(become), in a play with the linear strategy and no C(serial).
        Check mode prints the plan.
      - Its state is on the hosts, so it can be killed and run again, from any controller.
        On another controller, the variable C(kubetrust_break_lock) names the killed run, whose locks are then taken over.
      - It sets C(cert_rotate_status). For each authority that has C(phase), C(is_complete), the C(old) and C(new) fingerprints,
        and C(blockers), which lists what still needs the old one. C(cert_rotate_findings) has this host's causes of a failure.
    author: kubetrust.pki maintainers
    options:
      cert_rotate_id:
        description: Names this rotation. The same name resumes it, and does nothing once it is finished.
        type: str
        required: true
      cert_rotate_authorities:
        description:
          - What to replace, of V(cluster), V(front_proxy), V(etcd), V(service_account) and V(encryption).
          - V(encryption) is the key of the Secrets in etcd. Where there is none, it turns encryption at rest on.
          - With the variable C(kubetrust_issuer), a parent signs each new CA. Its C(type) is V(directory), V(vault) or V(tasks).
        type: list
        elements: str
        required: true
      cert_rotate_until:
        description:
          - V(trust) adds the new authorities to every verifier. V(switch) also signs with them, and reissues every leaf.
          - V(retire) also takes the old ones out, and cannot be undone.
          - V(rollback) returns to the old ones, from any point before V(retire).
        type: str
        choices: [trust, switch, retire, rollback]
        default: switch
      cert_rotate_keep_key:
        description: Only extend the CAs' life. That reissues no leaf, has one phase, C(extend), and leaves the service-account key alone.
        type: bool
        default: false
      cert_rotate_days:
        description: The new CAs' life.
        type: int
        default: 3650
      cert_rotate_restart_pods:
        description:
          - Lets V(retire) evict pods that still hold an old token or only the old CA, one at a time and within their disruption budgets.
          - A pod with no controller, a Job's pod, and one with an C(emptyDir) are never evicted.
        type: bool
        default: false
      cert_rotate_update_copies:
        description:
          - Carries copies of the CAs and their certificates through each phase, in files, Secrets, ConfigMaps and C(caBundle) fields.
            Each is backed up, and what reads it is restarted. Token Secrets are made anew just before V(retire).
          - An object that a controller, Helm or a GitOps tool manages is never changed. Without this, each copy blocks V(retire).
        type: bool
        default: false
        version_added: 1.3.0
      cert_rotate_reissue:
        description:
          - The objects, and the files on workers, whose client certificates the rotation may sign again. Any other blocks V(retire).
            The plan shows whom each certificate names, and prints this list.
          - An entry is C(Kind/namespace/name), C(HOST:PATH), or a path alone for that file on every worker.
            A copy also needs O(cert_rotate_update_copies).
          - A node's own certificates need no entry. A serving certificate needs one only if it has a name of the control plane,
            of another node, or of another namespace's Service.
        type: list
        elements: str
        default: []
        version_added: 2.0.0
      cert_rotate_ignore:
        description: Blockers that you accept losing, by their subjects. A subject is a path, C(Kind/namespace/name) or C(Kind/name).
        type: list
        elements: str
        default: []
        version_added: 1.3.0
      cert_rotate_jwks_published:
        description:
          - Says that the new service-account key has been published.
          - Where C(--service-account-issuer) is not the API server itself, the rotation stops after V(trust) until this is set.
        type: bool
        default: false
        version_added: 1.3.0
      cert_rotate_encryption_provider:
        description: Of the new encryption key, V(secretbox), V(aescbc) or V(aesgcm). By default the present one, or else V(secretbox).
        type: str
        default: ""
        version_added: 1.3.0
      cert_rotate_serial:
        description: See O(kubetrust.pki.cert_repair#role:main:cert_repair_serial). Each phase begins with the first wave.
        type: raw
        default: [1, 25%]
        version_added: 1.3.0
      cert_rotate_absent:
        description:
          - Workers to leave behind if they are down or not in the play. They hold no phase up.
          - Give a worker's inventory name, and its Node's name too if that differs.
        type: list
        elements: str
        default: []
        version_added: 1.3.0
      cert_rotate_endpoint:
        description: See O(kubetrust.pki.cert_preflight#role:main:cert_preflight_endpoint).
        type: str
        default: ""
      cert_rotate_control_plane:
        description: See O(kubetrust.pki.cert_preflight#role:main:cert_preflight_control_plane).
        type: list
        elements: str
        default: []
      cert_rotate_restart_tasks:
        description: See O(kubetrust.pki.cert_repair#role:main:cert_repair_restart_tasks). Without it, the role restarts components itself.
        type: str
        default: ""
      cert_rotate_wait_timeout:
        description: See O(kubetrust.pki.cert_repair#role:main:cert_repair_wait_timeout).
        type: float
        default: 120
