"""Sorts findings by what cures them, so that a report gives each command once."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils import _commands
from .report import Row, cluster_of

_OTHER_COMMAND = re.compile(r"(?:(?<=[Rr]un: )|(?<=: )(?=kubectl |kubeadm |oc |\S*etcdctl )).+")
"""Finds a command of another program, which follows a colon and comes last in its fix."""


class Fault(NamedTuple):
    """A finding with every host that has it. The reports show it once, and count it once."""

    hosts: list[str]
    finding: Row


@dataclass
class Cure:
    command: str
    """This is empty if the fix is given only in words."""
    advice: list[str] = field(default_factory=list)
    """Each distinct text that the faults' fixes have before the command."""
    faults: list[Fault] = field(default_factory=list)


def faults_in(findings: Iterable[Row]) -> list[Fault]:
    faults: dict[tuple[str, ...], Fault] = {}
    for finding in findings:
        key = tuple(finding.get(part, "") for part in ("cluster", "severity", "code", "subject", "message", "fix"))
        faults.setdefault(key, Fault([], finding)).hosts.append(finding["host"])
    return list(faults.values())


def _advice_and_command(fix: str) -> tuple[str, str]:
    command = _commands.IN_A_FIX.search(fix) or _OTHER_COMMAND.search(fix)
    if not command:
        return fix, ""
    advice = fix[: command.start()].strip()
    if advice == "Run:":
        return "", command[0]
    return advice, command[0]


def cures_for(faults: Iterable[Fault]) -> list[Cure]:
    """Returns the cures in the order of their first faults."""
    cures: dict[tuple[str, str], Cure] = {}
    for fault in faults:
        advice, command = _advice_and_command(fault.finding["fix"])
        # One run of a playbook serves every cluster. Any other cure is applied to one cluster at a time.
        cluster = "" if _commands.IN_A_FIX.match(command) else cluster_of(fault.finding)
        cure = cures.setdefault((cluster, command or advice), Cure(command))
        cure.faults.append(fault)
        if advice and advice not in cure.advice:
            cure.advice.append(advice)
    return list(cures.values())
