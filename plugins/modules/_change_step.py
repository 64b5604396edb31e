#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _change_step
short_description: Private to the roles that change a cluster
version_added: 2.0.0
description: Takes a step that needs no host. It reads what the roles' tasks registered.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [cryptography >= 3.4.8 on the controller]
options:
  step:
    description: Which step to take.
    type: str
    choices: [begin, list_hosts_outside, start, sign, take_back, conclude]
    required: true
  kind: {description: The kind of handover that the role has just run., type: str}
  handover_id: {description: The ID of that handover., type: str}
  settings: {description: The role's variables., type: dict, required: true}
"""

EXAMPLES = r"""
# Only the collection's roles call it.
"""

RETURN = ""
