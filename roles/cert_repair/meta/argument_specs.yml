---
argument_specs:
  main:
    short_description: Repair what the preflight finds
    version_added: 1.0.0
    description:
      - Include it on the hosts to repair, with C(become), in a play with the linear strategy. Check mode prints the plan.
      - It takes only the actions named, only where the preflight finds that fault, and one control-plane node at a time unless the cluster is down.
        It refuses a step that would break a link, or restart what the cluster cannot spare. On failure it restores that host and stops.
      - Where no host has a CA's key, the variable C(kubetrust_issuer) says who signs its leaves. Its C(type) is V(directory), V(vault) or V(tasks).
      - The variable C(kubetrust_break_lock) names a killed run of another controller, whose locks are then taken over.
      - It sets C(cert_repair_restart_needed) to the components of this host that still have to be restarted,
        and C(cert_repair_findings) to what it could not do there.
    author: kubetrust.pki maintainers
    options:
      cert_repair_actions:
        description:
          - V(missing_files) brings back certificates, keys and kubeconfigs that are missing, empty or cut.
          - V(kubeconfigs) fixes wrong servers, dangling users, and a kubelet's kubeconfig that bypasses its rotating certificate.
          - V(apiserver_sans) reissues the API certificate with the names that it lacks.
          - V(etcd_sans) reissues etcd's certificates for a member's present addresses, and corrects its peer URL.
          - V(renew) reissues certificates that have expired, expire soon or start in the future, but never a CA.
            It also reissues the control plane's that are against C(kubetrust_key_type) or C(kubetrust_leaf_days).
          - V(service_account_keys) makes every control-plane node trust every control-plane node's public key.
          - V(kubelets) replaces a kubelet's expired, missing or untrusted certificates, and waits until its node works.
          - V(encryption_keys) puts an encryption key that etcd needs back into the API servers' files.
          - V(restarts) restarts what still holds a file's older content.
          - V(cluster_objects) fixes the cluster's own copies of CAs, the endpoint and names.
          - V(endpoint) moves the cluster to O(cert_repair_endpoint).
          - V(extend_cas) gives each CA that has expired ten more years, with the same key. Give it together with V(all).
          - V(adopt) gives the workers in O(cert_repair_adopt) the cluster's CA and new kubelet certificates.
          - V(copies) refreshes copies of the cluster's CAs and certificates in other files and in objects, and restarts what reads them.
          - V(stale_pods) restarts the workloads whose pods may have started with a former CA, as after a restore of etcd.
          - V(bindings) makes kubeadm's ClusterRoleBindings for C(admin.conf) and for the API server's calls to kubelets again.
          - V(permissions) closes the components' private keys to all but their owners.
          - V(prune_backups) removes all but the last O(cert_repair_keep_backups) of each host's backups.
          - V(serving_certificates) has the cluster sign the serving certificates of kubelets that sign their own.
          - V(address) moves a node to the address that its host now has.
          - V(all) is every action above V(endpoint). With restarts on, a host then fails on any error that remains.
        type: list
        elements: str
        default: []
      cert_repair_adopt:
        description: The workers for V(adopt), by their inventory names. Each gets a certificate for the node that it claims to be.
        type: list
        elements: str
        default: []
        version_added: 1.3.0
      cert_repair_rename:
        description: Hosts whose kubelet V(kubelets) may give a certificate for a new node name. Without this, a renamed host is left as it is.
        type: list
        elements: str
        default: []
        version_added: 2.0.0
      cert_repair_reissue:
        description:
          - The objects, and the files on workers, whose client certificates V(renew) and V(copies) may sign again.
          - See O(kubetrust.pki.cert_rotate#role:main:cert_rotate_reissue), whose value is also the default.
        type: list
        elements: str
        version_added: 2.0.0
      cert_repair_serial:
        description:
          - The waves in which working workers are restarted, as counts or percentages like a play's C(serial). The last size repeats.
          - A wave that fails stops the next. Workers that are down already go together.
        type: raw
        default: [1, 25%]
        version_added: 1.3.0
      cert_repair_keep_backups:
        description: How many backups V(prune_backups) leaves on each host.
        type: int
        default: 3
        version_added: 1.3.0
      cert_repair_forget_encryption_keys:
        description:
          - Lets V(prune_backups) also delete former encryption keys. Snapshots of etcd from their time can then no longer be read.
          - It never deletes a key that etcd, an API server's file or an unfinished rotation needs.
        type: bool
        default: false
        version_added: 2.0.0
      cert_repair_undo:
        description: A backup's name, or V(last), to put back in place of any action. It is refused if that would break a link.
        type: str
        default: ""
        version_added: 1.1.0
      cert_repair_restart:
        description: Whether to restart components. By default V(false), and V(true) in the playbook C(kubetrust.pki.repair).
        type: bool
        version_added: 1.1.0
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
          - The path of your task file that restarts the component named in C(cert_repair_component), which is
            V(etcd), V(etcd-events), V(kube-apiserver), V(kube-controller-manager), V(kube-scheduler), V(kubelet),
            or a static pod that mounts a changed kubeconfig, such as V(kube-vip).
          - It must not return while the old process runs. It wins over O(cert_repair_restart).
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
