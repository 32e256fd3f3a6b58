"""Loop kinds: what the passes that restructure loops tell the planner about them."""

from __future__ import annotations

from enum import Enum, auto

from autopar.analysis.ir import Annotation, Var
from autopar.analysis.ir.types import ScalarType

# How many threads the call may use. Nothing that could change a result's bits may depend on it.
THREADS = Var("threads", ScalarType.I64, "input", (1, 512))

MOST_IN_STEP = 64  # the most iterations of a PIPELINE


class LoopKind(Annotation, Enum):
    TILES = auto()  # its iterations are independent, and each is worth a chunk
    TIME_TILES = auto()  # the same, for trapezoids or for triangles
    STRIPS = auto()  # its iterations are independent, but may be too small to share
    TASKS = auto()  # each iteration runs one of several independent loops
    PIPELINE = auto()  # each iteration is a chunk, and holds an IN_STEP loop
    IN_STEP = auto()  # each iteration waits until the chunk before has done that iteration
    STEPS = auto()  # the user's serial loop, or part of it, inside a tile or a wave
    WINDOWS = auto()  # each iteration runs the parts of a split loop, over some of its iterations
    BOOKKEEPING = auto()  # serial, and none of the user's
    COPYING = auto()  # fills or merges a private array
    REMAINDER = auto()  # the few iterations that an unrolled loop leaves
    IN_ORDER = auto()  # a second run, seldom needed, in which nothing is regrouped

    @property
    def is_proved_parallel(self) -> bool:
        return self.name in ("TILES", "TIME_TILES", "STRIPS", "TASKS", "PIPELINE")
