"""Whatever others do between our runs and during them: no Secret is lost, nobody gains rights, every run ends, and no success is false."""

import pytest
from ansible_collections.kubetrust.pki.plugins.module_utils._model import steps
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from lab.trees import PKI, Trees
from tests.support.encrypting import IDENTITY, encrypted, provider, rule
from tests.support.meddling import KINDS, Meddler, administrators_on
from tests.support.operating import REPAIR, repair_command, rotate_command, run
from tests.support.simulation import Simulation

HOSTS = ("m1", "m2", "w1")
MOST_ROUNDS = 150
RESOURCES = ("secrets", "configmaps", "deployments.apps")

providers = st.lists(
    st.sampled_from([provider("k1"), provider("k2", "k1", kind="secretbox"), provider("k3", kind="aesgcm"), IDENTITY]),
    min_size=1,
    max_size=3,
    unique_by=str,
)
named_rules = st.builds(
    lambda chosen, resources: rule(*chosen, resources=resources),
    providers,
    st.lists(st.sampled_from(RESOURCES), min_size=1, max_size=2, unique=True),
)
wildcard_rules = st.builds(lambda chosen: rule(*chosen, resources=["*.*"]), providers)
files = st.builds(list.__add__, st.lists(named_rules, max_size=2), st.lists(wildcard_rules, max_size=1))

meddlings = st.tuples(st.sampled_from(KINDS), st.sampled_from([("m1",), ("m2", "w1"), HOSTS]), st.integers(0, 3))
jobs = st.sampled_from(["trust", "switch", "switch", "retire", "retire", "rollback", "repair", "prune"])
# A job, what is done before it, and what is done after which of its changes.
episodes = st.tuples(jobs, st.none() | meddlings, st.none() | st.tuples(st.integers(1, 8), meddlings))
STORIES = {
    "rules": files,
    "authorities": st.sampled_from(["encryption", "encryption", "cluster,encryption"]),
    "story": st.lists(episodes, min_size=2, max_size=4),
}


def command_for(job, authorities):
    if job == "repair":
        return REPAIR
    if job == "prune":
        return repair_command("prune_backups", keep_backups=0)
    return rotate_command(authorities, job) + " -e cert_rotate_update_copies=true"


def write_objects(simulation):
    for host in simulation.site.masters:
        for resource in RESOURCES if "kube-apiserver" in simulation.running[host] else ():
            simulation.store(host, resource, f"default/by-{host}")


def assert_readable(simulation):
    for host in simulation.site.masters:
        assert simulation.can_read_all(simulation.files_of(host)), simulation.block
        assert simulation.can_read_all(simulation.running[host]["kube-apiserver"].loaded), simulation.block


def assert_success_is_true(simulation, job, authorities, first_keys):
    assert_readable(simulation)
    assert simulation.broken_links() == []
    secrets_keys = {key for (resource, _name), key in simulation.stored.items() if resource == "secrets"}
    if job == "retire":
        assert secrets_keys.isdisjoint(first_keys)
        trusted = "".join(simulation.site.path(host, f"{PKI}/ca.crt").read_text() for host in HOSTS)
        assert (simulation.site.ca.pem in trusted) == ("cluster" not in authorities)
    if job == "rollback":
        assert secrets_keys <= first_keys


def tell(folder, rules, authorities, story):
    if rules:
        simulation = encrypted(folder, *rules, hosts=("e1", *HOSTS))
    else:
        simulation = Simulation(Trees(folder, ("e1", *HOSTS)))
    meddler, first_keys = Meddler(simulation), set(simulation.stored.values())
    for job, before, during in story:
        meddler.remember()
        if before:
            meddler.meddle(*before)
        changes = []

        def after_step(_host, taken, during=during, changes=changes):
            assert len(simulation.rounds) < MOST_ROUNDS
            write_objects(simulation)
            if isinstance(taken[0], (steps.Write, steps.Rewrite)):
                changes.append(taken)
                if during and len(changes) == during[0]:
                    meddler.meddle(*during[1])

        simulation.rounds.clear()
        failures = run(simulation, command_for(job, authorities), after_step=after_step)
        if not failures and job != "prune":
            assert_success_is_true(simulation, job, authorities, first_keys)
        assert administrators_on(simulation.site, "w1") <= meddler.planted

    run(simulation, repair_command("encryption_keys,restarts"))
    for host in simulation.site.masters:
        simulation.supervise(host)
    assert_readable(simulation)


@settings(max_examples=8, phases=[Phase.generate])
@given(**STORIES)
def test_no_meddler_makes_us_do_harm(tmp_path_factory, **story):
    tell(tmp_path_factory.mktemp("site"), **story)


def test_a_key_is_put_back_only_for_the_resources_that_the_other_nodes_have_it_for(tmp_path):
    """The rotation splits the rule, and one node then gets its former file back."""
    rules = [rule(IDENTITY, provider("k1"), resources=["secrets", "deployments.apps"])]
    tell(
        tmp_path,
        rules,
        "encryption",
        [("trust", None, None), ("retire", None, (4, ("the encryption file", ("m1",), 1)))],
    )


@pytest.mark.long
@settings(max_examples=150, phases=[Phase.generate])
@given(**STORIES)
def test_the_same_for_many_more_meddlers(tmp_path_factory, **story):
    tell(tmp_path_factory.mktemp("site"), **story)
