"""`python -m lab install` prepares this machine; `python -m lab run COMMAND` runs a command sealed."""

import os
import sys

from lab import LabError, programs, seal


def main(arguments: list[str]) -> int:
    if arguments[:1] not in (["install"], ["run"]):
        print(__doc__, file=sys.stderr)
        return 2
    try:
        seal.check_possible()
        programs.install()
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
