"""Calls the modules' cores in this process, with the modules' own defaults."""

import importlib
import os
import sys

from ansible_collections.kubetrust.pki.plugins.module_utils._audit import host
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import Problem
from ansible_collections.kubetrust.pki.plugins.module_utils._kubeconfig import loopback, verify
from ansible_collections.kubetrust.pki.plugins.module_utils._pki import verify as certificate

from lab import pki
from lab.modules import ModuleRun

_CORES = {
    "cert_san_verify": certificate.verify,
    "kubeconfig_verify": verify.verify,
    "kubeconfig_loopback": lambda options: loopback.loopback(
        options, lambda _path: False, check_mode=False, wants_diff=True
    ),
    "cluster_pki_info": lambda options: host.audit(host.from_options(options)),
}


def call(name, **options):
    if os.environ.get("LAB_HOST_PYTHON", sys.executable) != sys.executable:  # the matrix's older libraries
        result = ModuleRun(name, options | {"_ansible_diff": True}).result()
        return {key: value for key, value in result.items() if key not in ("invocation", "warnings", "msg", "failed")}
    arguments = importlib.import_module(f"ansible_collections.kubetrust.pki.plugins.modules.{name}").ARGUMENTS
    given = {key: str(value) if hasattr(value, "parts") else value for key, value in options.items()}
    try:
        values, findings = _CORES[name]({key: spec.get("default") for key, spec in arguments.items()} | given)
    except Problem as failure:
        values, findings = {}, [failure.finding]
    return {"changed": False, **values, "findings": [finding.as_dict() for finding in findings]}


def kubeconfig(server, authority, user, **cluster):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": "c", "cluster": {"server": server, "certificate-authority-data": pki.b64(authority), **cluster}}
        ],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
