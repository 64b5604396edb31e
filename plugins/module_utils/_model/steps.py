"""All that a procedure can ask of a host. Steps hold only public data, and sealed keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn, Union

from .._location import Location
from .._x509.certificates import Certificate
from .._x509.issuing import Order
from .._x509.names import Endpoint
from .._x509.policy import Policy
from . import archive_steps
from .archive_steps import ArchiveStep
from .bindings import CertificateBinding
from .components import Purpose
from .control_plane_steps import CheckNewcomer, ControlPlaneStep, ListNodes, ReceiveSharedFiles, SealSharedFiles
from .encryption import Encryption
from .holders import Known
from .records import Rotation
from .snapshot import CaFile, Chain, Flag, KeyAccess


@dataclass(frozen=True)
class Issuer:
    """The CA that is to sign a certificate, and where its key is."""

    certificate: Certificate
    host: str = ""
    """The host that has the CA's key. It is empty if none has, and kubetrust_issuer must sign."""
    key_path: str = ""


# The next records are edits of files. The edits of one Write are made together or not at all.


@dataclass(frozen=True)
class Reissue:
    """Replaces a leaf certificate and its key."""

    location: Location
    key: Location
    order: Order
    issuer: Issuer
    intermediates: Chain = ()
    signed: Certificate | None = None
    """The new certificate, if it was signed elsewhere. It is for the key that MakeKey or MakeRequest left here."""
    is_copy: bool = False
    """Whether the certificate lies inside someone else's text, the rest of which must stay as it is."""
    also_at: tuple[Location, ...] = ()
    """The other places that hold a copy's certificate or key, and must change with it."""

    @property
    def label(self) -> str:
        """Names this edit to the steps that make its key and sign it. One place can hold several copies."""
        old_key_id = ""
        if self.is_copy and self.order.template:
            old_key_id = self.order.template.key_id
        return f"{self.location} {old_key_id} from {self.issuer.certificate.key_id}"


@dataclass(frozen=True)
class SetChain:
    """Changes the intermediates that follow a leaf. The leaf and its key stay."""

    location: Location
    chain: Chain
    is_copy: bool = False


@dataclass(frozen=True)
class ChangeTrust:
    """Replaces some of the CAs in a copy's bundles by `certificates`."""

    location: Location
    family: tuple[str, ...]
    """The key IDs of the CAs that are replaced."""
    certificates: Chain


@dataclass(frozen=True)
class SetBundle:
    """Makes a bundle of CAs hold these certificates, in this order."""

    location: Location
    certificates: Chain
    is_reordering: bool = False
    """Whether only the order changes, so that no process needs to load the file again."""


@dataclass(frozen=True)
class SetPublicKeys:
    """Changes the keys with which an API server verifies service-account tokens."""

    location: Location
    public_keys: tuple[bytes, ...]
    replaces: bool = False
    """Whether these keys replace those in the file. Otherwise they are added."""


@dataclass(frozen=True)
class InstallKey:
    """Puts a private key that a rotation has kept on the host into use."""

    location: Location
    kept_as: str
    """The name under which the rotation keeps the key, such as cluster.new."""
    public_key: bytes


@dataclass(frozen=True)
class ReceiveFile:
    """Writes a private key or an EncryptionConfiguration as another control-plane node has it."""

    location: Location
    source: str
    public_key: bytes = b""
    """The public half that a private key must have."""
    encryption: Encryption | None = None
    """The keys that an EncryptionConfiguration must have."""
    sealed: bytes = b""
    """What SealFile has returned on the source."""


@dataclass(frozen=True)
class MoveKey:
    """Gives a CA's key another name in its folder."""

    location: Location
    source: str


@dataclass(frozen=True)
class AskForServing:
    """Sets serverTLSBootstrap in a kubelet's configuration file."""

    location: Location
    is_on: bool


@dataclass(frozen=True)
class ReplaceAddress:
    """Replaces an IP address wherever a manifest, a kubeconfig or a file of flags has it."""

    location: Location
    old: str
    new: str


@dataclass(frozen=True)
class NewKubeconfig:
    """Writes a kubeconfig anew. A Reissue for `pair` must follow, to give it a user."""

    location: Location
    purpose: Purpose
    component: str
    server: Endpoint
    authorities: Chain
    pair: Location


@dataclass(frozen=True)
class MoveFlags:
    """Makes some of the controller-manager's flags name another file in the same folder."""

    location: Location
    """The controller-manager's manifest."""
    prefix: str
    """How the names of those flags begin."""
    old: Location
    new: Location


@dataclass(frozen=True)
class SetFlag:
    """Makes a flag of the API server name a file beside its client CA. An empty path removes the flag."""

    location: Location
    """The API server's manifest."""
    name: str
    path: str


@dataclass(frozen=True)
class ChangeKeys:
    """Changes an EncryptionConfiguration's rules for these resources.

    The step names keys by their IDs, and the host has their secrets.
    """

    location: Location
    resources: tuple[str, ...]
    added: tuple[str, ...] = ()
    writer: str = ""
    """The key that moves to the front, and so encrypts new data. If this is empty, the order stays."""
    dropped: tuple[str, ...] = ()
    is_new_file: bool = False
    """Whether the host has no such file yet."""

    def applied_to(self, old: Encryption) -> Encryption:
        rules = dict(old.keys)
        for resource in self.resources:
            keys = dict.fromkeys((self.writer, *old.keys_for(resource), *self.added))
            rules[resource] = tuple(key for key in keys if key and key not in self.dropped)
        return old._replace(path=self.location.path, keys=rules, is_broken=False)


@dataclass(frozen=True)
class UseRotating:
    """Makes a kubelet's kubeconfig refer to its rotating certificate. With a server, writes the file anew."""

    location: Location
    rotating: str
    server: Endpoint | None = None
    authorities: Chain = ()


@dataclass(frozen=True)
class Retarget:
    """Points a kubeconfig at a server, as kubeconfig_loopback does, and with the same proof."""

    location: Location
    server: Endpoint | None
    """The new server, or None for the host's own API server."""
    verify: str = "auto"
    """The proof that is needed, as in kubeconfig_loopback's option of this name."""


@dataclass(frozen=True)
class Remove:
    """Deletes a file."""

    location: Location


@dataclass(frozen=True)
class PutBack:
    """Restores the files of the backup with this name."""

    backup: str


CopyEdit = Union[Reissue, SetChain, ChangeTrust]
Edit = Union[
    CopyEdit, SetBundle, SetPublicKeys, InstallKey, MoveFlags, SetFlag, ChangeKeys, UseRotating, Retarget, Remove, PutBack,
    ReceiveFile, NewKubeconfig, MoveKey, AskForServing, ReplaceAddress,
]  # fmt: skip


def transport_label(recipient: str) -> str:
    """Returns the label of the MakeKey step that makes the key to which secrets for this host are sealed."""
    return f"{recipient}: transport key"


def target_of(edit: Edit) -> Location | str:
    """Returns the place that the edit changes, or the name of the backup that it puts back."""
    return edit.backup if isinstance(edit, PutBack) else edit.location


@dataclass(frozen=True)
class Write:
    """Makes the edits, and records them as unfinished work until a Confirm."""

    edits: tuple[Edit, ...]
    restart: tuple[str, ...]
    """The components that must be restarted to load the edits."""
    was_running: tuple[str, ...]
    """The components that ran before the edits."""
    is_in_wave: bool = False
    """Whether the host is a healthy worker in a wave, so that its failure stops the later waves."""


@dataclass(frozen=True)
class Restart:
    components: tuple[str, ...]


@dataclass(frozen=True)
class Confirm:
    """Waits until the host works with what was written, and closes its record of unfinished work."""

    restarted: tuple[str, ...]
    can_come_up: bool
    """False if the cluster is down and this run cannot bring it back."""


@dataclass(frozen=True)
class Restore:
    """Undoes the unfinished work."""

    is_half_written: bool
    """Whether a killed run left the work half written. Otherwise the host did not come back with it."""


@dataclass(frozen=True)
class Sweep:
    """Deletes the temporary files that a killed run left behind."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class Restrict:
    """Gives key files these modes and owners."""

    keys: tuple[KeyAccess, ...]


@dataclass(frozen=True)
class PruneBackups:
    """Deletes the backups with these names."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class ForgetKeys:
    """Deletes these former encryption keys from the keyring, unless etcd needs them."""

    key_ids: tuple[str, ...]


# Each of the next steps that has a `label` returns a value, which later rounds find under that label.


@dataclass(frozen=True)
class MakeKey:
    """Makes a private key that stays on the host, and returns its public half."""

    label: str
    like: bytes | None = None
    """A public key whose type the new key takes, unless `key_type` is given."""
    key_type: str = ""


@dataclass(frozen=True)
class Sign:
    """Signs a certificate for a key on another host, and returns the certificate."""

    label: str
    order: Order
    public_key: bytes
    issuer: Issuer
    holder: str
    """The host that has the private half of `public_key`."""


@dataclass(frozen=True)
class MakeSuccessor:
    """Makes the CA that replaces `old`, and returns their Succession."""

    label: str
    name: str
    """The CA's name in cert_rotate_authorities."""
    old: Certificate
    key_path: str
    """The old CA's private key."""
    lifetime: float
    """The new CA's lifetime, in seconds."""
    keeps_key: bool
    key_type: str = ""
    is_crossed: bool = False
    """Whether the old CA also signs a cross-certificate for the new one."""
    issued: Chain | None = None
    """The new CA from kubetrust_issuer, with the CAs above it.

    It is None if the new CA signs itself, and empty in a plan.
    """


@dataclass(frozen=True)
class MakeRequest:
    """Returns a CSR. Its key waits on the host, and the same label gives the same CSR in any later run."""

    label: str
    order: Order
    is_ca: bool = False
    key_path: str = ""
    """The existing key, for a CA that keeps its key."""


@dataclass(frozen=True)
class AskIssuer:
    """Sends a CSR to kubetrust_issuer, and returns the certificates that come back. It runs on the controller."""

    label: str
    name: str
    """The request's name, as in NAME.csr."""
    csr: str
    lifetime: float
    authority: Certificate | None
    """The CA that must sign a leaf. None for a CA's request."""


@dataclass(frozen=True)
class MakeTokenKey:
    """Makes a new service-account key, keeps it for the rotation, and returns its public half."""

    label: str
    like: bytes
    """A public key whose type the new key takes, unless `key_type` is given."""
    key_type: str = ""


@dataclass(frozen=True)
class MakeEncryptionKey:
    """Makes a new key for encryption at rest, keeps it for the rotation, and returns its ID."""

    label: str
    provider: str
    name: str
    """The key's name in the EncryptionConfiguration. If this is empty, the host makes one up."""
    is_text: bool = False
    """Whether the secret must be printable text, to pass through an installer's templates."""


@dataclass(frozen=True)
class Seal:
    """Returns a secret key, encrypted so that only one other host can read it."""

    label: str
    kept_as: str
    """The name under which a rotation keeps the key, or the ID of an encryption key."""
    recipient: bytes
    """The public half of that host's transport key."""


@dataclass(frozen=True)
class SealFile:
    """Returns one of the secret files that control-plane nodes share, encrypted so that only one other host can read it."""

    label: str
    path: str
    recipient: bytes
    """The public half of that host's transport key."""


@dataclass(frozen=True)
class TakeCensus:
    """Returns a Census of what the API holds."""

    label: str
    lists_holders: bool
    """Whether to list pods and token Secrets as well as Nodes."""
    known: Known | None = None
    """If this is given, the census also lists the objects that hold copies of these CAs and keys."""


@dataclass(frozen=True)
class Unseal:
    """Decrypts a key that another host has sealed for this one, and keeps it."""

    kept_as: str
    sealed: bytes
    key_label: str
    """The label of the MakeKey step that made this host's transport key."""
    public_key: bytes
    """The public half that the decrypted key must have."""


@dataclass(frozen=True)
class KeepKey:
    """Sets aside a copy of the key in `path` under the name `kept_as`, until the rotation has finished."""

    kept_as: str
    path: str
    public_key: bytes
    """The public half that the key must have or, for an encryption key, its ID."""


@dataclass(frozen=True)
class SaveRotation:
    """Writes rotation.json. Saving a finished rotation also deletes the keys that were set aside for it."""

    rotation: Rotation


@dataclass(frozen=True)
class Publish:
    """Changes one of the cluster's own ConfigMaps. A field that is left empty changes nothing."""

    name: str
    server: Endpoint | None = None
    bundles: tuple[CaFile, ...] = ()
    more_names: tuple[str, ...] = ()
    """The names to add to kubeadm's certSANs."""
    policy: Policy | None = None
    flags: tuple[Flag, ...] = ()
    """The flags to store in kubeadm-config. A flag with no value is removed."""


@dataclass(frozen=True)
class MoveMember:
    """Corrects a member's peer URLs in etcd's list of members."""

    component: str
    name: str
    peer_urls: tuple[Endpoint, ...]


@dataclass(frozen=True)
class UpdateCopy:
    """Edits a copy in an API object or, if `user_id` is given, in that user's file on this host."""

    subject: str
    edits: tuple[CopyEdit, ...] = ()
    user_id: int = 0
    renews_token: bool = False
    """Whether to empty a token Secret, so that the controller-manager fills it in again."""


@dataclass(frozen=True)
class RestartReaders:
    """Restarts the workloads that read updated copies."""

    workloads: tuple[tuple[str, tuple[str, ...]], ...]
    """Each object that was updated, with the workloads that read it."""


@dataclass(frozen=True)
class RestartWorkloads:
    """Restarts each workload in turn, once the kube-root-ca.crt of its namespace holds one of these CAs.

    It returns its findings, so that a workload that fails keeps the run from none of its other work.
    """

    label: str
    workloads: tuple[str, ...]
    authorities: Chain


@dataclass(frozen=True)
class Rewrite:
    """Has the API server store objects again, so that `key` encrypts them. The step stops after half a minute."""

    key: str
    due: int
    """How many objects still have to be stored again."""


@dataclass(frozen=True)
class Evict:
    """Evicts these pods one at a time. Each is named as namespace/name."""

    pods: tuple[str, ...]


@dataclass(frozen=True)
class Bind:
    """Makes one of kubeadm's ClusterRoleBindings again."""

    binding: CertificateBinding


@dataclass(frozen=True)
class DeleteUploadedKeys:
    """Deletes kubeadm's encrypted copy of the CAs, with which a control-plane node would join."""

    secret: str = "kubeadm-certs"


@dataclass(frozen=True)
class Approve:
    """Approves the host's CSRs. The role takes this step, with csr_approve."""

    delegates: tuple[str, ...]
    """The control-plane nodes through which the API can be reached."""


@dataclass(frozen=True)
class Release:
    """Gives up the host's lock."""


ClusterStep = Union[
    TakeCensus,
    Publish,
    MoveMember,
    UpdateCopy,
    RestartReaders,
    RestartWorkloads,
    Rewrite,
    Evict,
    Bind,
    DeleteUploadedKeys,
]
Step = Union[
    Write, Restart, Confirm, Restore, Sweep, MakeKey, Sign, MakeSuccessor, MakeTokenKey, Seal, Unseal, KeepKey,
    SaveRotation, Restrict, PruneBackups, ForgetKeys, ClusterStep, Approve, Release, MakeRequest, AskIssuer, MakeEncryptionKey,
    SealFile, ControlPlaneStep, ArchiveStep,
]  # fmt: skip
LABELLED = (
    MakeKey, Sign, MakeSuccessor, MakeTokenKey, MakeEncryptionKey, Seal, SealFile, TakeCensus, MakeRequest, AskIssuer,
    ListNodes, CheckNewcomer, SealSharedFiles, ReceiveSharedFiles, RestartWorkloads, *archive_steps.WITH_OUTPUT,
)  # fmt: skip
ONLY_READ = (TakeCensus, ListNodes, CheckNewcomer, archive_steps.CheckFitness)
"""The steps that write nothing at all. They are taken in check mode too, and before the plan is made."""
HARMLESS = (
    *ONLY_READ, Confirm, MakeKey, Sign, Seal, SealFile, SealSharedFiles, Release, MakeRequest, AskIssuer,
    *archive_steps.PREPARATIONS,
)  # fmt: skip
"""The steps that change nothing which the cluster uses."""


def assert_never(value: NoReturn) -> NoReturn:
    """Ends a dispatch, so that mypy finds a case that was left out. typing has it only from Python 3.11."""
    raise AssertionError(f"{type(value).__name__} is not handled")
