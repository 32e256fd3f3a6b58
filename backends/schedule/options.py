"""Schedules and loop notes: how a region is to run, and what the planner made of each loop."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Literal, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass

# The work in a chunk, in simple instructions: some microseconds, against one to schedule it.
from autopar.analysis.common.reasons import Code, Reason

GRAIN = 24_000
MOST_THREADED_BITS = 64
MOST_RUNTIME_PARAMS = 96  # numeric genes, in one region
LARGEST_NUMBER = 1 << 30  # that a gene may have
MOST_ADAPTIVE_CHOICES = 16  # of strategies for irregular loops, in one region

# How threads update elements that the data chooses. One that does not suit a loop means "auto".
Scatter: TypeAlias = Literal["auto", "copies", "atomics", "owners", "colors"]


@dataclass(frozen=True)
class LoopSchedule:
    """The genes of one loop or array expression of the source. None leaves a gene to its rule.

    Each is a wish. A pass grants it only where the dependence analysis allows.
    """

    # These need a compile.
    spread: bool | None = None  # False leaves the threads to the loops inside it
    unproved: bool | None = None  # parallelise it with no proof, if a repair makes that safe
    split: bool | None = None  # make loops of its own for the statements that keep it serial
    swap: bool | None = None  # exchange it with the loop inside it
    sink: bool | None = None  # move it inside its inner loops, a strip at a time
    fuse: bool | None = None  # False cuts it off from the loops before it
    inline: bool | None = None  # compute its elements where they are read
    pack: bool | None = None  # read a transposed copy of an array that it strides across
    transpose: bool | None = None  # the same for every matrix, those that it writes included
    tiled: bool | None = None  # run its steps in tiles, trapezoids or a pipeline
    unroll: int | None = None  # how many iterations share one run of the loops inside
    vectors: int | None = None  # how many an innermost loop has in flight; 0 for none at all
    scatter: Scatter | None = None
    device: bool | None = None  # False keeps it on the CPU, in a region that uses the GPU
    block: int | None = None  # on the GPU: the threads in a block
    lanes: int | None = None  # those that share one iteration's inner loops
    rows: int | None = None  # and the rows of a tile

    # Kernels read these when they run.
    threads: int | None = None
    grain: int | None = None  # the work in a chunk
    tile: int | None = None  # its own iterations in a tile or a strip
    width: int | None = None  # the iterations of its innermost loops in a tile or a wave
    depth: int | None = None  # the steps in one pass through memory

    @property
    def genes(self) -> dict[str, Any]:
        return {gene: value for gene, value in vars(self).items() if value is not None}


NUMERIC_GENES = frozenset({"threads", "grain", "tile", "width", "depth"})
_BY_RULE = LoopSchedule()

DECIDES_EACH_PASS = Code.WHILE_LOOP("each pass decides whether there is another")
PARALLEL_OUTSIDE = Code.OTHER_LOOP("a loop around it is the one to parallelise")


@dataclass(frozen=True)
class Schedule:
    """How one region runs. `loops` goes by the numbers of their spans."""

    threads: int
    force_parallel: bool = False  # parallelise every loop that may be, even at a loss
    grain: int = GRAIN
    loops: Mapping[int, LoopSchedule] = field(default_factory=dict)
    explores: bool = False  # find every option that is legal, which slows the compile

    def of(self, span: int) -> LoopSchedule:
        return self.loops.get(span, _BY_RULE)

    def with_genes(self, span: int, **genes: Any) -> Schedule:
        return replace(self, loops={**self.loops, span: replace(self.of(span), **genes)})

    @property
    def genes(self) -> dict[tuple[int, str], Any]:
        return {
            (span, gene): value
            for span, loop in sorted(self.loops.items())
            for gene, value in loop.genes.items()
        }

    @property
    def structure(self) -> tuple[Any, ...]:
        """All of it that a compile depends on."""
        genes = [(key, value) for key, value in self.genes.items() if key[1] not in NUMERIC_GENES]
        return self.force_parallel, self.explores, *genes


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
    threaded_bit: int | None  # if it runs in chunks: the bit that says threads took part
    reason: Reason  # if it is not, or only when that pays: why
    conflict: tuple[int, int] | None  # the two accesses that keep it serial
    after: tuple[int, ...] = ()  # the loops beside it that it must wait for
    effect: str = ""  # the value of a `graph.Effect`
    is_guarded: bool = False  # its chunks run at once only if a check at entry allows
    computes: tuple[int, ...] = ()  # the expressions that it evaluates itself

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "reason": [self.reason.code.value, self.reason]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> LoopNote:
        tuples: dict[str, Any] = {
            name: tuple(value) for name, value in fields.items() if isinstance(value, list)
        }
        code, text = fields["reason"]
        tuples["reason"] = Code(code)(text)
        return cls(**fields | tuples)
