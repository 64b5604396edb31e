"""Keeps the docs true."""

import re

from ansible_collections.kubetrust.pki.plugins.module_utils._codes import Code

from lab import PROJECT, findings_page


def test_the_codes_page_is_current_and_every_code_is_used():
    assert (PROJECT / "docs/findings.md").read_text() == findings_page.render(), "run make docs"
    source = "".join(path.read_text() for path in (PROJECT / "plugins").rglob("*.py"))
    assert set(re.findall(r"\bCode\.([A-Z_]+)", source)) == {code.name for code in Code}


def test_links_lead_somewhere_and_the_readme_shows_a_real_task():
    for page in (PROJECT / "README.md", *(PROJECT / "docs").glob("*.md")):
        assert [
            link for link in re.findall(r"\]\(([^)#:]+)\)", page.read_text()) if not (page.parent / link).exists()
        ] == []
    (snippet,) = re.findall(r"```yaml\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    assert " ".join(snippet.split()) in " ".join((PROJECT / "docs/examples/install.yml").read_text().split())
