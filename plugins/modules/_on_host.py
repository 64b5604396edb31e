#!/usr/bin/python
# Copyright: kubetrust.pki maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _on_host
short_description: Private to the collection's roles
description: The action behind the modules that the roles run on hosts. It is never called by this name.
author: kubetrust.pki maintainers (@kubetrust)
"""

EXAMPLES = r"""
# Only meta/runtime.yml names it.
"""

RETURN = ""
