"""The lines that tell the operator what a step of a backup or a restore does."""

from __future__ import annotations

from ....module_utils._findings import listed
from ....module_utils._model import archive_steps as steps
from ....module_utils._model.steps import assert_never

_FILES_NAMED = 12


def _describe_putting_back(step: steps.PutBackFiles) -> list[str]:
    lines = [f"put back {file.path}" for file in step.files]
    if len(lines) > _FILES_NAMED:
        folders = sorted({file.path.rpartition("/")[0] for file in step.files})
        lines = [f"put back {len(step.files)} files, in {listed(folders, _FILES_NAMED)}"]
    if step.encryption_keys:
        lines.append("keep the archive's encryption keys")
    return lines


def describe(step: steps.ArchiveStep) -> list[str]:
    if isinstance(step, steps.PackNode):
        return ["encrypt this node's files for the node that writes the archive"]
    if isinstance(step, steps.WriteArchive):
        return [f"write the archive, with a snapshot of {listed(step.stores, 4, ' and ')}"]
    if isinstance(step, steps.SaveArchive):
        pruning = [f"delete this cluster's archives but for the newest {step.keep}"] if step.keep else []
        return [f"send the archive to {step.target}", *pruning]
    if isinstance(step, steps.RecordBackup):
        return ["record the time of the backup"]
    if isinstance(step, steps.CheckFitness):
        return ["compare this host with the archive"]
    if isinstance(step, steps.OpenInbox):
        return ["make a transport key, to receive this host's part of the archive"]
    if isinstance(step, steps.ReceivePart):
        making = [f"make new data for {member.snapshot.store}, beside the old" for member in step.new_members]
        return ["receive this host's part of the archive", *making]
    if isinstance(step, steps.DiscardNewData):
        return ["delete the new data again"]
    if isinstance(step, steps.StopControlPlane):
        return ["stop the kubelet, the control plane and etcd"]
    if isinstance(step, steps.ReplaceData):
        return [f"move the old data in {listed(step.data_folders)} aside, and put the new in its place"]
    if isinstance(step, steps.PutBackFiles):
        return _describe_putting_back(step)
    if isinstance(step, steps.AwaitNodes):
        return ["wait until Secrets can be read, and each Node is Ready"]
    if isinstance(step, steps.EndRestore):
        return ["record that the restore has ended"]
    return assert_never(step)
