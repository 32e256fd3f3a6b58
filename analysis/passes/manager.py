"""The pass manager: runs a list of passes, and keeps their analyses until the program changes.

`AUTOPAR_PASSES` asks for instrumentation, as a list with commas: `time` and `dump` report each pass
on standard error, `dump=NAME` only that pass, and `verify` checks the IR after each change.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir.printer import program_text
from autopar.analysis.ir.traversal import is_same
from autopar.analysis.ir.verify import InvalidProgram, verify

if TYPE_CHECKING:
    from autopar.analysis.dependence.query import Dependences

_VARIABLE = "AUTOPAR_PASSES"


class PassContext:
    """What a pass may ask for besides the program: the options, and analyses of that program."""

    def __init__(self, program: ir.Program, *, force_parallel: bool = False) -> None:
        self.program, self.force_parallel = program, force_parallel
        self._dependences: Dependences | None = None

    @property
    def dependences(self) -> Dependences:
        """Aliases, value ranges, liveness and the verdicts of loops, each computed on demand."""
        if self._dependences is None:
            # Imported here so that a start from the disk cache never loads the dependence query.
            from autopar.analysis.dependence.query import Dependences

            self._dependences = Dependences(self.program)
        return self._dependences

    def invalidate(self) -> None:
        self._dependences = None


_Context = TypeVar("_Context", bound=PassContext, contravariant=True)
Transform: TypeAlias = Callable[[ir.Program, _Context], ir.Program]


@dataclass(frozen=True)
class Pass(Generic[_Context]):
    """A transform that needs more than a plain entry in a list."""

    transform: Transform[_Context]
    repeats: int = 1  # the most runs, while each changes the program
    if_changed: tuple[Transform[_Context], ...] = ()  # what to run after it, in that case
    # Its result is a planned program, which is not cleaned up. It keeps the analyses up to date.
    is_planning: bool = False

    @property
    def name(self) -> str:
        return self.transform.__name__


Entry: TypeAlias = Pass[_Context] | Transform[_Context]


def as_passes(entries: Iterable[Entry[_Context]]) -> Iterator[Pass[_Context]]:
    return (entry if isinstance(entry, Pass) else Pass(entry) for entry in entries)


@dataclass(frozen=True)
class Instrumentation:
    times: bool = False
    verifies: bool = False
    dumps: frozenset[str] = frozenset()  # the names of passes, or "" for all

    @classmethod
    def from_environment(cls) -> Instrumentation:
        words = set(os.environ.get(_VARIABLE, "").replace(",", " ").split())
        dumps = {word for word in words if word.partition("=")[0] == "dump"}
        if unknown := sorted(words - dumps - {"time", "verify"}):
            raise ValueError(
                f"{_VARIABLE} takes time, verify, dump and dump=NAME, not {unknown[0]}"
            )
        names = frozenset(word.partition("=")[2] for word in dumps)
        return cls("time" in words, "verify" in words, names)

    def after(self, each: Pass[Any], seconds: float, changed: ir.Program | None) -> None:
        name = each.name
        if self.times:
            remark = "changed" if changed else ""
            print(f"{name:32}{seconds * 1e3:8.1f} ms  {remark}".rstrip(), file=sys.stderr)
        if changed and not self.dumps.isdisjoint(("", name)):
            print(f"# after {name}\n{program_text(changed)}", file=sys.stderr)
        if changed and self.verifies:
            try:
                verify(changed, is_planned=each.is_planning)
            except InvalidProgram as error:
                raise InvalidProgram(f"after {name}: {error}") from None


class PassManager(Generic[_Context]):
    """`cleanup` follows each pass that changes the program."""

    def __init__(self, context: _Context, cleanup: Transform[_Context] | None = None) -> None:
        self._context, self._cleanup = context, cleanup
        self._instrumentation = Instrumentation.from_environment()

    def run(self, entries: Iterable[Entry[_Context]]) -> ir.Program:
        """Takes the context's program through the passes."""
        for each in as_passes(entries):
            runs = 0
            while runs < each.repeats and self._changes(each):
                runs += 1
                if self._cleanup and not each.is_planning:
                    self._changes(Pass(self._cleanup))
            if runs:
                self.run(each.if_changed)
        return self._context.program

    def _changes(self, each: Pass[_Context]) -> bool:
        context, began = self._context, time.perf_counter()
        result = each.transform(context.program, context)
        # Most passes rebuild what they walk. The old statements are kept, with their verdicts.
        changed = None if is_same(result, context.program) else result
        self._instrumentation.after(each, time.perf_counter() - began, changed)
        if changed:
            context.program = changed
            if not each.is_planning:
                context.invalidate()
        return changed is not None
