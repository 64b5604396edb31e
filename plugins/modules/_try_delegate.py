#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _try_delegate
short_description: Private to the role kubetrust.pki.csr_approve
version_added: 2.0.0
description: Runs M(kubetrust.pki._api_ping) on a delegate. A delegate that is down gives a result, and does not end the play.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.connection
  - kubetrust.pki.common.request_timeout
  - kubetrust.pki.common.requirements
options:
  delegate: {description: "The delegate's name, which is returned with the result.", type: str, required: true}
"""

EXAMPLES = r"""
# Only its role calls it.
"""

RETURN = ""
