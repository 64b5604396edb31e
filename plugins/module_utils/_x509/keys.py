"""Reads keys, and reduces each at once to its public half."""

from __future__ import annotations

import base64
import hashlib
from contextlib import suppress
from typing import Any

from .._codes import Code
from .._findings import Problem, problem, unchecked
from . import pem

with suppress(ImportError):
    from cryptography import __version__ as cryptography_version
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

PRIVATE_LABELS = ("PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY")


def public_der(public_key: Any) -> bytes:
    return bytes(public_key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo))


def key_id(der: bytes) -> str:
    """Returns the `kid` that Kubernetes gives this public key in tokens and in /openid/v1/jwks."""
    return base64.urlsafe_b64encode(hashlib.sha256(der).digest()).decode().rstrip("=")


def private_block(data: bytes, subject: str) -> tuple[str, bytes]:
    """Returns the label and DER content of a file's first private key."""
    if b"ENCRYPTED" in data:
        fix = "Decrypt it: Kubernetes components cannot ask for a passphrase."
        raise problem(Code.UNREADABLE, subject, "The private key is encrypted.", fix)
    found = pem.blocks(data, subject, *PRIVATE_LABELS)
    if found:
        return found[0]
    if data[:1] == b"\x30" and not pem.labels(data):
        return PRIVATE_LABELS[0], data
    message = f"The file should hold a private key, but {pem.describe(data)}."
    raise problem(Code.UNREADABLE, subject, message, "Give the key's file.")


def public_part_of_block(label: str, der: bytes, subject: str) -> bytes:
    try:
        if label == "CERTIFICATE":
            return public_der(x509.load_der_x509_certificate(der).public_key())
        if label not in PRIVATE_LABELS:
            return public_der(serialization.load_der_public_key(der))
        # Testing an RSA key's primes takes 50 ms or more, and this key is never used.
        can_skip = int(cryptography_version.partition(".")[0]) >= 39
        options: Any = {"unsafe_skip_rsa_key_validation": True} if can_skip else {}
        return public_der(serialization.load_der_private_key(der, None, **options).public_key())
    except UnsupportedAlgorithm:
        message = "This host's cryptography library does not know the key's algorithm."
        fix = "Check it from a host with a newer library."
        raise Problem(unchecked(Code.UNREADABLE, subject, message, fix)) from None
    except (ValueError, TypeError):
        message = "The key is damaged or encrypted."
        raise problem(Code.UNREADABLE, subject, message, "Restore the file from a backup.") from None


def public_part(data: bytes, subject: str) -> bytes:
    """Returns the public half of the private key in a file's content."""
    return public_part_of_block(*private_block(data, subject), subject)


def verification_keys(data: bytes, subject: str) -> list[bytes]:
    """Returns every public key that an API server takes from a --service-account-key-file."""
    found = pem.blocks(data, subject, "PUBLIC KEY", "RSA PUBLIC KEY", "CERTIFICATE", *PRIVATE_LABELS)
    if not found:
        message = f"The file should hold public keys, but {pem.describe(data)}."
        raise problem(Code.UNREADABLE, subject, message, "Restore the file from a backup.")
    return [public_part_of_block(label, der, subject) for label, der in found]
