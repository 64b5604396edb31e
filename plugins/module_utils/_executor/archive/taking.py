"""Takes one of the steps of a backup or a restore."""

from __future__ import annotations

import os

from ..._io import key_files
from ..._key_material import sealing
from ..._location import BACKUP_RECORD, RESTORING_RECORD
from ..._model import archive_steps as steps
from ..._model import records
from ..._model.steps import assert_never
from ..means import Means
from . import awaiting, etcd_data, fitness, packing, putting_back, receiving, writing


def take(means: Means, step: steps.ArchiveStep) -> object:
    """Returns the step's output, or None if the step has none."""
    tree, call = means.tree, means.call
    if isinstance(step, steps.PackNode):
        return sealing.seal(packing.pack(tree, means.read_host(), call.host).dump(), step.recipient)
    if isinstance(step, steps.WriteArchive):
        return writing.write(means, step)
    if isinstance(step, steps.CheckFitness):
        return fitness.check(tree, means.read_host(), step)
    if isinstance(step, steps.OpenInbox):
        return receiving.open_inbox(tree)
    if isinstance(step, steps.AwaitNodes):
        return awaiting.await_nodes(means.connect(), step, call.wait_timeout)
    if isinstance(step, steps.SaveArchive):
        os.unlink(step.source)
    elif isinstance(step, steps.RecordBackup):
        key_files.store(tree, BACKUP_RECORD, records.dump_last_backup(step.record))
    elif isinstance(step, steps.ReceivePart):
        receiving.receive(tree, step)
    elif isinstance(step, steps.DiscardNewData):
        etcd_data.discard(tree, step.data_folders)
    elif isinstance(step, steps.StopControlPlane):
        etcd_data.stop_control_plane(tree, means.read_host(), call.wait_timeout)
    elif isinstance(step, steps.ReplaceData):
        etcd_data.replace(tree, step, call.backup)
    elif isinstance(step, steps.PutBackFiles):
        putting_back.put_back(tree, means.read_host(), step, call.backup)
    elif isinstance(step, steps.EndRestore):
        key_files.store(tree, RESTORING_RECORD, step.record.dump())
    else:
        assert_never(step)
    return None
