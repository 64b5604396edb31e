"""report.junit.xml: a suite for each host, and a case for each check and finding. Only errors are failures."""

from __future__ import annotations

from xml.etree import ElementTree

from ...module_utils._findings import ERROR, UNCHECKED, printable
from .report import NOT_APPLICABLE, Report, Row

_TAGS = {ERROR: "failure", UNCHECKED: "skipped"}


def _case(suite: ElementTree.Element, name: str, state: str, message: str = "", text: str = "") -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=suite.get("name", ""), name=printable(name))
    if state in _TAGS:
        ElementTree.SubElement(case, _TAGS[state], message=printable(message)).text = printable(text)
    elif message:
        ElementTree.SubElement(case, "system-out").text = printable(f"{state}: {message} {text}")


def _count(element: ElementTree.Element) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="kubetrust.pki preflight", timestamp=report["generated"])
    findings: dict[tuple[str, str], list[Row]] = {
        (row.get("cluster", ""), host): [] for host, row in report["hosts"].items()
    }
    for finding in report["findings"]:
        findings.setdefault((finding.get("cluster", ""), finding["host"]), []).append(finding)
    for (cluster, host), own in findings.items():
        suite = ElementTree.SubElement(root, "testsuite", name=printable(f"{cluster}/{host}" if cluster else host))
        for check, state in report["hosts"].get(host, {}).get("checks", {}).items():
            if state == ERROR:  # each cause fails once, as a case of its own
                _case(suite, check, UNCHECKED, "It did not pass: see the findings.")
            elif state != NOT_APPLICABLE:
                _case(suite, check, state, "It was not checked in full." if state == UNCHECKED else "")
        for one in own:
            _case(suite, f"{one['code']} {one['subject']}", one["severity"], one["message"], f"Fix: {one['fix']}")
        _count(suite)
    _count(root)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"
