"""Takes a procedure's steps on one host. The procedure has made every decision."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from .. import _commands
from .._codes import Code
from .._collect import etcd_contents, key_access, running
from .._collect.copies import hard_links_of
from .._collect.host import Scope, read_files
from .._collect.keyring import all_keys
from .._findings import Finding, Problem, error, errors_in, listed, problem, unchecked, warning
from .._io import backups, files, trust_stores
from .._io.api import Api
from .._io.changed_tree import ChangedTree
from .._io.files import Tree
from .._io.journal import Change, Journal
from .._location import REQUESTS, key_beside
from .._model import archive_steps, control_plane_steps, steps
from .._model.calls import Call
from .._model.components import API_SERVER, ETCDS
from .._model.encryption import StoredData
from .._model.records import Unfinished
from .._model.snapshot import HostSnapshot, Service
from .._model.steps import Step, assert_never
from . import copies, editing, keyring, members, publishing, requests, rewriting, stale_pods, workloads
from .confirming import Prover
from .means import Means
from .private_keys import PrivateKeys
from .restarting import Restarter
from .splicing import Splicer

_REQUEST_SECONDS = 30


class Executor:
    def __init__(self, tree: Tree, call: Call, scope: Scope) -> None:
        self.tree = tree
        self.journal = Journal(tree)
        self.findings: list[Finding] = []
        self._call = call
        self._host_name = call.host
        self._backup = call.backup
        self._timeout = call.wait_timeout
        self._scope = scope
        self._private_keys = PrivateKeys(tree, self._read_host)

    def _read_host(self) -> HostSnapshot:
        return read_files(self._scope, self.tree)[0]

    def ask_etcd(self, host: HostSnapshot) -> tuple[StoredData, ...]:
        return etcd_contents.summary(host, _REQUEST_SECONDS, all_keys(self.tree, host))

    def _guard_encryption_keys(self, changes: dict[str, Change]) -> Finding | None:
        """Copies the encryption keys that the changes may overwrite, and returns why they must not be made, if so.

        Every write and every restore passes through here.
        """
        host = self._read_host()
        if changes.keys().isdisjoint(keyring.deciding_files(host)):
            return None
        keyring.keep_all(self.tree, host)
        return keyring.why_refused(self.tree, self._scope, host, changes, self.ask_etcd)

    def _with_links_and_readers(self, changes: dict[str, Change]) -> dict[str, Change]:
        """Adds to each change the file's hard links, and the user who must be able to read its key."""
        links = hard_links_of(self.tree, changes, self._scope.search_paths)
        readers = key_access.readers(self._read_host()) if self.tree == files.HOST else {}
        completed = {}
        for path, change in changes.items():
            hard_links = tuple(link for link, original in links.items() if original == path)
            completed[path] = change._replace(hard_links=hard_links, reader=readers.get(path, 0))
        return completed

    def _write(self, step: steps.Write) -> None:
        record = self.journal.read()
        if not record:
            record = Unfinished(backups.new_folder(self.tree, self._backup), was_running=step.was_running)
        with ExitStack() as locks:
            editor = editing.Editor(self.tree, self._private_keys, self._host_name, locks)
            for edit in step.edits:
                editor.make(edit)
            self.findings += editor.findings
            if refusal := self._guard_encryption_keys(editor.changes):
                raise Problem(refusal)
            paths = tuple(dict.fromkeys((*record.paths, *editor.changes)))
            restart = tuple(dict.fromkeys((*step.restart, *record.restart)))
            changes = self._with_links_and_readers(editor.changes)
            self.journal.commit(changes, record._replace(paths=paths, restart=restart))

    def _without_expired(self, saved: dict[str, str | None]) -> dict[str, str | None]:
        """Leaves out the backups of expired certificates and of their keys, since they would not work either."""
        expired = [path for path, copy in saved.items() if copy and editing.has_expired(self.tree.read(copy), path)]
        key_paths = {pair.location.path: pair.key.path for pair in self._read_host().pairs}
        left_out = set(expired)
        for path in expired:
            left_out.add(key_paths.get(path, key_beside(path)))
        return {path: copy for path, copy in saved.items() if path not in left_out}

    def _lost_after(self, changes: dict[str, Change]) -> list[str]:
        changed_host = read_files(self._scope, ChangedTree(self.tree.root, changes))[0]
        return [path for path in changes if path in changed_host.lost_files]

    def _restore(self, step: steps.Restore) -> None:
        record = self.journal.read()
        if not record:
            return
        in_backup = backups.copies_in(self.tree, record.backup)
        saved = {path: copy for path, copy in in_backup.items() if path in record.paths}
        if not step.is_half_written:
            saved = self._without_expired(saved)
        changes = editing.changes_to_restore(self.tree, saved)
        if not step.is_half_written and (lost := self._lost_after(changes)):
            message = "These files were lost before the change, so the new files stay."
            self.findings.append(warning(Code.REPAIR_FAILED, listed(lost, 3), message, _commands.RUN_PREFLIGHT))
            changes = {}
        if refusal := self._guard_encryption_keys(changes):
            message = f"This file was not restored. {refusal.message}"
            self.findings.append(warning(refusal.code, refusal.subject, message, refusal.fix))
            for path in keyring.deciding_files(self._read_host()):
                changes.pop(path, None)
        self.journal.restore(self._with_links_and_readers(changes), record)
        if step.is_half_written:
            self.journal.close()

    def _sweep(self, step: steps.Sweep) -> None:
        for leftover in step.paths:
            path = self.tree.unfollowed(leftover)
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def _prune(self, step: steps.PruneBackups) -> None:
        keyring.keep_all(self.tree, self._read_host())
        for name in step.names:
            backups.remove(self.tree, name)

    def _restrict(self, step: steps.Restrict) -> None:
        for wanted in step.keys:
            path = self.tree.locate(wanted.path)
            if key_access.access_to(self.tree, wanted.path).user != wanted.user:
                os.chown(path, wanted.user, -1)
            os.chmod(path, wanted.mode)

    def restart(self, step: steps.Restart) -> None:
        Restarter(self._read_host(), self.journal.written_at(), self._timeout).restart(step.components)

    def not_working(self, step: steps.Confirm, was_running: Sequence[str]) -> dict[str, str]:
        """Waits for the components to work, and returns what is wrong with each one that does not."""
        host, kubeconfigs = read_files(self._scope, self.tree)
        watched = {component for component in step.restarted if step.can_come_up or component in was_running}
        # The API server and etcd load new certificates without a restart, so any write can break them.
        watched |= {API_SERVER, *ETCDS} & set(was_running)
        services = []
        for service in host.services:
            is_expected_to_run = service.manifest or service.unit or service.component in was_running
            if service.component in watched and is_expected_to_run:
                services.append(service)
        for name in sorted(set(step.restarted) - {service.component for service in services}):
            message = "This component was not seen running before the change, so its restart is not confirmed."
            self.findings.append(unchecked(Code.NOT_CHECKED, name, message, f"Check that {name} runs."))
        prover = Prover(host, kubeconfigs.selections, self.journal.written_at())
        return prover.wait(services, step.restarted, proves_access=step.can_come_up, timeout=self._timeout)

    def regenerate_trust_stores(self, changed: Sequence[str]) -> None:
        trust_stores.regenerate(changed)

    def _report_not_working(self, name: str, fault: str, *, worked_before: bool) -> None:
        history = "worked before the change" if worked_before else "was down before the change too"
        message = f"This component {history}. After {self._timeout:.0f} s it {fault}"
        service = self._read_host().service(name) or Service(name, name)
        self.findings.append(error(Code.REPAIR_FAILED, name, message, service.where_to_look(self._host_name)))

    def _confirm(self, step: steps.Confirm) -> None:
        record = self.journal.read()
        was_running = record.was_running if record else ()
        self.regenerate_trust_stores(record.paths if record else ())
        faults = self.not_working(step, was_running)
        for name, fault in faults.items():
            self._report_not_working(name, fault, worked_before=name in was_running)
        if any(name in was_running for name in faults):
            return  # The change broke a component. The record stays open, so that the files are restored.
        if self.tree.exists(REQUESTS):
            requests.forget(self.tree, [pair.key_id for pair in self._read_host().pairs])
        self.journal.close()

    def api(self) -> Api:
        host, kubeconfigs = read_files(self._scope, self.tree)
        api = running.administrator(host, kubeconfigs.selections, _REQUEST_SECONDS)
        if not api:
            message = "This control-plane node cannot use the API with its admin kubeconfig."
            raise problem(Code.REPAIR_FAILED, "the API", message, _commands.RUN_PREFLIGHT)
        return api

    def _update_copy(self, step: steps.UpdateCopy) -> None:
        new_splicer = partial(Splicer, private_keys=self._private_keys, host_name=self._host_name)
        try:
            if step.user_id:
                copies.update_personal(self.tree, step, self._backup, new_splicer)
            else:
                copies.update_object(self.api(), self.tree, step, self._backup, new_splicer)
        except Problem as failure:
            self.findings.append(copies.as_warning(failure, step.subject, "This copy was not updated."))

    def on_cluster(self, step: steps.ClusterStep) -> object:
        if isinstance(step, steps.TakeCensus):
            return workloads.census(self.api(), step)
        if isinstance(step, steps.RestartWorkloads):
            return stale_pods.restart(self.api(), step, self._timeout)
        if isinstance(step, steps.Publish):
            publishing.publish(self.api(), step, self._timeout)
        elif isinstance(step, steps.MoveMember):
            members.move(self._read_host(), step)
        elif isinstance(step, steps.UpdateCopy):
            self._update_copy(step)
        elif isinstance(step, steps.RestartReaders):
            self.findings += copies.restart_readers(self.api(), step, self._timeout)
        elif isinstance(step, steps.Rewrite):
            self.findings += rewriting.rewrite(self.api(), self._read_host(), step)
        elif isinstance(step, steps.Evict):
            self.findings += workloads.evict(self.api(), step.pods, self._timeout)
        elif isinstance(step, steps.Bind):
            publishing.bind(self.api(), step.binding)
        elif isinstance(step, steps.DeleteUploadedKeys):
            self.api().find(f"/api/v1/namespaces/kube-system/secrets/{step.secret}", method="DELETE")
        else:
            assert_never(step)
        return None

    def _means(self) -> Means:
        return Means(self.tree, self._call, self._read_host, self.api, self._private_keys)

    def on_control_plane(self, step: control_plane_steps.ControlPlaneStep) -> object:
        from .control_plane import taking  # A repair or rotation need not compile it.

        return taking.take(self._means(), step)

    def on_archive(self, step: archive_steps.ArchiveStep) -> object:
        from .archive import taking  # A repair or rotation need not compile it.

        return taking.take(self._means(), step)

    def _take(self, step: Step) -> object:
        """Returns the step's output, or None if the step has none."""
        private = self._private_keys
        if isinstance(step, control_plane_steps.ALL):
            return self.on_control_plane(step)
        if isinstance(step, archive_steps.ALL):
            return self.on_archive(step)
        if isinstance(step, steps.MakeKey):
            return private.make_key(step)
        if isinstance(step, steps.Sign):
            return private.sign(step)
        if isinstance(step, steps.MakeSuccessor):
            return private.make_successor(step)
        if isinstance(step, steps.MakeTokenKey):
            return private.make_token_key(step)
        if isinstance(step, steps.MakeEncryptionKey):
            return private.make_encryption_key(step)
        if isinstance(step, steps.MakeRequest):
            return requests.make(self.tree, step)
        if isinstance(step, steps.Seal):
            return private.seal(step)
        if isinstance(step, steps.SealFile):
            return private.seal_file(step)
        if isinstance(step, steps.Unseal):
            private.unseal(step)
        elif isinstance(step, steps.KeepKey):
            private.keep_key(step)
        elif isinstance(step, steps.SaveRotation):
            private.save_rotation(step)
        elif isinstance(step, steps.Write):
            self._write(step)
        elif isinstance(step, steps.Restart):
            self.restart(step)
        elif isinstance(step, steps.Confirm):
            self._confirm(step)
        elif isinstance(step, steps.Restore):
            self._restore(step)
        elif isinstance(step, steps.Sweep):
            self._sweep(step)
        elif isinstance(step, steps.Restrict):
            self._restrict(step)
        elif isinstance(step, steps.PruneBackups):
            self._prune(step)
        elif isinstance(step, steps.ForgetKeys):
            keyring.forget(self.tree, self._read_host(), step.key_ids, self.ask_etcd)
        elif isinstance(step, (steps.Approve, steps.AskIssuer, steps.Release)):
            raise ValueError(f"{type(step).__name__} is not the executor's to take.")
        else:
            return self.on_cluster(step)
        return None

    def take(self, planned: Sequence[Step]) -> dict[str, object]:
        """Takes the steps in order until one fails. Returns their outputs by label."""
        outputs = {}
        for step in planned:
            try:
                output = self._take(step)
            except OSError as failure:
                raise files.write_failed(failure.filename or "a file", failure) from None
            if isinstance(step, steps.LABELLED):
                outputs[step.label] = output
            if errors_in(self.findings):
                break
        return outputs
