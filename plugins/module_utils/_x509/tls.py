"""Two messages of a TLS handshake, which show what a running server has loaded."""

from __future__ import annotations

CERTIFICATE, CERTIFICATE_REQUEST = 11, 13
_CERTIFICATE_AUTHORITIES = b"\x00\x2f"


def _vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A value that follows its length, and the rest."""
    end = width + int.from_bytes(data[:width], "big")
    return data[width:end], data[end:]


def chain_in(message: bytes, is_tls_13: bool) -> list[bytes]:
    rest, chain = _vector(_vector(message[4:], 1)[1] if is_tls_13 else message[4:], 3)[0], []
    while rest:
        der, rest = _vector(rest, 3)
        chain.append(der)
        rest = _vector(rest, 2)[1] if is_tls_13 else rest
    return chain


def authorities_in(message: bytes, is_tls_13: bool) -> tuple[bytes, ...] | None:
    extensions, rest = _vector(_vector(message[4:], 1)[1], 2)
    while is_tls_13 and extensions and not rest:
        value, following = _vector(extensions[2:], 2)
        rest, extensions = value if extensions[:2] == _CERTIFICATE_AUTHORITIES else b"", following
    rest, subjects = _vector(rest, 2)[0], []
    while rest:
        subject, rest = _vector(rest, 2)
        subjects.append(subject)
    return tuple(subjects) or None
