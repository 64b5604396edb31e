---
argument_specs:
  main:
    short_description: Check the whole cluster's trust and say what to fix
    version_added: 1.0.0
    description:
      - Include it on any hosts, before or after they join, in a play with the linear strategy. It changes no host.
      - It reads every control-plane host, under C(serial) and C(--limit) too. One that it cannot read is an error.
      - Hosts with different values of the host variable C(kubetrust_cluster) are judged apart.
      - It prints a summary, and sets C(cert_preflight_findings) to the findings of the batch and the control plane, each with C(host).
    author: kubetrust.pki maintainers
    options:
      cert_preflight_endpoint:
        description: The shared API URL. By default, the one in the control-plane nodes' admin kubeconfigs.
        type: str
        default: ""
      cert_preflight_control_plane:
        description:
          - The inventory hosts that are control-plane nodes, or run etcd.
          - By default the group C(etcd), and the first of these groups that has hosts. C(control_plane), C(controlplane), C(kube_control_plane),
            C(kube-master), C(masters), C(master), C(k3s_servers), C(rke2_servers), C(server).
        type: list
        elements: str
        default: []
      cert_preflight_extra_names:
        description: Further names and IPs that every control-plane node's certificate must cover.
        type: list
        elements: str
        default: []
      cert_preflight_layout:
        description: See O(kubetrust.pki.cluster_pki_info#module:layout).
        type: str
        default: auto
      cert_preflight_root:
        description:
          - See O(kubetrust.pki.cluster_pki_info#module:root).
          - Set it in the inventory, where it can be looked up for control-plane nodes outside the batch.
        type: str
        default: /
      cert_preflight_warn_days:
        description: See O(kubetrust.pki.cluster_pki_info#module:warn_days).
        type: float
        default: 30
      cert_preflight_live:
        description: Whether to connect to the API servers, or only to read files.
        type: bool
        default: true
      cert_preflight_search_paths:
        description: See O(kubetrust.pki.cluster_pki_info#module:search_paths). A repair and a rotation search them too.
        type: list
        elements: str
        default: []
        version_added: 1.3.0
      cert_preflight_kubeconfigs:
        description: See O(kubetrust.pki.cluster_pki_info#module:kubeconfigs).
        type: list
        elements: str
        default: []
      cert_preflight_ca_cert:
        description: See O(kubetrust.pki.cluster_pki_info#module:ca_cert).
        type: str
      cert_preflight_service_cidr:
        description: See O(kubetrust.pki.cluster_pki_info#module:service_cidr).
        type: str
      cert_preflight_cluster_domain:
        description: See O(kubetrust.pki.cluster_pki_info#module:cluster_domain).
        type: str
      cert_preflight_audit:
        description: Whether also to judge keys, lifetimes and ways in, and to add an inventory to the report. See C(docs/audit.md).
        type: bool
        default: false
        version_added: 1.3.0
      cert_preflight_request_timeout:
        description: Seconds allowed for one request.
        type: float
        default: 5
      cert_preflight_fail_on:
        description: The mildest severity that fails. A host fails on its own findings, and on the control plane's.
        type: str
        choices: [error, warning, unchecked, never]
        default: error
      cert_preflight_ignore:
        description: Codes to leave out of the findings. The report keeps them under C(ignored).
        type: list
        elements: str
        default: []
      cert_preflight_report_dir:
        description: A folder on the controller for C(report.html), C(report.json), C(report.junit.xml) and C(report.prom). Check mode writes none.
        type: str
        default: ""
