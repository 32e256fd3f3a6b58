"""Updates 1 GB in place inside `with` and `try`, and reports the peak memory of the process."""

import contextlib
import json
import resource
import sys

import numpy as np


def sweep(grid, steps):
    with contextlib.nullcontext():
        try:
            for _ in range(steps):
                for row in range(1, len(grid)):
                    grid[row, :] = grid[row, :] * 0.5 + grid[row - 1, :]
                grid += 2.0
        except ValueError:
            pass


if sys.argv[1] == "autopar":
    from autopar import autopar

    sweep = autopar(sweep)

with contextlib.suppress(KeyError):
    sweep(np.ones((1 << 15, 1 << 12)), 4)

unit = 1 if sys.platform == "darwin" else 1 << 10
print(json.dumps({"bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}))
