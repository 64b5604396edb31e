---
argument_specs:
  main:
    short_description: Write one encrypted archive of etcd and of the control plane's keys
    version_added: 2.0.0
    description:
      - Include it on the hosts of kubeadm or kubespray clusters, with C(become), in a play with the linear strategy and no C(serial).
        Check mode prints the plan.
      - A control-plane node encrypts the archive with C(age), so the controller never sees a key. Nothing is restarted.
      - It sets C(cert_backup_file), the path of the archive of this host's cluster, and C(cert_backup_findings).
    author: kubetrust.pki maintainers
    options:
      cert_backup_dir:
        description: The folder on the controller that gets the archives. It is made if it does not exist.
        type: str
        required: true
      cert_backup_recipients:
        description: The public keys of age, or of SSH, whose identities can open the archives.
        type: list
        elements: str
        required: true
      cert_backup_keep:
        description: How many of each cluster's archives stay in the folder, or V(all). The oldest are deleted after a whole backup.
        type: raw
        default: all
      cert_backup_control_plane:
        description: The inventory's control-plane nodes and etcd hosts. By default they are found as by the preflight.
        type: list
        elements: str
        default: []
