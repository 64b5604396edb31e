"""Many hosts may notice one fault. This gives it to the host that has it, once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .._findings import ERROR, UNCHECKED, Finding, error, listed
from .topology import OWN, SHARED, Info, Located, Topology, serving_chains

_NETWORK = ("dns_failed", "refused", "timeout", "tls_failed")
_OF_THE_CERTIFICATE = ("expired", "not_yet_valid", "wrong_usage", "san_missing")


def _findings(probe: Info) -> list[Finding]:
    return [Finding(**one) for one in probe["findings"]]


class _Blame:
    def __init__(self, probes: Mapping[str, Sequence[Info]], topology: Topology, known: Sequence[Located]) -> None:
        self._probes, self._topology = probes, topology
        self._faults = {(host, finding.code) for host, finding in known if finding.severity == ERROR}
        # The masters with which each host's credentials and CA work.
        self._good = {
            host: {one["target"] for one in own if self._is_direct(one) and not one["findings"]}
            for host, own in probes.items()
        }

    def _is_direct(self, probe: Info) -> bool:
        return probe["target"] not in (OWN, SHARED)

    def _is_shared(self, probe: Info) -> bool:
        return (
            not self._is_direct(probe)
            and self._topology.endpoint is not None
            and probe["url"] == self._topology.endpoint.url
        )

    def _has(self, master: str, code: str) -> bool:
        causes = {code, "served_differs"} if code in _OF_THE_CERTIFICATE else {code}
        causes |= (
            {"ca_mismatch"} if code in ("untrusted", "unauthorized") else set(_NETWORK) if code in _NETWORK else set()
        )
        return any((master, cause) in self._faults for cause in causes)

    def masters(self) -> Iterator[Located]:
        blocked: dict[str, list[str]] = {}
        noticed: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
        for host, probe in ((host, one) for host, own in self._probes.items() for one in own if self._is_direct(one)):
            master = probe["target"]
            for finding in (one for one in _findings(probe) if not self._has(master, one.code)):
                if finding.code in _NETWORK or finding.severity != ERROR:
                    blocked.setdefault(host, []).append(master)  # many networks let only the balancer through
                elif self._good[host] or finding.code == "san_missing":
                    noticed.setdefault((master, finding.code), (finding, []))[1].append(host)
        for (master, code), (finding, hosts) in noticed.items():
            self._faults.add((master, code))
            fix = "Compare this master's certificates and client CA with the others', and restart its API server."
            yield master, replace(finding, message=f"{finding.message} Seen from {listed(hosts, 3)}.", fix=fix)
        for host, masters in blocked.items():
            message = f"It cannot connect to {listed(masters)} directly, so its credentials were not tried there."
            yield (
                host,
                Finding(
                    "not_checked", UNCHECKED, "https://(each master)", message, "If the network means it so, nothing."
                ),
            )

    def _terminator(self) -> Finding | None:
        topology = self._topology
        direct = [one for own in self._probes.values() for one in own if self._is_direct(one) and one["served"]]
        known = {one["served"]["fingerprint"] for one in direct}
        seen = {one["target"] for one in direct}
        for master, info in topology.masters.items():
            known |= {chain[0].fingerprint for _path, chain in serving_chains(info)}
            if info["api_server"].get("served") and info["layout"] in ("kubeadm", "kubespray"):
                known.add(info["api_server"]["served"]["fingerprint"])
                seen.add(master)
        for host, probe in (
            (host, one) for host, own in self._probes.items() for one in own if self._is_shared(one) and one["served"]
        ):
            fix = "Make it pass TCP through. Do not trust its CA instead: client certificates cannot cross it."
            if seen and seen >= set(topology.expected) and probe["served"]["fingerprint"] not in known:
                message = f"It presents a certificate from {probe['served']['issuer']} that no master serves, so it ends TLS itself."
                return error("lb_terminates_tls", probe["url"], message, fix)
            if self._good[host] and any(one.code == "anonymous" for one in _findings(probe)):
                message = "A client certificate that works on the masters arrives as anonymous through it, so it ends TLS itself."
                return error("lb_terminates_tls", probe["url"], message, fix)
        return None

    def _is_a_masters_fault(self, host: str, probe: Info, finding: Finding) -> bool:
        if not self._is_shared(probe):
            urls = {info["api_server"]["url"]: master for master, info in self._topology.masters.items()}
            return probe["url"] in urls and self._has(urls[probe["url"]], finding.code)
        if finding.code in _NETWORK:
            return bool(self._topology.masters) and all(
                self._has(master, finding.code) for master in self._topology.masters
            )
        is_sound_itself = bool(self._good[host]) or finding.code in _OF_THE_CERTIFICATE
        return is_sound_itself and any(self._has(master, finding.code) for master in self._topology.masters)

    def callers(self) -> Iterator[Located]:
        endpoint, terminator = self._topology.endpoint, self._terminator()
        if terminator and endpoint:
            yield endpoint.host, terminator
        shared = {host: [one for one in own if self._is_shared(one)] for host, own in self._probes.items()}
        cut_off = [host for host, tried in shared.items() if tried and not any(one["served"] for one in tried)]
        is_down = len(cut_off) > 1 and len(cut_off) == sum(map(bool, shared.values()))
        reported: set[tuple[str, ...]] = set()
        for host, probe in (
            (host, one) for host, own in self._probes.items() for one in own if not self._is_direct(one)
        ):
            is_shared = self._is_shared(probe)
            for finding in _findings(probe):
                if (terminator and is_shared) or self._is_a_masters_fault(host, probe, finding):
                    continue
                culprit = endpoint.host if endpoint and is_shared and is_down else host
                fix = (
                    finding.fix
                    if culprit == host
                    else "No host reaches it: check the load balancer, its port and its DNS name."
                )
                key = (
                    (culprit, finding.code, finding.subject)
                    if finding.code in _NETWORK
                    else (culprit, finding.code, probe["path"])
                )
                if key not in reported:
                    reported.add(key)
                    yield culprit, replace(finding, fix=fix)


def assign(probes: Mapping[str, Sequence[Info]], topology: Topology, known: Sequence[Located]) -> list[Located]:
    """`known` are the findings so far, which may already explain what a probe met."""
    blame = _Blame(probes, topology, known)
    return [*blame.masters(), *blame.callers()]
