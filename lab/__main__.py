"""`python -m lab install [pods]` prepares this machine; `python -m lab run COMMAND` runs a command sealed."""

import os
import sys

from lab import LabError, programs, seal


def main(arguments: list[str]) -> int:
    if arguments[:1] not in (["install"], ["run"]):
        print(__doc__, file=sys.stderr)
        return 2
    try:
        seal.check_possible()
        why_no_pods = seal.why_no_pods()
        if arguments == ["install", "pods"] and why_no_pods:
            raise LabError(why_no_pods)
        programs.install(with_pods=not why_no_pods)
    except LabError as error:
        print(f"The lab cannot run here: {error}", file=sys.stderr)
        return 1
    if arguments[0] == "run":
        seal.run_sealed(arguments[1:])
    return 0


if __name__ == "__main__":
    status = main(sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # py-rattler's threads can crash an orderly interpreter shutdown
