"""Runs the playbooks backup and restore on a true cluster."""

import functools

from lab import plays
from lab.archives import Identity
from tests.support.helpers import Play


@functools.cache
def identity_for(cluster):
    return Identity(cluster.folder / "identity")


def start_backup(cluster, *arguments, **variables):
    usual = {"cert_backup_dir": "archives", "cert_backup_recipients": identity_for(cluster).recipient}
    return Play("kubetrust.pki.backup", plays.inventory(cluster), *arguments, **usual | variables)


def back_up(cluster, *arguments, **variables):
    """Returns the new archive."""
    start_backup(cluster, *arguments, **variables).finish()
    return max((cluster.folder / "archives").glob("cluster-*.tar.age"))


def restore(cluster, archive, *arguments, **variables):
    usual = {"cert_restore_file": archive, "cert_restore_identity": identity_for(cluster).file}
    return Play("kubetrust.pki.restore", plays.inventory(cluster), *arguments, **usual | variables)
