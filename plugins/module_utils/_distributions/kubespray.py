"""kubespray runs kubeadm with another PKI folder, adds an etcd on the host, and rewrites many files at each run."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._codes import Code
from .._findings import Finding, listed, warning
from .._key_material.encryption_ids import provider_of
from .._model.components import ETCD, ETCD_EVENTS, KUBELET
from .._model.encryption import SECRETS, Encryption
from .._x509.names import Endpoint, as_ip
from .kubeadm import HOME, HOST_ETCD, Kubeadm

ETCD_CA = f"{HOST_ETCD}/ca.pem"
ETCD_SETTINGS = "/etc/etcd.env"
_SYSTEM_ROOTS = (
    "/usr/local/share/ca-certificates/etcd-ca.crt",
    "/etc/pki/ca-trust/source/anchors/etcd-ca.crt",
    "/etc/pki/trust/anchors/etcd-ca.pem",
    "/etc/ssl/certs/etcd-ca.pem",
)


def _warnings_about_names(api_server_names: Sequence[str], etcd_names: Sequence[str]) -> Iterator[Finding]:
    variables = {
        "supplementary_addresses_in_ssl_keys": api_server_names,
        "etcd_cert_alt_ips": [address for address in etcd_names if as_ip(address)],
        "etcd_cert_alt_names": [address for address in etcd_names if not as_ip(address)],
    }
    for variable, added in variables.items():
        if names := sorted(set(added)):
            message = f"Only kubespray's inventory can keep {listed(names)} for the certificates that it makes."
            fix = f"Add to that list in its group_vars/all: {variable}: {json.dumps(names)}"
            yield warning(Code.STORED_CONFIG, "kubespray", message, fix)


def _warning_about_endpoint(endpoint: Endpoint) -> Finding:
    balancer: dict[str, object] = {"port": endpoint.port}
    if as_ip(endpoint.host):
        balancer["address"] = endpoint.host
    message = f"kubespray's next run writes the endpoint of its inventory, which must now be {endpoint.authority}."
    fix = (
        f"Set in its group_vars/all: apiserver_loadbalancer_domain_name: {json.dumps(endpoint.host)}"
        f" and loadbalancer_apiserver: {json.dumps(balancer)}"
    )
    return warning(Code.STORED_CONFIG, "kubespray", message, fix)


class Kubespray(Kubeadm):
    stacks_etcd = False
    gives_administrators_the_endpoint = False
    issues_etcd_certificates_centrally = True
    stores_a_node_as_endpoint = True
    may_hide_cluster_info = True  # Its option remove_anonymous_access deletes the binding.
    encryption_file_name = "secrets_encryption.yaml"
    replaces_a_ca_without_key = True
    to_keep_serving_certificates = (
        "So that kubespray keeps this, set in its group_vars/k8s_cluster: kubelet_rotate_server_certificates: true"
    )
    command_to_join = (
        "ansible-playbook -i INVENTORY --become cluster.yml, in kubespray's folder, with the host last in its groups"
    )
    after_a_removal = (
        "Then run kubespray's cluster.yml, which rewrites each node's proxy and the API servers' list of members."
    )

    @classmethod
    def usual(cls, pki: str = f"{HOME}/ssl") -> Kubeadm:
        return replace(
            super().usual(pki),
            name="kubespray",
            markers=(f"{HOME}/ssl/ca.crt",),
            config_files={
                KUBELET: f"{HOME}/kubelet-config.yaml",
                ETCD: ETCD_SETTINGS,
                ETCD_EVENTS: "/etc/etcd-events.env",
            },
            # `kubeadm join` writes etcd's CA again, unchanged, after etcd has started.
            copies={ETCD_CA: _SYSTEM_ROOTS},
        )

    def warnings_about_inventory(
        self, api_server_names: Sequence[str], etcd_names: Sequence[str], endpoint: Endpoint | None
    ) -> Iterator[Finding]:
        yield from _warnings_about_names(api_server_names, etcd_names)
        if endpoint:
            yield _warning_about_endpoint(endpoint)

    def fixed_encryption_key_name(self, path: str) -> str:
        """kubespray writes its file anew at each run, with the first secret alone."""
        return "key" if path.endswith(f"/{self.encryption_file_name}") else ""

    def lines_to_keep_encryption_key(self, settings: Encryption) -> Iterator[str]:
        """kubespray reads the secret from the hosts' file. Where it finds none, its default would write an old one back."""
        if not self.fixed_encryption_key_name(settings.path):
            return
        writer = settings.writer_of(SECRETS)
        resources = [resource for resource in settings.keys if settings.writer_of(resource) == writer]
        yield "So that kubespray keeps this key, put these lines in its group_vars/k8s_cluster, and set kube_encrypt_token nowhere else:"
        yield "  kube_encrypt_secret_data: true"
        yield f"  kube_encryption_algorithm: {provider_of(writer)}"
        yield f"  kube_encryption_resources: {json.dumps(resources)}"
        yield '  kube_encrypt_token: "{{ kube_encrypt_token_extracted }}"'
