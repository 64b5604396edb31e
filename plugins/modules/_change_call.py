#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _change_call
short_description: Private to the roles that change a cluster
version_added: 2.0.0
description: Makes one of the driver's calls, on the host that the task is delegated to.
author: kubetrust.pki maintainers (@kubetrust)
extends_documentation_fragment:
  - kubetrust.pki.common.requirements
options:
  run_id: {description: The run that the call belongs to., type: str, required: true}
  host: {description: The host to call. Empty for an item that only decides or waits., type: str, required: true}
  items_left: {description: How many items follow in a loop that calls hosts in turn., type: int}
  next_already: {description: What an earlier item of that loop said must come next., type: raw}
"""

EXAMPLES = r"""
# Only the collection's roles call it.
"""

RETURN = ""
