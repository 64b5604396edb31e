#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _change_first_look
short_description: Private to the roles that change a cluster
version_added: 2.0.0
description: Locks and reads a host, and returns what its own variables say.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.requirements
options:
  call: {description: The encoded call., type: str, required: true}
  options: {description: The host's other options for the module M(kubetrust.pki._pki_host)., type: dict, required: true}
  membership: {description: What the host's variables say of its cluster., type: dict, required: true}
"""

EXAMPLES = r"""
# Only the collection's roles call it.
"""

RETURN = ""
