"""The one way in which a module calls the core and reports what came of it."""

from __future__ import annotations

import importlib
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ._findings import ERROR, Finding, Problem, error, errors_in, failure_message, printable
from ._secrets import looks_secret

Outcome = tuple[dict[str, Any], Sequence[Finding]]
_PACKAGES = {"cryptography.x509": "cryptography", "yaml": "PyYAML", "kubernetes.client.rest": "kubernetes"}
CRYPTOGRAPHY, YAML, KUBERNETES = _PACKAGES
_DURATIONS = ("wait_timeout", "request_timeout", "warn_days", "min_days", "progress_interval", "restart_timeout")
_URL_PASSWORD = re.compile(r":[^/\s:@]{1,200}@")
_LARGEST_DURATION = 1_000_000


def _require(module: AnsibleModule, libraries: Sequence[str]) -> None:
    for library in libraries:
        try:
            importlib.import_module(library)
        except ImportError:
            message = missing_required_lib(_PACKAGES[library])
            finding = error(
                "missing_library", _PACKAGES[library], message, f"Install {_PACKAGES[library]} for that Python."
            )
            module.fail_json(msg=message, exception=traceback.format_exc(), findings=[finding.as_dict()])


def _check_durations(options: dict[str, Any]) -> None:
    for name in _DURATIONS:
        least = 0.1 if name == "request_timeout" else 0
        if options.get(name) is not None and not least <= options[name] <= _LARGEST_DURATION:
            fix = f"Give a number from {least} to {_LARGEST_DURATION}."
            raise Problem(error("invalid_input", name, f"{options[name]} is out of range.", fix))


def _hide_misplaced_secrets(options: dict[str, Any]) -> None:
    """Ansible echoes the options, and a key or a whole kubeconfig may have been given where its path belongs."""
    for name, value in options.items():
        is_content = name in ("kubeconfig", "path") and (isinstance(value, dict) or "\n" in str(value))
        if is_content or any(
            looks_secret(str(one)) or _URL_PASSWORD.search(str(one))
            for one in (value if isinstance(value, list) else [value])
        ):
            options[name] = "(hidden)"


def run(
    module: AnsibleModule,
    work: Callable[[], Outcome],
    *,
    libraries: Sequence[str] = (CRYPTOGRAPHY, YAML),
    defaults: dict[str, Any] | None = None,
    only_reports: bool = False,
) -> None:
    """`defaults` are the results of work that stopped early. With `only_reports`, only such a stop is a failure."""
    _require(module, libraries)
    try:
        _check_durations(module.params)
        values, findings = work()
    except Problem as stop:
        values, findings, only_reports = {}, [stop.finding], False
    _hide_misplaced_secrets(module.params)
    result = {"changed": False, **(defaults or {}), **values, "findings": [finding.as_dict() for finding in findings]}
    if not only_reports:
        for finding in [finding for finding in findings if finding.severity != ERROR][:10]:
            module.warn(printable(f"{finding.subject}: {finding.message} [{finding.code}, {finding.severity}]"))
        if errors := errors_in(findings):
            module.fail_json(msg=failure_message(errors), **result)
    module.exit_json(**result)
