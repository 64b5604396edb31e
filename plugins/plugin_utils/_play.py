"""What the roles need to know about the play that includes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure

from ._values import plain


def require_lockstep(task: Any) -> None:
    if task.get_play().strategy.rpartition(".")[2] in ("free", "host_pinned", "mitogen_free"):
        raise AnsibleActionFail(
            "This role works on a batch of hosts together. Include it in a play with the linear strategy."
        )


def run_for_role(action: Any, task_vars: Mapping[str, Any] | None, run: Callable[[], Any]) -> dict[str, Any]:
    """Within our roles a host that is down is a result to judge, since an unreachable run_once task ends the play."""
    if not (task_vars or {}).get("__kubetrust_is_role"):
        return dict(run())
    if (
        action._task.action.endswith(("csr_approve_wait", "_api_ping"))
        and action._task.delegate_to in constants.LOCALHOST
    ):
        action._connection.become = None  # the controller inherits it, and `become: false` loses to a variable
    try:
        return dict(run())
    except AnsibleConnectionFailure as failure:
        action._connection._shell.tmpdir = None
        return {"changed": False, "is_unreachable": True, "msg": str(failure)}


def registered(task_vars: Mapping[str, Any], name: str, among: Sequence[str] | None = None) -> dict[str, Any]:
    """What each host of this batch holds in a variable. Hosts that did not include the role hold nothing."""
    hosts = [host for host in task_vars["ansible_play_batch"] if among is None or host in among]
    # Unlike a look-up in hostvars, this does not search the result for templates.
    held = {str(host): task_vars["hostvars"].raw_get(host).get(name) for host in hosts}
    return {host: plain(value) for host, value in held.items() if value}
