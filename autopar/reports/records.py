"""The report's data model, which every renderer reads."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from autopar.analysis.common.reasons import Reason
from autopar.reports.outline import Kind, SourceRange
from autopar.reports.remedies import remedy_for

if TYPE_CHECKING:
    from autopar.reports.static.reach import Body
    from autopar.tuning.history import SearchHistory

Target: TypeAlias = Literal["python", "cpu", "cuda", "cluster", "asyncio"]
Outcome: TypeAlias = Literal["parallel", "one thread", "CPython"]


@dataclass(frozen=True)
class Quote:
    """A piece of the user's source."""

    file: str
    line: int
    column: int
    text: str

    @classmethod
    def of(cls, place: SourceRange) -> Quote:
        return cls(place.file, *place.start, place.text)


@dataclass(frozen=True)
class ExitRecord:
    """A branch of a compiled loop whose iterations run in CPython."""

    reason: Reason
    cause: Quote


@dataclass(frozen=True)
class LoopRecord:
    """One loop, comprehension or array expression of the source."""

    file: str
    line: int
    column: int
    text: str
    kind: Kind
    depth: int
    pattern: str
    target: Target
    reason: Reason  # why it was not parallelised
    color: int | None = None
    parallel: bool = False
    conflict: tuple[Quote, Quote] | None = None  # the two accesses that keep it serial
    cause: Quote | None = None  # what kept it in CPython
    fused_into: Quote | None = None  # the loop that does its work
    effect: str = ""
    after: tuple[Quote, ...] = ()  # the loops of its kernel that it must wait for
    kernel: int | None = None  # the same for the loops of one function that are compiled together
    schedule: dict[str, Any] = field(default_factory=dict)  # the genes that are not by rule
    exits: tuple[ExitRecord, ...] = ()  # on the outermost loop only
    last_line: int = 0
    python_seconds: float = 0.0  # as far as it has been measured, with all that it holds

    @classmethod
    def bare(cls, place: SourceRange, depth: int, target: Target, reason: Reason) -> LoopRecord:
        pattern = "array expression" if place.kind == "expression" else place.kind
        where = place.file, *place.start, place.text
        return cls(*where, place.kind, depth, pattern, target, reason, last_line=place.last_line)

    @property
    def code(self) -> str:
        return self.reason.code.value

    @property
    def remedy(self) -> str:
        cause = self.cause.text if self.cause else ""
        return remedy_for(self.reason, cause, is_loop=self.kind != "expression")

    @property
    def outcome(self) -> Outcome:
        return (
            "parallel" if self.parallel else "CPython" if self.target == "python" else "one thread"
        )


@dataclass(frozen=True)
class RegionRecord:
    """A loop nest or an array computation."""

    function: str
    file: str
    lines: tuple[int, int]
    loops: tuple[LoopRecord, ...]  # the outermost comes first
    representative: LoopRecord  # shown for the nest: a parallel loop, if there is any
    calls: int  # on its target
    seconds: float = 0.0
    python_calls: int = 0
    fallback: LoopRecord | None = None  # why those calls ran in CPython, if others did not
    python_seconds: float = 0.0
    share: float = 0.0
    threads: int = 0  # the most that its kernel may use
    tuned: bool = False
    temporaries_saved: int = 0
    bytes_saved: int = 0
    absorbed: tuple[
        Quote, ...
    ] = ()  # other statements, whose elements it computes as it needs them
    origin: tuple[Body, SourceRange] | None = field(default=None, compare=False, repr=False)

    @property
    def target(self) -> Target:
        return self.representative.target

    @property
    def parallel(self) -> bool:
        return self.representative.parallel

    @property
    def reason(self) -> Reason:
        return self.representative.reason

    @property
    def outcome(self) -> Outcome:
        return self.representative.outcome

    @property
    def total_seconds(self) -> float:
        return self.seconds + self.python_seconds


@dataclass(frozen=True)
class Blocker:
    """One thing that keeps a loop in CPython."""

    reason: Reason
    places: tuple[Quote, ...]
    remedy: str
    seconds: float = 0.0  # inside those calls, if there was a sampler


@dataclass(frozen=True)
class Account:
    """Where the time went, in seconds. None stands for what was not measured apart."""

    seconds: float
    kernels: float
    cpython: float | None
    own: float  # autopar's cost, on the program's thread
    own_parts: dict[str, float]  # those that have clocks of their own
    saved: float  # by the kernels that were timed against CPython
    kernels_compared: float  # their part of `kernels`
    libraries: float | None = None
    imports: float | None = None  # a part of `libraries`
    waiting: float | None = None

    @property
    def gain(self) -> float:
        """Against plain Python, were the kernels that have not been compared no faster than it."""
        return self.saved - self.own


@dataclass(frozen=True)
class Advice:
    """Something that is left in CPython or on one thread, and what it costs."""

    function: str
    loop: LoopRecord
    outcome: Outcome
    seconds: float
    share: float
    is_timed: bool = True
    blockers: tuple[Blocker, ...] = ()  # the costliest first
    opportunities: tuple[str, ...] = ()  # where an option or a mark would pay


@dataclass(frozen=True)
class Excerpt:
    """The text of one function."""

    function: str
    file: str
    first_line: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Findings:
    """All that is reported on one decorated function."""

    function: str
    options: dict[str, object]  # those that differ from the defaults
    notice: str  # what holds for the whole function, such as that it has no source
    regions: tuple[RegionRecord, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()  # the function, then the helpers that hold loops
    searches: tuple[SearchHistory, ...] = ()  # the tuner's latest search of each region
    advice: tuple[Advice, ...] = ()  # the costliest first
    account: Account | None = None  # by its own sites
    is_timed: bool = True  # its sites time their statements in CPython
    waits: bool = False  # it compiles on its caller's thread


@dataclass(frozen=True)
class Overview:
    """What a report opens with, be it on one function or on a whole program."""

    account: Account | None
    advice: tuple[Advice, ...]  # the costliest first
