"""Moves any certificate's dates, wherever it is kept. Its key, subject and extensions stay, byte for byte."""

from __future__ import annotations

import base64
import datetime
import os
import re
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from lab import pki
from lab.host import Host
from lab.site import PKI

EXPIRED, EXPIRING = (-366.0, -1.0), (-360.0, 5.0)
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n", re.DOTALL)
_EMBEDDED = re.compile(r"(?<=client-certificate-data: )\S+")


def _redated(text: str, holder: Host, days: tuple[float, float]) -> str:
    old, now = x509.load_pem_x509_certificate(text.encode()), datetime.datetime.now(datetime.timezone.utc)
    authorities = (pki.Pair.load(path) for path in holder.path(PKI).rglob("*ca.crt"))
    issuer = next(one for one in authorities if one.certificate.subject == old.issuer)
    start, end = (now + datetime.timedelta(one) for one in days)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), x509.random_serial_number(), start, end, list(old.extensions)
    )
    return builder.sign(issuer.key, hashes.SHA256()).public_bytes(pki.PEM).decode()


def _file(host: Host, path: str) -> Path:
    file = host.path(path)
    return host.path(os.path.join(os.path.dirname(path), os.readlink(file))) if file.is_symlink() else file


def age(host: Host, path: str, days: tuple[float, float] = EXPIRED, *, master: Host | None = None) -> None:
    """`days` are its start and end, from now. `master` holds the CA's key, if `host` does not."""
    file = _file(host, path)

    def redate(text: str) -> str:
        return _PEM.sub(lambda found: _redated(found[0], master or host, days), text, count=1)

    text = _EMBEDDED.sub(lambda found: pki.b64(redate(base64.b64decode(found[0]).decode())), file.read_text())
    file.write_text(redate(text))


def leaves_of(host: Host) -> list[str]:
    """Every file that holds a leaf certificate."""
    patterns = ("etc/kubernetes/pki/**/*.crt", "etc/kubernetes/*.conf", "var/lib/kubelet/pki/*-current.pem")
    files = (f"/{file.relative_to(host.folder)}" for pattern in patterns for file in host.folder.glob(pattern))
    return [path for path in files if not path.endswith(("ca.crt", "kubelet.conf"))]
