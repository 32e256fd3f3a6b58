"""What a report says, as plain data. The names of the fields are the keys of its JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from autopar.outline import Kind

Target: TypeAlias = Literal["python", "cpu", "cuda", "cluster", "asyncio"]


@dataclass(frozen=True)
class Quote:
    """A piece of the user's source."""

    file: str
    line: int
    text: str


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
    reason: str  # why it was not spread over threads
    color: int | None = None
    parallel: bool = False
    conflict: tuple[Quote, Quote] | None = None  # the two accesses that keep it serial
    cause: Quote | None = None  # what kept it in CPython
    fused_into: Quote | None = None  # the loop that does its work


@dataclass(frozen=True)
class RegionRecord:
    """A loop nest or an array computation."""

    function: str
    file: str
    lines: tuple[int, int]
    pattern: str
    target: Target
    parallel: bool
    reason: str
    calls: int  # on its target
    seconds: float
    python_calls: int  # with a native target, the calls that ran in CPython all the same
    python_reason: str
    loops: tuple[LoopRecord, ...]  # the outermost comes first


@dataclass(frozen=True)
class Excerpt:
    """The text of one function."""

    function: str
    file: str
    first_line: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Findings:
    function: str
    options: dict[str, object]  # those that differ from the defaults
    notice: str  # what holds for the whole function, such as that it has no source
    regions: tuple[RegionRecord, ...]
    excerpts: tuple[Excerpt, ...]  # the function, then the helpers that hold loops
