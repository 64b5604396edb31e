"""`make docs`: writes docs/findings.md from the codes' own table."""

from __future__ import annotations

import itertools

from ansible_collections.kubetrust.pki.plugins.module_utils._codes import Code

from lab import PROJECT

_HEAD = """# Finding codes

Use this page to look up a code that a run has printed, such as `expired` or `[repair_failed]`. If you have only a symptom or an error from
Kubernetes, start with [troubleshooting](troubleshooting.md).

A run prints each finding with a fix that has your own hosts and paths filled in, so try that one first. In the commands here, replace
`inventory` and the words in capitals. Add `--check` to a playbook to see its plan without changing anything.
"""
_TAIL = """## Findings in a module's result

Every module returns `findings`, also when it fails. Each finding has a `code`, `severity`, `subject`, `message` and `fix`, and a `date` if
something expires. The severity is `error`, `warning`, or `unchecked` for a check that could not be made. A module fails on an `error`, except
for `cluster_pki_info`, which only reports. Codes stay the same in later releases, but the wording may change.
"""


def _entry(code: Code) -> str:
    entry = f"### `{code}`\n\n{code.cause}\n\n**Fix:** {code.fix}\n"
    if code.command:
        entry += f"\n```sh\n{code.command}\n```\n"
    return entry


def render() -> str:
    groups = {group: list(codes) for group, codes in itertools.groupby(Code, lambda code: code.group)}
    index = "| Group | Codes |\n|---|---|\n"
    sections = []
    for group, codes in groups.items():
        links = ", ".join(f"[`{code}`](#{code})" for code in codes)
        index += f"| {group} | {links} |\n"
        sections += [f"## {group}\n", *map(_entry, codes)]
    return "\n".join([_HEAD, index, *sections, _TAIL])


if __name__ == "__main__":
    (PROJECT / "docs/findings.md").write_text(render())
