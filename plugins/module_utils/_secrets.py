"""Recognises a key or token that was put where a path or a name belongs, so that it is never echoed."""

from __future__ import annotations

import re
from collections.abc import Iterable

_MARKS = re.compile(
    r"-----BEGIN|PRIVATE KEY"
    r"|LS0tLS1CRUdJT|0tLS0tQkVHSU|tLS0tLUJFR0lO"  # the same in base64, at each alignment
    r"|eyJ[\w-]{10,}\.[\w-]{10,}\."  # a JSON web token
    r"|(?:^|/)[a-z0-9]{6}\.[a-z0-9]{16}$"  # a bootstrap token
    r"|AGE-SECRET-KEY-"
    r"|^sha256~"  # an OpenShift token
    r"|^M[A-Za-z0-9+/\s]{60,}=*\s*$"  # DER in base64
)
_SECRET_LOOKING = re.compile(
    r"-----BEGIN.*|[\w+/=.~-]{32,}|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?<=[Bb]earer )\S+", re.DOTALL
)


def without_secrets(text: str, known: Iterable[str] = ()) -> str:
    """Hides the known secrets, and all that looks like one, in the words of a program that may quote what it was sent."""
    for secret in filter(None, known):
        text = text.replace(secret, "[hidden]")
    return _SECRET_LOOKING.sub("[hidden]", text)


def looks_secret(text: str) -> bool:
    return bool(_MARKS.search(text))
