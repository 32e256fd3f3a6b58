"""Guarded specialisations: what a site does for one combination of input types."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, Protocol

from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.source.drivers import goes_over_rows
from autopar.analysis.source.regions import loop_id
from autopar.analysis.source.scopes import Comprehension
from autopar.base.errors import NotCompiledError
from autopar.compiler import host_code
from autopar.compiler.host_code import DebugInfo

if TYPE_CHECKING:
    from autopar.analysis.ir import Span
    from autopar.backends.cpu.kernel import Kernel
    from autopar.backends.schedule.options import Schedule
    from autopar.jit.region_site import RegionSite
    from autopar.jit.verdicts import Verdict

MOST_SPECIALISATIONS = 16
_CALLS_BEFORE_RETIRING = 1000
# These say nothing against the same loop when it is entered elsewhere.
_OF_ONE_ENTRY = (
    *(Code.SLOWER, Code.COLD, Code.TOO_LARGE),
    *(Code.NEEDED_LATER, Code.ITERATOR, Code.REPLAYED),
)


class Observer(Protocol):
    """Is told of each new compiled specialisation. The tuner records kernels' inputs this way."""

    def insists_on(self, site: RegionSite) -> bool:
        """True if the site's kernels must be compiled however little work they have."""

    def watch(self, site: RegionSite, specialisation: Any, /) -> None: ...


observers: list[Observer] = []


class Specialisation:
    """A guarded specialisation. The base class has no kernel and falls back to CPython.

    `code` defines `enter`, with the constants as its globals.
    """

    kernel: Kernel | None = None
    schedule: Schedule
    converts = is_tuned = rules_out_the_loop = rests_on_a_flag = False
    estimated_nanoseconds = 0.0  # in CPython, of the call that it was made for
    allocations: Sequence[int] = ()  # see `Compiled`

    def __init__(
        self,
        site: RegionSite,
        reason: Reason,
        span: Span | None = None,
        code: CodeType | str = "def enter(*inputs): return interpret()",
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        self.site, self.reason, self._reason_span = site, reason, span
        self.count = self.python_calls = self._replays = 0
        self.may_have_loops = True  # until its statements have been lowered and shown none
        self.successor: Specialisation | None = None
        self._debug_info: DebugInfo | bytes = DebugInfo((), {})
        self._namespace = {**(constants or {}), "interpret": self._interpret}
        host_code.define(code, self._namespace)
        self.enter: Callable[..., Any] = self._namespace["enter"]

    @property
    def debug_info(self) -> DebugInfo:
        if isinstance(self._debug_info, bytes):
            self._debug_info = host_code.debug_info_from(self._debug_info, self.site.start.source)
        return self._debug_info

    @property
    def spans(self) -> Sequence[Span]:
        return self.debug_info.spans

    @property
    def temporaries(self) -> Mapping[int, int]:
        return self.debug_info.temporaries

    @property
    def reason_span(self) -> Span | None:
        return self._reason_span

    @property
    def native_calls(self) -> int:
        """The calls that a kernel saw through, with no replay in CPython."""
        return self.kernel.calls - self._replays if self.kernel else 0

    @property
    def side_exits(self) -> Sequence[tuple[Reason, Span]]:
        """The branches that its kernel leaves to CPython: why, and the code to blame."""
        return ()

    def chain_to(self, following: Callable[..., Any]) -> None:
        """Sets what `enter` calls when a guard fails."""
        self._namespace["following"] = following

    def source(self, kind: str) -> str:
        return ""

    def _interpret(self) -> None:
        site, statement = self.site, self.site.start.statements[0]
        self.python_calls += 1
        if (
            site.rewritten.options.strict
            and not site.start.is_head
            and self.may_have_loops
            and _is_loop(statement)
            and not site.rewritten.overlaps_calls_in(statement)
        ):
            line = self.reason_span.line if self.reason_span else statement.lineno
            raise NotCompiledError(
                f"the loop on line {statement.lineno} of {site.start.source.code.co_filename} "
                f"stays in CPython, because of line {line}: {self.reason}"
            )
        site.spend(0)
        if self.python_calls % _CALLS_BEFORE_RETIRING == 0 and self._is_site_useless():
            site.retire()

    def _is_site_useless(self) -> bool:
        """True if nothing at the site compiles, or this catch-all takes nearly all its calls."""
        specialisations = self.site.specialisations
        is_swamped = self.python_calls > _CALLS_BEFORE_RETIRING * sum(
            v.native_calls for v in specialisations
        )
        return not any(v.count for v in specialisations) or (
            len(specialisations) > MOST_SPECIALISATIONS and is_swamped
        )


class SlicedSpecialisation(Specialisation):
    """A specialisation that leaves its loop to on-stack replacement (see `loop_heads`)."""

    def _interpret(self) -> None:
        _arm_the_head(self.site)


class StoredRefusal(Specialisation):
    """A refusal by the helper or by an earlier process. It has no guards, and is in no chain."""

    def __init__(self, site: RegionSite, verdict: Verdict) -> None:
        super().__init__(site, Code(verdict.code)(verdict.text))
        self.may_have_loops, self._debug_info = (
            verdict.may_have_loops,
            verdict.debug_info or self._debug_info,
        )
        self.rules_out_the_loop = self.reason.code not in _OF_ONE_ENTRY
        if self.reason.code is Code.REPLAYED:  # see `RunsInSlices`
            _arm_the_head(site)

    @property
    def spans(self) -> Sequence[Span]:
        return ()

    @property
    def reason_span(self) -> Span | None:
        return next(iter(self.debug_info.spans), None)


def _arm_the_head(site: RegionSite) -> None:
    if site.head:
        site.rewritten.unit.slice([loop_id(site.start.statements[0])])


def _is_loop(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    parts = value.args if isinstance(value, ast.Call) else []
    is_comprehension = isinstance(value, Comprehension) or any(
        isinstance(p, ast.GeneratorExp) for p in parts
    )
    return isinstance(statement, ast.For | ast.While) or is_comprehension or goes_over_rows(value)
