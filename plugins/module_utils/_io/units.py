"""A systemd unit's command line and environment, read from its files."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

from .files import Tree

_FOLDERS = ("/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")  # fmt: skip
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?(\w+)=("[^"]*"|'[^']*'|.*)""", re.MULTILINE)


class Unit(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


def _joined(text: str) -> str:
    return re.sub(r"\\\n", " ", text.replace("\r\n", "\n"))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def variables_in(text: str) -> dict[str, str]:
    """Of an EnvironmentFile."""
    return {
        name: value.strip().strip(value[:1] if value[:1] in "\"'" else "")
        for name, value in _ASSIGNMENT.findall(_joined(text))
    }


def read(tree: Tree, name: str) -> Unit | None:
    main = next(filter(tree.exists, (f"{folder}/{name}.service" for folder in _FOLDERS)), None)
    if not main:
        return None
    drop_ins = {
        path.rpartition("/")[2]: path
        for folder in reversed(_FOLDERS)
        for path in tree.expand(f"{folder}/{name}.service.d/*.conf")
    }
    text = _joined("\n".join(map(tree.text, (main, *(drop_ins[one] for one in sorted(drop_ins))))))

    def settings(key: str) -> list[str]:
        return [value.strip() for value in re.findall(rf"^[ \t]*{key}[ \t]*=(.*)", text, re.MULTILINE)]

    pairs = (word.partition("=") for line in settings("Environment") for word in _words(line))
    environment = {variable: value for variable, _equals, value in pairs}
    for path in settings("EnvironmentFile"):
        environment |= variables_in(tree.text(path.removeprefix("-")))
    command = re.sub(r"\$\{?(\w+)\}?", lambda found: environment.get(found[1], ""), ("", *settings("ExecStart"))[-1])
    return Unit(_words(command), environment)
