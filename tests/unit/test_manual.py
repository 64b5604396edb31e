"""Keeps the manual usable: its links arrive, its commands exist, and each finding code has a fix of its own."""

import re
import shlex
from collections import Counter

import pytest
import yaml
from ansible_collections.kubetrust.pki.plugins.module_utils._codes import Code
from ansible_collections.kubetrust.pki.plugins.plugin_utils._procedures.repair.actions import Action

from lab import PROJECT
from tests.support.pages import commands_of

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
OTHER_PAGES = [PROJECT / "CONTRIBUTING.md", *sorted((PROJECT / "roles").glob("*/README.md"))]
SHARED_VARIABLES = {"kubetrust_break_lock", "kubetrust_issuer", "kubetrust_key_type", "kubetrust_leaf_days"}
"""The roles read these, but no role's argument specification has them."""
REFERRAL = re.compile(r"\bas (?:for|above|below|the (?:message|finding) says)\b|\bthe same fix\b", re.IGNORECASE)


def name_of(page):
    return str(page.relative_to(PROJECT))


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def playbook_commands_in(text):
    """Each command's playbook and extra variables, whether it stands in a block or in a sentence."""
    for playbook, rest in re.findall(r"ansible-playbook kubetrust\.pki\.(\w+)([^`\n]*)", text.replace("\\\n", " ")):
        words = shlex.split(re.sub(r"\$\(.*?\)", "VALUE", rest), comments=True)
        variables = {}
        for flag, value in zip(words, words[1:]):
            if flag == "-e":
                variables |= yaml.safe_load(value) if value.startswith("{") else dict([value.split("=", 1)])
        yield playbook, variables


def options_of(playbook):
    """The variables that the playbook reads itself, and those of its role with their specifications."""
    text = (PROJECT / f"playbooks/{playbook}.yml").read_text()
    options = {name: {} for name in (*SHARED_VARIABLES, *re.findall(r"\{\{ (\w+)", text))}
    for role in re.findall(r"name: kubetrust\.pki\.(\w+)", text):
        specification = yaml.safe_load((PROJECT / f"roles/{role}/meta/argument_specs.yml").read_text())
        options |= specification["argument_specs"]["main"].get("options", {})
    return options


def test_each_code_has_a_fix_of_its_own():
    assert [fix for fix, count in Counter(code.fix for code in Code).items() if count > 1] == []
    assert [code for code in Code if REFERRAL.search(code.fix)] == []


def test_each_fix_gives_a_command_or_names_what_to_edit():
    assert [code for code in Code if not code.command and "`" not in code.fix] == []
    assert [code for code in Code if code.fix.endswith(":") and not code.command] == []


@pytest.mark.parametrize("page", PAGES + OTHER_PAGES, ids=name_of)
def test_each_link_to_a_heading_arrives(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", prose_of(page)):
        assert anchor in anchors_of(page.parent / path if path else page), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page_and_playbook():
    readme = (PROJECT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []
    assert [path.stem for path in (PROJECT / "playbooks").glob("*.yml") if f"| `{path.stem}` |" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_command_names_a_real_playbook_and_its_variables(page):
    for playbook, variables in playbook_commands_in(page.read_text()):
        options = options_of(playbook)
        for name, value in variables.items():
            assert name in options, f"{playbook} has no variable {name}"
            assert value in options[name].get("choices", [value]), f"{name} cannot be {value}"
        actions = variables.get("cert_repair_actions", "all").split(",")
        assert set(actions) <= {"all", "ACTION", *Action}


def test_the_repairs_page_has_every_action():
    rows = re.findall(r"^\| `(\w+)` \|", (PROJECT / "docs/repair.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(Action)


def test_the_pages_on_emergencies_have_the_blocks_that_the_cluster_tests_run():
    inventory = {"-i inventory": "-i hosts"}
    plan, renewal, fetch, check = commands_of("docs/expired.md", None, inventory, NODE="m1")
    assert plan == renewal.replace("\n", " --check\n") and "ansible m1 -i hosts " in fetch and "preflight" in check

    blocks = commands_of("docs/leaked.md", None, inventory, NODE="m1", PERSON="ops", AUTHORITIES="etcd")
    _tokens, _binding, plan, rotation, *_afterwards = blocks
    assert plan.endswith("--check\n") and "cert_rotate_authorities=etcd " in rotation
    assert re.findall(r"\b[A-Z]{4,}\b", "".join(blocks)) == ["KNOWN"]
