#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _try_connections
short_description: Private to the role kubetrust.pki.cert_preflight
version_added: 2.0.0
description: Does the work of up to three of the collection's modules in one run, since each start of a module costs a second.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.requirements
options:
  kubeconfigs: {description: The options of M(kubetrust.pki.kubeconfig_verify)., type: dict}
  handshakes: {description: The options of M(kubetrust.pki.cert_san_verify)., type: dict}
  objects: {description: The options of M(kubetrust.pki.cluster_objects_verify)., type: dict}
  request_timeout: {description: As in those modules., type: float, default: 10}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""

from functools import partial
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ..module_utils import _edge, _options
from ..module_utils._findings import errors_in, failure_message

ARGUMENTS = {
    "kubeconfigs": {"type": "dict"},
    "handshakes": {"type": "dict"},
    "objects": {"type": "dict"},
    **_options.REQUEST_TIMEOUT,
}


def _verify_kubeconfigs(options: dict[str, Any], *, check_mode: bool) -> _edge.Outcome:
    from ..module_utils._module_bodies.kubeconfig_verify import kubeconfig_verify

    return kubeconfig_verify(options, check_mode=check_mode)


def _shake_hands(options: dict[str, Any], *, check_mode: bool) -> _edge.Outcome:
    from ..module_utils._module_bodies.cert_san_verify import cert_san_verify

    checks = _edge.items_of(options, "certificates", _options.CERT_SAN_VERIFY, [])
    return cert_san_verify(checks, is_list=True)


def _verify_objects(options: dict[str, Any], *, check_mode: bool) -> _edge.Outcome:
    from ..module_utils._module_bodies.cluster_objects_verify import cluster_objects_verify

    return cluster_objects_verify(options, check_mode=check_mode)


_PARTS = {
    "kubeconfigs": (_options.KUBECONFIG_VERIFY, _verify_kubeconfigs),
    "handshakes": (_options.CERT_SAN_VERIFY, _shake_hands),
    "objects": (_options.CLUSTER_OBJECTS_VERIFY, _verify_objects),
}
"""Each function imports its own code, so that a worker compiles only the first one's."""


def _try_each(module: AnsibleModule) -> _edge.Outcome:
    results = {}
    for name, (spec, work) in _PARTS.items():
        if not module.params[name]:
            continue
        given = {key: value for key, value in module.params[name].items() if value is not None}
        given["request_timeout"] = module.params["request_timeout"]
        module.params[name] = "(hidden)"  # Ansible would echo a key that was given in place of a path.
        options = ArgumentSpecValidator(spec).validate(given).validated_parameters
        result, findings, _has_stopped = _edge.result_of(options, partial(work, options, check_mode=module.check_mode))
        results[name] = result | {"msg": failure_message(errors_in(findings))}
    return results, []


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True)
    _edge.run(module, partial(_try_each, module))


if __name__ == "__main__":
    main()
