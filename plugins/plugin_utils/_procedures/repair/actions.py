"""The actions of cert_repair."""

from __future__ import annotations

from ....module_utils._codes import Text


class Action(Text):
    MISSING_FILES = "missing_files"
    KUBECONFIGS = "kubeconfigs"
    APISERVER_SANS = "apiserver_sans"
    ETCD_SANS = "etcd_sans"
    RENEW = "renew"
    SERVICE_ACCOUNT_KEYS = "service_account_keys"
    KUBELETS = "kubelets"
    ENCRYPTION_KEYS = "encryption_keys"
    RESTARTS = "restarts"
    CLUSTER_OBJECTS = "cluster_objects"
    ENDPOINT = "endpoint"
    EXTEND_CAS = "extend_cas"
    ADOPT = "adopt"
    COPIES = "copies"
    STALE_PODS = "stale_pods"
    BINDINGS = "bindings"
    PERMISSIONS = "permissions"
    PRUNE_BACKUPS = "prune_backups"
    SERVING_CERTIFICATES = "serving_certificates"
    ADDRESS = "address"


_ONLY_ON_REQUEST = (
    Action.ENDPOINT,
    Action.EXTEND_CAS,
    Action.ADOPT,
    Action.COPIES,
    Action.STALE_PODS,
    Action.BINDINGS,
    Action.PERMISSIONS,
    Action.PRUNE_BACKUPS,
    Action.SERVING_CERTIFICATES,
    Action.ADDRESS,
)
ALL = tuple(action for action in Action if action not in _ONLY_ON_REQUEST)
"""What `all` stands for."""
