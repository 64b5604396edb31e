"""Every finding code. docs/findings.md is made from this table, by `make docs`."""

from __future__ import annotations

from enum import Enum

_CERTIFICATE = "Certificates"
_CONNECTION = "Kubeconfigs and connections"
_CLUSTER = "Across hosts"
_RUNNING = "What runs, and whether it can do its job"
_NODE = "A node that is not done"
_PENDING = "Why a CSR was left pending"
_AUDIT = "The audit"
_OTHER = "Other"


class Text(str, Enum):
    """An enum that prints as its value, on every Python version."""

    def __str__(self) -> str:
        return str(self.value)


class Code(Text):
    """A finding's code. Its group, cause and fix are for docs/findings.md."""

    group: str
    cause: str
    fix: str

    def __new__(cls, value: str, group: str = "", cause: str = "", fix: str = "") -> Code:
        code = str.__new__(cls, value)
        code._value_, code.group, code.cause, code.fix = value, group, cause, fix
        return code

    # fmt: off
    SAN_MISSING = (
        "san_missing", _CERTIFICATE, "A needed name is not among the SANs",
        "Connect by a name that is among them, or run `cert_repair`'s `apiserver_sans`, `etcd_sans` or `kubelets`",
    )
    UNTRUSTED = "untrusted", _CERTIFICATE, "No path leads to the CA, or Go refuses one on it", "Trust the right CA, send the intermediate, or reissue"
    EXPIRED = "expired", _CERTIFICATE, "The certificate, or one of its issuers, has expired", "`cert_repair`'s `renew` or `kubelets`; for a CA, `cert_rotate`"
    EXPIRING = (
        "expiring", _CERTIFICATE, "The certificate expires within `warn_days` or `min_days`, or its rotation is overdue",
        "As for `expired`; for a kubelet, `csr_approve`",
    )
    NOT_YET_VALID = "not_yet_valid", _CERTIFICATE, "The certificate's validity starts in the future", "Set the clocks right"
    WRONG_USAGE = "wrong_usage", _CERTIFICATE, "The certificate's or an issuer's extended key usage excludes this use", "Use or issue the right certificate"
    KEY_MISMATCH = "key_mismatch", _CERTIFICATE, "The key is not the certificate's. A running server dies at its next start", "Restore the pair, or reissue"
    SERVED_DIFFERS = "served_differs", _CERTIFICATE, "The server presents another certificate than the file", "Restart it, or correct its configuration"
    PEM_FORMAT = "pem_format", _CERTIFICATE, "A BOM, indent or other text precedes a BEGIN line, so Go skips the block", "Save it as plain ASCII"
    UNREADABLE = (
        "unreadable", _CERTIFICATE, "A file is missing, cut, encrypted, too large or of the wrong kind. As `unchecked`: beyond the host's library",
        "As the message says",
    )
    WRONG_IDENTITY = (
        "wrong_identity", _CERTIFICATE, "A certificate names another component or node, or gives a kubelet more than a node's group",
        "`cert_repair`'s `kubelets`, or the kubeadm command in the message",
    )
    SIGNER_BUNDLE = (
        "signer_bundle", _CERTIFICATE, "The signer's certificate file holds several certificates, so the controller-manager dies at start",
        "Give the signer a file of its own",
    )
    INCOMPLETE_CHAIN = (
        "incomplete_chain", _CERTIFICATE,
        "A kubeconfig or the API server's certificate lacks a company's CA above it, or a server lacks a rotation's cross-certificate",
        "`cert_repair`'s `kubeconfigs` and `renew`; during a rotation, run that again",
    )
    STALE_PROCESS = (
        "stale_process", _CERTIFICATE,
        "A running component still holds a file's older content, has other flags than its manifest, or its in-memory certificate will soon expire",
        "`cert_repair`'s `restarts`",
    )

    NO_CONTEXT = "no_context", _CONNECTION, "No current context, or none of that name", "Set `current-context`"
    DANGLING_CLUSTER = "dangling_cluster", _CONNECTION, "The context names a cluster entry that does not exist", "Correct the name"
    DANGLING_USER = (
        "dangling_user", _CONNECTION, "The context names a user entry that does not exist, so clients run as `system:anonymous`",
        "`kubeconfig_loopback`, with `user_entry` if it is ambiguous",
    )
    EMBEDDED_CERTIFICATE = (
        "embedded_certificate", _CONNECTION, "A kubelet's kubeconfig embeds a certificate beside the rotating one",
        "`cert_repair`'s `kubeconfigs`",
    )
    INSECURE = "insecure", _CONNECTION, "`insecure-skip-tls-verify`, or an `http://` server", "Give a CA and an `https://` URL"
    EXEC_FAILED = "exec_failed", _CONNECTION, "The exec plugin failed, hung or printed no credentials", "Run it by hand"
    DNS_FAILED = "dns_failed", _CONNECTION, "The server's or proxy's name does not resolve", "Correct the name or DNS"
    REFUSED = "refused", _CONNECTION, "Nothing listens there, there is no route, or the proxy refused", "Correct the port, or start the server"
    TIMEOUT = "timeout", _CONNECTION, "No answer in time", "Check firewalls and the server"
    TLS_FAILED = "tls_failed", _CONNECTION, "The handshake or connection broke", "Check the port, and the balancer's backends"
    UNAUTHORIZED = "unauthorized", _CONNECTION, "The server rejects the credentials", "Replace them"
    ANONYMOUS = "anonymous", _CONNECTION, "There are no credentials, or they do not arrive", "Give some, or pass TCP through the balancer"
    FORBIDDEN = "forbidden", _CONNECTION, "The identity is known but lacks a right", "For kubeadm's own certificates, `cert_repair`'s `bindings`"
    API_ERROR = "api_error", _CONNECTION, "Another answer from the server. As `unchecked`: an approval's reply was lost", "Read the API server's log"
    NO_LOCAL_SERVER = "no_local_server", _CONNECTION, "The host has no API server to loop back to", "Set `server` or `serving_cert`"
    LOCKED = (
        "locked", _CONNECTION, "Another program holds or changed the kubeconfig, or another repair or rotation is running",
        "Run again, or remove a stale `.lock`",
    )
    WRITE_FAILED = "write_failed", _CONNECTION, "A file could not be written; the old one is intact", "Free space, or use `become`"

    PINNED_TO_MASTER = "pinned_to_master", _CLUSTER, "A kubeconfig names one control-plane node of several", "`cert_repair`'s `kubeconfigs`"
    NOT_LOOPBACK = "not_loopback", _CLUSTER, "A control-plane component does not use its own API server", "`cert_repair`'s `kubeconfigs`"
    CA_MISMATCH = "ca_mismatch", _CLUSTER, "A host's CA file refuses what the rest of the cluster presents", "Copy the other hosts' CA"
    SA_KEY_MISMATCH = (
        "sa_key_mismatch", _CLUSTER, "A control-plane node, on disk or running, does not trust another's signing key",
        "`cert_repair`'s `service_account_keys`",
    )
    LB_TERMINATES_TLS = "lb_terminates_tls", _CLUSTER, "The balancer terminates TLS, so client certificates cannot cross it", "TCP passthrough"
    CLOCK_SKEW = "clock_skew", _CLUSTER, "A clock is over a minute from the control plane's", "NTP"
    UNREACHABLE = "unreachable", _CLUSTER, "A host or every delegate could not be used", "Bring it back"
    NO_LAYOUT = "no_layout", _CLUSTER, "The host has no Kubernetes files", "Give `kubeconfigs` or `ca_cert`, or set `layout` or `root`"
    STALE_CLUSTER_OBJECT = (
        "stale_cluster_object", _CLUSTER, "A ConfigMap that holds CAs, the endpoint or names disagrees with the hosts",
        "`cert_repair`'s `cluster_objects`",
    )
    STALE_COPY = (
        "stale_copy", _CLUSTER, "A copy of the cluster's CA, certificate, token or address is no longer the cluster's",
        "`cert_repair`'s `copies`, or as the message says",
    )
    ETCD_UNHEALTHY = "etcd_unhealthy", _CLUSTER, "A member is down, refuses a peer, or is listed at a former address", "Read its log, before another is lost"
    ENCRYPTION_KEY_MISMATCH = (
        "encryption_key_mismatch", _CLUSTER, "One API server cannot read what another writes",
        "Give every control-plane node every key",
    )
    ENCRYPTION_KEY_MISSING = (
        "encryption_key_missing", _CLUSTER, "etcd holds data that a control-plane node's file cannot read, so its API server would not start again",
        "`cert_repair`'s `encryption_keys`. Restart nothing before that",
    )
    ROTATION_IN_PROGRESS = "rotation_in_progress", _CLUSTER, "`cert_rotate` has not finished", "Finish it or roll it back"
    RETIRED_AUTHORITY = "retired_authority", _CLUSTER, "A CA or token key that a rotation retired is trusted again", "Take it out of that file"
    SEVERAL_CLUSTERS = "several_clusters", _CLUSTER, "The hosts form separate clusters", "Set `kubetrust_cluster` on each"

    DUPLICATE_MANIFEST = (
        "duplicate_manifest", _RUNNING, "Two files in the kubelet's manifest folder describe one pod, and the kubelet may run either",
        "Move the extra file out of that folder",
    )
    UNMOUNTED_FILE = (
        "unmounted_file", _RUNNING, "A flag names a file that no volume brings into the component's container",
        "Add the volume, or move the file into a mounted folder",
    )
    HOST_RENAMED = (
        "host_renamed", _RUNNING, "The host's name is no longer the one in its kubelet's certificate",
        "Give the host its name back, or name it in `cert_repair_rename`",
    )
    ADDRESS_CHANGED = (
        "address_changed", _RUNNING, "etcd's member on a control-plane node is set to an address that its host no longer has",
        "Give the host its address back, or use `cert_repair`'s `address`",
    )
    STALE_POD = "stale_pod", _RUNNING, "A pod started with a CA or a token that the cluster no longer has", "Restart the pod"
    KUBELET_UNREACHABLE = (
        "kubelet_unreachable", _RUNNING, "An API server cannot call a kubelet, so `kubectl logs` and `exec` fail through it",
        "Correct that API server's `NO_PROXY`, or the route to the node",
    )
    APISERVICE_UNAVAILABLE = (
        "apiservice_unavailable", _RUNNING, "An aggregated API does not answer through an API server",
        "Read the log of the pods behind its Service",
    )
    JOIN_BROKEN = "join_broken", _RUNNING, "A new node could not join", "Restore the object or the binding that the message names"
    RENEWAL_BROKEN = (
        "renewal_broken", _RUNNING, "A kubelet's request for its next client certificate would not be approved",
        "Restore the binding that the message names",
    )
    NODE_LEFT_OVER = (
        "node_left_over", _RUNNING, "A control-plane Node has no API server or etcd member any more",
        "Delete the Node, if its host is gone",
    )
    NOT_READY_TO_JOIN = (
        "not_ready_to_join", _RUNNING, "A host that is to join the control plane lacks a program, a shared file or a route, or a node is in its way",
        "The role `control_plane`, or as the message says",
    )
    HALF_JOINED = (
        "half_joined", _RUNNING, "A host runs the control plane, but its Node lacks the control-plane label",
        "Finish the join with `kubeadm join phase control-plane-join mark-control-plane`",
    )

    NO_CSR = "no_csr", _NODE, "No Node and no CSR. Near misses are shown", "`kubeconfig_verify` on its bootstrap kubeconfig, or correct the name"
    CSR_REFUSED = (
        "csr_refused", _NODE, "The node's CSR is unfit, for a reason below. A warning if another requestor made it and the node works",
        "As the message says",
    )
    CSR_DENIED = "csr_denied", _NODE, "Another approver denied the CSR", "Make that approver accept the node"
    CSR_FAILED = "csr_failed", _NODE, "The signer failed", "Correct what it reports"
    NOT_ISSUED = "not_issued", _NODE, "The CSR is approved, but not signed", "Start the controller-manager"
    NOT_REGISTERED = "not_registered", _NODE, "The kubelet has its certificate, but there is no Node", "Read the kubelet's log"
    NOT_READY = "not_ready", _NODE, "The Node is not Ready", "Read the kubelet's log"
    NETWORK_NOT_READY = "network_not_ready", _NODE, "The node lacks a network plugin", "Install one, or `wait_state: registered`"
    STALE_READY = "stale_ready", _NODE, "The Node's status is stored, but no live kubelet stands behind it", "Start the kubelet"
    NO_SERVING_CERT = "no_serving_cert", _NODE, "The serving proof fails, so `kubectl logs` would", "Restart the kubelet, or open its port"
    WRONG_VERSION = "wrong_version", _NODE, "The node runs another `kubelet_version`", "Install and restart"
    OLD_KUBELET = "old_kubelet", _NODE, "The kubelet that should have been replaced still runs", "Restart it, or set `csr_approve_since`"

    SUPERSEDED = "superseded", _PENDING, "A newer CSR exists", "None"
    WRONG_SIGNER = "wrong_signer", _PENDING, "The CSR is not for the kubelet's signer", "Find who made it, and delete it"
    WRONG_SUBJECT = "wrong_subject", _PENDING, "The CSR's subject is not exactly a node's", "Find who made it, and delete it"
    WRONG_USAGES = "wrong_usages", _PENDING, "The CSR asks for other usages, or for a CA", "Find who made it, and delete it"
    BAD_SIGNATURE = "bad_signature", _PENDING, "The CSR is not signed by its own key", "Find who made it, and delete it"
    MALFORMED = "malformed", _PENDING, "The CSR cannot be parsed", "Find who made it, and delete it"
    WRONG_REQUESTOR = "wrong_requestor", _PENDING, "Neither the node nor a bootstrap identity made the CSR", "`bootstrap_users` or `bootstrap_groups`"
    SAN_REFUSED = "san_refused", _PENDING, "A SAN is not the node's", "Add it to `addresses`"
    SAN_RESERVED = "san_reserved", _PENDING, "A SAN belongs to the API or another node", "Give a renamed host its name back, or set `--node-ip`"
    NODE_ALIVE = "node_alive", _PENDING, "The CSR bootstraps a node whose kubelet is alive", "Stop that kubelet first"
    AWAITING_SILENCE = "awaiting_silence", _PENDING, "The CSR bootstraps a node whose kubelet may still be alive", "Wait longer, or give `since`"
    NODE_EXISTS = "node_exists", _PENDING, "The Node exists, and `rebootstrap` is `never`", "Delete the Node"

    KEY_EXPOSED = (
        "key_exposed", _AUDIT, "Someone but its owner can read or write a private key, or a login user owns it. Without the audit, a warning",
        "`cert_repair`'s `permissions`",
    )
    STRAY_KEY = "stray_key", _AUDIT, "An authority's key lies where nothing needs it, or a deleted Node's key still gets in", "Remove it"
    WEAK_KEY = "weak_key", _AUDIT, "A key is below RSA 2048, or is not of `kubetrust_key_type`", "`cert_repair`'s `renew`; for a CA, `cert_rotate`"
    LONG_LIVED = "long_lived", _AUDIT, "A leaf lives longer than `kubetrust_leaf_days`, or else 398 days", "`cert_repair`'s `renew`"
    ADMIN_CREDENTIAL = "admin_credential", _AUDIT, "An administrator's lasting credential lies outside kubeadm's places", "`kubeconfig_issue`"
    LASTING_TOKEN = "lasting_token", _AUDIT, "A bootstrap token never expires, or a Secret holds a service account's token", "Delete it"
    SHARED_ROOT = "shared_root", _AUDIT, "A client CA file holds a root above the cluster's own CA", "Take the root out"
    NOT_ENCRYPTED = "not_encrypted", _AUDIT, "Secrets are stored unencrypted. With encryption on, the preflight warns too", "`cert_rotate`'s `encryption`"

    INVALID_INPUT = "invalid_input", _OTHER, "An option's value cannot be used", "As the message says"
    MISSING_LIBRARY = "missing_library", _OTHER, "A Python package is missing", "Install it for that Python; the role `host_requirements` does so"
    NOT_CHECKED = "not_checked", _OTHER, "A check was not made; the message says which", "As the message says"
    MANUAL_REPAIR = "manual_repair", _OTHER, "`cert_repair` will not make this repair", "Follow the procedure in `fix`"
    REPAIR_FAILED = "repair_failed", _OTHER, "A change could not be made, or the host did not come back", "Correct the cause, and run again"
    STORED_CONFIG = "stored_config", _OTHER, "`kubeadm-config` lacks a name or flag, so an upgrade would drop it", "`cert_repair`'s `cluster_objects`"
    AWAITING_SIGNATURE = (
        "awaiting_signature", _OTHER, "`kubetrust_issuer` has CSRs to sign, and the cluster is unchanged",
        "Put each `NAME.crt` beside its `NAME.csr`, and run again",
    )
    ARCHIVE_DAMAGED = (
        "archive_damaged", _OTHER, "A backup archive is cut or changed, or holds a path that leads outside",
        "Use another copy of it, or an earlier archive",
    )
    ARCHIVE_UNFIT = (
        "archive_unfit", _OTHER, "A backup archive is another cluster's, or the hosts cannot run what it holds",
        "Use the right archive, or give the hosts its names, addresses and versions",
    )
    QUORUM_AT_RISK = "quorum_at_risk", _OTHER, "A restart was refused, since the cluster cannot spare that component", "Bring the other members back"
    ROTATION_BLOCKED = "rotation_blocked", _OTHER, "The rotation cannot start or go on; the message says what holds it", "As the message says"
    # fmt: on


NETWORK_CODES = (Code.DNS_FAILED, Code.REFUSED, Code.TIMEOUT, Code.TLS_FAILED)
