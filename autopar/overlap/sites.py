"""Overlap sites: the entry to a task region, whose calls may run ahead of program order.

The rest of this package is imported on demand, so that decorating a function stays cheap.
"""

from __future__ import annotations

import ast
import functools
import operator
import re
import sys
import time
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.source.marks import is_marked, marked_names
from autopar.analysis.source.regions import RegionPlan, executable_body
from autopar.analysis.source.scopes import UNKNOWN, Scope, read_names, target_names
from autopar.base.signal_handlers import reraise_if_from_handler
from autopar.overlap.runs import OverlapRun
from autopar.rewrite.site_protocols import NullRun, pickle_as_null_site

if TYPE_CHECKING:
    from autopar.analysis.concurrency.task_graph import TaskPlan, TaskStep
    from autopar.analysis.concurrency.task_regions import TaskNode, TaskRegion
    from autopar.overlap.jit_interface import EnclosingFunction
    from autopar.overlap.lookahead import Window

_OPENINGS_BEFORE_RETIRING = 100
# Planning takes about a millisecond. Where it keeps being in vain, it gets a small share of time.
_TRIES_IN_VAIN, _PAUSE_SECONDS = 8, 0.05
_SEE_VARIABLES = frozenset(
    {"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe", "breakpoint"}
)
_NO_ITEMS: Any = object()


def overlap_sites(
    plan: RegionPlan, rewritten: EnclosingFunction, handled: bool
) -> list[OverlapSite]:
    """A site for each task region of a function that may call an `@independent` one."""
    scope = plan.scope
    if not plan.calls and not isinstance(scope.source.node, ast.AsyncFunctionDef):
        return []
    # Such a function would see the variable that holds the run.
    if not _SEE_VARIABLES.isdisjoint(scope.source.code.co_names):
        return []
    may_be_marked = functools.partial(_may_be_marked, scope)
    if isinstance(scope.source.node, ast.FunctionDef) and not any(map(may_be_marked, plan.calls)):
        return []
    from autopar.analysis.concurrency.task_regions import find_task_regions

    def consumes(call: ast.Call) -> ast.GeneratorExp | None:
        if isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Constant):
            only = call.args[0] if call.func.attr == "join" and call.args else None
            return only if isinstance(only, ast.GeneratorExp) else None
        stops_early = scope.is_builtin(call.func, ("any", "all")) or (
            scope.qualified_name(call.func) == "numpy.fromiter"
        )
        return None if stops_early else scope.consumed_generator(call)

    def may_be_helper(call: ast.Call) -> bool:
        return call in plan.calls or is_marked(scope.resolve(call.func))

    body = executable_body(scope.source)
    task_regions = find_task_regions(body, may_be_marked, may_be_helper, consumes, handled=handled)
    return [OverlapSite(task_region, scope, rewritten) for task_region in task_regions]


def _may_be_marked(scope: Scope, call: ast.Call) -> bool:
    """Guesses if a callee is `@independent`, before the rest of its file has run."""
    callee, known = call.func, scope.resolve(call.func)
    if is_marked(known):
        return True
    file_marks = _marks_in(scope.source.lines)
    if type(known) is FunctionType:
        return file_marks or not marked_names.isdisjoint(known.__code__.co_names)
    if known is not UNKNOWN:
        return False
    if isinstance(callee, ast.Name):
        is_given = callee.id in scope.parameters | scope.free
        return is_given or file_marks or callee.id in marked_names
    if not isinstance(callee, ast.Attribute):
        return False
    is_own_method = file_marks and any(f"def {callee.attr}(" in line for line in scope.source.lines)
    return is_own_method or callee.attr in marked_names


@functools.lru_cache(maxsize=16)
def _marks_in(lines: tuple[str, ...]) -> bool:
    return re.search(r"@(\w+\.)?independent\b|\bindependent\(", "".join(lines)) is not None


class OverlapSite:
    """The entry to one task region. It opens look-ahead windows, and keeps what to report."""

    def __init__(self, task_region: TaskRegion, scope: Scope, rewritten: EnclosingFunction) -> None:
        self.task_region, self.scope, self.rewritten = task_region, scope, rewritten
        self.live = True
        self.runs = self.declined = 0
        self.seconds = 0.0
        self.expected_calls = 0  # in its latest run, if the items can tell
        self.where = ""  # the last place in which its calls have overlapped
        self.colors: dict[int, int] = {}  # of the calls that ran ahead, by task node
        self.reason, self.notes = NO_REASON, list[str]()
        self.cause: TaskNode | None = None
        self._is_retired = self._has_met_marks = False
        self._tries_in_vain, self._paused_until = 0, 0.0
        self._evaluators: dict[tuple[int, bool, tuple[str, ...]], Callable[..., Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_null_site(self)

    @property
    def is_promising(self) -> bool:
        return self._has_met_marks

    def calls_marked_in(self, statement: ast.stmt) -> bool:
        nodes = set(ast.walk(statement))
        calls = (
            task_node.source_call for task_node in self.task_region.calls if task_node.node in nodes
        )
        return any(is_marked(self.scope.resolve(call.func)) for call in calls)

    def run(self) -> OverlapRun | NullRun:
        if self._is_retired:
            self.rewritten.note_idle_entry()
            return NullRun()
        return OverlapRun(self)

    def retire(self) -> None:
        # A loop that is under way would go on in its plain body, and make its calls again.
        if not self.runs:
            self._is_retired = True
            self.rewritten.retire(self)

    def close(self) -> None:
        self.live, self._is_retired, self._evaluators = False, True, {}

    def open(
        self, variables: dict[str, object], *, items: object = _NO_ITEMS, first: int = 0
    ) -> Window | None:
        """Plans the region for these variables. Returns None if no call can run ahead."""
        own = dict(variables)
        if sys.version_info < (3, 13):
            variables.clear()  # the frame keeps this dict, and with it every value
        window = None
        if not marked_names:
            self._explain_without_marks()
        elif time.monotonic() >= self._paused_until:
            try:
                window = self._open(own, items, first)
            except RecursionError:  # the user's own calls may still fit on the stack
                pass
            except Exception as error:
                reraise_if_from_handler()
                self.rewritten.warn("overlap the calls in", error)
                self._paused_until = float("inf")
            if window is None:
                self._note_try_in_vain()
        if window is None:
            self.declined += 1
            if self.declined == _OPENINGS_BEFORE_RETIRING and not self._has_met_marks:
                self.retire()
        else:
            self.runs += 1
        return window

    def _note_try_in_vain(self) -> None:
        self._tries_in_vain += 1
        if self._tries_in_vain >= _TRIES_IN_VAIN and self.rewritten.options.parallel != "always":
            self._paused_until = max(self._paused_until, time.monotonic() + _PAUSE_SECONDS)

    def _explain_without_marks(self) -> None:
        if self.declined or not self.task_region.is_awaited:
            return
        from autopar.analysis.concurrency.task_regions import hint_for

        for task_node in self.task_region.calls:
            if task_node.is_awaited and not self.scope.qualified_name(task_node.call.func).endswith(
                ".sleep"
            ):
                self.cause, self.reason = task_node, hint_for(task_node)
                return

    def _open(self, variables: dict[str, object], items: object, first: int) -> Window | None:
        from autopar.analysis.concurrency.task_graph import plan_task_region
        from autopar.overlap import sources

        task_region, sample = self.task_region, {}
        items = sources.bare(items)
        if isinstance(task_region.target, ast.Name) and isinstance(items, list | tuple):
            sample = (
                {task_region.target.id: items[0]} if type(items) in (list, tuple) and items else {}
            )
        plan = plan_task_region(task_region, self.scope, variables, first, sample)
        self._has_met_marks |= plan.has_marks
        reason = plan.reason
        if plan.steps:
            reason = self._why_not_here()
        if plan.steps and not reason and items is not _NO_ITEMS:
            is_watched = task_region.is_handled and not self._makes_its_items(variables)
            reason = sources.why_not_read_ahead(items, plan, is_watched=is_watched)
        if reason or not plan.steps:
            if reason and (task_region.repeats or not self.reason):
                self.reason, self.cause = reason, plan.cause
            return None
        self.reason, self.notes = (
            Code.SMALL_WORK("it had too few calls for any to overlap"),
            plan.notes,
        )
        self.colors |= {step.task_node.number: step.color for step in plan.steps if step.is_call}
        self.expected_calls = operator.length_hint(items)
        return self._window(plan, variables)

    def _makes_its_items(self, variables: dict[str, object]) -> bool:
        """Whether no variable leads to the iterator, or to one that it draws from."""
        from autopar.analysis.concurrency import reachability

        items = self.task_region.items
        if not isinstance(items, ast.Call | ast.GeneratorExp):
            return False
        known = self.scope.function.__globals__ | variables
        reach = reachability.Reach(known.get(name) for name in read_names([items]))
        return not any(map(reachability.is_iterator, reach.objects.values()))

    def _why_not_here(self) -> Reason:
        from autopar.compiler.offloading import is_in_task
        from autopar.overlap.executors import is_in_pool

        options = self.rewritten.options
        if options.concurrency == 1:
            return Code.OPTION("concurrency=1 is set")
        if self.task_region.is_awaited:
            return (
                NO_REASON
                if is_in_task()
                else Code.NO_WORKERS("its calls overlap only in an asyncio task")
            )
        if options.parallel == "never" or (
            options.threads == 1 and not options.traits.is_distributed
        ):
            return Code.OPTION("its calls are kept to one thread by the options")
        return (
            Code.OTHER_LOOP("it runs inside a call that was itself handed out")
            if is_in_pool()
            else NO_REASON
        )

    def _window(self, plan: TaskPlan, variables: dict[str, object]) -> Window:
        if self.task_region.is_awaited:
            from autopar.overlap.asyncio_window import TaskWindow

            return TaskWindow(self, plan, variables)
        from autopar.overlap.pool_window import PooledWindow

        return PooledWindow(self, plan, variables)

    def note_overlap(self, where: str) -> None:
        if where == "cluster" or not self.task_region.is_awaited or not self.where:
            self.where = (
                where if where == "cluster" or not self.task_region.is_awaited else "asyncio"
            )

    def note_end(self, seconds: float, has_paid: bool) -> None:
        self.seconds += seconds
        if has_paid:
            self._tries_in_vain = 0
        else:
            self._note_try_in_vain()

    def inputs_of(self, step: TaskStep) -> tuple[str, ...]:
        if step.names is None:
            scope = self.scope
            outer = scope.free if scope.source.is_module_level else frozenset()
            own = (
                (scope.variables - outer)
                | target_names(self.task_region.target)
                | step.inputs.keys()
            )
            step.names = tuple(sorted(step.task_node.reads & own))
        return step.names

    def evaluator_of(self, step: TaskStep) -> Callable[..., Any]:
        key = step.task_node.number, step.is_call, self.inputs_of(step)
        if key not in self._evaluators:
            from autopar.overlap.steps import evaluator

            namespace = self.scope.function.__globals__
            self._evaluators[key] = evaluator(self.scope.source, namespace, step, key[2])
        return self._evaluators[key]

    def follow(self, step: TaskStep, callee: Callable[..., Any]) -> Any:
        """The callee as the function itself would call it, with its loops compiled."""
        site = self.rewritten.site_at(step.task_node.source_call)
        return site.follow(callee) if site and site.live else callee

    def reaches_kernels(self, step: TaskStep) -> bool:
        site = self.rewritten.site_at(step.task_node.source_call)
        return site is not None and site.reaches_kernels
