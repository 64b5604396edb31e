"""Findings that only a comparison of hosts shows. Each goes to the odd one out."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Iterator, Mapping, Sequence

from .._findings import ERROR, WARNING, Finding, error, listed, unchecked, warning
from .._layouts import ADMIN, COMPONENT, OTHER
from .._pki import certificates, chain, verdict
from .._pki.certificates import Certificate
from .._pki.names import canonical
from .._times import span
from . import service_accounts
from .topology import Info, Located, Topology, server_of, serving_chains, was_read

_SKEW_WARNING = 60
_SKEW_ERROR = 300  # the signer backdates certificates by this much
_REPAIR_KUBECONFIGS = "cert_repair's kubeconfigs action does this"


@functools.lru_cache(maxsize=1024)
def _vouches_for(bundle: str, served: tuple[Certificate, ...]) -> bool:
    anchors = certificates.parse_bundle(bundle.encode(), "a CA bundle")
    try:
        return (
            bool(anchors.unparsed)
            or chain.best_path(served, anchors.certificates, usage="any", at=served[0].not_before) is not None
        )
    except chain.CannotVerify:
        return True  # reported as unchecked by the host that holds it


def _masters_authorities(topology: Topology) -> Iterator[Located]:
    """Sets that overlap are a rotation in progress."""
    for role in sorted({role for info in topology.masters.values() for role in info["authorities"]}):
        held = {
            host: info["authorities"][role] for host, info in topology.masters.items() if role in info["authorities"]
        }
        keys = {host: set(authority["keys"]) for host, authority in held.items()}
        at_odds = {host: [other for other in keys if not keys[host] & keys[other]] for host in keys if keys[host]}
        blamed: set[str] = set()
        for host in sorted(at_odds, key=lambda host: (len(at_odds[host]), list(keys).index(host)), reverse=True):
            if others := [other for other in at_odds[host] if other not in blamed and keys[other]]:
                blamed.add(host)
                fix = "Copy that CA from the other masters, and reissue what this host signed with its own."
                yield (
                    host,
                    error(
                        "ca_mismatch",
                        held[host]["path"],
                        f"It shares no CA with the same file on {listed(others)}.",
                        fix,
                    ),
                )


def _trust(hosts: Mapping[str, Info], topology: Topology, odd_masters: set[str]) -> Iterator[Located]:
    sound = {host: serving_chains(info) for host, info in topology.masters.items() if host not in odd_masters}
    for host, info in hosts.items():
        bundles = [(file["path"], file["trust"], file["server_name"]) for file in info["kubeconfigs"] if file["trust"]]
        if "cluster" in info["authorities"] and not info["is_control_plane"]:
            bundles.append((info["authorities"]["cluster"]["path"], info["authorities"]["cluster"]["pem"], ""))
        for path, bundle, _name in bundles if host not in odd_masters else ():
            doubted = [
                master
                for master, chains in sound.items()
                if chains and not any(_vouches_for(str(bundle), one) for _path, one in chains)
            ]
            if doubted:
                message = f"Its CA did not sign the API certificate of {listed(doubted)}."
                yield (
                    host,
                    error(
                        "ca_mismatch",
                        path,
                        message,
                        "Put the masters' CA in it, beside the old one while a rotation lasts.",
                    ),
                )


def _shared_names(topology: Topology, extra_names: Sequence[str]) -> Iterator[Located]:
    wanted = [*([topology.endpoint.host] if topology.endpoint else []), *extra_names]
    for host, info in topology.masters.items():
        if chains := serving_chains(info):
            missing = [name for name in wanted if all(one[0].missing([name]) for _path, one in chains)]
            yield from ((host, finding) for finding in verdict.name_findings(chains[0][1][0], missing, chains[0][0]))


def _pinned_to(file: Info, topology: Topology) -> str | None:
    server = server_of(file)
    if server == topology.endpoint and canonical(server.host) not in topology.owners:
        return None
    masters = {topology.owners.get(address) for address in file["resolved"]}
    return topology.owners.get(canonical(server.host)) or (masters.pop() if len(masters) == 1 else None)


def _servers(hosts: Mapping[str, Info], topology: Topology) -> Iterator[Located]:
    shared = (
        f"the cluster's endpoint is {topology.endpoint.url}" if topology.endpoint else "no shared endpoint is known"
    )
    for host, info in hosts.items() if len(topology.expected) > 1 else ():
        for file in (file for file in info["kubeconfigs"] if file["purpose"] != OTHER and not file["is_local"]):
            master, is_component = _pinned_to(file, topology), file["purpose"] == COMPONENT
            fix = f"Point it at {'this host' if is_component else 'a load balancer'} and restart what uses it; {_REPAIR_KUBECONFIGS}."
            if master and master != host:
                message = f"It uses {file['server']}, and so stops working with {master}; {shared}."
                yield (
                    host,
                    Finding(
                        "pinned_to_master", WARNING if file["purpose"] == ADMIN else ERROR, file["path"], message, fix
                    ),
                )
            elif is_component:
                message = (
                    f"It uses {file['server']}, not this host's own API server: in an upgrade it may meet an older one."
                )
                yield host, warning("not_loopback", file["path"], message, fix)


def _clocks(hosts: Mapping[str, Info], topology: Topology) -> Iterator[Located]:
    """A host's offset from the controller is known only to lie within the time that its task took."""
    offsets = {host: info["clock_offset"] for host, info in hosts.items() if info.get("clock_offset")}
    reference = [offsets[host] for host in topology.masters if host in offsets] or list(offsets.values())
    if not reference:
        return
    # With an even count, the controller's own clock settles which half is wrong.
    low, high = (statistics.median([one[end] for one in reference] + [0] * (1 - len(reference) % 2)) for end in (0, 1))
    for host, (earliest, latest) in offsets.items():
        skew = max(earliest - high, low - latest)
        if skew > _SKEW_WARNING:
            message = (
                f"Its clock is at least {span(skew)} {'ahead of' if earliest > high else 'behind'} the control plane's."
            )
            yield (
                host,
                Finding(
                    "clock_skew", ERROR if skew > _SKEW_ERROR else WARNING, "clock", message, "Set it right with NTP."
                ),
            )


def _unread(hosts: Mapping[str, Info], topology: Topology) -> Iterator[Located]:
    for host, info in hosts.items():
        if not was_read(info):
            cause = " ".join(
                f"{info.get('msg') or 'It gave no result.'} {str(info.get('module_stderr') or '')[-150:]}".split()
            )[:300]
            fix = (
                "Restore access, or copy its files and set cert_preflight_root."
                if not (info.get("unreachable") or info.get("is_unreachable"))
                else "Bring it back, or take it out of the inventory."
            )
            yield (
                host,
                (error if host in topology.expected else unchecked)(
                    "unreachable", host, f"It could not be read: {cause}", fix
                ),
            )


def compare(hosts: Mapping[str, Info], topology: Topology, extra_names: Sequence[str] = ()) -> list[Located]:
    read = {host: info for host, info in hosts.items() if was_read(info)}
    authorities = list(dict.fromkeys(_masters_authorities(topology)))
    odd_masters = {
        host
        for host, finding in authorities
        if finding.subject == hosts[host]["authorities"].get("cluster", {}).get("path")
    }
    for host, info in topology.masters.items():  # its own audit reports a certificate that its CA did not sign
        own = info["authorities"].get("cluster")
        odd_masters |= {
            host for _path, served in serving_chains(info)[:1] if own and not _vouches_for(str(own["pem"]), served)
        }
    return [
        *_unread(hosts, topology),
        *authorities,
        *_trust(read, topology, odd_masters),
        *service_accounts.compare(topology),
        *_shared_names(topology, extra_names),
        *_servers(read, topology),
        *_clocks(read, topology),
    ]
