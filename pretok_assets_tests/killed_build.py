"""Build a recipe, and die by SIGKILL just before a chosen file would be put in place.

Each line of standard input says how many files to let through, and is answered with `killed` or
`finished`. Each build is a fork of this process, which saves the time of the imports.
"""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import pandas  # noqa: F401

from pretok_assets_tests.toys import quick_build


def build_until(recipe, allowed):
    replace, placed = Path.replace, count()

    def counted(self, target):
        if next(placed) == allowed:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(self, target)

    Path.replace = counted
    quick_build(recipe)


if __name__ == "__main__":
    for line in sys.stdin:
        if not (child := os.fork()):
            build_until(sys.argv[1], int(line))
            os._exit(0)
        outcome = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print({0: "finished", -signal.SIGKILL: "killed"}.get(outcome, "crashed"), flush=True)
