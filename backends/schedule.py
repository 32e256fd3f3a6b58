"""How a region is to run, and what the planner made of each loop: plain data, apart from the IR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

# The work in a block, in simple instructions: some microseconds, against one to deal it out.
GRAIN = 24_000
MOST_MARKS = 64
MOST_TRIALS = 16  # of strategies for irregular loops, in one region

# How threads update elements that the data chooses. One that does not suit a loop means "auto".
Scatter: TypeAlias = Literal["auto", "copies", "atomics", "owners", "colors"]


@dataclass(frozen=True)
class Schedule:
    """Only `is_eager` and `scatter` need a compile. Kernels read the rest when they run."""

    threads: int
    is_eager: bool = False  # spread every loop that may be, whether or not that pays
    grain: int = GRAIN
    scatter: Scatter = "auto"


@dataclass(frozen=True)
class LoopNote:
    """One native loop. Places in the source are given as the numbers of their spans."""

    span: int
    fused: tuple[int, ...]  # the other loops whose work it does
    nest: int  # the number of the outermost loop around it, or its own
    depth: int
    from_numpy: bool
    patterns: tuple[str, ...]
    color: int  # among the statements beside it
    mark: int | None  # if it is dealt out in blocks: the bit that records that threads took part
    reason: str  # if it is not, or only when that pays: why
    conflict: tuple[int, int] | None  # the two accesses that keep it serial

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> LoopNote:
        tuples: dict[str, Any] = {
            name: tuple(value) for name, value in fields.items() if isinstance(value, list)
        }
        return cls(**fields | tuples)
