"""What kubeadm must be told to run in namespaces, with no registry. These are the example plays' variables."""

from __future__ import annotations

from typing import Any

from lab.pods import images
from lab.site import ENDPOINT_NAME, PKI

PATCHES = "/etc/kubernetes/patches"
# etcd 3.4, the newest on conda-forge, has neither /livez nor /readyz.
ETCD_PATCH = {
    "spec": {
        "containers": [
            {
                "name": "etcd",
                "startupProbe": {"httpGet": {"path": "/health"}},
                "readinessProbe": {"httpGet": {"path": "/health"}, "periodSeconds": 5},
                "livenessProbe": {"httpGet": {"path": "/metrics"}},
            }
        ]
    }
}
_VOLUME_PLUGINS = "/var/lib/kubelet/volume-plugins"


def _flags(**flags: str) -> list[dict[str, str]]:
    return [{"name": name.replace("_", "-"), "value": value} for name, value in flags.items()]


def variables(address: str, version: str) -> dict[str, Any]:
    return {
        "api_endpoint": f"{ENDPOINT_NAME}:443",
        "kubeadm_patches": PATCHES,
        "kubeadm_node": {
            "criSocket": "unix:///run/containerd/containerd.sock",
            "imagePullPolicy": "Never",
            "ignorePreflightErrors": ["SystemVerification", "CoreDNSUnsupportedPlugins", "CoreDNSMigration"],
            "kubeletExtraArgs": _flags(node_ip=address, housekeeping_interval="60s"),
        },
        "kubeadm_cluster": {
            "kubernetesVersion": f"v{version}",
            "imageRepository": images.REPOSITORY,
            "dns": {"disabled": True},
            "etcd": {"local": {"imageTag": images.ETCD_TAG}},
            "apiServer": {"extraArgs": _flags(kubelet_certificate_authority=f"{PKI}/ca.crt")},
            "controllerManager": {"extraArgs": _flags(flex_volume_plugin_dir=_VOLUME_PLUGINS)},
        },
        "kubeadm_kubelet": {
            "featureGates": {"KubeletInUserNamespace": True},
            "volumePluginDir": _VOLUME_PLUGINS,
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": ["none"],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"nodefs.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        },
        # Zeroes keep kube-proxy from retuning the real machine's connection tracking.
        "kubeadm_proxy": {
            "mode": "nftables",
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        },
    }
