#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _read_host
short_description: Private to the role kubetrust.pki.cert_preflight
version_added: 2.0.0
description: Runs M(kubetrust.pki.cluster_pki_info) with the same options, and adds the host's membership and the offset of its clock.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.requirements
"""

EXAMPLES = r"""
# Only the collection's roles call it.
"""

RETURN = ""
