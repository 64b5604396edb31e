#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: kubeconfig_loopback
short_description: Point a kubeconfig at this host's own API server, or any other, with proof
version_added: 1.0.0
description:
  - Makes a kubeconfig's current context use the server, and repairs a dangling user when exactly one identity fits.
    Entries that other contexts use keep their meaning.
  - The module proves that the new file works before it writes it. A failed proof leaves the old file as it was.
  - The write is atomic, under kubectl's lock and through links, and keeps owner, mode, comments, unknown fields and file references.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
attributes:
  check_mode:
    support: full
  diff_mode:
    support: full
    details: Everything but names, servers and paths is hidden.
  idempotent:
    support: full
options:
  path:
    description: The kubeconfig to edit. Give this or O(kubeconfigs).
    type: path
  kubeconfigs:
    description: Several kubeconfigs in one task. Each item holds any of the other options, and inherits the rest from the task.
    type: list
    elements: dict
    version_added: 1.1.0
  server:
    description:
      - The URL to use. Give the shared endpoint to unpin a worker.
      - The default is this host's own API server, at its own port. A working local address is left as it is.
    type: str
  context:
    description: The context to start from, in place of the current one. The result becomes current.
    type: str
  user_entry:
    description: The name of the user entry to use, if more than one would fit.
    type: str
  tls_server_name:
    description: The name to verify, where the address is not in the certificate.
    type: str
  verify:
    description: The proof that is needed before writing.
    type: str
    choices:
      auto: Use V(live) or, while the local server is not yet listening, V(offline).
      live: Authenticate to the server.
      server: Check the live server's certificate, but not the identity, as for a bootstrap token that is spent.
      offline: Check against O(serving_cert), and report the identity as unchecked.
      none: Write the file without any proof.
    default: auto
  serving_cert:
    description: The local API server's certificate. The default is the one that its configuration or the host's layout names.
    type: path
  backup:
    description: Whether to keep the old file beside the new one, readable by its owner alone.
    type: bool
    default: false
  mode:
    description: The file's mode, as in M(ansible.builtin.file). By default, it is not changed.
    type: raw
  owner:
    description: The file's owner. By default, it is not changed.
    type: str
  group:
    description: The file's group. By default, it is not changed.
    type: str
"""

EXAMPLES = r"""
- name: Make the controller-manager use this control-plane node's own API server
  kubetrust.pki.kubeconfig_loopback:
    path: /etc/kubernetes/controller-manager.conf

- name: Move the kubelet to the load balancer, from its next restart
  kubetrust.pki.kubeconfig_loopback:
    path: /etc/kubernetes/kubelet.conf
    server: "{{ api_endpoint }}"
    backup: true
"""

RETURN = r"""
server:
  description: The server that the file now uses.
  returned: when the file could be read
  type: str
context:
  description: The file's current context.
  returned: when the file could be read
  type: str
identity:
  description: The identity that the server sees.
  returned: after a live proof
  type: dict
  contains:
    username: {description: The user's name., type: str}
    groups: {description: The user's groups., type: list, elements: str}
kubeconfigs:
  description: A result for each item of O(kubeconfigs), in order.
  returned: with O(kubeconfigs)
  type: list
  elements: dict
  contains:
    path: {description: The kubeconfig's path., type: str}
    changed: {description: Whether the file changed., type: bool}
    server: {description: As RV(server)., type: str}
    context: {description: As RV(context)., type: str}
    identity: {description: As RV(identity)., type: dict}
    backup_file: {description: As RV(backup_file)., type: str}
  version_added: 1.1.0
backup_file:
  description: The backup's path.
  returned: when O(backup) is set and the file was rewritten
  type: str
findings:
  description: What is wrong or was not checked.
  returned: always
  type: list
  elements: dict
  contains:
    code: {description: One of the codes in docs/findings.md., type: str}
    severity: {description: "V(error), V(warning), or V(unchecked) for a check that could not be made.", type: str}
    subject: {description: "The file, URL or node at fault.", type: str}
    message: {description: The cause., type: str}
    fix: {description: What to do., type: str}
    date: {description: When the subject broke or will break., returned: for a dated finding, type: str}
"""

from collections.abc import Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _edge
from ..module_utils._module_bodies.kubeconfig_loopback import kubeconfig_loopback
from ..module_utils._options import REQUEST_TIMEOUT

ARGUMENTS = {
    "path": {"type": "path"},
    "kubeconfigs": {"type": "list", "elements": "dict"},
    "server": {"type": "str"},
    "context": {"type": "str"},
    "user_entry": {"type": "str"},
    "tls_server_name": {"type": "str"},
    "verify": {"choices": ["auto", "live", "server", "offline", "none"], "default": "auto"},
    "serving_cert": {"type": "path"},
    "backup": {"type": "bool", "default": False},
    "mode": {"type": "raw"},
    "owner": {"type": "str"},
    "group": {"type": "str"},
    **REQUEST_TIMEOUT,
}


def main() -> None:
    either = [("path", "kubeconfigs")]
    module = AnsibleModule(ARGUMENTS, required_one_of=either, mutually_exclusive=either, supports_check_mode=True)

    def set_attributes(options: Mapping[str, Any], path: str) -> bool:
        changed = module.set_owner_if_different(path, options["owner"], False)
        changed = module.set_group_if_different(path, options["group"], changed)
        return bool(module.set_mode_if_different(path, options["mode"], changed))

    def work() -> _edge.Outcome:
        edits = _edge.items_of(
            module.params, "kubeconfigs", {**ARGUMENTS, "path": {"type": "path", "required": True}}, []
        )
        modes = {"check_mode": module.check_mode, "wants_diff": module._diff, "is_list": not module.params["path"]}
        return kubeconfig_loopback(edits, set_attributes, **modes)

    _edge.run(module, work)


if __name__ == "__main__":
    main()
