"""Restarts components.

A static pod is restarted by stopping its process, since a kubelet that is cut off from the API ignores a moved manifest.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from .._codes import Code
from .._collect import manifests
from .._findings import Problem, problem
from .._io import machine
from .._io.files import HOST
from .._io.machine import Process
from .._model.components import API_SERVER, KUBELET
from .._model.snapshot import HostSnapshot, Service
from .waiting import wait_until

_EXIT_SECONDS = 15
_DRAIN_SECONDS = 3
_MANIFEST_SECONDS = 30  # A kubelet reads its manifests at least every 20 seconds.
_START_SECONDS = 5
_BACK_OFF_SECONDS = 25


def _old_processes(service: Service, since: float) -> list[Process]:
    return [process for process in machine.processes_of(service) if process.started <= since]


def has_new_process(service: Service, since: float) -> bool:
    return any(process.started > since for process in machine.processes_of(service))


def differing_flags(service: Service, since: float) -> list[str]:
    """Returns the flags in which a static pod's new process differs from its manifest.

    They differ if the kubelet runs the pod from another file.
    """
    started = [process for process in machine.processes_of(service) if process.started > since and process.container]
    if not started or not service.manifest or service.is_foreign:
        return []
    try:
        command = manifests.read(HOST, service.manifest).container(HOST, service.program).command
    except Problem:  # The snapshot reports a manifest that cannot be read.
        return []
    return min((command.differing_flags(process.arguments) for process in started), key=len)


def _signal_old_processes(services: Sequence[Service], since: float, number: int) -> None:
    for service in services:
        for process in _old_processes(service, since):
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)


class Restarter:
    """Restarts one host's components. A process that started after `since`, when the files were written, is not stopped."""

    def __init__(self, host: HostSnapshot, since: float, timeout: float) -> None:
        self._host = host
        self._since = since
        self._timeout = timeout
        self._kubelet = host.service(KUBELET) or Service(KUBELET, KUBELET)

    def _kubelet_pids(self) -> set[int]:
        return {process.pid for process in machine.processes_of(self._kubelet)}

    def _restart_kubelet(self) -> None:
        # The new kubelet is recognised by its pid, not by its start time: a stopped unit starts at once, and the
        # kernel rounds a start time down to its last tick.
        old_pids = self._kubelet_pids()
        address = self._kubelet.listens_at

        def has_started() -> bool:
            if not self._kubelet_pids() - old_pids:
                return False
            return not address or machine.is_listening(address.port)

        machine.restart_unit(self._kubelet.unit or KUBELET)
        if not wait_until(self._timeout, has_started):
            fix = f"If its certificate has expired, add the kubelets action. {self._kubelet.where_to_look('that host')}"
            raise problem(Code.REPAIR_FAILED, KUBELET, "The kubelet did not start.", fix)

    def _have_exited(self, services: Sequence[Service]) -> bool:
        return not any(_old_processes(service, self._since) for service in services)

    def _run_as_in_manifests(self, pods: Sequence[Service]) -> bool:
        return all(has_new_process(pod, self._since) and not differing_flags(pod, self._since) for pod in pods)

    def kill(self, services: Sequence[Service]) -> None:
        _signal_old_processes(services, self._since, signal.SIGKILL)

    def stop(self, services: Sequence[Service]) -> None:
        _signal_old_processes(services, self._since, signal.SIGTERM)
        grace_seconds = _EXIT_SECONDS
        server = self._host.api_server
        if server and any(service.component == API_SERVER for service in services):
            # An API server may be configured to go on serving for a while after SIGTERM.
            # Once its port is closed, only open watches keep it alive.
            port = server.local.port
            wait_until(self._timeout, lambda: not machine.is_listening(port) or self._have_exited(services))
            grace_seconds = _DRAIN_SECONDS
        if not wait_until(grace_seconds, lambda: self._have_exited(services)):
            self.kill(services)

    def _has_newer_manifest(self, pod: Service) -> bool:
        written = HOST.written(pod.manifest) or 0
        return written > (pod.started or self._since)

    def _replace_processes(self, services: Sequence[Service]) -> None:
        """A pod whose manifest has changed is left to the kubelet, and is stopped only if the kubelet does not act."""
        pods = [service for service in services if service.manifest]
        edited_pods = [pod for pod in pods if self._has_newer_manifest(pod)]
        self.stop([pod for pod in pods if pod not in edited_pods])
        for service in services:
            if not service.manifest:
                machine.restart_unit(service.unit or service.component)
        if not wait_until(_MANIFEST_SECONDS, lambda: self._have_exited(edited_pods)):
            self.stop(edited_pods)

    def _services_other_than_kubelet(self, components: Sequence[str]) -> list[Service]:
        services = (self._host.service(component) for component in components if component != KUBELET)
        return [service for service in services if service]

    def restart(self, components: Sequence[str]) -> None:
        """Restarts the API server, then the other components, and then the kubelet.

        The kubelet goes last, because one that has only just started can hang on its API server for 10 s at a time.
        It goes first if it or one of the pods is down, because a new kubelet forgets a crashing pod's back-off.
        """
        services = self._services_other_than_kubelet(components)
        pods = [service for service in services if service.manifest]
        is_kubelet_due = KUBELET in components
        is_all_running = self._kubelet.pid and all(pod.pid for pod in pods)
        if pods and not is_all_running:
            self._restart_kubelet()
            is_kubelet_due = False

        # The API server must stop while its etcd still runs.
        self._replace_processes([service for service in services if service.component == API_SERVER])
        self._replace_processes([service for service in services if service.component != API_SERVER])

        seconds = _START_SECONDS if is_kubelet_due else _BACK_OFF_SECONDS
        have_pods_started = wait_until(seconds, lambda: self._run_as_in_manifests(pods))
        if is_kubelet_due or not have_pods_started:
            self._restart_kubelet()
