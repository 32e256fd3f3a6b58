"""RNG isolation: keeps Dask from drawing the program's random numbers.

Dask picks peers, samples sizes and spaces its retries with the `random` module, on threads of the
program's own process. A seeded program would then see other numbers after a call on the cluster
than after the plain call. Restoring the state afterwards would repeat what other threads and tasks
have drawn meanwhile, so those parts of Dask are given a generator of their own.
"""

from __future__ import annotations

import random
import sys
from types import SimpleNamespace

_MODULES_THAT_DRAW = (
    "dask.sizeof",
    "distributed.comm.core",
    "distributed.protocol.compression",
    "distributed.scheduler",
    "distributed.utils_comm",
)


def give_dask_its_own_generator() -> None:
    private = random.Random()
    names = {name: getattr(private, name, getattr(random, name)) for name in random.__all__}
    for module in filter(None, map(sys.modules.get, _MODULES_THAT_DRAW)):
        for name, value in list(vars(module).items()):
            if value is random:
                setattr(module, name, SimpleNamespace(**names))
            elif name in names and value is getattr(random, name):
                setattr(module, name, names[name])
