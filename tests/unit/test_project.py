"""Keeps the layers and the docs true."""

import ast
import re

import pytest

from lab import PROJECT

CORE = PROJECT / "plugins/module_utils"
RULES, IO, WORKFLOW, EDGE = range(4)
WORKFLOWS = {
    "_approval": {"approvals", "approve", "cluster", "follower", "kubelet", "refresh", "run"},
    "_audit": {"files", "host", "kubeconfigs", "paths"},
    "_kubeconfig": {"identity", "local_server", "loopback", "sources", "verify"},
    "_pki": {"verify"},
    "_repair": {"repair", "steps"},
}
OUTSIDE_WORLD = {"os", "socket", "ssl", "subprocess", "time", "threading", "http", "pathlib", "tempfile", "kubernetes"}


def layer(path):
    if path.stem in ("_edge", "_options"):
        return EDGE
    return IO if path.parent.name == "_io" else WORKFLOW if path.stem in WORKFLOWS.get(path.parent.name, ()) else RULES


def imports(path):
    """Our own files as paths, and other packages by name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            yield from (
                [base / f"{alias.name}.py" for alias in node.names] if base.is_dir() else [base.with_suffix(".py")]
            )


@pytest.mark.parametrize("path", sorted(CORE.rglob("*.py")), ids=lambda path: str(path.relative_to(CORE)))
def test_imports_point_down(path):
    found = set(imports(path))
    assert [one for one in found if not isinstance(one, str) and layer(one) > layer(path)] == []
    assert layer(path) == EDGE or "ansible" not in found
    assert layer(path) != RULES or not found & OUTSIDE_WORLD


def test_only_the_approver_needs_the_kubernetes_package():
    def reaches(path):
        return any(
            one == "kubernetes" if isinstance(one, str) else reaches(one)
            for one in set(imports(path))
            if one not in seen and not seen.add(one)
        )

    needing = set()
    for path in (PROJECT / "plugins/modules").glob("*.py"):
        seen = set()
        needing |= {path.stem} if reaches(path) else set()
    assert needing == {"csr_approve_wait", "_api_ping"}


def test_every_code_is_documented_and_every_documented_code_exists():
    source = "".join(path.read_text() for path in (PROJECT / "plugins").rglob("*.py"))
    first_arguments = re.findall(
        r"(?:\berror|warning|unchecked|problem|Finding|Refusal|Fault)\)?\(\s*(\"\w+\"(?: if [^,]+ else \"\w+\")?),",
        source,
    )
    raised = {code for text in first_arguments for code in re.findall(r'(?:^|else )"(\w+)"', text)}
    documented = set(re.findall(r"^\| `(\w+)` \|.+\|.+\|$", (PROJECT / "docs/findings.md").read_text(), re.MULTILINE))
    assert raised == documented


def test_links_lead_somewhere_and_the_readme_shows_a_real_task():
    for page in (PROJECT / "README.md", *(PROJECT / "docs").glob("*.md")):
        assert [
            link for link in re.findall(r"\]\(([^)#:]+)\)", page.read_text()) if not (page.parent / link).exists()
        ] == []
    (snippet,) = re.findall(r"```yaml\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    assert " ".join(snippet.split()) in " ".join((PROJECT / "docs/examples/install.yml").read_text().split())
