"""Keeps the docs true."""

import re

import yaml
from ansible_collections.kubetrust.pki.plugins.module_utils._codes import Code

from lab import PROJECT, findings_page


def loaded(path):
    return yaml.safe_load((PROJECT / path).read_text())


def test_the_codes_page_is_current_and_every_code_is_used():
    assert (PROJECT / "docs/findings.md").read_text() == findings_page.render(), "run make docs"
    source = "".join(path.read_text() for path in (PROJECT / "plugins").rglob("*.py"))
    assert set(re.findall(r"\bCode\.([A-Z_]+)", source)) == {code.name for code in Code}


def test_links_lead_somewhere_and_the_readme_shows_a_real_task():
    for page in (*PROJECT.glob("*.md"), *(PROJECT / "docs").glob("*.md")):
        assert [
            link for link in re.findall(r"\]\(([^)#:]+)\)", page.read_text()) if not (page.parent / link).exists()
        ] == []
    (snippet,) = re.findall(r"```yaml\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    assert " ".join(snippet.split()) in " ".join((PROJECT / "docs/examples/install.yml").read_text().split())


def test_the_version_is_the_changelogs_newest_and_a_break_needs_a_major_one():
    version, releases = loaded("galaxy.yml")["version"], loaded("changelogs/changelog.yaml")["releases"]
    assert version == next(iter(releases))
    assert f"kubetrust-pki-{version}.tar.gz" in (PROJECT / "docs/examples/execution-environment.yml").read_text()
    for name, release in releases.items():
        assert name.endswith(".0.0") or not {"breaking_changes", "removed_features"} & set(release["changes"]), name
    for path in (*PROJECT.glob("plugins/*/*.py"), *PROJECT.glob("plugins/*/*.yml"), *PROJECT.glob("roles/*/meta/*")):
        assert set(re.findall(r"version_added: ([\d.]+)", path.read_text())) <= set(releases), path


def test_each_role_says_when_it_came_as_the_changelog_does():
    releases = loaded("changelogs/changelog.yaml")["releases"]
    came = {role["name"]: name for name in releases for role in releases[name].get("objects", {}).get("role", [])}
    for folder in PROJECT.glob("roles/[!_]*"):
        main = loaded(folder / "meta/argument_specs.yml")["argument_specs"]["main"]
        assert main.get("version_added") == came.get(folder.name, "1.0.0"), folder.name


def test_the_workflow_leaves_out_no_ansible_core():
    oldest = int(loaded("meta/runtime.yml")["requires_ansible"].split(".")[1])
    jobs = loaded(".github/workflows/tests.yml")["jobs"]
    sanity, unit = (jobs[name]["strategy"]["matrix"]["include"] for name in ("sanity", "unit"))
    assert sanity == unit
    assert [row["core"] for row in unit] == [f"2.{oldest + later}" for later in range(len(unit))]
    assert f"| {unit[-1]['core']} ({unit[-1]['python']}) |" in (PROJECT / "docs/versions.md").read_text()
