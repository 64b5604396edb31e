"""`make docs`: writes docs/findings.md from the codes' own table."""

from __future__ import annotations

import itertools

from ansible_collections.kubetrust.pki.plugins.module_utils._codes import Code

from lab import PROJECT

_HEAD = """# Finding codes

Every module returns `findings`, on failure too: a list of `code`, `severity`, `subject`, `message` and `fix`, with a `date` where
something ends. The severity is `error`, `warning`, or `unchecked` for a check that could not be made. A module fails on an `error`;
`cluster_pki_info` only reports. Codes are stable, and the wording is not.
"""


def render() -> str:
    tables = (
        f"\n## {group}\n\n| Code | Cause | Fix |\n|---|---|---|\n"
        + "".join(f"| `{one}` | {one.cause} | {one.fix} |\n" for one in codes)
        for group, codes in itertools.groupby(Code, lambda code: code.group)
    )
    return _HEAD + "".join(tables)


if __name__ == "__main__":
    (PROJECT / "docs/findings.md").write_text(render())
