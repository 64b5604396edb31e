"""The audit's inventory: every certificate, every private key, and every way in."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._checks import audit, exposure
from ...module_utils._checks.logins import Entry
from ...module_utils._collect import key_search
from ...module_utils._findings import listed, printable
from ...module_utils._location import STATE
from ...module_utils._model import summary
from ...module_utils._model.cluster import WHOLE_CLUSTER
from ...module_utils._model.components import Role
from ...module_utils._model.snapshot import HostSnapshot
from .._clusters import Cluster

VERSION = "2.0.0"
TABLES = {
    "access": ("host", "who", "groups", "kind", "place", "until"),
    "keys": ("host", "path", "use", "mode", "readers"),
    "certificates": ("host", "path", "subject", "issuer", "serial", "key", "not_before", "not_after", "fingerprint"),
}
_NOT_LOOKED_AT = (
    "Certificates and kubeconfigs kept off these hosts. Kubernetes keeps no list of what its CA has signed, and removes a CSR after an hour.",
    "Role bindings. Only the groups system:masters and kubeadm:cluster-admins count as administrators.",
    "Logins through OIDC, webhooks or a token file, and tokens that pods or `kubectl create token` were given.",
    "Access control lists, sudo and folders' modes. Only each file's own owner and mode are judged.",
    "Archives, keystores, encrypted keys and etcd's snapshots.",
    "In etcd: old revisions, and resources other than Secrets, ConfigMaps and those that are set to be encrypted.",
    f"{STATE}/backups, which only root can read, and which holds former keys until prune_backups removes it.",
)

Row = dict[str, Any]


def _key_rows(host: HostSnapshot, authorities: Mapping[str, str]) -> Iterator[Row]:
    """`authorities` describes each authority's key, by its ID."""
    use_by_path = {pair.key.path: f"the key of {pair.leaf.subject}" for pair in host.pairs}
    use_by_path |= {str(file.key_path): authorities.get(str(file.key_id), "a CA's key") for file in host.ca_files}
    use_by_path |= {file.location.path: "a service-account key" for file in host.token_keys(Role.PRESENTS)}
    keys = [(access, use_by_path.get(access.path, "")) for access in host.key_access]
    for access, key_id, leaf in host.found_keys:
        if key_id in authorities:
            keys.append((access, authorities[key_id]))
        elif leaf:
            keys.append((access, f"the key of {leaf.subject}"))
        else:
            keys.append((access, "not known"))
    for access, use in keys:
        yield {"path": access.path, "use": use, "mode": f"{access.mode:04o}", "readers": exposure.who_can_read(access)}


def _rows(cluster: Cluster) -> Iterator[tuple[str, str, Row]]:
    """Yields each row with the names of its table and its host."""
    authorities = audit.authority_keys(cluster.snapshot)
    client_authorities = audit.client_authorities(cluster.snapshot)
    for name, host in cluster.snapshot.hosts.items():
        leaves = [(pair.key.path, pair.leaf) for pair in host.pairs if pair.key_id]
        leaves += [(key.access.path, key.certificate) for key in host.found_keys if key.certificate]
        for path, leaf in leaves:
            if audit.gets_in(leaf, client_authorities, host.taken):
                yield "access", name, Entry.of(leaf, path)._asdict()
        for row in _key_rows(host, authorities):
            yield "keys", name, row
        for location, certificate, rotates in summary.certificates(host):
            yield "certificates", name, summary.row(str(location), certificate, rotates, in_full=True)
    for table in ("access", "certificates"):
        for row in cluster.objects.get(table, ()):
            yield table, WHOLE_CLUSTER, row


def _looked_at(cluster: Cluster) -> Iterator[str]:
    hosts_by_folders: dict[tuple[str, ...], list[str]] = {}
    for name, host in cluster.snapshot.hosts.items():
        if host.key_search:
            hosts_by_folders.setdefault(host.key_search.folders, []).append(name)
    for folders, names in hosts_by_folders.items():
        bounds = f"{key_search.DEPTH} folders deep, for up to {key_search.SECONDS} s"
        yield f"On {listed(names)}: the components' own files, and small files in {', '.join(folders)}, {bounds}."
    if cluster.objects.get("was_read"):
        yield "In the API: Secrets, ConfigMaps, webhooks, bootstrap tokens, issued CSRs and Nodes."


def _passed_over(cluster: Cluster) -> Iterator[str]:
    if cluster.snapshot.unread:
        yield f"{listed(cluster.snapshot.unread)}, which could not be read."
    if copies := [name for name, host in cluster.snapshot.hosts.items() if host.is_copy]:
        yield f"The modes and owners of the components' keys on {listed(copies)}, of which only copies were read."
    if not cluster.objects.get("was_read"):
        yield "The API: its Secrets, tokens, CSRs and Nodes."


def of(clusters: Sequence[Cluster]) -> dict[str, Any]:
    """Returns the `audit` of report.json."""
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    looked_at: list[str] = []
    passed_over: list[str] = []
    for cluster in clusters:
        for table, host, row in _rows(cluster):
            values = {**row, "host": host}
            cells = {column: values[column] for column in TABLES[table]}
            tables[table].append({"cluster": cluster.name, **cells})
        looked_at += _looked_at(cluster)
        passed_over += _passed_over(cluster)
    return {
        "collection_version": VERSION,
        "benchmark": exposure.BENCHMARK,
        "looked_at": list(dict.fromkeys(looked_at)),
        "not_looked_at": [*dict.fromkeys(passed_over), *_NOT_LOOKED_AT],
        **tables,
    }


def merged(earlier: Mapping[str, Any], latest: Mapping[str, Any]) -> dict[str, Any]:
    """Under `serial`, the rows of earlier batches' hosts stay."""
    read_again = {(row["cluster"], row["host"]) for table in TABLES for row in latest[table]}
    inventory = dict(latest)
    for table in TABLES:
        staying = [row for row in earlier[table] if (row["cluster"], row["host"]) not in read_again]
        inventory[table] = [*staying, *latest[table]]
    for key in ("looked_at", "not_looked_at"):
        inventory[key] = list(dict.fromkeys((*earlier[key], *latest[key])))
    return inventory


def _as_text(value: str) -> str:
    """Puts a quote before a value that a spreadsheet would run as a formula."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(inventory: Mapping[str, Any], table: str) -> str:
    """The text starts with a BOM, by which a spreadsheet recognises UTF-8."""
    text = io.StringIO()
    columns = ("cluster", *TABLES[table])
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    for row in inventory[table]:
        writer.writerow([_as_text(row[column]) for column in columns])
    return f"\ufeff{text.getvalue()}"
