"""Each API server must be able to call the kubelets.

Whether the API server or the node is blamed for a failure depends on where else such calls work.
"""

from __future__ import annotations

from collections.abc import Iterator

from ... import _commands
from ..._codes import Code
from ..._findings import ERROR, UNCHECKED, Finding, error, listed, quoted, warning
from ..._model.cluster import WHOLE_CLUSTER
from ..._model.components import API_SERVER, KUBELET_PORT
from ..._model.trials import KubeletTrial, NodeTrials
from ..result import Check, CheckResult, fault
from .evidence import Evidence


def _is_explained(evidence: Evidence, server: str, call: KubeletTrial) -> bool:
    if call.proxy:
        return False
    if call.is_about_trust and evidence.is_faulty(server):
        return True
    host = evidence.host_called(call.node, call.address)
    return host is not None and evidence.is_faulty(host)


def _reaches_no_other_node(nodes: NodeTrials) -> bool:
    """One failure alone says nothing about which end is at fault."""
    local = nodes.local.name if nodes.local else ""
    others = [call for call in nodes.kubelets if call.node != local and not call.lacks_certificate]
    return len(others) > 1 and all(call.failure for call in others)


def _api_server_finding(evidence: Evidence, server: str, calls: list[KubeletTrial]) -> Finding:
    settings = evidence.api_server_settings(server)
    proxied = [call for call in calls if call.proxy]
    kubelets = "kubelet" if len(calls) == 1 else "kubelets"
    message = (
        f"This API server cannot call the {kubelets} of {listed((call.node for call in calls), 4)}, "
        f"so kubectl logs and exec fail through it: {quoted(calls[0].failure)}."
    )
    if proxied:
        message += f" The API server's environment sends those calls to the proxy {proxied[0].proxy}."
        addresses = ",".join(call.address for call in proxied)
        fix = (
            f"In {settings}, add {addresses} to NO_PROXY. Better still, add the ranges of all nodes, pods and Services."
        )
    elif calls[0].is_forbidden:
        fix = (
            "A kubelet remembers a refusal for 30 s, so check again first. If that user still lacks the role "
            f"system:kubelet-api-admin, run: {_commands.repair('bindings')}"
        )
    elif calls[0].is_about_trust:
        fix = (
            f"In {settings}, check that --kubelet-certificate-authority holds the CA of the kubelets' serving "
            "certificates, and that the kubelets' clientCAFile holds the CA of --kubelet-client-certificate."
        )
    else:
        fix = (
            f"Let {server} reach port {KUBELET_PORT} of {calls[0].address} and the other nodes. "
            f"If {settings} has --egress-selector-config-file, check that tunnel."
        )
    return error(Code.KUBELET_UNREACHABLE, API_SERVER, message, fix)


def _node_finding(call: KubeletTrial) -> Finding:
    subject = f"Node/{call.node}"
    if call.lacks_certificate:
        message = f"The kubelet of {call.node} has no serving certificate, so kubectl logs and exec fail for its pods."
        return warning(Code.NO_SERVING_CERT, subject, message, f"Approve its CSR: {_commands.APPROVE}")
    message = (
        f"The kubelet of {call.node} is alive, but no API server can call it, "
        f"so kubectl logs and exec fail for its pods: {quoted(call.failure)}."
    )
    fix = f"Open port {KUBELET_PORT} of {call.address} to the control-plane nodes."
    if call.is_about_trust:
        fix = f"Check that node's certificates, with no --limit: {_commands.playbook('preflight')}"
    return warning(Code.KUBELET_UNREACHABLE, subject, message, fix)


def check(evidence: Evidence) -> Iterator[CheckResult]:
    by_server = {server: trials.nodes for server, trials in evidence.trials.items() if trials.nodes}
    reachable = {call.node for nodes in by_server.values() for call in nodes.kubelets if not call.failure}
    unreachable: dict[str, KubeletTrial] = {}
    for server, nodes in by_server.items():
        if nodes.has_nodes and all(call.failure for call in nodes.kubelets):
            yield CheckResult(server, Check.JOBS, UNCHECKED)
        blamed_on_server = []
        for call in nodes.kubelets:
            if not call.failure:
                continue
            if _is_explained(evidence, server, call):
                yield CheckResult(server, Check.JOBS, ERROR if call.is_about_trust else UNCHECKED)
            elif call.lacks_certificate:
                unreachable.setdefault(call.node, call)
            elif call.proxy or call.node in reachable or _reaches_no_other_node(nodes):
                blamed_on_server.append(call)
            else:
                unreachable.setdefault(call.node, call)
        if blamed_on_server:
            yield fault(server, Check.JOBS, _api_server_finding(evidence, server, blamed_on_server))
    for call in unreachable.values():
        yield fault(evidence.host_called(call.node, call.address) or WHOLE_CLUSTER, Check.JOBS, _node_finding(call))
