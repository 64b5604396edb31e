"""Where a certificate or key is kept."""

from __future__ import annotations

from typing import NamedTuple

STATE = "/var/lib/kubetrust-pki"
ROTATION_RECORD = f"{STATE}/rotation.json"
JOINING_RECORD = f"{STATE}/joining.json"
RESTORING_RECORD = f"{STATE}/restoring.json"
BACKUP_RECORD = f"{STATE}/last-backup.json"
REQUESTS = f"{STATE}/requests"
KEYRING = f"{STATE}/encryption-keys"
SIGNER_SUFFIX = ".kubetrust-signer"
"""During a rotation, this ends the names of the signer's own copy of its CA, and of a key that is kept from kubeadm."""


def kept_key(name: str) -> str:
    """Returns the path at which a rotation keeps a key, such as cluster.new, until it has finished."""
    return f"{STATE}/rotation/{name}.key"


class Location(NamedTuple):
    path: str
    """A file's path, or a cluster object's namespace/name."""
    field: str = ""
    """The field that holds the certificate or key, if that is not the whole file."""

    def __str__(self) -> str:
        return f"{self.path} ({self.field})" if self.field else self.path


def key_beside(path: str) -> str:
    """Returns the usual path of a certificate's key."""
    if path.endswith("-current.pem"):  # A kubelet keeps both in one file.
        return path
    if path.endswith(".pem"):
        return path.removesuffix(".pem") + "-key.pem"
    return path.removesuffix(".crt") + ".key"
