#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _approval
short_description: Private to the role kubetrust.pki.csr_approve
version_added: 1.1.0
description: Takes the role's steps on the controller, from what the role's tasks have registered.
author: kubetrust.pki maintainers (@kubetrust)
requirements: [cryptography >= 3.4.8 on the controller]
options:
  step: {description: Which step to take., type: str, choices: [gather, conclude], required: true}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""
