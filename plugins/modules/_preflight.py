#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _preflight
short_description: Private to the role kubetrust.pki.cert_preflight
version_added: 1.0.0
description: The role's steps on the controller. It reads the role's variables and what its tasks registered.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [cryptography >= 3.4.8 on the controller]
options:
  step:
    description: Which step to take.
    type: str
    choices: [control_plane_ahead, expect_route, control_plane_outside, survey, conclude, print_summary]
    required: true
  membership: {description: What the first host's variables say of its cluster., type: dict}
  is_live: {description: Whether the first host is to make connections., type: bool}
  settings: {description: The role's variables., type: dict, required: true}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""
