"""What the roles need to know about the play that includes them."""

from __future__ import annotations

from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail


def require_lockstep(task: Any) -> None:
    if task.get_play().strategy.rpartition(".")[2] in ("free", "host_pinned", "mitogen_free"):
        raise AnsibleActionFail("This role works on a batch of hosts together. Include it in a play with the linear strategy.")


def drop_local_become(action: Any) -> None:
    """A delegate inherits become, even `become: false` losing to a variable. The controller never needs it."""
    if action._task.delegate_to in constants.LOCALHOST:
        action._connection.become = None
