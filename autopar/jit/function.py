"""Per-function JIT state: compilation units, rewritten functions, and dead-site removal."""

from __future__ import annotations

import inspect
import sys
import warnings
import weakref
from collections.abc import Iterable, Sequence
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.source.functions import (
    FunctionSource,
    is_rewritten,
    is_user_code,
    original_of,
    record_rewrite,
    source_of,
    with_code,
)
from autopar.analysis.source.marks import is_marked
from autopar.analysis.source.regions import LoopId, RegionPlan, loop_id, plan_regions
from autopar.base import overhead
from autopar.base.errors import CompilerFault
from autopar.base.options import Options
from autopar.base.signal_handlers import reraise_if_from_handler
from autopar.jit.call_site import CallSite
from autopar.jit.decorated import compilation_units
from autopar.jit.loop_heads import HeadSite
from autopar.jit.profiling import FEW_RUNS
from autopar.jit.region_site import RegionSite
from autopar.overlap.sites import OverlapSite, overlap_sites
from autopar.rewrite.ast_rewriter import LoopBody, rewrite
from autopar.rewrite.bytecode import has_loop
from autopar.rewrite.recompile import with_nested_code

if TYPE_CHECKING:
    import ast

    from autopar.analysis.ir import Span
    from autopar.overlap.jit_interface import Decorator

MOST_HELPERS = 512

# Rewriting costs about as much for each site as this many entries of a retired one.
_IDLE_ENTRIES_A_SITE = 1500
_PROMPT_REWRITES = 8
_NANOSECONDS_TO_REWRITE, _NANOSECONDS_FOR_A_BYTE = 1e6, 10e3
_BRIEF = 10e3  # nanoseconds


def cost_of_rewriting(code: CodeType) -> float:
    return _NANOSECONDS_TO_REWRITE + _NANOSECONDS_FOR_A_BYTE * len(code.co_code)


def affords_rewriting(code: CodeType, *, is_last_chance: bool = False, ahead: float = 0) -> bool:
    """Code that may never be called again can also have the budget's safety margin."""
    return overhead.affords(cost_of_rewriting(code) - overhead.MARGIN * is_last_chance, ahead=ahead)


class CompilationUnit:
    """One decorated code object under one set of options, with the helpers that it has called.

    The decorated function is its root. An automatic unit is one that `autopar run` made, where the
    user wrote no decorator.
    """

    def __init__(
        self,
        function: FunctionType,
        options: Options,
        decorator: Decorator,
        *,
        enabled: bool = True,
        is_automatic: bool = False,
        source: FunctionSource | None = None,
        handled: bool = False,
    ) -> None:
        self.options = options
        self.decorator = decorator  # for helpers that run in worker processes
        self.enabled = enabled
        self.is_automatic = is_automatic
        self.waits, self.is_timed = options.waits, options.is_timed
        self.stores_kernels = not options.is_forced
        self.is_closed = False
        self.root_function = _without_cell_contents(function)
        self.sites: list[RegionSite] = []
        self.overlaps: list[OverlapSite] = []
        self.functions: list[RewrittenFunction] = []
        # Each entry holds the code and the globals whose ids are in its key.
        self._helpers: dict[tuple[int, int, bool, bool], RewrittenFunction] = {}
        self.sliced_loops: set[LoopId] = set()  # those that run from their own heads
        self.root = RewrittenFunction(self, self.root_function, handled, source)

    def helper(self, function: FunctionType, handled: bool) -> RewrittenFunction | None:
        """A helper's rewritten form, or None if the helper is best called as it is."""
        is_independent = bool(function.__dict__) and is_marked(function)
        key = (id(function.__code__), id(function.__globals__), handled, is_independent)
        rewritten = self._helpers.get(key)
        if rewritten is not None:
            return rewritten if rewritten.live and function not in compilation_units else None
        if function in compilation_units or not is_user_code(function, self.root_function):
            return None
        if is_rewritten(function.__code__):  # by `autopar run`, whose options a decorator overrides
            if self.is_automatic:
                return None
            return self.helper(original_of(function), handled)
        with compiler_lock:
            if key not in self._helpers:
                if len(self._helpers) >= MOST_HELPERS or self.is_closed:
                    return None
                if not (self.waits or affords_rewriting(function.__code__)):
                    return None
                blank = _without_cell_contents(function)
                self._helpers[key] = RewrittenFunction(self, blank, handled)
                self._helpers[key].is_for_marked_helper = is_independent
            return self._helpers[key] if self._helpers[key].live else None

    def slice(self, loops: Iterable[LoopId | None]) -> None:
        """Switches these loops to on-stack replacement: CPython enters them, and kernels resume."""
        if new := set(filter(None, loops)) - self.sliced_loops:
            with compiler_lock:
                self.sliced_loops |= new
                for site in self.sites:
                    if isinstance(site, HeadSite) and loop_id(site.start.statements[0]) in new:
                        site.arm()

    def close(self, *, is_exit: bool = False) -> None:
        """Gives its functions their plain code back, for good.

        The collector cannot see through a code object, so nothing else would ever free rewritten
        code, its sites, and the globals that they hold.
        """
        for rewritten in list(self.functions):
            rewritten.close(is_exit)
        self.is_closed, self.root_function = True, self.root.function
        self.sites, self.overlaps, self.functions, self._helpers = [], [], [], {}


class RewrittenFunction:
    """The instrumented code of one function, and the sites in it."""

    def __init__(
        self,
        unit: CompilationUnit,
        function: FunctionType,
        handled: bool,
        source: FunctionSource | None = None,
    ) -> None:
        self.unit = unit
        self.options, self.decorator = unit.options, unit.decorator
        self.root_function = unit.root_function
        self.function = function
        self.source = source
        self.live = self.is_for_marked_helper = False
        self.code = self._own_code = self._plain_code = function.__code__
        self._plan: RegionPlan | None = None
        self._sites: dict[object, RegionSite | CallSite | OverlapSite] = {}
        self._loop_bodies: Sequence[LoopBody] = ()
        self._retired: set[object] = set()
        self._idle_entries = self._rewrites = 0
        self._decorated: weakref.WeakSet[FunctionType] = weakref.WeakSet()
        self._reusable_clone: FunctionType | None = None
        self._outer: RewrittenFunction | None = None
        self._nested: dict[int, RewrittenFunction] = {}  # by the id of their plain code
        unit.functions.append(self)
        self.faults: set[str] = set()  # those of the compiler that have been warned of
        self._is_suspended = False
        try:
            with overhead.charged_in_bulk("rewriting"):
                self.source = source or source_of(function)
                if self.source and unit.enabled:
                    self._make_sites(self.source, handled)
        except Exception as error:
            _pass_on_a_handlers(error)
            self._give_up(error)
        self._rewrite()
        others = (CallSite, OverlapSite)
        unit.sites += [site for site in self._sites.values() if not isinstance(site, others)]
        unit.overlaps += self._overlaps()
        if unit.is_automatic and not (source and source.is_module_level):
            self._rewrite_nested(function.__code__)
            self._publish()

    @property
    def is_independent(self) -> bool:
        """True if every function that runs this code is marked `@independent`."""
        functions = list(self._decorated)
        return self.is_for_marked_helper or (bool(functions) and all(map(is_marked, functions)))

    def decorate(self, function: FunctionType) -> FunctionType:
        """A copy of `function` that runs the rewritten code for as long as any site is live."""
        copy = with_code(function, function.__code__)
        self.take_over(copy)
        return copy

    def take_over(self, function: FunctionType) -> None:
        """Gives `function` the rewritten code, and keeps that up to date."""
        with compiler_lock:
            self._decorated.add(function)
            function.__code__ = self.code

    def clone(self, function: FunctionType) -> FunctionType:
        """A rewritten copy of `function` for one call. One with the user's values is not kept."""
        if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
            return with_code(function, self.code)
        clone = self._reusable_clone
        if (
            clone is None
            or clone.__qualname__ != function.__qualname__
            or clone.__name__ != function.__name__
        ):
            clone = self._reusable_clone = with_code(function, self.code)
        return clone

    def site_at(self, node: ast.Call) -> CallSite | None:
        site = self._sites.get(node)
        return site if isinstance(site, CallSite) else None

    def sites_at(self, statements: Iterable[ast.stmt]) -> list[RegionSite]:
        starts = self._plan.starts if self._plan else {}
        sites = (self._sites.get(starts.get(statement)) for statement in statements)
        return [site for site in sites if isinstance(site, RegionSite)]

    def switch_to_plain_where_idle(self) -> None:
        """Has loop bodies, and new calls, run their plain code while no site there is at work."""
        in_loops: set[object] = set()
        skipped: set[object] = set()
        for body in self._loop_bodies:  # the inner ones come first
            body.live = self._has_work_in(set(body.sites) - skipped, body.own_sites)
            in_loops.update(body.sites)
            skipped.update(() if body.live else body.sites)
        sites = set(self._sites.values())
        is_idle = not self._has_work_in(sites - skipped, sites - in_loops)
        is_suspended = is_idle and len(sites) > len(self._retired)
        if is_suspended != self._is_suspended:
            self._is_suspended = is_suspended
            self._publish()

    def _has_work_in(self, sites: Iterable[Any], own: Iterable[Any]) -> bool:
        """`own` are those outside its inner loops, which slow each run of it even when idle."""
        regions = [site for site in own if isinstance(site, RegionSite) and site.profile]
        idle = [s.stopwatch for s in regions if s.is_asleep or s in self._retired]
        is_brief = not self.unit.waits and (
            any(watch.is_reentered for watch in idle)
            or any(site.is_asleep for site in regions)  # perhaps before it could be timed
            or any(watch.runs > FEW_RUNS and watch.mean < _BRIEF for watch in idle)
        )
        return any(self._is_at_work(site, is_brief) for site in sites)

    def _is_at_work(self, site: Any, is_brief: bool) -> bool:
        if getattr(getattr(site, "head", None), "is_armed", False):
            return True
        is_live = site not in self._retired
        return is_live and (not isinstance(site, RegionSite) or site.is_at_work(is_brief))

    def overlaps_calls_in(self, statement: ast.stmt) -> bool:
        """Whether a statement's loop calls a function that is marked independent."""
        return any(site.calls_marked_in(statement) for site in self._overlaps())

    def _overlaps(self) -> list[OverlapSite]:
        return [site for site in self._sites.values() if isinstance(site, OverlapSite)]

    def live_sites(self) -> list[RegionSite | CallSite | OverlapSite]:
        return [site for site in self._sites.values() if site not in self._retired]

    def retire(self, site: object) -> None:
        """Notes that a site will do nothing from now on."""
        with compiler_lock:
            self._retired.add(site)
            # Nothing can arm the head of its loop any more.
            if (head := getattr(site, "head", None)) and not head.is_armed:
                head.retire()
            were_live = [body for body in self._loop_bodies if body.live]
            self.switch_to_plain_where_idle()
            dead = [body for body in were_live if self._retired.issuperset(body.sites)]
            if not self.live_sites() or (
                dead and self.unit.waits and self._rewrites <= _PROMPT_REWRITES
            ):
                self._rewrite()

    def note_idle_entry(self, *inputs: object) -> None:
        """Counts an entry into a retired site, and rewrites once those have cost as much."""
        self._idle_entries += 1
        if self._idle_entries > _IDLE_ENTRIES_A_SITE * len(self._sites):
            with compiler_lock:
                self._rewrite()

    def leave_recursion_to_cpython(self, span: Span | None) -> None:
        """Retires the sites of a recursion, whose own frames would use up the stack sooner."""
        functions = set[CodeType]()
        while span and span.caller:
            functions.add(span.source.code)
            span = span.caller
        with compiler_lock:
            others = (
                rewritten
                for unit in list(compilation_units.values())
                for rewritten in unit.functions
            )
            for rewritten in {self, *others}:
                is_recursive = rewritten._plain_code in functions
                for site in rewritten.live_sites():
                    if is_recursive or (rewritten is self and isinstance(site, CallSite)):
                        site.live = False
                        site.retire()

    def close(self, is_exit: bool) -> None:
        blank = blank_function(self._plain_code, {})
        for site in self._sites.values():
            site.close()
        # A closure, a generator or a traceback may still hold the code, and so its sites. Calls
        # that are running ahead need their globals to the end.
        if self._plan and (is_exit or not self._overlaps()):
            self._plan.detach(blank)
        self._sites, self._retired, self._loop_bodies = {}, set(), ()
        self._nested, self._outer, self._plan = {}, None, None
        self._rewrite()
        self.root_function = self.function = blank

    def warn(self, task: str, error: Exception) -> None:
        code = self._plain_code
        warnings.warn_explicit(
            f"autopar could not {task} {code.co_qualname}, which runs as plain Python: {error!r}",
            CompilerFault,
            code.co_filename,
            code.co_firstlineno,
        )

    def _make_sites(self, source: FunctionSource, handled: bool) -> None:
        # Under `autopar run` this happens at a call, by when arrays would have brought NumPy in.
        is_called = self.unit.is_automatic and not self.unit.waits
        has_numpy = "numpy" in sys.modules or "numpy" in source.code.co_names
        plan = self._plan = plan_regions(
            source,
            self.function,
            self.root_function,
            handled=handled,
            may_have_arrays=has_numpy or not is_called,
        )
        self._sites |= {start: RegionSite(start, self) for start in plan.starts.values()}
        self._sites |= {start: HeadSite(start, self) for start in plan.heads.values()}
        for loop, start in plan.heads.items():
            region, head = self._sites[plan.starts[loop]], self._sites[start]
            assert isinstance(region, RegionSite) and isinstance(head, HeadSite)
            region.head = head
        overlaps = overlap_sites(plan, self, handled)
        # Under `autopar run`, each helper has a stub of its own.
        if self.unit.is_automatic and not (overlaps or self.unit.waits):
            for node in [node for node, call in plan.calls.items() if not call.may_call_back]:
                del plan.calls[node]
        self._sites |= {node: CallSite(call, self) for node, call in plan.calls.items()}
        self._sites |= {site.task_region: site for site in overlaps}

    def _give_up(self, error: Exception) -> None:
        self._sites = {}
        # Running out of stack is a limit of Python's, not a fault.
        if not isinstance(error, RecursionError):
            self.warn("rewrite", error)

    def _rewrite_nested(self, code: CodeType) -> None:
        """Rewrites the inner functions that have loops, as no decorator will."""
        for inner in code.co_consts:
            if not (isinstance(inner, CodeType) and has_loop(inner)):
                continue
            if inner.co_flags & inspect.CO_NEWLOCALS and not inner.co_name.startswith("<"):
                blank = blank_function(inner, self.function.__globals__)
                if not (self.unit.waits or affords_rewriting(inner)):
                    continue
                rewritten = self._nested[id(inner)] = RewrittenFunction(self.unit, blank, False)
                rewritten._outer = self
            else:
                self._rewrite_nested(inner)

    def _rewrite(self) -> None:
        """Builds the code anew, without the sites that have retired. Running calls keep theirs."""
        self._idle_entries = 0
        for site in self._sites.values():
            site.live = site.live and site not in self._retired
        # Without the budget, the dead sites stay in the code, where each costs one test.
        is_affordable = not self._rewrites or self.unit.waits or affords_rewriting(self._plain_code)
        if self._plan and self.live_sites() and is_affordable and not self._is_suspended:
            self._rewrites += 1
            try:
                with overhead.charged_in_bulk("rewriting"):
                    overlaps = [site for site in self._overlaps() if site.live]
                    result = rewrite(self._plan, dict(self._sites), overlaps)
            except Exception as error:
                _pass_on_a_handlers(error)
                if not self.live:  # else the code that it has is as right as it was
                    self._give_up(error)
            else:
                self._own_code = result.code
                self._loop_bodies = [*self._loop_bodies, *result.loop_bodies]
        if not self.live_sites():
            self._own_code, self._is_suspended = self._plain_code, False
        self._publish()

    def _publish(self) -> None:
        """Installs the current code in the decorated functions, and in the enclosing code."""

        def current(code: CodeType) -> CodeType:
            rewritten = self._nested.get(id(code))
            return rewritten.code if rewritten else with_nested_code(code, current)

        plain, former = self._plain_code, self.code
        own = plain if self._is_suspended else self._own_code
        self.code = with_nested_code(own, current) if self._nested else own
        self.live, self._reusable_clone = self.code is not plain or self._is_suspended, None
        if self.code is not plain:
            record_rewrite(self.code, plain)
        for function in list(self._decorated):
            if function.__code__ is former:
                function.__code__ = self.code
        if self._outer:
            self._outer._publish()


def _pass_on_a_handlers(error: Exception) -> None:
    if not isinstance(error, RecursionError):  # which leaves no stack for the test
        reraise_if_from_handler()


def blank_function(code: CodeType, namespace: dict[str, Any]) -> FunctionType:
    """A function with no defaults and with empty cells, to be looked at and never called."""
    return FunctionType(code, namespace, None, None, tuple(CellType() for _ in code.co_freevars))


def _without_cell_contents(function: FunctionType) -> FunctionType:
    """The function less its cells' values and defaults, which its sites must not keep alive."""
    is_local = "<locals>" in function.__code__.co_qualname
    has_defaults = function.__defaults__ or function.__kwdefaults__
    if not function.__closure__ and not (is_local and has_defaults):
        return function
    blank = blank_function(function.__code__, function.__globals__)
    blank.__name__, blank.__qualname__ = function.__name__, function.__qualname__
    return blank
