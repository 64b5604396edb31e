"""What a control-plane node saw when it tried each of the cluster's jobs through its own API server."""

from __future__ import annotations

from typing import NamedTuple

CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
CONTROL_PLANE_LABELS = (CONTROL_PLANE_LABEL, "node-role.kubernetes.io/master")
"""Before 1.20, kubeadm set only the second label. Each label is also the key of a taint."""
NO_BALANCERS_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
KUBELET_SIGNER = "kubernetes.io/kube-apiserver-client-kubelet"
METRICS_GROUP = "metrics.k8s.io"
JOINING_GROUP, NODES_GROUP = "system:bootstrappers:kubeadm:default-node-token", "system:nodes"
ANONYMOUS_USER = "system:anonymous"


class TokenTrial(NamedTuple):
    """A new token from another API server, reviewed by this host's own."""

    address: str
    """The other API server's address."""
    refusal: str = ""
    """Why this host's API server refused the token. It is empty if the token was accepted."""
    obstacle: str = ""
    """Why the other API server gave no token."""


class NodeFacts(NamedTuple):
    """What a Node object says about its place in the control plane."""

    name: str
    addresses: tuple[str, ...]
    is_ready: bool
    has_control_plane_label: bool
    has_control_plane_taint: bool
    is_kept_from_balancers: bool
    """Whether the Node has NO_BALANCERS_LABEL."""


class KubeletTrial(NamedTuple):
    """A call to the kubelet of a node that is alive."""

    node: str
    address: str
    failure: str = ""
    is_about_trust: bool = False
    """Whether the kubelet was reached, and then a certificate or a right was refused."""
    lacks_certificate: bool = False
    """Whether the call failed because the kubelet has no serving certificate."""
    proxy: str = ""
    """The proxy that the API server's environment chooses for this address."""

    @property
    def is_forbidden(self) -> bool:
        """Whether the kubelet knows the API server's certificate, and denies its user the right."""
        return self.is_about_trust and "Forbidden" in self.failure


class NodeTrials(NamedTuple):
    control_plane: tuple[NodeFacts, ...]
    """Every Node with a control-plane label."""
    local: NodeFacts | None
    """This host's own Node."""
    kubelets: tuple[KubeletTrial, ...]
    has_nodes: bool
    """Whether the cluster has any Node."""
    is_kubeadm_running: bool
    """Whether kubeadm is running on this host, and so may be about to label its Node."""


class ApiServiceTrial(NamedTuple):
    """A call to an aggregated API. The namespace is that of its Service."""

    name: str
    namespace: str
    service: str
    failure: str = ""
    selector: str = ""
    """The labels of the pods behind the Service. This and the next field are read only after a failure."""
    verifies_kubelets: bool = False
    """Whether the pods are metrics-server's, and lack --kubelet-insecure-tls."""


class Binding(NamedTuple):
    """A role binding as kubeadm makes it. With no namespace, the binding and its role are cluster-wide."""

    name: str
    role: str
    subjects: tuple[str, ...]
    """The names of the bound groups, or of the anonymous user."""
    purpose: str
    """What the binding lets its subjects do, worded to follow "may not" in a message."""
    namespace: str = ""
    readable: tuple[str, ...] = ()
    """The resource that the role may get, and perhaps the object's name.

    This is set only if kubeadm makes the role too.
    """
    is_optional: bool = False
    """Whether kubeadm's manual tells how to do without the binding."""


class LostRight(NamedTuple):
    """A right that kubeadm granted and the API now denies, with whether its binding and role still exist."""

    binding: Binding
    has_binding: bool
    has_role: bool


class JoinTrial(NamedTuple):
    """What would keep a new node from joining."""

    lost_rights: tuple[LostRight, ...] = ()
    missing_config_maps: tuple[str, ...] = ()
    unsigned_tokens: tuple[str, ...] = ()
    """The public IDs of the live bootstrap tokens for which cluster-info has no valid signature."""


class ControllerManager(NamedTuple):
    """The controller-manager that runs on this host."""

    age: float
    """The seconds since its process started."""
    elects_leader: bool
    approves: bool
    """Whether it runs the controller that approves CSRs."""
    signs: bool
    """Whether it runs the controller that signs CSRs, and has a CA to sign with."""
    signs_cluster_info: bool
    """Whether it runs the bootstrap signer."""


class RenewalTrial(NamedTuple):
    """What would keep a kubelet from renewing its client certificate."""

    lost_right: LostRight | None = None
    has_other_approver: bool = False
    has_other_signer: bool = False
    leader_silence: float | None = None
    """The seconds since a controller-manager last renewed the leader's Lease. None if there is no such Lease."""
    unapproved: tuple[str, ...] = ()
    """The CSRs of renewals that have long waited for approval."""
    unsigned: tuple[str, ...] = ()
    """The CSRs that were approved a while ago, and still have no certificate."""


class Trials(NamedTuple):
    """The results of all trials.

    A field is None if its trial does not apply to this cluster, or is named in `not_made`.
    """

    tokens: tuple[TokenTrial, ...] | None = None
    nodes: NodeTrials | None = None
    api_services: tuple[ApiServiceTrial, ...] | None = None
    join: JoinTrial | None = None
    renewal: RenewalTrial | None = None
    controller_manager: ControllerManager | None = None
    not_made: tuple[tuple[str, str], ...] = ()
    """Each trial that could not be made, with the reason."""
    seconds: float = 0
    """How long the trials took."""
