"""What every check produces, and how it is worded for an operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ._codes import Code

ERROR, WARNING, UNCHECKED = "error", "warning", "unchecked"
SEVERITIES = (ERROR, WARNING, UNCHECKED)
_MESSAGE_FINDINGS = 8


@dataclass(frozen=True)
class Finding:
    code: Code
    severity: str
    subject: str
    """The file, URL, object or node that is at fault."""
    message: str
    fix: str
    date: str = ""
    """When the subject broke or will break, in RFC 3339."""
    items: tuple[str, ...] = ()
    """The list that the message introduces. A terminal shows each item on a line of its own."""

    @property
    def message_with_items(self) -> str:
        if not self.items:
            return self.message
        return f"{self.message} {'; '.join(self.items)}."

    def as_dict(self) -> dict[str, str]:
        texts = {
            "code": str(self.code),
            "severity": self.severity,
            "subject": self.subject,
            "message": self.message_with_items,
            "fix": self.fix,
        }
        if self.date:
            texts["date"] = self.date
        return {name: printable(str(text)) for name, text in texts.items()}

    @classmethod
    def from_dict(cls, given: Mapping[str, str]) -> Finding:
        keys = ("severity", "subject", "message", "fix", "date")
        severity, subject, message, fix, date = (str(given.get(key, "")) for key in keys)
        return cls(Code(given["code"]), severity, subject, message, fix, date)

    def softened(self, severity: str) -> Finding:
        """Lowers an error to that severity. Any other finding stays as it is."""
        return replace(self, severity=severity) if self.severity == ERROR else self

    def unused(self) -> Finding:
        """Returns the same fault as a warning, for a file that nothing depends on."""
        return replace(self.softened(WARNING), message=f"{self.message} No component uses this file.")


class Problem(Exception):
    """A finding that ends the check which raised it."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(f"{finding.subject}: {finding.message_with_items} Fix: {finding.fix}")
        self.finding = finding


def error(code: Code, subject: str, message: str, fix: str) -> Finding:
    return Finding(code, ERROR, subject, message, fix)


def warning(code: Code, subject: str, message: str, fix: str) -> Finding:
    return Finding(code, WARNING, subject, message, fix)


def unchecked(code: Code, subject: str, message: str, fix: str) -> Finding:
    return Finding(code, UNCHECKED, subject, message, fix)


def problem(code: Code, subject: str, message: str, fix: str) -> Problem:
    return Problem(error(code, subject, message, fix))


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == ERROR]


def printable(text: str) -> str:
    """Escapes control characters, so that text from a certificate or the cluster cannot forge a line of output."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def quoted(text: str, limit: int = 300) -> str:
    """Puts someone else's words in quotes, on one line and cut to the limit."""
    words = " ".join(text.split())
    if len(words) > limit:
        return f'"{words[:limit]}..."'
    return f'"{words}"'


def listed(items: Iterable[str], limit: int = 8, separator: str = ", ") -> str:
    names = list(items)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return (separator.join(names[:limit]) + rest) or "none"


def unseen_fixes(shown: Iterable[str], cut_off: Iterable[str]) -> list[str]:
    """Returns the fixes that only the cut-off findings of a list have, commands first.

    The one fix that helps may be among them.
    """
    seen = set(shown)
    unseen = dict.fromkeys(fix for fix in cut_off if fix not in seen)
    return sorted(unseen, key=lambda fix: "ansible-playbook" not in fix)[:_MESSAGE_FINDINGS]


def failure_message(errors: Sequence[Finding]) -> str:
    shown = errors[:_MESSAGE_FINDINGS]
    cut_off = errors[_MESSAGE_FINDINGS:]
    lines = [
        f"{finding.subject}: {finding.message_with_items} [{finding.code}] Fix: {finding.fix}" for finding in shown
    ]
    if cut_off:
        lines.append(f"...and {len(cut_off)} more, in findings.")
        fixes = unseen_fixes([finding.fix for finding in shown], [finding.fix for finding in cut_off])
        lines += [f"Fix for some: {fix}" for fix in fixes]
    return "\n".join(map(printable, lines))
