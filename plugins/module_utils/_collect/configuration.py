"""Finds a host's distribution, and how each component is configured: by its manifest, its unit or its process."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from .. import _flags
from .._distributions import catalog, kubespray, rancher
from .._distributions.distribution import Default, Distribution, KubeconfigFile
from .._findings import Finding, Problem
from .._io import machine, units
from .._io.files import HOST, Tree
from .._io.machine import Process
from .._kubeconfig import document
from .._model.components import (
    API_SERVER,
    COMPONENTS,
    CONTROLLERS,
    ETCD,
    ETCD_EVENTS,
    ETCDS,
    KUBELET,
    PORTS,
    SCHEDULER,
    SLOTS,
    Purpose,
)
from .._model.snapshot import Service
from .._x509.names import Endpoint, canonical
from . import config_files
from .config_files import expecting

if TYPE_CHECKING:
    from .manifests import Container, Manifest

_KUBECONFIG_FLAGS = {
    CONTROLLERS: {"kubeconfig": Purpose.COMPONENT},
    SCHEDULER: {"kubeconfig": Purpose.COMPONENT},
    KUBELET: {"kubeconfig": Purpose.NODE, "bootstrap-kubeconfig": Purpose.BOOTSTRAP},
}


def _program_of(component: str) -> str:
    return ETCD if component in ETCDS else component


def _with_newest_process(service: Service, processes: Iterable[Process]) -> Service:
    candidates = [process for process in processes if process.belongs_to(service)]
    if not candidates:
        return service
    newest = max(candidates, key=lambda process: process.started)
    return service._replace(pid=newest.pid, started=newest.started)


def _listening_endpoint(component: str, arguments: Sequence[str]) -> Endpoint:
    if component == KUBELET:
        port = _flags.last(arguments, "port")
        address = _flags.last(arguments, "address")
    else:
        port = _flags.last(arguments, "secure-port")
        address = _flags.last(arguments, "bind-address")
    if address in ("", "0.0.0.0", "::"):
        address = "127.0.0.1"
    return Endpoint(address, int(port) if port.isdigit() else PORTS[component])


def _rancher_distribution(name: str, supervisor_flags: Sequence[str]) -> Distribution:
    data_folder = _flags.last(supervisor_flags, "data-dir")
    port = _flags.last(supervisor_flags, "https-listen-port")
    first_service_range = _flags.last(supervisor_flags, "service-cidr").partition(",")[0]
    loopback = "::1" if ":" in first_service_range else "127.0.0.1"
    return rancher.rancher(name, data_folder, int(port) if port.isdigit() else 6443, loopback)


class Configured(NamedTuple):
    """A component or other static pod, with the flags and the environment that it is given."""

    service: Service
    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = {}
    container: Container | None = None
    """The container in the component's manifest, if the component is a static pod."""
    is_assumed: bool = False
    """Whether nothing was found that configures the component, so that only its usual files speak for it."""
    assumed_arguments: Sequence[str] = ()
    """The arguments that are the distribution's defaults, because no flag was found for them."""

    @property
    def mounts(self) -> dict[str, str]:
        """Maps the container's mount points to the host's paths. Volumes of other kinds are left out."""
        if not self.container:
            return {}
        sources = self.container.mounts.sources
        return {point: source for point, source in sources.items() if source is not None}

    def flag(self, name: str, default: str = "") -> str:
        return _flags.last(self.arguments, name, default)

    def on_host(self, path: str) -> str:
        """Returns the host's path of a file that the component knows by its path in the container."""
        return self.container.mounts.on_host(path) if self.container else path

    def files(self, name: str) -> list[str]:
        """Returns the host's paths of the files that a flag names, one for each time that the flag is given."""
        return [self.on_host(posixpath.join("/", path)) for path in _flags.values(self.arguments, name) if path]

    def file(self, name: str) -> str:
        """Returns the host's path of the last file that a flag names, or an empty string if it names none."""
        paths = self.files(name)
        return paths[-1] if paths else ""


class _Settings(NamedTuple):
    started_as: Configured | None
    """How the component's manifest, unit or process starts it. This is None if it has none of the three."""
    file_flags: list[str]
    """The flags that the component's configuration files amount to."""


class Configuration:
    """Reads a host's configuration on demand, and each part of it once. `layout` is the option of that name."""

    def __init__(self, tree: Tree = HOST, layout: str = "auto") -> None:
        self.tree = tree
        self.problems: list[Finding] = []
        self._given_layout = layout
        self._supervisor_flags: list[str] = []
        """The flags of k3s or RKE2, which start the components themselves. Detecting the distribution sets them."""
        self._settings_by_component: dict[str, _Settings] = {}
        self._unreadable_programs: set[str] = set()
        self._components: dict[str, Configured | None] = {}

    @contextmanager
    def _noting_problems(self, program: str) -> Iterator[None]:
        try:
            yield
        except Problem as failure:
            self.problems.append(failure.finding)
            self._unreadable_programs.add(program)

    @cached_property
    def names(self) -> list[str]:
        """The names of the host."""
        if self.tree == HOST:
            return machine.own_names()
        name = canonical(self.tree.text("/etc/hostname").strip())
        if not name:
            return []
        short_name = name.partition(".")[0]
        return list(dict.fromkeys((name, short_name)))

    @cached_property
    def _processes(self) -> list[Process]:
        return list(machine.processes(*COMPONENTS)) if self.tree == HOST else []

    def _read_document(self, path: str) -> config_files.Document:
        return document.parse(self.tree.read(path), path)

    def _read_supervisor_flags(self, name: str) -> list[str]:
        """Reads the flags of k3s or RKE2, first from its configuration files and then from its units."""
        paths = [
            *self.tree.expand(f"/etc/rancher/{name}/config.yaml"),
            *self.tree.expand(f"/etc/rancher/{name}/config.yaml.d/*.yaml"),
        ]
        flags: list[str] = []
        for path in paths:
            with self._noting_problems(name):
                flags += config_files.rancher_flags(self._read_document(path))
        for unit_name in (name, f"{name}-server", f"{name}-agent"):
            unit = units.read(self.tree, unit_name)
            if unit:
                flags += unit.arguments
        return flags

    @cached_property
    def _detected_distribution(self) -> Distribution:
        """The distribution, on the assumption that its certificates are in their usual folder."""
        candidates = list(catalog.DISTRIBUTIONS) if self._given_layout == "auto" else [self._given_layout]
        for name in candidates:
            if name in rancher.NAMES:
                supervisor_flags = self._read_supervisor_flags(name)
                distribution = _rancher_distribution(name, supervisor_flags)
            else:
                supervisor_flags = []
                distribution = catalog.DISTRIBUTIONS[name]
            if name == self._given_layout or distribution.is_installed(self.tree.exists):
                self._supervisor_flags = supervisor_flags
                return distribution
        # A host that runs only etcd has no marker. If it has lost its CA, etcd's settings still name that file.
        if self.tree.exists(kubespray.ETCD_CA) or kubespray.ETCD_CA in self.tree.text(kubespray.ETCD_SETTINGS):
            return kubespray.Kubespray.usual()
        return catalog.NO_DISTRIBUTION

    @cached_property
    def distribution(self) -> Distribution:
        """The host's distribution. kubeadm's certificatesDir may be anywhere, and the API server's flags show where."""
        api_server = self._settings(API_SERVER).started_as
        client_ca = api_server.file("client-ca-file") if api_server else ""
        for candidate in catalog.DISTRIBUTIONS.values() if self._given_layout == "auto" else ():
            if candidate.has_kubeadm_pki and client_ca in candidate.markers and not self.tree.exists(client_ca):
                return candidate  # The file by which it is known has been lost.
        if client_ca.endswith("/ca.crt"):
            return self._detected_distribution.with_pki_folder(posixpath.dirname(client_ca))
        return self._detected_distribution

    @cached_property
    def _static_pod_path(self) -> str:
        """The path that the kubelet is given for static pods, or else the distribution's usual one.

        It is empty for a distribution whose static pods we do not read.
        """
        usual_path = self._detected_distribution.manifests
        if not usual_path:
            return ""
        kubelet = self._settings(KUBELET)
        arguments = list(kubelet.file_flags)
        if kubelet.started_as:
            arguments += kubelet.started_as.arguments
        path = _flags.last(arguments, "pod-manifest-path") or usual_path
        return posixpath.normpath(posixpath.join("/", path))

    @cached_property
    def manifests(self) -> list[Manifest]:
        """Every static pod that the kubelet would run."""
        path = self._static_pod_path
        if not path:
            return []
        if not self.tree.names_in(path) and not self.tree.text(path):
            return []
        from . import manifests  # This is here so that a host without static pods does not compile it.

        return manifests.read_all(self.tree, path)

    def _manifest_of(self, component: str) -> Manifest | None:
        if component == KUBELET or not self._static_pod_path:
            return None
        usual_path = f"{self._static_pod_path}/{component}.yaml"
        for manifest in self.manifests:
            if manifest.path == usual_path:
                return manifest
        renamed = next((manifest for manifest in self.manifests if manifest.is_for(component)), None)
        if self.tree.exists(usual_path):
            from . import manifests

            with self._noting_problems(component):
                manifests.read(self.tree, usual_path)  # This raises the reason why the file holds no pod.
        return renamed

    def _static_pod(self, manifest: Manifest, component: str) -> Configured:
        program = _program_of(component)
        container = manifest.container(self.tree, program)
        service = Service(
            component,
            program,
            manifest.path,
            container=container.name,
            pod_uid=container.pod_uid,
            has_duplicate=bool(manifest.rivals(self.manifests)),
        )
        arguments = container.words if service.is_foreign else container.command.arguments
        return Configured(service, arguments, container.environment, container)

    def _compared_with_process(self, pod: Configured) -> Configured:
        """Notes the flags in which the process that the kubelet has started differs from the manifest."""
        started = [process for process in self._processes if process.container and process.belongs_to(pod.service)]
        if not started or not pod.container:
            return pod
        command = pod.container.command
        closest = min(started, key=lambda process: len(command.differing_flags(process.arguments)))
        differing_flags = command.differing_flags(closest.arguments)
        if differing_flags:
            from . import manifests

            changed_at = manifests.changed_at(self.tree, pod.service.manifest)
            service = pod.service._replace(differing_flags=tuple(differing_flags), manifest_changed=changed_at)
            return pod._replace(service=service)
        if command.is_literal:
            return pod
        # Only the process shows what variables or a script have made of the flags.
        return pod._replace(arguments=closest.arguments)

    def _from_manifest(self, component: str) -> Configured | None:
        manifest = self._manifest_of(component)
        if not manifest:
            return None
        return self._compared_with_process(self._static_pod(manifest, component))

    def _from_process_or_unit(self, component: str) -> Configured | None:
        """Ignores processes in containers. One that no manifest describes belongs to some workload."""
        unit = units.read(self.tree, component)
        if component == ETCD_EVENTS and not unit:
            return None
        service = Service(component, _program_of(component), unit=component if unit else "")
        for process in self._processes:
            if process.belongs_to(service) and not process.is_in_container:
                unit_environment = unit.environment if unit else {}
                return Configured(service, process.arguments, machine.environment_of(process.pid) or unit_environment)
        if unit:
            return Configured(service, unit.arguments, unit.environment)
        return None

    def _config_file_path(self, component: str, started_as: Configured | None) -> str:
        """Returns the configuration file that the component's flag names, or else the distribution's usual one."""
        path = ""
        if started_as and component == KUBELET:
            path = started_as.file("config")
        elif started_as and component in ETCDS:
            path = started_as.file("config-file")
        return path or self._detected_distribution.config_files.get(component, "")

    def _flags_from_config_file(self, component: str, started_as: Configured | None) -> list[str]:
        path = self._config_file_path(component, started_as)
        if not path or not self.tree.exists(path):
            return []
        if path.endswith(".env"):
            return config_files.etcd_environment_flags(units.variables_in(self.tree.text(path)))
        with expecting(f"a configuration of {component}", path):
            config = self._read_document(path)
            if component == API_SERVER:
                return config_files.openshift_api_server_flags(config, path)
            if component == KUBELET:
                return config_files.kubelet_flags(config, path)
            return config_files.etcd_flags(config)

    def _flags_from_drop_ins(self, kubelet: Configured) -> list[str]:
        """A kubelet merges the files in --config-dir over its configuration file, in the order of their paths."""
        folder = kubelet.file("config-dir")
        if not folder:
            return []
        paths: list[str] = []
        for pattern in ("*.conf", "*/*.conf", "*/*/*.conf"):
            paths += self.tree.expand(f"{folder}/{pattern}")
        flags = []
        for path in sorted(paths):
            with expecting(f"a configuration of {KUBELET}", path):
                flags += config_files.kubelet_flags(self._read_document(path), path)
        return flags

    def _settings(self, component: str) -> _Settings:
        """Reads the component's settings once. After a problem, the result holds what was read before it."""
        if component in self._settings_by_component:
            return self._settings_by_component[component]
        started_as: Configured | None = None
        file_flags: list[str] = []
        with self._noting_problems(component):
            started_as = self._from_manifest(component) or self._from_process_or_unit(component)
            file_flags = self._flags_from_config_file(component, started_as)
            if component == KUBELET and started_as:
                file_flags += self._flags_from_drop_ins(started_as)
        settings = _Settings(started_as, file_flags)
        self._settings_by_component[component] = settings
        return settings

    def _default_path(self, default: Default) -> str:
        """Returns the first of the usual paths that exists. If none does, a required file is expected at the first."""
        paths = []
        for pattern in default.paths:
            for host_name in self.names or [""]:
                paths.append(pattern.replace("{host}", host_name))
        for path in paths:
            if self.tree.exists(path):
                return path
        return paths[0] if default.is_required else ""

    def _default_flags(self, component: str, given_flags: set[str]) -> list[str]:
        """Returns the distribution's defaults for the flags that the component is not given."""
        flags = []
        for default in self.distribution.defaults.get(component, ()):
            if default.flag in given_flags:
                continue
            path = self._default_path(default)
            if path:
                flags.append(f"--{default.flag}={path}")
        return flags

    def _is_disabled_by_supervisor(self, component: str) -> bool:
        flag = f"--disable-{component.removeprefix('kube-')}"
        return any(word in (flag, f"{flag}=true", f"{flag}=True") for word in self._supervisor_flags)

    def _uses_only_remote_etcd(self) -> bool:
        """Returns whether this host's API server names etcd servers, of which none is on this host."""
        api_server = self.component(API_SERVER)
        if not api_server:
            return False
        urls = api_server.flag("etcd-servers")
        if not urls:
            return False
        local_hosts = ("127.0.0.1", "localhost", "[::1]", *self.names, api_server.flag("advertise-address"))
        return not any(f"//{host}:" in urls for host in local_hosts)

    def _seems_to_run_here(self, component: str) -> bool:
        """Judges a component that nothing configures, by whether its usual serving certificate exists."""
        if self._is_disabled_by_supervisor(component):
            return False
        if component == ETCD and self._uses_only_remote_etcd():
            return False  # Any files of etcd on this host are left over.
        for word in self._default_flags(component, given_flags=set()):
            flag, _equals, path = word.partition("=")
            if flag in ("--tls-cert-file", "--cert-file") and self.tree.exists(path):
                return True
        return False

    def _assumed_arguments(self, component: str, arguments: Sequence[str]) -> Sequence[str]:
        """Returns the defaults that stand in for flags that were not found.

        If any flag names a file, the flags are taken to be complete. The exception is OpenShift 3's API server,
        whose configuration file we read only in part.
        """
        given_flags = {slot.flag for slot in SLOTS[component] if _flags.values(arguments, slot.flag)}
        if not given_flags or (component == API_SERVER and component in self.distribution.config_files):
            return self._default_flags(component, given_flags)
        return ()

    def _configure(self, component: str) -> Configured | None:
        started_as, file_flags = self._settings(component)
        is_assumed = not started_as and not file_flags and component not in self._unreadable_programs
        if is_assumed and component != KUBELET and not self._seems_to_run_here(component):
            return None
        configured = started_as or Configured(Service(component, _program_of(component)))

        # Of two values for one flag the later wins, so the weaker sources come first.
        arguments = list(file_flags)
        if component in ETCDS:
            arguments += config_files.etcd_environment_flags(configured.environment)
        arguments += configured.arguments
        assumed_arguments = self._assumed_arguments(component, arguments)
        arguments = [*assumed_arguments, *arguments]
        if component == API_SERVER:
            service_ranges = _flags.values(self._supervisor_flags, "service-cidr")
            arguments = [f"--service-cluster-ip-range={cidr}" for cidr in service_ranges] + arguments

        service = _with_newest_process(configured.service, self._processes)
        if component in PORTS:
            service = service._replace(listens_at=_listening_endpoint(component, arguments))
        return configured._replace(
            service=service, arguments=arguments, is_assumed=is_assumed, assumed_arguments=assumed_arguments
        )

    def component(self, name: str) -> Configured | None:
        """Returns None for a component that does not run on this host. A kubelet is always assumed to."""
        if name not in self._components:
            self._components[name] = self._configure(name)
        return self._components[name]

    def _kubeconfigs_in_flags(self) -> Iterator[KubeconfigFile]:
        for component, purposes in _KUBECONFIG_FLAGS.items():
            configured = self.component(component)
            if not configured:
                continue
            for flag, purpose in purposes.items():
                path = configured.file(flag)
                if path:
                    yield KubeconfigFile(path, purpose, component, is_required=purpose is Purpose.COMPONENT)

    @cached_property
    def kubeconfig_files(self) -> list[KubeconfigFile]:
        """The distribution's kubeconfigs. A file that a component's flag names takes the place of the usual one."""
        usual_files = self.distribution.kubeconfigs
        if self.distribution.rewrites_its_files:
            return list(usual_files)
        named_files = list(self._kubeconfigs_in_flags())
        replaced = {(file.purpose, file.component) for file in named_files}
        kept_files = [file for file in usual_files if (file.purpose, file.component) not in replaced]
        return kept_files + named_files

    def other_pods(self) -> Iterator[Configured]:
        """Yields the static pods that are no component, such as kube-vip, since they may mount a kubeconfig.

        Each pod goes by the name of its file or, if that name is taken, by the file's whole path.
        """
        components = filter(None, map(self.component, COMPONENTS))
        component_paths = {configured.service.manifest for configured in components}
        seen_pods = {manifest.pod_name for manifest in self.manifests if manifest.path in component_paths}
        taken_names = set(COMPONENTS)
        for manifest in self.manifests:
            if manifest.path in component_paths:
                continue
            if manifest.pod_name and manifest.pod_name in seen_pods:
                continue
            name = posixpath.splitext(posixpath.basename(manifest.path))[0]
            if name in taken_names:
                name = manifest.path
            seen_pods.add(manifest.pod_name)
            taken_names.add(name)
            with suppress(Problem):  # A broken manifest of someone else's pod is no fault of the cluster's trust.
                yield self._static_pod(manifest, name)

    def with_process(self, service: Service) -> Service:
        if self.tree != HOST:
            return service
        return _with_newest_process(service, machine.processes_of(service))
