# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Finds the connection variables that would lead a delegated task to the wrong host."""

from __future__ import annotations

DOCUMENTATION = r"""
name: _connections_to_pin
short_description: Private to the collection's roles
version_added: 2.0.0
description:
  - Returns each host that a role may delegate to, with each connection variable that depends on C(inventory_hostname).
  - In a delegated task, that name is the one of the host that delegates.
author: kubetrust.pki maintainers (@kubetrust)
options:
  _terms: {description: Lists of hosts. The usual groups of the control plane are added., type: list, elements: raw}
"""

EXAMPLES = r"""
# Only the collection's roles call it.
"""

RETURN = r"""
_list: {description: "Each has a host and the name of a variable.", type: list, elements: dict}
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..plugin_utils._groups import usual_control_plane
from ..plugin_utils._values import as_list


class LookupModule(LookupBase):  # type: ignore[misc]
    def _depends_on_the_hosts_name(self, value: object, variables: Mapping[str, Any]) -> bool:
        if not isinstance(value, str) or "{" not in value:
            return False
        as_another_host = self._templar.copy_with_new_env(available_variables={**variables, "inventory_hostname": "-"})
        try:
            return bool(as_another_host.template(value) != self._templar.template(value))
        except AnsibleError:  # A table by host has no row for that name.
            return True

    def run(self, terms: Sequence[Any], variables: Any = None, **_options: Any) -> list[dict[str, str]]:
        candidates = [name for name in variables if name.startswith("ansible_")]
        names = [name for name in candidates if self._depends_on_the_hosts_name(variables[name], variables)]
        if not names:
            return []
        hosts = [host for term in terms for host in as_list(term)] + usual_control_plane(variables["groups"])
        known_hosts = [host for host in dict.fromkeys(hosts) if host in variables["hostvars"]]
        return [{"host": host, "name": name} for host in known_hosts for name in names]
