"""What a repair has left: the findings that fail each host, and its last lines."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from ....module_utils import _commands
from ....module_utils._checks import holders, stored
from ....module_utils._codes import Code
from ....module_utils._findings import ERROR, WARNING, Finding, error, errors_in, listed, warning
from ....module_utils._model.cluster import WHOLE_CLUSTER
from ....module_utils._model.holders import PodLog
from ....module_utils._model.steps import Edit, Reissue, SetBundle, target_of
from .. import copies, encryption_keys, policy
from ..state import Ending, State
from . import files, kubeconfigs, kubelets, names, renew, serving_certificates, stale_pods
from .actions import Action
from .host import HostRepair

_RESTART_PODS = (
    "Pods that have already started, and kubeconfigs kept elsewhere, may hold the expired CA. Hand those out again, and "
    "restart the pods, beginning with: kubectl --namespace kube-system rollout restart daemonset,deployment"
)
_FAILING_CODES = {
    Action.RESTARTS: (Code.ENCRYPTION_KEY_MISSING,),
    Action.ENCRYPTION_KEYS: (Code.ENCRYPTION_KEY_MISSING,),
    Action.ADOPT: (Code.STALE_POD,),
    Action.STALE_PODS: (Code.STALE_POD,),
    Action.ADDRESS: (Code.ETCD_UNHEALTHY,),
    Action.COPIES: (Code.STALE_COPY, Code.STALE_POD),
}
"""An action has not done its job while an error with one of its codes remains."""
_NEED_THE_API = frozenset((Action.CLUSTER_OBJECTS, Action.ENDPOINT, Action.KUBELETS, Action.BINDINGS))


def _renews_a_valid_leaf(host: HostRepair, edit: Edit) -> bool:
    """A new leaf can be due again at once, if its issuer gives short lives. That is no failure."""
    if not isinstance(edit, Reissue) or not edit.order.template or edit.order.more_names:
        return False
    return edit.order.template.not_after > host.snapshot.taken


def _hard_link_warnings(host: HostRepair) -> Iterator[Finding]:
    """A network plugin's pod reads its pair for etcd through a hard link, and only at its start."""
    reissued = {edit.location.path for edit in host.state.edits_made(host.name) if isinstance(edit, Reissue)}
    for link, original in host.snapshot.hard_links.items():
        if original in reissued:
            message = "This certificate was reissued. A pod that mounts it holds the former one until it restarts."
            fix = "Restart that pod's DaemonSet, as in: kubectl --namespace kube-system rollout restart daemonset/calico-node"
            yield warning(Code.STALE_POD, link, message, fix)


def _findings_left_on(host: HostRepair) -> Iterator[Finding]:
    for fix in filter(None, (*files.fixes(host), *kubeconfigs.server_fixes(host), serving_certificates.fix_for(host))):
        if isinstance(fix, Finding):
            yield fix
        elif not _renews_a_valid_leaf(host, fix):
            message = "This file was rewritten, and its fault is still there."
            yield error(Code.REPAIR_FAILED, str(target_of(fix)), message, "See what else changes that file.")
    yield from names.left_to_store(host)
    yield from _hard_link_warnings(host)


def _findings_about_copies(state: State) -> Iterator[tuple[str, Finding]]:
    """Yields the faults of other holders, in the API and on the hosts, each with its host."""
    if not state.cluster.api_server_hosts or state.is_predicted:
        return
    known = holders.known_of(state.cluster)
    for finding in stored.findings(copies.stored_in(state), known):
        yield WHOLE_CLUSTER, finding
    for name, findings, _link in holders.on_hosts(state.cluster):
        for finding in findings:
            yield name, finding


def _has_changed_a_bundle(state: State) -> bool:
    for name in state.batch:
        if any(isinstance(edit, SetBundle) for edit in state.edits_made(name)):
            return True
    return False


def _unfinished_rotation(state: State) -> Finding | None:
    for findings in state.findings.values():
        for finding in findings:
            if finding.code is Code.ROTATION_IN_PROGRESS:
                return finding
    return None


class Conclusion:
    """Gathers the `Ending` of one repair."""

    def __init__(self, state: State, actions: Collection[Action], ignored: Collection[str], *, fixes_all: bool) -> None:
        self._state = state
        self._actions = actions
        self._ignored = ignored
        self._fails_on_any_error = fixes_all and state.restarts
        self._failing_codes: set[Code] = set()
        for action in actions:
            self._failing_codes.update(_FAILING_CODES.get(action, ()))
        self._findings: dict[str, list[Finding]] = {name: [] for name in state.present if name not in state.failures}
        self._errors_left: list[str] = []

    def _fails_the_run(self, finding: Finding) -> bool:
        if finding.severity != ERROR:
            return False
        return self._fails_on_any_error or finding.code in self._failing_codes

    def _add_to_host(self, name: str, finding: Finding) -> None:
        """The finding is left out if the host has an error about its subject, since the repair's own error says more."""
        findings = self._findings[name]
        if all(known.subject != finding.subject for known in errors_in(findings)):
            findings.append(finding)

    def _add(self, name: str, finding: Finding) -> None:
        """A fault of the whole cluster goes to every host."""
        if name == WHOLE_CLUSTER:
            for host in self._findings:
                self._add_to_host(host, finding)
        elif name in self._findings:
            self._add_to_host(name, finding)

    def _add_errors(self, found: Iterable[tuple[str, Finding]]) -> None:
        """Adds the errors that fail this run, and keeps every error for the last note."""
        for name, finding in found:
            if finding.severity != ERROR or finding.code in self._ignored:
                continue
            self._errors_left.append(f"{name} ({finding.code})")
            if self._fails_the_run(finding):
                self._add(name, finding)

    def _add_warnings_about_copies(self, found: Iterable[tuple[str, Finding]]) -> None:
        """A warning about an object in the API is given only once, to the first host."""
        for name, finding in found:
            if finding.code in self._ignored or self._fails_the_run(finding):
                continue
            if finding.severity == ERROR or finding.code is Code.STALE_COPY:
                host = self._state.batch[0] if name == WHOLE_CLUSTER else name
                self._add(host, finding.softened(WARNING))

    def _add_what_the_preflight_finds(self) -> None:
        for name, findings in self._state.findings.items():
            self._add_errors((name, finding) for finding in findings)
        about_copies = list(_findings_about_copies(self._state))
        self._add_errors(about_copies)
        self._add_warnings_about_copies(about_copies)

    def _add_what_needed_the_api(self) -> None:
        if _NEED_THE_API.intersection(self._actions) and not self._state.administrator:
            message = "No control-plane node could use the API, so no cluster object or CSR was looked at."
            fix = "Run this again once the API is up."
            self._add(WHOLE_CLUSTER, warning(Code.NOT_CHECKED, "the API", message, fix))

    def _notes(self) -> Iterator[str]:
        state = self._state
        if Action.EXTEND_CAS in self._actions and _has_changed_a_bundle(state):
            yield _RESTART_PODS
        yield from renew.notes_on_weak_keys(state)
        yield from encryption_keys.notes_on_keys_put_back(state)
        if Action.RENEW in self._actions:
            yield from policy.notes(state)
        if unfinished := _unfinished_rotation(state):
            yield f"{unfinished.message} {unfinished.fix}"
        has_stale_pods = any(
            pod.workload and pod.log is PodLog.REFUSES_THE_API for pod in copies.stored_in(state).old_pods
        )
        if has_stale_pods and Action.STALE_PODS not in self._actions:
            yield f"To restart the pods that hold a former CA, and update its copies, run: {_commands.repair('stale_pods,copies')}"
        if self._errors_left:
            yield f"The preflight would still fail on {listed(dict.fromkeys(self._errors_left), 6)}."

    def ending(self, hosts: Sequence[HostRepair]) -> Ending:
        for name, findings in self._findings.items():
            findings.extend(kubelets.rename_findings(self._state, name))
        for host in hosts:
            self._findings[host.name] += _findings_left_on(host)
        self._add_what_the_preflight_finds()
        self._add_what_needed_the_api()
        for finding in stale_pods.findings_of_restarts(self._state):
            self._add(WHOLE_CLUSTER, finding)
        by_host = {name: tuple(dict.fromkeys(findings)) for name, findings in self._findings.items()}
        return Ending(by_host, (*self._notes(), *serving_certificates.notes(self._state, hosts)))
