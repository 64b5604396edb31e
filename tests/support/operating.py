"""Runs the commands that we print on a simulated cluster, as an operator would paste them."""

import json
import re
import shlex

import yaml
from ansible_collections.kubetrust.pki.plugins.module_utils._checks.judge import judge_snapshots
from ansible_collections.kubetrust.pki.plugins.plugin_utils import _invocation
from ansible_collections.kubetrust.pki.plugins.plugin_utils._driver import goals
from ansible_collections.kubetrust.pki.plugins.plugin_utils._values import as_list

from lab import PROJECT
from tests.support.simulation import Killed

REPAIR = "ansible-playbook kubetrust.pki.repair -i INVENTORY -e cert_repair_actions=all"


def repair_command(actions, **variables):
    options = [f" -e {shlex.quote(json.dumps({f'cert_repair_{name}': value}))}" for name, value in variables.items()]
    return REPAIR.removesuffix("all") + actions + "".join(options)


def rotate_command(authorities, until="switch", name="one"):
    command = f"ansible-playbook kubetrust.pki.rotate -i INVENTORY -e cert_rotate_id={name} -e cert_rotate_authorities={authorities}"
    return command if until == "switch" else f"{command} -e cert_rotate_until={until}"


def settings_of(command):
    """As the playbook's role would pass them on."""
    words = shlex.split(command)
    role = f"cert_{words[1].rpartition('.')[2]}"
    variables = yaml.safe_load((PROJECT / f"roles/{role}/defaults/main.yml").read_text())
    variables |= {f"{role}_restart": True, f"{role}_reissue": []}
    for word in (word for flag, word in zip(words, words[1:]) if flag == "-e"):
        variables |= json.loads(word) if word[0] == "{" else dict([word.split("=", 1)])
    settings = {name.removeprefix(f"{role}_"): value for name, value in variables.items()}
    return settings | {"role": role, "ignored_codes": [], "preflight": []}


def repair_goal(actions, adopt=""):
    return goals.goal_of(settings_of(repair_command("all")) | {"actions": actions, "adopt": adopt}, "")


def invocation_of(command):
    settings = settings_of(command)
    flags = ("--check",) if "--check" in command.split() else ()
    variables = _invocation.variables_of(settings["role"], settings, {}, {}, {})
    return _invocation.Invocation(settings["role"].removeprefix("cert_"), variables, flags)


def run(simulation, command, kill_after=10**6, after_step=lambda _host, _steps: None):
    """The codes of each host's errors, or None if the run was killed."""
    steps_left, settings = iter(range(kill_after)), settings_of(command)

    def count(host, steps):
        after_step(host, steps)
        if next(steps_left, None) is None:
            raise Killed

    try:
        return simulation.run(
            goals.goal_of(settings, ""),
            joins_rounds=True,
            check_mode="--check" in command.split(),
            after_step=count,
            invocation=invocation_of(command),
            reissue=tuple(as_list(settings["reissue"])),
            renamed=tuple(as_list(settings.get("rename"))),
        )
    except Killed:
        return None


def count_of_steps(output):
    """The steps that a run has printed must be numbered from 1 to the total that each line gives."""
    numbered = re.findall(r"^(\d+) of (\d+), \d+:\d\d  ", output, re.MULTILINE)
    assert numbered == [(str(number), str(len(numbered))) for number in range(1, len(numbered) + 1)]
    return len(numbered)


def commands_in(texts):
    return [found[0] for text in texts if (found := re.search("ansible-playbook .*", text))]


def next_command(simulation, failures):
    """From a failure's block, or else from the preflight. After switch, the operator wants to retire."""
    if failures:
        return commands_in(line for line in simulation.block if re.match(" *(Next|Then):", line))[0]
    findings = judge_snapshots(simulation.cluster()).findings
    command = [*commands_in(finding.fix for _host, finding in findings if finding.severity != "unchecked"), REPAIR][0]
    return command + " -e cert_rotate_until=retire" if "pki.rotate" in command and "_until" not in command else command


def follow_the_messages(simulation, command):
    """Until the cluster is healthy. Returns each command that was not the last, with what it printed."""
    followed = []
    while len(followed) < 6:
        for host in simulation.site.hosts:
            simulation.supervise(host)
        failures = run(simulation, command)
        if failures == {} and simulation.found() == set():
            return followed
        followed.append((command, simulation.block))
        command = next_command(simulation, failures)
    raise AssertionError(json.dumps([*followed[-3:], str(simulation.judged())], indent=1))
