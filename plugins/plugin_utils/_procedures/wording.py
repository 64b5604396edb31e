"""The lines that tell the operator what a step does, in the plan and while a run goes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...module_utils._findings import listed
from ...module_utils._key_material.encryption_ids import is_local, shown
from ...module_utils._model import archive_steps, control_plane_steps, steps
from ...module_utils._model.components import CA_ROLES, ROOT_CA_FLAG
from ...module_utils._model.snapshot import Chain
from ...module_utils._model.steps import Edit, Step, assert_never
from . import delivery
from .archive import wording as archive_wording
from .control_plane import wording as control_plane_wording
from .state import Round

_EDITS_IN_A_LINE = 2
_KEY_NAMES = {"service_account": "service-account key", "encryption": "encryption key"}
"""The words for the keys of those authorities that are not CAs."""


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _named(noun: str, names: Sequence[str]) -> str:
    """Returns words such as "backup a" or "backups a, b"."""
    return f"{noun} {names[0]}" if len(names) == 1 else f"{noun}s {listed(names)}"


def _kept_key(kept_as: str) -> str:
    """Returns words such as "the old cluster CA's key" for the name "cluster.old"."""
    if is_local(kept_as):
        return f"the encryption key {shown(kept_as)}"
    authority, _dot, side = kept_as.partition(".")
    if authority in _KEY_NAMES:
        return f"the {side} {_KEY_NAMES[authority]}"
    return f"the {side} {CA_ROLES.get(authority, authority)} CA's key"


def _with_key_type(key_type: str) -> str:
    return f" with an {key_type} key" if key_type else ""


def _subjects(certificates: Chain) -> str:
    return listed(certificate.subject for certificate in certificates)


def _describe_reissue(edit: steps.Reissue) -> str:
    path = edit.location.path
    order = edit.order
    if order.identity:
        return f"issue {path} anew, for {order.identity.common_name}"
    if order.more_names:
        return f"reissue {path} with {listed(order.more_names)} added"
    renewal = f"renew {path}{_with_key_type(order.key_type)}"
    if edit.is_copy and order.template:
        renewal += f", for {order.template.subject}"
        if edit.also_at:
            renewal += f", and put it in {listed(map(str, edit.also_at))} too"
        return renewal
    if order.node_name:
        return f"issue {path} for its node"
    return renewal


def _describe_change_of_keys(edit: steps.ChangeKeys) -> str:
    path = edit.location.path
    if edit.dropped:
        return f"take {listed(map(shown, edit.dropped))} out of {path}"
    if edit.added:
        return f"add {listed(map(shown, edit.added))} to {path}"
    return f"put {shown(edit.writer)} first in {path}"


def _describe_edit(edit: Edit) -> str:
    if isinstance(edit, steps.PutBack):
        return f"put back the backup {edit.backup}"
    path = edit.location.path
    if isinstance(edit, steps.ChangeTrust):
        return f"make {edit.location} trust {_subjects(edit.certificates)}"
    if isinstance(edit, steps.Reissue):
        return _describe_reissue(edit)
    if isinstance(edit, steps.SetBundle):
        return f"make {path} hold {_subjects(edit.certificates)}"
    if isinstance(edit, steps.SetChain):
        if len(edit.chain) > 1:
            return f"set the chain in {path}"
        return f"take the cross-certificate out of {path}"
    if isinstance(edit, steps.SetPublicKeys):
        keys = _counted(len(edit.public_keys), "public key")
        return f"make {path} hold {keys}" if edit.replaces else f"add {keys} to {path}"
    if isinstance(edit, steps.InstallKey):
        return f"write {_kept_key(edit.kept_as)} to {path}"
    if isinstance(edit, steps.ReceiveFile):
        return f"write {path} as {edit.source} has it"
    if isinstance(edit, steps.MoveKey):
        return f"rename {edit.source} to {path}"
    if isinstance(edit, steps.AskForServing):
        return f"turn serverTLSBootstrap {'on' if edit.is_on else 'off'} in {path}"
    if isinstance(edit, steps.ReplaceAddress):
        return f"replace {edit.old} by {edit.new} in {path}"
    if isinstance(edit, steps.NewKubeconfig):
        return f"write {path} anew, for {edit.server.url}"
    if isinstance(edit, steps.MoveFlags):
        verb = "publish" if edit.prefix == ROOT_CA_FLAG else "sign from"
        return f"make the controller-manager {verb} {edit.new}"
    if isinstance(edit, steps.SetFlag):
        return f"add --{edit.name} to {path}" if edit.path else f"take --{edit.name} out of {path}"
    if isinstance(edit, steps.ChangeKeys):
        return _describe_change_of_keys(edit)
    if isinstance(edit, steps.UseRotating):
        return f"make {path} refer to {edit.rotating}"
    if isinstance(edit, steps.Retarget):
        server = edit.server.url if edit.server else "the host's own API server"
        return f"point {path} at {server}"
    if isinstance(edit, steps.Remove):
        return f"remove {path}"
    return assert_never(edit)


def _describe_update_of_copy(step: steps.UpdateCopy) -> list[str]:
    if step.renews_token:
        return [f"renew the token in {step.subject}"]
    reissues = [_describe_reissue(edit) for edit in step.edits if isinstance(edit, steps.Reissue)]
    return reissues or [f"update {step.subject}"]


def _describe_restart_of_readers(step: steps.RestartReaders) -> list[str]:
    workloads: list[str] = []
    for _subject, readers in step.workloads:
        workloads += readers
    if not workloads:
        return []
    return [f"restart the pods of {listed(dict.fromkeys(workloads))}"]


def _describe_step(step: Step) -> list[str]:
    if isinstance(step, steps.Write):
        return [_describe_edit(edit) for edit in step.edits]
    if isinstance(step, control_plane_steps.ALL):
        return [control_plane_wording.describe(step)]
    if isinstance(step, archive_steps.ALL):
        return archive_wording.describe(step)
    if isinstance(step, steps.Restart):
        return [f"restart {listed(step.components)}"]
    if isinstance(step, steps.Confirm):
        if step.restarted:
            return [f"wait for {listed(step.restarted)} to work again"]
        return ["check that the host works with the new files"]
    if isinstance(step, steps.Restore):
        if step.is_half_written:
            return ["restore the files that a killed run was writing"]
        return ["restore the old files from the backup"]
    if isinstance(step, steps.Sweep):
        return [f"remove what a killed run left: {listed(step.paths)}"]
    if isinstance(step, steps.Restrict):
        return [f"give {key.path} mode {key.mode:04o} and user {key.user}" for key in step.keys]
    if isinstance(step, steps.PruneBackups):
        return [f"remove the {_named('backup', step.names)}"]
    if isinstance(step, steps.ForgetKeys):
        key_names = [shown(key_id) for key_id in step.key_ids]
        return [f"delete the former {_named('encryption key', key_names)}"]
    if isinstance(step, steps.Bind):
        return [f"give {step.binding.member} the role {step.binding.role} again, as kubeadm does"]
    if isinstance(step, steps.MakeKey):
        if delivery.is_transport_key(step):
            return ["make a transport key, to receive a key from another host"]
        return ["make a private key for each new certificate"]
    if isinstance(step, steps.Sign):
        return [f"sign {step.holder}'s certificates"]
    if isinstance(step, steps.MakeSuccessor):
        if step.keeps_key:
            return [f"extend the {step.name} CA"]
        return [f"make the new {step.name} CA{_with_key_type(step.key_type)}"]
    if isinstance(step, steps.MakeRequest):
        return ["make the CSRs for the issuer"]
    if isinstance(step, steps.AskIssuer):
        return ["have the issuer sign the CSRs"]
    if isinstance(step, steps.MakeTokenKey):
        return ["make the new service-account key"]
    if isinstance(step, steps.MakeEncryptionKey):
        return [f"make the new {step.provider} key"]
    if isinstance(step, steps.Rewrite):
        return [f"store {_counted(step.due, 'object')} again in etcd"]
    if isinstance(step, steps.Seal):
        return [f"encrypt {_kept_key(step.kept_as)} for the other hosts"]
    if isinstance(step, steps.SealFile):
        return ["encrypt the keys that another host has lost"]
    if isinstance(step, steps.Unseal):
        return [f"receive {_kept_key(step.kept_as)}"]
    if isinstance(step, steps.KeepKey):
        return [f"back up {_kept_key(step.kept_as)}"]
    if isinstance(step, steps.SaveRotation):
        progress = "is complete" if step.rotation.is_reached else "begins"
        return [f"record that {step.rotation.phase} {progress}"]
    if isinstance(step, steps.TakeCensus):
        return ["list what the cluster runs"]
    if isinstance(step, steps.Publish):
        return [f"store the policy in {step.name}" if step.policy else f"update {step.name}"]
    if isinstance(step, steps.MoveMember):
        urls = listed(endpoint.url for endpoint in step.peer_urls)
        return [f"list the {step.component} member {step.name} at {urls}"]
    if isinstance(step, steps.UpdateCopy):
        return _describe_update_of_copy(step)
    if isinstance(step, steps.RestartReaders):
        return _describe_restart_of_readers(step)
    if isinstance(step, steps.RestartWorkloads):
        return [f"restart the pods of {listed(step.workloads)}"]
    if isinstance(step, steps.Evict):
        replacements = "its replacement" if len(step.pods) == 1 else "their replacements"
        return [f"evict {listed(step.pods)}, and wait for {replacements}"]
    if isinstance(step, steps.DeleteUploadedKeys):
        return ["delete kubeadm's uploaded copy of the old keys"]
    if isinstance(step, steps.Approve):
        return ["approve the kubelet's CSRs, and wait until the node works"]
    if isinstance(step, steps.Release):
        return []
    return assert_never(step)


def in_full(host_steps: Sequence[Step]) -> list[str]:
    """Returns a line for each thing that a host does in these steps."""
    lines: list[str] = []
    for step in host_steps:
        lines += _describe_step(step)
    return list(dict.fromkeys(lines))


def _in_short(host_steps: Sequence[Step]) -> list[str]:
    """Returns one line for all that a host does in these steps, or no line if there is nothing to say."""
    targets: set[object] = set()
    for step in host_steps:
        if isinstance(step, steps.Write):
            targets.update(steps.target_of(edit) for edit in step.edits)
    # Every change is followed by its confirmation, so that is named only if the host does nothing else.
    named_steps: list[Step] = [step for step in host_steps if not isinstance(step, steps.Confirm)]
    parts = []
    if len(targets) > _EDITS_IN_A_LINE:
        parts.append(f"change {len(targets)} certificates and keys")
        named_steps = [step for step in named_steps if not isinstance(step, steps.Write)]
    parts += in_full(named_steps)
    if not parts:
        parts = in_full(host_steps)
    return [listed(parts, 4, "; ")] if parts else []


def _lines_with_hosts(planned: Round, describe: Callable[[Sequence[Step]], list[str]]) -> list[str]:
    hosts_by_line: dict[str, list[str]] = {}
    for name, host_steps in planned.steps.items():
        for line in describe(host_steps):
            hosts_by_line.setdefault(line, []).append(name)
    return [f"{listed(names, 4)}: {line}" for line, names in hosts_by_line.items()]


def _with_phase(planned: Round, line: str) -> str:
    return f"[{planned.phase}] {line}" if planned.phase else line


def details(planned: Round) -> list[str]:
    """Returns a line for each thing that the round does, with the hosts that do it."""
    return [_with_phase(planned, line) for line in _lines_with_hosts(planned, in_full)]


def summary(planned: Round) -> str:
    """Returns the round in one line. The line is empty for a round that only reads the hosts."""
    if planned.awaits:
        return _with_phase(planned, f"waiting for {planned.awaits.subject}: {planned.awaits.message}")
    parts = _lines_with_hosts(planned, _in_short)
    if not parts:
        return ""
    return _with_phase(planned, listed(parts, 3, ". "))
