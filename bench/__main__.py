import sys

from lab import plays


def main(chosen: list[str]) -> None:
    plays.link_collection()
    sys.path.insert(0, str(plays.COLLECTIONS))
    from bench import approval, backups, changes, fleets, joining, judging, objects, rewriting, true_cluster

    groups = (
        *(approval.one_node, approval.fleet, approval.whole_task, approval.largest, judging.judging),
        *(fleets.approve_role, fleets.preflight_on_copies, fleets.preflight_live, changes.changes),
        *(objects.objects_in_the_api, rewriting.rewriting, true_cluster.true_cluster, joining.joining),
        backups.backups,
    )
    benchmarks = {one.__name__: one for one in groups}
    for name in chosen or benchmarks:
        benchmarks[name]()
        sys.stdout.flush()


main(sys.argv[1:])
