"""Region formation: where regions may start in a function, and their live-in and live-out names.

How far a region extends depends on the types of live values, so it is decided at run time. Here
each list of statements is only cut into runs that might compile, and a start is put wherever
native work could begin.

A region that has run reports back in a dict. `STOP` holds the number of its last statement. If
control left that statement by `return`, `break` or `continue`, `EXIT` says which, and `VALUE` holds
what was returned. String keys hold the variables to rebind, or `UNBOUND` for those to delete.
Signals are deferred for as long as what `DEFERRAL` holds is alive.

A loop also has a start at its head, whose region is a slice of its iterations.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, replace
from itertools import dropwhile, groupby
from types import FunctionType
from typing import Final, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.lock import cached_property
from autopar.analysis.source.candidates import Candidates
from autopar.analysis.source.functions import FunctionSource
from autopar.analysis.source.liveness import Live, NameFlows
from autopar.analysis.source.scopes import (
    NO_NAMES,
    Comprehension,
    Loop,
    Names,
    NestedScope,
    Scope,
    assigned_names,
    children_of,
    read_names,
    target_names,
    walk_scope,
)
from autopar.analysis.source.visibility import Visibility

STOP: Final = 0
EXIT: Final = 1
VALUE: Final = 2
DEFERRAL: Final = 3

RETURN: Final = 1
BREAK: Final = 2
CONTINUE: Final = 3

LONGEST_WINDOW: Final = 64

LoopId: TypeAlias = tuple[int | None, ...]

SLICE_INPUTS: Final = ("<items>", "<first>", "<count>", "<slice>")
"""The last inputs of a start at a loop's head, which its site supplies."""


class Unbound(enum.Enum):
    UNBOUND = enum.auto()


UNBOUND: Final = Unbound.UNBOUND
"""Passed for an input that has no value."""

_RUN_STATEMENTS = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass, ast.FunctionDef),
    *(ast.If, ast.For, ast.While, ast.Return, ast.Break, ast.Continue, ast.Raise, ast.Assert),
    *(ast.AsyncFor, ast.Global, ast.Nonlocal),
)


@dataclass(frozen=True, eq=False)
class RegionStart:
    """A place where a region may begin, with the statements that it may take in."""

    source: FunctionSource
    statements: tuple[ast.stmt, ...]  # the source's own nodes: never mutate them
    first: int  # statements[k] has the number first + k, unique in the function
    inputs: tuple[str, ...]  # may be read before they are assigned, and may have a value here
    maybe_unbound: Names  # the inputs for which UNBOUND may be passed
    variables: Names  # every local, cell and free variable; any other name is global
    handled: bool  # a handler, `finally` or `__exit__` would see the state after an exception
    is_expression: bool  # the one statement is a made-up `return` of a part of a real one
    in_loop: bool
    _visibility: Visibility = field(repr=False)
    is_head: bool = False

    @property
    def captured(self) -> Names:
        """The variables shared with other functions, through cells."""
        return self._visibility.captured

    @property
    def may_suspend(self) -> bool:
        """Whether its site may answer with an awaitable."""
        is_async = isinstance(self.source.node, ast.AsyncFunctionDef)
        return is_async and not (self.is_expression or self.source.is_module_level)

    @cached_property
    def visible_at_head(self) -> Names:
        """Between two iterations of the loop that is its first statement."""
        loop = self.statements[0]
        assert isinstance(loop, Loop)
        return self._around(without_declarations(loop.body)[-1]).after

    @cached_property
    def visible_after(self) -> tuple[Names, ...]:
        """For each statement, the variables that can be observed after it completes normally."""
        return tuple(self._around(statement).after for statement in self.statements)

    @property
    def visible_on_return(self) -> Names:
        return self._around(self.statements[0]).on_return

    @property
    def visible_on_break(self) -> Names:
        return self._around(self.statements[0]).on_break

    @property
    def visible_on_continue(self) -> Names:
        return self._around(self.statements[0]).on_continue

    @property
    def visible_on_exception(self) -> Names:
        return self._around(self.statements[0]).on_exception

    def _around(self, statement: ast.stmt) -> Live:
        if self.is_expression:
            everything = self.variables
            return Live(everything, everything, everything, everything, everything)
        return self._visibility.around(statement)


@dataclass(frozen=True)
class HelperCall:
    """A call that may reach one of the user's functions."""

    handled: bool
    awaited: bool
    may_call_back: bool = False  # the user's function may be among the arguments instead


@dataclass(frozen=True)
class RegionPlan:
    """Everything that the rewriter adds to a function, by the node where it goes."""

    scope: Scope
    flows: NameFlows
    numbers: dict[ast.stmt, int] = field(default_factory=dict)  # the statements that are in runs
    starts: dict[ast.stmt | ast.expr, RegionStart] = field(default_factory=dict)
    heads: dict[ast.stmt, RegionStart] = field(default_factory=dict)
    calls: dict[ast.Call, HelperCall] = field(default_factory=dict)

    def detach(self, blank: FunctionType) -> None:
        """Lets go of the function and its globals, and refers to `blank` instead."""
        self.scope.function = blank
        for visibility in {start._visibility for start in self.starts.values()}:
            visibility.detach(blank)


def plan_regions(
    source: FunctionSource,
    function: FunctionType,
    home: FunctionType,
    *,
    handled: bool = False,
    may_have_arrays: bool = True,
) -> RegionPlan:
    """Plans `function`, which is `home` or a helper of it, called under a handler or not."""
    planner = _RegionPlanner(Scope(source, function), home, may_have_arrays)
    place = _RegionPosition(planner.plan.scope.parameters, handled)
    planner.block(executable_body(source), place)
    return planner.plan


def loop_id(loop: ast.stmt) -> LoopId:
    """Names a loop in every process. Two loops that share a name only run in slices together."""
    return loop.lineno, loop.col_offset, loop.end_lineno, loop.end_col_offset


def executable_body(source: FunctionSource) -> list[ast.stmt]:
    body = source.node.body
    return body if ast.get_docstring(source.node, clean=False) is None else body[1:]


def suspends(node: ast.AST) -> bool:
    return isinstance(node, ast.Await | ast.AsyncFor) or bool(getattr(node, "is_async", False))


def without_declarations(statements: Iterable[ast.stmt]) -> list[ast.stmt]:
    return [s for s in statements if not isinstance(s, ast.Global | ast.Nonlocal)]


@dataclass(frozen=True)
class _RegionPosition:
    assigned: Names  # on every path to here
    handled: bool
    in_loop: bool = False

    def after(self, names: Names) -> _RegionPosition:
        return replace(self, assigned=self.assigned | names)


class _RegionPlanner:
    def __init__(self, scope: Scope, home: FunctionType, may_have_arrays: bool) -> None:
        self.plan = RegionPlan(scope, NameFlows(read_names))
        self._scope = scope
        self._candidates = Candidates(scope, home, may_have_arrays=may_have_arrays)
        self._visibility = Visibility(scope, home)
        self._next_number = 0
        self._deletable = set(scope.free)
        # Grows in the order of the text, and by a whole loop at its head.
        self._maybe_bound = set(scope.parameters | scope.free)
        for node in ast.walk(scope.source.node):
            match node:
                case ast.Name(name, ast.Del()) | ast.ExceptHandler(name=str(name)):
                    self._deletable.add(name)
                case ast.Nonlocal(names):
                    self._maybe_bound.update(names)

    def block(self, statements: Sequence[ast.stmt], place: _RegionPosition) -> None:
        for is_run, group in groupby(without_declarations(statements), self._might_compile):
            run = tuple(group)
            if is_run:
                self.plan.numbers.update((statement, self._number()) for statement in run)
            for index, statement in enumerate(run):
                if is_run and (
                    self._candidates.may_begin_a_region(statement) or self._leads_in(run, index)
                ):
                    self._start_at(run[index : index + LONGEST_WINDOW], place)
                self._look_inside(statement, place)
                self._maybe_bound |= assigned_names([statement])
                place = place.after(self.plan.flows.of(statement).assigns)

    def _leads_in(self, run: tuple[ast.stmt, ...], index: int) -> bool:
        """Whether a statement is the first of some that set up for a loop further on."""
        sets_up = self._candidates.sets_up
        if not sets_up(run[index]) or (index > 0 and sets_up(run[index - 1])):
            return False
        following = list(dropwhile(sets_up, run[index : index + LONGEST_WINDOW]))
        return any(isinstance(s, Loop | ast.FunctionDef) for s in following)

    def _number(self) -> int:
        self._next_number += 1
        return self._next_number - 1

    def _might_compile(self, statement: ast.stmt) -> bool:
        # A loop always gets a start, so that the reason for leaving it in CPython is on record.
        if isinstance(statement, Loop):
            return True
        if any(map(_ends_a_run, walk_scope([statement]))):
            return False
        return not self._scope.free or self._scope.free.isdisjoint(assigned_names([statement]))

    def _start_at(self, window: tuple[ast.stmt, ...], place: _RegionPosition) -> None:
        inputs = self.plan.flows.of_block(window).reads & self._scope.variables & self._maybe_bound
        self.plan.starts[window[0]] = self._start(
            window, self.plan.numbers[window[0]], inputs, place, is_expression=False
        )

    def _start(
        self,
        window: tuple[ast.stmt, ...],
        first: int,
        inputs: Names,
        place: _RegionPosition,
        *,
        is_expression: bool,
    ) -> RegionStart:
        return RegionStart(
            source=self._scope.source,
            statements=window,
            first=first,
            inputs=tuple(sorted(inputs)),
            maybe_unbound=self._maybe_unbound(inputs, place),
            variables=self._scope.variables,
            handled=place.handled,
            is_expression=is_expression,
            in_loop=place.in_loop,
            _visibility=self._visibility,
        )

    def _maybe_unbound(self, names: Names, place: _RegionPosition) -> Names:
        return names - (place.assigned - self._deletable)

    def _look_inside(self, statement: ast.stmt, place: _RegionPosition) -> None:
        match statement:
            case ast.If(test, body, orelse):
                self._header(test, place)
                self.block(body, place)
                self.block(orelse, place)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(statement, place)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    self._header(item.context_expr, place)
                    self._maybe_bound |= assigned_names([item])
                    place = replace(place.after(target_names(item.optional_vars)), handled=True)
                self.block(body, place)
            case ast.Try() | ast.TryStar():
                self._try(statement, place)
            case ast.Match(subject, cases):
                self._header(subject, place)
                for case in cases:
                    self._maybe_bound |= assigned_names([case])
                    self.block(case.body, place.after(assigned_names([case.pattern])))
            case ast.Assign(_, value) | ast.AugAssign(_, _, value) | ast.Expr(value):
                self._value(statement, value, place)
            case ast.Return(ast.expr() as value) | ast.AnnAssign(_, _, ast.expr() as value):
                self._value(statement, value, place)
            case ast.Assert(test):
                self._expression(test, place)

    def _header(self, node: ast.expr, place: _RegionPosition) -> None:
        self._expression(node, place)
        self._maybe_bound |= assigned_names([node])

    def _loop(self, loop: Loop, place: _RegionPosition) -> None:
        self._maybe_bound |= assigned_names([loop])
        inside = replace(place, in_loop=True)
        if isinstance(loop, ast.While):
            self._expression(loop.test, inside)
        else:
            self._expression(loop.iter, place)
            inside = inside.after(target_names(loop.target))
        if loop in self.plan.starts and can_be_entered_at_its_head(loop):
            self._head_at(loop, inside)
        self.block(loop.body, inside)
        self.block(loop.orelse, place)

    def _head_at(self, loop: Loop, inside: _RegionPosition) -> None:
        reads = self.plan.flows.of_iteration(loop).reads
        inputs = reads & self._scope.variables & self._maybe_bound
        start = self._start((loop,), self.plan.numbers[loop], inputs, inside, is_expression=False)
        self.plan.heads[loop] = replace(start, inputs=start.inputs + SLICE_INPUTS, is_head=True)

    def _try(self, statement: ast.Try | ast.TryStar, place: _RegionPosition) -> None:
        self.block(statement.body, replace(place, handled=True))
        watched = bool(statement.finalbody) or isinstance(statement, ast.TryStar)
        before_finally = replace(place, handled=place.handled or watched)
        for handler in statement.handlers:
            self._maybe_bound |= {handler.name} if handler.name else NO_NAMES
            self.block(handler.body, before_finally)
        succeeded = self.plan.flows.of_block(statement.body).assigns
        self.block(statement.orelse, before_finally.after(succeeded))
        self.block(statement.finalbody, place)

    def _value(self, statement: ast.stmt, value: ast.expr, place: _RegionPosition) -> None:
        # With only names as targets, the statement compiles whenever its value does.
        covered = statement in self.plan.starts and all(
            isinstance(target, ast.Name) for target in _targets(statement)
        )
        self._expression(value, place, covered=covered)

    def _expression(self, root: ast.expr, place: _RegionPosition, *, covered: bool = False) -> None:
        taken = {root, *self._candidates.arithmetic_tree(root)} if covered else set()
        for node in _evaluated_in_place(root):
            if node not in taken and self._try_expression_start(node, place):
                taken.update(self._candidates.arithmetic_tree(node))
        self._find_calls(root, place)

    def _try_expression_start(self, node: ast.expr, place: _RegionPosition) -> bool:
        if not self._candidates.is_region_expression(node):
            return False
        if any(
            _ends_a_run(n) or suspends(n) or isinstance(n, ast.NamedExpr) for n in ast.walk(node)
        ):
            return False
        inputs = read_names([node]) & self._scope.variables
        # Within an expression, only a variable that lives in a cell can be tested for a value.
        if not self._maybe_unbound(inputs, place) <= self._scope.free:
            return False
        window = (ast.copy_location(ast.Return(node), node),)
        self.plan.starts[node] = self._start(
            window, self._number(), inputs, place, is_expression=True
        )
        return True

    def _find_calls(self, root: ast.expr, place: _RegionPosition) -> None:
        pending: list[tuple[ast.AST, ast.AST | None, bool]] = [(root, None, place.handled)]
        while pending:
            node, parent, handled = pending.pop()
            if isinstance(node, NestedScope):
                continue
            if isinstance(node, ast.Call):
                calls_back = self._candidates.may_call_back(node)
                if calls_back or self._candidates.may_call_user_code(node):
                    is_awaited = isinstance(parent, ast.Await)
                    self.plan.calls[node] = HelperCall(handled, is_awaited, calls_back)
            if isinstance(node, ast.GeneratorExp):
                # Whoever takes the generator may run it under a handler.
                consumed = isinstance(parent, ast.Call) and self._scope.consumed_generator(parent)
                handled = handled or consumed is not node
            pending += ((child, node, handled) for child in children_of(node))


def can_be_entered_at_its_head(loop: Loop) -> bool:
    """A `for` loop binds its first item twice, and a `while` loop's test moves into its body."""
    if not without_declarations(loop.body):
        return False
    if isinstance(loop, ast.While):
        return not loop.orelse
    is_plain = not any(isinstance(n, ast.Attribute | ast.Subscript) for n in ast.walk(loop.target))
    return isinstance(loop, ast.For) and is_plain


def _ends_a_run(node: ast.AST) -> bool:
    if isinstance(node, ast.stmt):
        return not isinstance(node, _RUN_STATEMENTS)
    return isinstance(node, ast.Yield | ast.YieldFrom)


def _targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.Assign):
        return statement.targets
    return [statement.target] if isinstance(statement, ast.AugAssign | ast.AnnAssign) else []


def _evaluated_in_place(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions under `node` that belong to the function's own scope, outermost first."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.expr):
            yield node
        if isinstance(node, Comprehension):
            pending.append(node.generators[0].iter)
        elif not isinstance(node, NestedScope):
            pending += reversed(list(children_of(node)))
