---
argument_specs:
  main:
    short_description: Bring a control plane back from an archive of cert_backup
    version_added: 2.0.0
    description:
      - Include it on all hosts of one kubeadm or kubespray cluster, with C(become), in a play with the linear strategy and no C(serial).
        Check mode verifies the archive, and prints the plan.
      - It puts back missing files, and then repairs the cluster as C(cert_repair) does. Authorities that are newer than the archive stay.
      - It can be killed and run again. It sets C(cert_restore_findings), which has this host's causes of a failure.
    author: kubetrust.pki maintainers
    options:
      cert_restore_file:
        description: The path of the archive, on the controller.
        type: str
        required: true
      cert_restore_identity:
        description: The path of an age identity file that opens the archive, on the controller. It is sent to no host.
        type: str
        required: true
      cert_restore_etcd:
        description:
          - Whether to replace etcd's data with the archive's snapshot too. The API stops meanwhile, and the old data is moved aside.
          - The restore then also updates stale copies of the authorities, and restarts the pods that hold a former CA.
        type: bool
        default: false
      cert_restore_reissue:
        description: The objects and workers' files whose client certificates may be signed again, as in C(cert_repair_reissue).
        type: list
        elements: str
        default: []
      cert_restore_endpoint:
        description: The URL of the load balancer. By default it is taken from the cluster.
        type: str
        default: ""
      cert_restore_control_plane:
        description: The inventory's control-plane nodes and etcd hosts. By default they are found as by the preflight.
        type: list
        elements: str
        default: []
      cert_restore_wait_timeout:
        description: The seconds to wait for a component to work, for each Node to be Ready, and for a rollout to make progress.
        type: float
        default: 120
