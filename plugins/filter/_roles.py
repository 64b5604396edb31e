"""Private to the roles, which keep their decisions in Python."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.common.validation import check_type_list

from ..module_utils._approval import batch
from ..plugin_utils._filters import as_filter


def _as_list(value: Any) -> list[str]:
    """A role's argument spec accepts `a,b` for a list, but does not convert it."""
    return [str(item).strip() for item in (check_type_list(value) if isinstance(value, str) else value) if item]


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"_as_list": _as_list, "_choose_delegate": as_filter(batch.choose_delegate), "_failure_of": as_filter(batch.failure_of)}
