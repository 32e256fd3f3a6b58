"""Host code: all that is needed to call a kernel, as plain data that needs no compiler to load."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

from autopar.analysis.source.functions import GENERATED_FILE
from autopar.base.signal_handlers import reraise_if_from_handler

if TYPE_CHECKING:
    from autopar.analysis.host.effects import Effects
    from autopar.analysis.ir import Span
    from autopar.analysis.source.regions import LoopId
    from autopar.backends.schedule.options import Schedule
    from autopar.compiler.target import Job


class WarningSite(NamedTuple):
    """What the host needs in order to give one of NumPy's warnings itself."""

    operation: str
    namespace: dict[str, Any]
    filename: str
    line: int


class Stop(NamedTuple):
    """One way in which a kernel can end early."""

    span: int
    action: Callable[..., Any] | None  # raises the error, given the operands. None means a replay
    reason: str
    loop: LoopId | None  # the outermost loop around it
    warning: WarningSite | None
    format: str  # of the words that the kernel returns
    boxing: str  # source that sets `operands` from those words, `w`
    is_side_exit: bool

    def operands(self, words: bytes, names: dict[str, Any]) -> tuple[Any, ...]:
        scope = {**names, "w": struct.unpack_from(self.format, words)}
        define(self.boxing, scope)
        operands: tuple[Any, ...] = scope["operands"]
        return operands


class HostCode(NamedTuple):
    """Positions count the kernel's inputs."""

    code: CodeType  # defines the functions of `guard_codegen.running_source`, and the estimates
    constants: Mapping[str, Any]  # its globals
    compared: frozenset[str]  # those of them that it compares by identity
    statements: int  # how many of the region's it covers
    stops: Sequence[Stop]
    effects: Effects
    is_direct: bool  # it needs no transaction
    tables: Mapping[int, float]  # by position: the nanoseconds to convert an element
    conversions: int
    hashes: bool
    indexes_tables: bool  # which takes pandas far longer than any conversion
    rng_records: Sequence[int]
    slice_length: int | None  # at a loop's head, the position of the number of iterations
    read: Sequence[int]  # the written inputs that the source also reads
    inexact: frozenset[int]  # those whose write sets may hold more than is written
    plain_time_is_guess: bool
    work_is_guess: bool
    may_leave_loop: bool  # other tasks may run while the kernel does
    runs_whole_off_loop: bool
    is_exact: bool
    is_journaled: bool
    reads_fp_flags: bool
    checks_each: bool  # see `Fallback`
    has_device_arrays: bool
    target: str
    schedule: Schedule
    is_tuned: bool


class DebugInfo(NamedTuple):
    """What only tracebacks, reports and the tuner need. Loading it imports the IR."""

    spans: Sequence[Span]
    temporaries: Mapping[int, int]  # see `Builder`
    job: Job | None = None
    untuned: Job | None = None


def debug_info_from(stored: bytes, own_source: object) -> DebugInfo:
    from autopar.compiler import ir_pickling

    info: DebugInfo = ir_pickling.unpacked(stored, own_source)
    return info


def compiled(source: str) -> CodeType:
    return compile(source, GENERATED_FILE, "exec")


def define(source: str | CodeType, namespace: dict[str, Any]) -> None:
    """Executes generated code in the namespace."""
    namespace["reraise_if_from_handler"] = reraise_if_from_handler
    exec(compiled(source) if isinstance(source, str) else source, namespace)
