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


def _playbook(name: str, options: str = "") -> str:
    return f"ansible-playbook kubetrust.pki.{name} -i inventory {options}".rstrip()


def _repair(actions_and_options: str) -> str:
    return _playbook("repair", f"-e cert_repair_actions={actions_and_options}")


class Text(str, Enum):
    """An enum that prints as its value, on every Python version."""

    def __str__(self) -> str:
        return str(self.value)


class Code(Text):
    """A finding's code. Its group, cause, fix and command are for docs/findings.md, and are in Markdown.

    A finding carries a fix of its own, made for its host and file. The fix here must help a reader who has only the code.
    """

    group: str
    cause: str
    fix: str
    command: str

    def __new__(cls, value: str, group: str = "", cause: str = "", fix: str = "", command: str = "") -> Code:
        code = str.__new__(cls, value)
        code._value_, code.group, code.cause, code.fix, code.command = value, group, cause, fix, command
        return code

    # fmt: off
    SAN_MISSING = (
        "san_missing", _CERTIFICATE,
        "A name or address that clients use is not among the certificate's subject alternative names (SANs).",
        "Connect by a name that the certificate has, or add the name. This command adds it to the API servers. For etcd use the action `etcd_sans`, "
        "and for a kubelet `kubelets`.",
        _repair("apiserver_sans -e cert_repair_extra_names=NAME"),
    )
    UNTRUSTED = (
        "untrusted", _CERTIFICATE,
        "No chain leads from the certificate to the trusted CA, or Go refuses a certificate in that chain.",
        "If the client has the wrong CA, put the cluster's `ca.crt` into its kubeconfig's `certificate-authority`. If an intermediate CA is missing, "
        "append it to the server's certificate file. If a kubelet's certificate is from another CA, replace it:",
        _repair("kubelets"),
    )
    EXPIRED = (
        "expired", _CERTIFICATE,
        "The certificate, or one of its issuers, has expired.",
        "Renew the certificates. If a CA has expired too, use the actions `all,extend_cas`. [The page on expiry](expired.md) has each step.",
        _repair("all"),
    )
    EXPIRING = (
        "expiring", _CERTIFICATE,
        "The certificate expires within `warn_days` or `min_days`, or a kubelet is late in renewing its own.",
        "For a kubelet, approve its CSR with the playbook `kubetrust.pki.approve`. For a CA, [extend it](rotation.md#extending-a-ca). Renew any other "
        "certificate:",
        _repair("renew"),
    )
    NOT_YET_VALID = (
        "not_yet_valid", _CERTIFICATE,
        "The certificate's validity starts in the future.",
        "Correct the clocks with `timedatectl set-ntp true`. If the certificate was made while a clock was ahead, reissue it once the control-plane "
        "nodes' clocks agree:",
        _repair("renew"),
    )
    WRONG_USAGE = (
        "wrong_usage", _CERTIFICATE,
        "The extended key usage of the certificate, or of an issuer, excludes this use.",
        "Point the flag or kubeconfig at the certificate that is meant for this use. Or reissue the certificate with `serverAuth` for a server, or "
        "`clientAuth` for a client. This shows its usages:",
        "openssl x509 -noout -ext extendedKeyUsage -in FILE",
    )
    KEY_MISMATCH = (
        "key_mismatch", _CERTIFICATE,
        "The private key does not belong to the certificate, so a running server will fail at its next start.",
        "Copy the matching pair back from a backup. If it is one of kubeadm's pairs and not a CA, you can instead move both files away and have them "
        "made again:",
        _repair("missing_files"),
    )
    SERVED_DIFFERS = (
        "served_differs", _CERTIFICATE,
        "The server presents a different certificate from the one in the file.",
        "Check that the server's flags name this file. If they do, restart the server:",
        _repair("restarts"),
    )
    PEM_FORMAT = (
        "pem_format", _CERTIFICATE,
        "A byte order mark, an indent or other text stands before a BEGIN line, so Go skips that block.",
        "Save the file as plain ASCII, with each `-----BEGIN` at the start of its line. This shows what stands before each one:",
        "grep -a BEGIN FILE | cat -v",
    )
    UNREADABLE = (
        "unreadable", _CERTIFICATE,
        "A file is missing, cut short, encrypted, too large or of the wrong kind. As `unchecked`, the host's library cannot parse it.",
        "Check the path, and run with `--become` if only root can read the file. If the finding is `unchecked`, upgrade `cryptography` on the host. "
        "Bring back a lost certificate, key or kubeconfig with:",
        _repair("missing_files"),
    )
    WRONG_IDENTITY = (
        "wrong_identity", _CERTIFICATE,
        "A certificate names another component or node, or gives a kubelet more than a node's group.",
        "For a control-plane component, run the finding's command, which moves the file away and has `kubeadm init phase` make it again. For a "
        "kubelet, run:",
        _repair("kubelets"),
    )
    SIGNER_BUNDLE = (
        "signer_bundle", _CERTIFICATE,
        "The signer's certificate file holds several certificates, so the controller-manager exits at its start.",
        "Save the certificate of the signing key in a file of its own. In `kube-controller-manager.yaml`, set `--cluster-signing-cert-file` to that "
        "file.",
    )
    INCOMPLETE_CHAIN = (
        "incomplete_chain", _CERTIFICATE,
        "A kubeconfig or the API server's certificate lacks a company's CA above it, or a server lacks a rotation's cross-certificate.",
        "During a rotation, run that rotation again with the same `cert_rotate_id`. Otherwise put the chain back:",
        _repair("kubeconfigs,renew"),
    )
    STALE_PROCESS = (
        "stale_process", _CERTIFICATE,
        "A running component still holds a file's older content, has other flags than its manifest, or holds a certificate in memory that will soon "
        "expire.",
        "Restart the component. The repair does so on one control-plane node at a time:",
        _repair("restarts"),
    )

    NO_CONTEXT = (
        "no_context", _CONNECTION,
        "The kubeconfig has no current context, or no context of the given name.",
        "List the contexts with `kubectl config get-contexts`, and choose one:",
        "kubectl --kubeconfig FILE config use-context NAME",
    )
    DANGLING_CLUSTER = (
        "dangling_cluster", _CONNECTION,
        "The context names a cluster entry that does not exist.",
        "Point the context at one of the entries under `clusters`:",
        "kubectl --kubeconfig FILE config set-context --current --cluster=NAME",
    )
    DANGLING_USER = (
        "dangling_user", _CONNECTION,
        "The context names a user entry that does not exist, so clients run as `system:anonymous`.",
        "Set the context's `user` to one of the entries under `users`. The module `kubeconfig_loopback` does so, with `user_entry` if there are "
        "several. For the cluster's own kubeconfigs, run:",
        _repair("kubeconfigs"),
    )
    EMBEDDED_CERTIFICATE = (
        "embedded_certificate", _CONNECTION,
        "A kubelet's kubeconfig embeds a certificate, and so does not use the one that the kubelet renews.",
        "Make the kubeconfig refer to `kubelet-client-current.pem`:",
        _repair("kubeconfigs"),
    )
    INSECURE = (
        "insecure", _CONNECTION,
        "The kubeconfig sets `insecure-skip-tls-verify`, or a server's URL starts with `http://`.",
        "Remove `insecure-skip-tls-verify`, set `certificate-authority` to the cluster's CA, and use an `https://` URL.",
    )
    EXEC_FAILED = (
        "exec_failed", _CONNECTION,
        "The kubeconfig's exec plugin failed, hung or printed no credentials.",
        "Run the `command` under the kubeconfig's `exec` yourself, as the same user and with its `args` and `env`. Install the plugin or log in, if "
        "it asks for that.",
    )
    DNS_FAILED = (
        "dns_failed", _CONNECTION,
        "The server's or proxy's name does not resolve.",
        "Correct the name in the kubeconfig's `server`, or add it to DNS or `/etc/hosts`. Test it on that host with:",
        "getent hosts NAME",
    )
    REFUSED = (
        "refused", _CONNECTION,
        "Nothing listens at that address, there is no route to it, or the proxy refused the connection.",
        "Correct the port in the kubeconfig's `server`, or start the server or load balancer. On the server's host, this lists the ports that are "
        "open:",
        "ss -ltnp",
    )
    TIMEOUT = (
        "timeout", _CONNECTION,
        "A server or a command did not answer in time.",
        "Check that the server is up, and open its port in each firewall on the way. If it is only slow, raise `request_timeout`, or "
        "`cert_preflight_request_timeout` in the preflight.",
    )
    TLS_FAILED = (
        "tls_failed", _CONNECTION,
        "The TLS handshake failed, or the connection broke.",
        "Check that the port speaks TLS, and that a load balancer there has a healthy backend. Try the handshake with:",
        "openssl s_client -connect ADDRESS:PORT </dev/null",
    )
    UNAUTHORIZED = (
        "unauthorized", _CONNECTION,
        "The server rejects the credentials.",
        "Replace the credentials. For a person, [issue a new kubeconfig](audit.md#a-kubeconfig-for-each-person). This says what is wrong with the "
        "present ones:",
        "ansible HOST -i inventory --become -m kubetrust.pki.kubeconfig_verify -a path=FILE",
    )
    ANONYMOUS = (
        "anonymous", _CONNECTION,
        "The kubeconfig has no credentials, or they do not reach the API server.",
        "Give the kubeconfig's user a `client-certificate` and `client-key`, a `token` or an `exec` plugin. If it has a certificate already, make the "
        "load balancer pass TCP through.",
    )
    FORBIDDEN = (
        "forbidden", _CONNECTION,
        "The API server knows the identity, but the identity lacks a right.",
        "Bind the [approver's](examples/approver-role.yml) or the [verifier's](examples/verifier-role.yml) ClusterRole to an identity of your own. "
        "After a leak, [finish the rotation](leaked.md) before you restore any binding. For kubeadm's own certificates, run:",
        _repair("bindings"),
    )
    API_ERROR = (
        "api_error", _CONNECTION,
        "The server gave an unexpected answer. As `unchecked`, the reply to an approval was lost.",
        "Read the API server's log on a control-plane node, and run the command again once the server is healthy:",
        "tail -n 50 /var/log/pods/*/kube-apiserver/*.log",
    )
    NO_LOCAL_SERVER = (
        "no_local_server", _CONNECTION,
        "`kubeconfig_loopback` found no API server on this host.",
        "On a worker, set the option `server` to the shared endpoint. On a control-plane node, set `serving_cert` to the API server's certificate.",
    )
    LOCKED = (
        "locked", _CONNECTION,
        "Another run is changing the cluster, or another program holds or has changed the kubeconfig.",
        "Let the other run end, and run the command again. If that run was killed, add the `-e kubetrust_break_lock=RUN` that the refusal prints; see "
        "[locks](ansible.md#locks). For a kubeconfig that no program is using, remove the `.lock` file beside it.",
    )
    WRITE_FAILED = (
        "write_failed", _CONNECTION,
        "A file could not be written. The old file is intact.",
        "Run with `--become` if the folder is root's. Otherwise free some space there, and run the command again:",
        "df -h FOLDER",
    )

    PINNED_TO_MASTER = (
        "pinned_to_master", _CLUSTER,
        "A kubeconfig names one control-plane node of several, so it stops working when that node is down.",
        "Point the kubeconfig at the shared endpoint:",
        _repair("kubeconfigs"),
    )
    NOT_LOOPBACK = (
        "not_loopback", _CLUSTER,
        "A control-plane component does not use the API server on its own node.",
        "Point the component's kubeconfig at its own API server:",
        _repair("kubeconfigs"),
    )
    CA_MISMATCH = (
        "ca_mismatch", _CLUSTER,
        "A host's CA file refuses the certificates that the rest of the cluster presents.",
        "On a control-plane node, put the other nodes' CA in that file, and reissue what the node signed with its own CA. For a worker that belongs "
        "to this cluster, run:",
        _repair("adopt -e cert_repair_adopt=HOST"),
    )
    SA_KEY_MISMATCH = (
        "sa_key_mismatch", _CLUSTER,
        "An API server refuses the service-account tokens that another one signs.",
        "Give every control-plane node the public keys of all the others. If the keys already agree, give the API servers the same "
        "`--service-account-issuer` and `--api-audiences` instead.",
        _repair("service_account_keys"),
    )
    LB_TERMINATES_TLS = (
        "lb_terminates_tls", _CLUSTER,
        "The load balancer terminates TLS, so client certificates cannot cross it.",
        "Make the load balancer pass TCP through. In HAProxy, use `mode tcp`, and take `ssl` off the `bind` and `server` lines.",
    )
    CLOCK_SKEW = (
        "clock_skew", _CLUSTER,
        "A host's clock is more than a minute from the control plane's.",
        "Turn on time synchronisation on that host:",
        "timedatectl set-ntp true",
    )
    UNREACHABLE = (
        "unreachable", _CLUSTER,
        "Ansible could not use a host, or could use none of the delegates.",
        "Bring the host back, or take it out of the inventory if it is gone for good. Test the connection with:",
        "ansible HOST -i inventory --become -m ping",
    )
    NO_LAYOUT = (
        "no_layout", _CLUSTER,
        "The host has no Kubernetes files.",
        "If the host has not joined yet, set `cert_preflight_kubeconfigs` or `cert_preflight_ca_cert`. If its files are elsewhere, set "
        "`cert_preflight_layout` or `cert_preflight_root`. A module has the same options without the prefix.",
    )
    STALE_CLUSTER_OBJECT = (
        "stale_cluster_object", _CLUSTER,
        "A ConfigMap that holds CAs, the endpoint or names disagrees with the hosts.",
        "Write the hosts' CAs and endpoint into the ConfigMaps:",
        _repair("cluster_objects"),
    )
    STALE_COPY = (
        "stale_copy", _CLUSTER,
        "A copy of a CA, certificate, token or API address no longer matches the cluster.",
        "Refresh the copies. The run names those that [you must update yourself](holders.md#what-is-never-changed).",
        _repair("copies"),
    )
    ETCD_UNHEALTHY = (
        "etcd_unhealthy", _CLUSTER,
        "An etcd member is down, refuses a peer, or is listed at a former address.",
        "Act before another member is lost. For a former address, use the repair's action `etcd_sans`. If the host is dead, [replace the "
        "node](control-plane.md). Otherwise read the member's log, with `journalctl -u etcd` on kubespray, and on kubeadm with:",
        "tail -n 50 /var/log/pods/*/etcd/*.log",
    )
    ENCRYPTION_KEY_MISMATCH = (
        "encryption_key_mismatch", _CLUSTER,
        "One API server cannot decrypt what another writes.",
        "Edit the file that `--encryption-provider-config` names on each control-plane node, so that it lists every key in use, under different names "
        "and in the same order. Remove no key. Then restart the API servers one at a time.",
    )
    ENCRYPTION_KEY_MISSING = (
        "encryption_key_missing", _CLUSTER,
        "etcd holds data that a control-plane node's file cannot read, so its API server would not start again.",
        "Do not restart that API server yourself. Put the [former key](encryption.md#former-keys) back:",
        _repair("encryption_keys"),
    )
    ROTATION_IN_PROGRESS = (
        "rotation_in_progress", _CLUSTER,
        "A rotation has begun and has not finished.",
        "Finish the rotation with the ID and authorities that the finding gives. To go back instead, use `cert_rotate_until=rollback`.",
        _playbook("rotate", "-e cert_rotate_id=ID -e cert_rotate_authorities=AUTHORITIES -e cert_rotate_until=retire"),
    )
    RETIRED_AUTHORITY = (
        "retired_authority", _CLUSTER,
        "A CA or key that a rotation retired is trusted again.",
        "Stop whatever puts the old file back, and copy the file from a host that does not trust the retired authority. For a worker that the "
        "rotation left behind, run:",
        _repair("adopt -e cert_repair_adopt=HOST"),
    )
    SEVERAL_CLUSTERS = (
        "several_clusters", _CLUSTER,
        "The hosts form separate clusters.",
        "In the inventory, set `kubetrust_cluster` to the name of each host's cluster; see [fleets](fleets.md). A restore or a change of the control "
        "plane also needs `--limit`, to name one cluster.",
    )

    DUPLICATE_MANIFEST = (
        "duplicate_manifest", _RUNNING,
        "Two files in the kubelet's manifest folder describe one pod, and the kubelet may run either.",
        "Check which file you want to keep, and move the other out of that folder:",
        "mv /etc/kubernetes/manifests/FILE /root/",
    )
    UNMOUNTED_FILE = (
        "unmounted_file", _RUNNING,
        "A flag names a file that no volume brings into the component's container.",
        "Add the finding's entries to `volumes` and `volumeMounts` in the component's manifest. Or move the file into a mounted folder, and change "
        "the flag.",
    )
    HOST_RENAMED = (
        "host_renamed", _RUNNING,
        "The host's name is no longer the one in its kubelet's certificate.",
        "Give the host its name back with `hostnamectl set-hostname NAME`. If you want the new name, drain and delete the old Node, and run:",
        _repair("kubelets -e cert_repair_rename=HOST"),
    )
    ADDRESS_CHANGED = (
        "address_changed", _RUNNING,
        "The etcd member on a control-plane node is set to an address that its host no longer has.",
        "Give the host its address back, or [move the node](repair.md#a-new-address) to the new one:",
        _repair("address"),
    )
    STALE_POD = (
        "stale_pod", _RUNNING,
        "A pod started with a CA or a token that the cluster no longer has.",
        "Restart the pod's workload with `kubectl rollout restart`. This does so for all the workloads that may hold a former CA, but leaves a Job's "
        "pod and a pod with no controller:",
        _repair("stale_pods"),
    )
    KUBELET_UNREACHABLE = (
        "kubelet_unreachable", _RUNNING,
        "An API server cannot call a kubelet, so `kubectl logs` and `exec` fail through it.",
        "If the API server has a proxy, add the nodes' addresses to `NO_PROXY` in its manifest. Otherwise open the node's port 10250 to the "
        "control-plane nodes.",
    )
    APISERVICE_UNAVAILABLE = (
        "apiservice_unavailable", _RUNNING,
        "An aggregated API does not answer through an API server.",
        "If it fails through one API server only, check kube-proxy, the network plugin and `NO_PROXY` on that node. Otherwise read the logs of the "
        "pods behind the Service that this shows:",
        "kubectl get apiservice NAME",
    )
    JOIN_BROKEN = (
        "join_broken", _RUNNING,
        "A new node could not join, because a ConfigMap, a signature or a right that `kubeadm join` needs is lost.",
        "For a lost right or `cluster-info`, run the finding's `kubectl create` command, which makes [kubeadm's object](jobs.md#joining-and-renewals) "
        "again. For a missing signature, check that the controller-manager's `--controllers` has `bootstrapsigner`. For a lost `kubeadm-config` or "
        "`kubelet-config`, run this with the file that made the cluster:",
        "kubeadm init phase upload-config all --config=FILE",
    )
    RENEWAL_BROKEN = (
        "renewal_broken", _RUNNING,
        "A kubelet's request for its next client certificate would not be approved.",
        "If `--controllers` in the controller-manager's manifest leaves out `csrapproving`, add it. If you have an approver of your own, start it. If "
        "kubeadm's binding is gone, run:",
        "kubectl create clusterrolebinding kubeadm:node-autoapprove-certificate-rotation --group=system:nodes "
        "--clusterrole=system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
    )
    NODE_LEFT_OVER = (
        "node_left_over", _RUNNING,
        "A control-plane Node has no API server or etcd member any more.",
        "If the Node's host still exists, start it and add it to the inventory. If the host is gone for good, run:",
        "kubectl delete node NODE",
    )
    NOT_READY_TO_JOIN = (
        "not_ready_to_join", _RUNNING,
        "A host that is to join the control plane lacks a program, a shared file or a route, or a node is in its way.",
        "Install kubeadm, the kubelet and a container runtime on the host, and open its way to the endpoint and to etcd. This then gives it the "
        "shared files, and joins it:",
        _playbook("control_plane", "-e control_plane_add=HOST"),
    )
    HALF_JOINED = (
        "half_joined", _RUNNING,
        "A host runs the control plane, but its Node lacks the control-plane label.",
        "Label the Node. If the other control-plane nodes have the taint `node-role.kubernetes.io/control-plane:NoSchedule`, add that too, with "
        "`kubectl taint`.",
        "kubectl label node NODE node-role.kubernetes.io/control-plane=",
    )

    NO_CSR = (
        "no_csr", _NODE,
        "The node has neither a Node object nor a CSR. The finding shows similar names.",
        "If the node has another name, set `csr_approve_node_name`. Otherwise check that its kubelet runs, and test its bootstrap kubeconfig:",
        "ansible HOST -i inventory --become -m kubetrust.pki.kubeconfig_verify -a path=/etc/kubernetes/bootstrap-kubelet.conf",
    )
    CSR_REFUSED = (
        "csr_refused", _NODE,
        "The node's CSR breaks the [approval policy](approval.md#what-is-fit). This is only a warning if someone else made the CSR and the node "
        "works.",
        "Compare the CSR with the policy, and correct the kubelet's name, its addresses or the role's variables. [Each "
        "reason](#why-a-csr-was-left-pending) has its own fix. This shows the requestor, subject and names:",
        "kubectl describe csr NAME",
    )
    CSR_DENIED = (
        "csr_denied", _NODE,
        "Another approver denied the CSR.",
        "Reconfigure or stop that approver. The kubelet then asks again by itself. The `Denied` condition has the approver's reason:",
        "kubectl get csr NAME --output=jsonpath='{.status.conditions}'",
    )
    CSR_FAILED = (
        "csr_failed", _NODE,
        "The signer could not sign the CSR.",
        "Remove the cause that the CSR's `Failed` condition reports. Then make the kubelet ask again, on its host:",
        "systemctl restart kubelet",
    )
    NOT_ISSUED = (
        "not_issued", _NODE,
        "The CSR is approved, but nothing has signed it.",
        "Start kube-controller-manager. Its manifest needs `--cluster-signing-cert-file` and `--cluster-signing-key-file`, and `--controllers` must "
        "not leave out `csrsigning`.",
    )
    NOT_REGISTERED = (
        "not_registered", _NODE,
        "The kubelet has its certificate, but there is no Node.",
        "On that host, look in the kubelet's log for the reason why it cannot register:",
        "journalctl -u kubelet -n 50",
    )
    NOT_READY = (
        "not_ready", _NODE,
        "The Node is not Ready.",
        "Read the reason in the Node's conditions, and then `journalctl -u kubelet -n 50` on its host:",
        "kubectl describe node NODE",
    )
    NETWORK_NOT_READY = (
        "network_not_ready", _NODE,
        "The node lacks a network plugin.",
        "Install the network plugin. If your play installs it later, set `csr_approve_wait_state: registered`, or `wait_state` in the module.",
    )
    STALE_READY = (
        "stale_ready", _NODE,
        "The Node has a stored status, but no running kubelet has confirmed it.",
        "If the kubelet runs, set `csr_approve_since` to the time when it started. Otherwise start it, on its host:",
        "systemctl start kubelet",
    )
    NO_SERVING_CERT = (
        "no_serving_cert", _NODE,
        "The kubelet does not serve TLS that the API server accepts, so `kubectl logs` would fail.",
        "Open the kubelet's port 10250. With `serverTLSBootstrap`, restart the kubelet if it has no CSR pending, and approve its CSR:",
        _playbook("approve", "-e csr_approve_kubeconfig=$HOME/.kube/config"),
    )
    WRONG_VERSION = (
        "wrong_version", _NODE,
        "The node runs another version than `kubelet_version`, or a new control-plane node has a program of the wrong version.",
        "Install the version that the finding names, check it with `kubelet --version` or `kubeadm version`, and restart the kubelet.",
    )
    OLD_KUBELET = (
        "old_kubelet", _NODE,
        "The kubelet that should have been replaced still runs.",
        "Run `systemctl restart kubelet` on that host. If the running kubelet is the one that you want, set `csr_approve_since` to the time when it "
        "started.",
    )

    SUPERSEDED = (
        "superseded", _PENDING,
        "The node has made a newer CSR of the same kind.",
        "You need not act, because the kubelet waits only for its newest CSR. To tidy up, run:",
        "kubectl delete csr NAME",
    )
    WRONG_SIGNER = (
        "wrong_signer", _PENDING,
        "The CSR is not for the kubelet's signer.",
        "A kubelet's CSR must name the signer `kubernetes.io/kube-apiserver-client-kubelet` or `kubernetes.io/kubelet-serving`. Correct "
        "`spec.signerName` in the program that made this one, and delete it:",
        "kubectl delete csr NAME",
    )
    WRONG_SUBJECT = (
        "wrong_subject", _PENDING,
        "The CSR's subject is not exactly a node's.",
        "The subject must be `O=system:nodes` and `CN=system:node:NODE`, and nothing more. Do not approve this CSR. Find its requestor with `kubectl "
        "get csr NAME`, and delete it:",
        "kubectl delete csr NAME",
    )
    WRONG_USAGES = (
        "wrong_usages", _PENDING,
        "The CSR asks for other usages than a kubelet needs, or for a CA.",
        "`spec.usages` must hold `digital signature`, either `client auth` or `server auth`, and at most `key encipherment` besides. Correct the "
        "program that made this CSR, and delete it:",
        "kubectl delete csr NAME",
    )
    BAD_SIGNATURE = (
        "bad_signature", _PENDING,
        "The CSR is not signed by the key that it holds.",
        "Do not approve this CSR, since its requestor may not have that key. Find out who uses the identity in `spec.username`, and delete it:",
        "kubectl delete csr NAME",
    )
    MALFORMED = (
        "malformed", _PENDING,
        "The CSR cannot be parsed.",
        "`spec.request` must hold a PEM certificate request. Correct the program that wrote it, and delete this CSR:",
        "kubectl delete csr NAME",
    )
    WRONG_REQUESTOR = (
        "wrong_requestor", _PENDING,
        "Neither the node nor a bootstrap identity made the CSR.",
        "If that identity may add nodes, put it in `csr_approve_bootstrap_users` or `csr_approve_bootstrap_groups`. In the module they are "
        "`bootstrap_users` and `bootstrap_groups`.",
    )
    SAN_REFUSED = (
        "san_refused", _PENDING,
        "The CSR asks for a name or address that is not the node's.",
        "If the node really has that address, add it to the host's `csr_approve_addresses`, or to the node's `addresses` in the module.",
    )
    SAN_RESERVED = (
        "san_reserved", _PENDING,
        "The CSR asks for a name or address of the API or of another node.",
        "If the host was renamed, give it its name back and restart its kubelet. Otherwise give the kubelet an address of its own with `--node-ip`. "
        "Delete the other Node only if its host is gone.",
    )
    NODE_ALIVE = (
        "node_alive", _PENDING,
        "The CSR bootstraps a node whose kubelet is alive.",
        "Check whether two hosts use this node name. To replace the node, first stop the kubelet on the old host:",
        "systemctl stop kubelet",
    )
    AWAITING_SILENCE = (
        "awaiting_silence", _PENDING,
        "The CSR bootstraps a node whose kubelet may still be alive.",
        "Raise `csr_approve_wait_timeout` above the duration of the node's Lease, or set `csr_approve_since` to a time after the old kubelet stopped.",
    )
    NODE_EXISTS = (
        "node_exists", _PENDING,
        "The Node exists, and `rebootstrap` is `never`.",
        "Set `csr_approve_rebootstrap: when_silent`, or delete the old Node:",
        "kubectl delete node NODE",
    )

    KEY_EXPOSED = (
        "key_exposed", _AUDIT,
        "Someone other than its owner can read or write a private key, or a login user owns it. Outside the audit this is a warning.",
        "For a copy of a key, run `chmod go= FILE`. For the components' own keys, run:",
        _repair("permissions"),
    )
    STRAY_KEY = (
        "stray_key", _AUDIT,
        "An authority's private key lies where nothing needs it, or a deleted Node's key still gets in.",
        "If others could read the file, [treat the key as leaked](leaked.md). Wipe a node that has left the cluster. Remove any other copy, on its "
        "host:",
        "rm FILE",
    )
    WEAK_KEY = (
        "weak_key", _AUDIT,
        "A key is weaker than RSA 2048, or is not of the type `kubetrust_key_type`.",
        "For a CA, [rotate it](rotation.md). Reissue any other certificate with a new key, of the type that you want:",
        _repair("renew -e kubetrust_key_type=ecdsa-p256"),
    )
    LONG_LIVED = (
        "long_lived", _AUDIT,
        "A leaf certificate is valid for longer than `kubetrust_leaf_days`, or 398 days if that is not set.",
        "For a kubelet's certificate, shorten the controller-manager's `--cluster-signing-duration`. Reissue any other with a shorter lifetime:",
        _repair("renew -e kubetrust_leaf_days=365"),
    )
    ADMIN_CREDENTIAL = (
        "admin_credential", _AUDIT,
        "An administrator's long-lived credential lies outside kubeadm's own files.",
        "Give its user a [short-lived kubeconfig](audit.md#a-kubeconfig-for-each-person) with the module `kubeconfig_issue`, and delete the file or "
        "Secret. The old certificate works until it expires or its CA is retired.",
    )
    LASTING_TOKEN = (
        "lasting_token", _AUDIT,
        "A bootstrap token never expires, or a Secret holds a service account's token.",
        "Give a service account's user a token from `kubectl create token` first. Then delete the Secret:",
        "kubectl --namespace NAMESPACE delete secret NAME",
    )
    SHARED_ROOT = (
        "shared_root", _AUDIT,
        "A client CA file holds a root above the cluster's own CA, so every certificate from that root gets in.",
        "Delete the root's `BEGIN CERTIFICATE` block from that file, so that only the cluster's own CA remains. Then restart what reads the file:",
        _repair("restarts"),
    )
    NOT_ENCRYPTED = (
        "not_encrypted", _AUDIT,
        "Secrets are stored unencrypted. The audit always reports this, and the preflight does when encryption is on.",
        "[Turn encryption on](encryption.md), which also stores each Secret again. Use an ID that you have not used before:",
        _playbook("rotate", "-e cert_rotate_id=ID -e cert_rotate_authorities=encryption -e cert_rotate_until=retire"),
    )

    INVALID_INPUT = (
        "invalid_input", _OTHER,
        "The value of an option or variable cannot be used.",
        "Change the option or variable that the finding names. `ansible-doc kubetrust.pki.MODULE` lists what a module accepts, and this lists what a "
        "role accepts:",
        "ansible-doc -t role kubetrust.pki.ROLE",
    )
    MISSING_LIBRARY = (
        "missing_library", _OTHER,
        "A host lacks Python, a Python package or a program that the job needs.",
        "On the controller, run `pip install -r requirements.txt` in the collection's folder. For the hosts, run:",
        _playbook("host_requirements"),
    )
    NOT_CHECKED = (
        "not_checked", _OTHER,
        "A check could not be made, so its result is unknown.",
        "Fix the run's errors first, since one fault often prevents other checks. If a right is missing, bind [the verifier's "
        "ClusterRole](examples/verifier-role.yml). Then run the preflight again with `-v`, which shows a task that failed:",
        _playbook("preflight", "-v"),
    )
    MANUAL_REPAIR = (
        "manual_repair", _OTHER,
        "The repair has left a fault as it is, because it cannot safely fix it alone.",
        "If a CA has expired, use the actions `all,extend_cas`. If no host has the CA's key, set [`kubetrust_issuer`](issuers.md). If a worker trusts "
        "another CA, use the action `adopt`. On OpenShift, k3s and RKE2, run the distribution's commands that the finding lists.",
    )
    REPAIR_FAILED = (
        "repair_failed", _OTHER,
        "A change could not be made, or the host did not come back after it.",
        "Read the failed component's log on that host, and remove the cause. For the kubelet use `journalctl -u kubelet -n 50`. Then run the same "
        "command again, which continues the work.",
        "tail -n 50 /var/log/pods/*/COMPONENT/*.log",
    )
    STORED_CONFIG = (
        "stored_config", _OTHER,
        "The installer's stored configuration lacks a name or flag, so an upgrade would drop it.",
        "On kubespray, paste the finding's variables into its `group_vars/all`. On kubeadm, update `kubeadm-config`:",
        _repair("cluster_objects"),
    )
    AWAITING_SIGNATURE = (
        "awaiting_signature", _OTHER,
        "The issuer has CSRs to sign, and the cluster is unchanged.",
        "Have each `NAME.csr` signed, save the answer as `NAME.crt` beside it, and run the same command again. [The page on "
        "issuers](issuers.md#directory-an-offline-root-or-a-ticket) has the steps.",
    )
    ARCHIVE_DAMAGED = (
        "archive_damaged", _OTHER,
        "A backup archive is cut short or changed, or holds a path that leads outside it.",
        "Set `cert_restore_file` to another copy of the archive, or to an earlier archive. This tests that one can be opened:",
        "age -d -i identity.txt ARCHIVE | tar -t",
    )
    ARCHIVE_UNFIT = (
        "archive_unfit", _OTHER,
        "A backup archive is another cluster's, or the hosts cannot run what it holds.",
        "Set `cert_restore_file` to this cluster's archive, and give each host the name, address and versions that it had. [The "
        "restore](restore.md#what-it-refuses) lists each case.",
    )
    QUORUM_AT_RISK = (
        "quorum_at_risk", _OTHER,
        "A restart or removal was refused, because the cluster cannot spare that etcd member or API server.",
        "Bring the other control-plane nodes back, and run the command again. If one is dead for good, remove it first:",
        _playbook("control_plane", "-e control_plane_remove=NODE"),
    )
    ROTATION_BLOCKED = (
        "rotation_blocked", _OTHER,
        "The rotation cannot start, or something still needs the old authority.",
        "If it cannot start, fix the preflight's errors and put every node in the play. If it stops before `retire`, add `-e "
        "cert_rotate_restart_pods=true` for pods and `-e cert_rotate_update_copies=true` for copies. [Each blocker](rotation.md#what-holds-up-retire) "
        "has its cure.",
    )
    # fmt: on


NETWORK_CODES = (Code.DNS_FAILED, Code.REFUSED, Code.TIMEOUT, Code.TLS_FAILED)
