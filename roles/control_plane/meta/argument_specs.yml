---
argument_specs:
  main:
    short_description: Remove and add control-plane nodes
    version_added: 2.0.0
    description:
      - Include it on the hosts of a kubeadm or kubespray cluster, with C(become), in a play with the linear strategy and no C(serial).
        Check mode prints the plan.
      - It removes first, and then adds, one node at a time. It can be killed and run again, and a second run changes nothing.
      - It sets C(control_plane_findings), which has this host's causes of a failure.
    author: kubetrust.pki maintainers
    options:
      control_plane_remove:
        description:
          - The names of the Nodes to remove. A dead node need not be in the inventory, and one that is alive must be in the play.
          - A node whose host is also in O(control_plane_add) is removed only if it does not work.
        type: list
        elements: str
        default: []
      control_plane_add:
        description: The hosts of the play to add. Each needs kubeadm, a kubelet and a container runtime.
        type: list
        elements: str
        default: []
      control_plane_join:
        description: If false, the hosts only get the shared files, for your own C(kubeadm join). On kubespray that is always so.
        type: bool
        default: true
      control_plane_join_config:
        description:
          - The path of a JoinConfiguration on each host that is added, for the node's own settings.
          - The role adds the discovery and C(controlPlane), and does not change the file.
        type: str
        default: ""
      control_plane_endpoint:
        description: The URL of the load balancer. By default it is taken from the cluster.
        type: str
        default: ""
      control_plane_hosts:
        description: The inventory's control-plane nodes and etcd hosts. By default they are found as by the preflight.
        type: list
        elements: str
        default: []
      control_plane_wait_timeout:
        description: The seconds to wait for each pod of a drain, and for a new node to be Ready. C(kubeadm join) itself may take 15 minutes.
        type: float
        default: 120
