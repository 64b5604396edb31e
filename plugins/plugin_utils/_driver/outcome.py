"""How a run has ended: for each host, and in words for the operator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...module_utils import _commands
from ...module_utils._codes import Code
from ...module_utils._findings import ERROR, Finding, error, errors_in, failure_message, listed
from ...module_utils._model.archive_steps import EndRestore
from ...module_utils._model.steps import Confirm, Restore, Write
from .._invocation import Invocation
from .._procedures import changing, turns
from .._procedures.archive.restore import AFTER_A_SNAPSHOT
from .._procedures.state import Ending
from .cluster_run import ClusterRun

_MOST_REMARKS = 15
_MOST_FIXES = 10
_MOST_CAUSES_OF_A_FIX = 3


def _way_to_go_on(run: ClusterRun) -> Invocation:
    """Once a restore of etcd has ended, what is left is a repair's. The same command would go back to the snapshot again."""
    if not run.state.all_taken(EndRestore):
        return run.invocation
    return run.invocation.as_repair(",".join(("all", *map(str, AFTER_A_SNAPSHOT))))


class Outcome:
    def __init__(self, run: ClusterRun) -> None:
        self._run = run
        self._state = run.state
        self._job = run.goal.job
        self._is_all_or_nothing = run.goal.is_all_or_nothing
        self._halting = list(self._state.failures) if self._is_all_or_nothing else turns.halting_hosts(self._state)
        self._invocation = _way_to_go_on(run)
        self._ending = Ending()
        if not run.has_stopped:
            self._ending = run.foreseen_ending or run.goal.ending(self._state)
        self._to_change = set(run.plan.changed if run.plan else ())
        self._written = set(run.plan.written if run.plan else ())
        self.findings = {
            host: [*self._failure_of(host), *run.remarks.get(host, ()), *self._ending.findings.get(host, ())]
            for host in self._state.batch
        }
        self.notes = () if run.check_mode or self._state.failures else self._ending.notes

    def _is_left_undone(self, host: str) -> bool:
        if not self._halting or host in self._state.failures:
            return False
        if self._is_all_or_nothing:
            return True
        if any(map(self._state.cluster.is_control_plane, self._halting)):
            return host in self._to_change
        return host in self._written and not self._state.has_taken(host, Confirm)

    def _unread(self, host: str) -> Finding | None:
        if self._run.goal.allows_absence_of(host, has_stopped=self._run.has_stopped):
            return None
        return self._state.cluster.unread.get(host)

    def _failure_of(self, host: str) -> list[Finding]:
        if failure := self._state.failures.get(host):
            opening = f"The {self._job} of {host} failed"
            if changing.was_restored(self._state, host):
                opening += ", and its files were restored, unless they had expired"
            return [replace(failure, message=f"{opening}. {failure.message}")]
        if self._is_left_undone(host):
            message = f"This host was taken no further, because the {self._job} of {listed(self._halting)} failed."
            fix = f"Correct the cause that {self._halting[0]} reports, and run the same command again."
            return [error(Code.REPAIR_FAILED, host, message, fix)]
        return list(filter(None, [self._run.refusal, self._unread(host)]))

    def restarts_needed(self, host: str) -> list[str]:
        """Returns the restarts that this run has left to its operator."""
        due: list[str] = []
        done: set[str] = set()
        for step in self._state.taken.get(host, ()):
            if isinstance(step, Restore) and not step.is_half_written:
                return []
            if isinstance(step, Write):
                due += step.restart
            elif isinstance(step, Confirm):
                done.update(step.restarted)
        return [component for component in changing.in_order(due) if component not in done]

    def restarts_left(self) -> list[str]:
        hosts_by_restarts: dict[str, list[str]] = {}
        for host in self._state.batch:
            if needed := self.restarts_needed(host):
                hosts_by_restarts.setdefault(", ".join(needed), []).append(host)
        words = "Restart these for the repair to take effect, one control-plane node at a time"
        return [f"{listed(hosts)}: {words}: {needed}" for needed, hosts in hosts_by_restarts.items()]

    def of_host(self, host: str) -> dict[str, object]:
        """Returns what the role needs to set the host's variables, and to fail it."""
        failure = ""
        if errors := errors_in(self.findings[host]):
            codes = listed(dict.fromkeys(str(finding.code) for finding in errors))
            failure = f"The {self._job} failed ({codes}). The cause and the next command are printed above."
        would_change = self._run.check_mode and host in self._to_change
        has_changed = self._state.has_changed(host)
        return {
            "failure": failure,
            "findings": [finding.as_dict() for finding in self.findings[host]],
            "restart_needed": self.restarts_needed(host),
            "changed": would_change or has_changed,
        }

    def remarks(self) -> list[str]:
        """Returns a line for each finding that is no error, with the hosts that have it."""
        hosts_by_finding: dict[Finding, list[str]] = {}
        for host, findings in self.findings.items():
            for finding in findings:
                if finding.severity != ERROR:
                    hosts_by_finding.setdefault(finding, []).append(host)
        lines = [f"{listed(hosts, 4)}: {failure_message([finding])}" for finding, hosts in hosts_by_finding.items()]
        return _first(lines, _MOST_REMARKS, "more are in the hosts' findings")

    def _causes(self) -> dict[Finding, list[str]]:
        """Returns each cause with its hosts. A refusal has none, and a host that was only held up is no cause."""
        causes: dict[Finding, list[str]] = {self._run.refusal: []} if self._run.refusal else {}
        for host in dict.fromkeys((*self._state.failures, *self._state.batch)):
            findings = list(filter(None, (self._state.failures.get(host), self._unread(host))))
            findings += self._run.remarks.get(host, ())
            findings += self._ending.findings.get(host, ())
            for finding in errors_in(dict.fromkeys(findings)):
                causes.setdefault(finding, []).append(host)
        return causes

    def _standing(self) -> Iterator[str]:
        """Yields sentences on how the cluster stands now."""
        state = self._state
        nodes = state.cluster.expected_api_server_hosts
        if not state.has_changed_anything:
            yield "This run changed nothing."
        down = [name for name in nodes if name not in state.working_api_server_hosts]
        if nodes and not down:
            yield "The API works on every control-plane node."
        elif nodes:
            unknown = " or could not be read" if any(name in state.cluster.unread for name in down) else ""
            yield f"The API works on {listed(state.working_api_server_hosts)}. It is down{unknown} on {listed(down)}."
        yield from (f"{component}: {quorum}" for component, quorum in state.quorums.items() if quorum.members)
        if restored := [host for host in state.failures if changing.was_restored(state, host)]:
            yield f"The {self._job} of {listed(restored)} failed, and its files were restored, unless they had expired."
        if undone := [host for host in state.batch if host in self._written and self._is_left_undone(host)]:
            yield f"Not finished, because the {self._job} of {listed(self._halting)} failed: {listed(undone)}."

    def _has_done(self, command: str) -> bool:
        """A run that a host's failure cut short has not tried all that it was asked to."""
        return not self._state.failures and self._invocation.has_done(command)

    def _fix_in_words(self, fix: str) -> str:
        command = _commands.IN_A_FIX.search(fix)
        if command and self._has_done(command[0]):
            return (
                "This run has tried the usual cure, and the fault is still there. Find what causes it, or puts it back."
            )
        return _commands.IN_A_FIX.sub("see Next.", fix)

    def _way_on(self, fixes: Sequence[str]) -> list[tuple[str, str]]:
        """`Next` is a command only if that can make progress as the cluster stands."""
        invocation = self._invocation
        commands = [found[0] for fix in fixes if (found := _commands.IN_A_FIX.search(fix))]
        untried = dict.fromkeys(
            invocation.with_its_scope(command) for command in commands if not self._has_done(command)
        )
        if untried:
            return [("Next", command) for command in list(untried)[:_MOST_FIXES]]
        if self._state.failures:
            return [("Next", invocation.command)]
        return [
            ("Next", "Do what Fix says. Until then, the same command would stop here again."),
            ("Then", invocation.command),
        ]

    def _has_errors(self) -> bool:
        return any(errors_in(findings) for findings in self.findings.values())

    def success(self) -> list[str]:
        """Returns the last line of a job that has changed something and is done, unless it has its own."""
        if self._is_all_or_nothing or self._run.check_mode or self._has_errors() or self.restarts_left():
            return []
        changed = [host for host in self._state.batch if self._state.has_changed(host)]
        if not changed:
            return []
        return [" ".join((f"The {self._job} of {listed(changed)} is done.", *self._standing()))]

    def failure(self) -> list[str]:
        """Returns one block for the whole cluster, or nothing if no host has failed."""
        if not self._has_errors():
            return []
        causes_by_fix: dict[str, list[tuple[Finding, list[str]]]] = {}
        for finding, hosts in self._causes().items():
            causes_by_fix.setdefault(finding.fix, []).append((finding, hosts))
        fixes = sorted(causes_by_fix, key=lambda fix: not _commands.IN_A_FIX.search(fix))  # A command is never cut off.
        rows: list[tuple[str, str]] = []
        for fix in fixes[:_MOST_FIXES]:
            rows += _cause_rows(causes_by_fix[fix])
            rows.append(("Fix", self._fix_in_words(fix)))
        if len(fixes) > _MOST_FIXES:
            rows.append(("Cause", f"{len(fixes) - _MOST_FIXES} more kinds, in the hosts' findings."))
        rows += [("Cluster", " ".join(self._standing())), ("Old keys", self._run.goal.old_keys(self._state))]
        rows += self._way_on(fixes)
        place = f" at step {self._run.progress.position}" if self._run.has_stopped and self._run.progress.done else ""
        title = f"The {self._job} {'stopped' if self._run.has_stopped else 'is not complete'}{place}."
        return [title, *(_row_line(label, text) for label, text in rows)]


def _cause_rows(causes: Sequence[tuple[Finding, list[str]]]) -> Iterator[tuple[str, str]]:
    """Yields a row for each cause of one fix, and a row without a label for each item that the cause lists."""
    for finding, hosts in causes[:_MOST_CAUSES_OF_A_FIX]:
        place = f"{listed(hosts, 4)}: " if hosts and hosts != [finding.subject] else ""
        yield "Cause", f"{place}{finding.subject}: {finding.message} [{finding.code}]"
        for item in finding.items:
            yield "", f"- {item}"
    if len(causes) > _MOST_CAUSES_OF_A_FIX:
        yield "Cause", f"{len(causes) - _MOST_CAUSES_OF_A_FIX} more with the same fix."


def _row_line(label: str, text: str) -> str:
    heading = f"{label}:" if label else ""
    return f"  {heading:10}{text}"


def _first(lines: Sequence[str], count: int, rest: str) -> list[str]:
    return [*lines[:count], *([f"{len(lines) - count} {rest}."] if len(lines) > count else [])]
