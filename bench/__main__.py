import sys

from lab import plays


def main(chosen: list[str]) -> None:
    plays.link_collection()
    sys.path.insert(0, str(plays.COLLECTIONS))
    from bench import approval, roles

    benchmarks = {
        one.__name__: one for one in (approval.one_node, approval.fleet, approval.largest, roles.preflight, roles.role)
    }
    for name in chosen or benchmarks:
        benchmarks[name]()
        sys.stdout.flush()


main(sys.argv[1:])
