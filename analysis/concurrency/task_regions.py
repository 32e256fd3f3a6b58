"""Task regions: the loops, comprehensions and runs of awaits whose calls might overlap.

Each is partitioned into task nodes, in the order of evaluation: each call that may be marked
`@independent`, each test, each value that is given a name, each exit, and whatever is left of each
statement.
"""

from __future__ import annotations

import ast
import copy
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from autopar.analysis.common.lock import cached_property
from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.concurrency.name_uses import Usage
from autopar.analysis.source.scopes import (
    NO_NAMES,
    Comprehension,
    Loop,
    Names,
    NestedScope,
    assigned_names,
    read_names,
    walk_scope,
)

Guard: TypeAlias = tuple[int, bool]
"""The number of a test, and the answer that it must give."""


class Role(enum.Enum):
    """What a task node does in its region."""

    CALL = enum.auto()
    VALUE = enum.auto()
    TEST = enum.auto()
    UPDATE = enum.auto()  # `name += ...`
    CHECK = enum.auto()  # a value that is dropped, and so is there for its effects or errors
    CONTINUE = enum.auto()
    STOP = enum.auto()  # `break` or `return`
    RAISE = enum.auto()
    REST = enum.auto()  # always runs in program order
    HANDLER = enum.auto()  # and only after a failure


@dataclass(eq=False)
class TaskNode:
    """One piece of a task region that can be evaluated by itself."""

    number: int
    role: Role
    node: ast.stmt | ast.expr  # in the source
    form: ast.stmt | ast.expr  # the same, with `result_name`s in place of the task nodes inside it
    guards: tuple[Guard, ...]
    statement: ast.stmt | None
    attempts: tuple[int, ...]  # the `try` statements whose bodies hold it
    target: ast.expr | None = None  # the names that its value goes to

    @property
    def is_awaited(self) -> bool:
        return isinstance(self.node, ast.Await)

    @property
    def call(self) -> ast.Call:
        call = self.form.value if isinstance(self.form, ast.Await) else self.form
        assert isinstance(call, ast.Call)
        return call

    @property
    def source_call(self) -> ast.Call:
        call = self.node.value if isinstance(self.node, ast.Await) else self.node
        assert isinstance(call, ast.Call)
        return call

    @cached_property
    def usage(self) -> Usage:
        if isinstance(self.form, ast.expr) and self.role is Role.VALUE:
            return Usage([ast.Return(self.form)])
        return Usage([self.form])

    @cached_property
    def reads(self) -> Names:
        return read_names([self.form])

    @cached_property
    def defines(self) -> Names:
        named = assigned_names([self.target]) if self.target else NO_NAMES
        return named | assigned_names([self.form]) | {result_name(self.number)}


def hint_for(task_node: TaskNode) -> Reason:
    return Code.UNMARKED_CALL(
        f"`{ast.unparse(task_node.call.func)}` may have effects that must keep their order; "
        "if it has none, marking it @independent would let its calls overlap"
    )


def result_name(number: int) -> str:
    return f"<{number}>"


@dataclass(eq=False)
class TaskRegion:
    """A loop, a comprehension or a run of awaiting statements, with its task nodes."""

    node: ast.stmt | ast.expr  # the loop or comprehension, or the first of the statements
    statements: Sequence[ast.stmt]  # those that hold it
    repeats: bool
    is_handled: bool
    target: ast.expr | None = None  # of the loop
    items: ast.expr | None = None
    task_nodes: list[TaskNode] = field(default_factory=list)

    @cached_property
    def calls(self) -> list[TaskNode]:
        return [task_node for task_node in self.task_nodes if task_node.role is Role.CALL]

    @cached_property
    def is_awaited(self) -> bool:
        return any(task_node.is_awaited for task_node in self.calls)

    def sources_from(self, first: int) -> dict[str, list[ast.expr]]:
        """The expressions that the nodes from number `first` on may assign to each variable."""
        usage = Usage([])
        for task_node in self.task_nodes[first:]:
            for name, values in task_node.usage.sources.items():
                usage.sources[name] += values
            if isinstance(task_node.form, ast.expr):
                usage.sources[result_name(task_node.number)].append(task_node.form)
                if task_node.target:
                    usage.bind(task_node.target, task_node.form)
            for name in task_node.defines:
                usage.sources.setdefault(name, [])
        return dict(usage.sources)


def find_task_regions(
    body: Sequence[ast.stmt],
    may_be_marked: Callable[[ast.Call], bool],
    may_be_helper: Callable[[ast.Call], bool],
    consumes: Callable[[ast.Call], ast.GeneratorExp | None],
    *,
    handled: bool,
) -> list[TaskRegion]:
    """The task regions in a function's body, outer ones first.

    `consumes` gives the generator expression, if any, that a call runs to its end.
    """

    def is_candidate(region: TaskRegion) -> bool:
        if not region.repeats:
            return sum(task_node.is_awaited for task_node in region.calls) > 1
        return region.is_awaited or any(may_be_marked(task_node.call) for task_node in region.calls)

    def cut(region: TaskRegion) -> _Partitioner:
        return _Partitioner(region, may_be_helper)

    def in_suite(statements: Sequence[ast.stmt], is_handled: bool) -> Iterator[TaskRegion]:
        if awaiting := [k for k, s in enumerate(statements) if _awaits_in_place(s)]:
            held = statements[awaiting[0] : awaiting[-1] + 1]
            region = TaskRegion(held[0], held, False, is_handled)
            cut(region).suite(held)
            yield region
        yield from inside(statements, is_handled)

    def inside(statements: Sequence[ast.stmt], is_handled: bool) -> Iterator[TaskRegion]:
        for statement in statements:
            if isinstance(statement, NestedScope):
                continue
            for node in _comprehensions(statement, consumes):
                region = TaskRegion(node, [statement], True, is_handled)
                cut(region).comprehension(node)
                yield region
            if isinstance(statement, ast.For | ast.While):
                region = TaskRegion(statement, [statement], True, is_handled)
                cut(region).loop(statement)
                yield region
            if isinstance(statement, ast.If):
                yield from inside([*statement.body, *statement.orelse], is_handled)
                continue
            is_watched = is_handled or not isinstance(statement, Loop | ast.Match)
            for suite in _suites_of(statement):
                yield from in_suite(suite, is_watched)

    return list(filter(is_candidate, in_suite(body, handled)))


def _suites_of(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    clauses = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    for holder in (statement, *clauses):
        yield from filter(None, (getattr(holder, n, None) for n in ("body", "orelse", "finalbody")))


def _awaits_in_place(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        parts = (ast.Expr(statement.test), *statement.body, *statement.orelse)
        return any(map(_awaits_in_place, parts))
    is_simple = not hasattr(statement, "body") and not isinstance(statement, ast.Match)
    return is_simple and any(isinstance(node, ast.Await) for node in walk_scope([statement]))


def _comprehensions(
    statement: ast.stmt, consumes: Callable[[ast.Call], ast.GeneratorExp | None]
) -> Iterator[Comprehension]:
    """The outermost comprehensions that a statement itself runs to their end."""
    pending: list[ast.AST] = [c for c in ast.iter_child_nodes(statement) if isinstance(c, ast.expr)]
    whole: set[ast.AST | None] = set()
    while pending and not isinstance(statement, ast.While):
        node = pending.pop()
        if isinstance(node, ast.Call):
            whole.add(consumes(node))
        if isinstance(node, Comprehension):
            is_run = node in whole or not isinstance(node, ast.GeneratorExp)
            if is_run and _can_be_flattened(node):
                yield node
        elif not isinstance(node, ast.Lambda):
            pending += ast.iter_child_nodes(node)


def _can_be_flattened(node: Comprehension) -> bool:
    clauses = node.generators
    heads = [*clauses[:-1], clauses[-1].iter, clauses[-1].target]
    if any(clause.is_async for clause in clauses):
        return False
    if any(isinstance(n, ast.NamedExpr | ast.Lambda) for n in ast.walk(node)):
        return False
    if isinstance(node, ast.GeneratorExp) and Usage([node]).suspends:
        return False
    return all(_is_names(c.target) for c in clauses) and (
        len(clauses) == 1 or not Usage(heads).suspends
    )


def flattened(node: Comprehension) -> tuple[ast.expr, ast.expr]:
    """One target and one iterable that stand for all of a comprehension's `for` clauses."""
    *outer, last = node.generators
    if not outer:
        return last.target, last.iter
    targets = (n for clause in node.generators for n in ast.walk(clause.target))
    names = sorted({n.id for n in targets if isinstance(n, ast.Name)})
    values = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
    items = ast.GeneratorExp(values, [*outer, ast.comprehension(last.target, last.iter, [], 0)])
    target = ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store())
    return target, ast.copy_location(items, node)


def _is_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(map(_is_names, target.elts))
    return isinstance(target, ast.Name)


class _Partitioner:
    """Appends to a task region the nodes of its code, in the order of evaluation."""

    def __init__(self, region: TaskRegion, may_be_helper: Callable[[ast.Call], bool]) -> None:
        self._region, self._may_be_helper = region, may_be_helper
        self._guards: tuple[Guard, ...] = ()
        self._attempts: tuple[int, ...] = ()
        self._statement: ast.stmt | None = None

    def loop(self, loop: ast.For | ast.While) -> None:
        if isinstance(loop, ast.While):
            test = self._test(loop.test)
            self._guards = ((test, False),)
            self._add(Role.STOP, loop.test, ast.Pass())
            self._guards = ()
        elif _is_names(loop.target):
            self._region.target, self._region.items = loop.target, loop.iter
        else:
            return
        self.suite(loop.body)

    def comprehension(self, node: Comprehension) -> None:
        self._region.target, self._region.items = flattened(node)
        for condition in node.generators[-1].ifs:
            self._guards += ((self._test(condition), True),)
        for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
            self._add(Role.REST, part, ast.Return(self._form(part)))

    def suite(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement = statement
            self._cut(statement)

    def _cut(self, statement: ast.stmt) -> None:
        match statement:
            case ast.If(test, body, orelse):
                number, outer = self._test(test), self._guards
                for answer, branch in ((True, body), (False, orelse)):
                    self._guards = (*outer, (number, answer))
                    self.suite(branch)
                self._guards = outer
            case ast.Try(body, handlers, orelse, final) if self._region.repeats:
                outer_attempts = self._attempts
                self._attempts += (id(statement),)
                self.suite(body)
                self._attempts = outer_attempts
                for handler in handlers:
                    self._add(Role.HANDLER, statement, ast.Try([], [handler], [], []))
                self.suite([*orelse, *final])
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value) if (
                _is_names(target)
            ):
                self._task_node_for(Role.VALUE, value).target = target
            case ast.AugAssign(ast.Name() as target, operator, value):
                form = ast.AugAssign(target, operator, self._form(value))
                self._add(Role.UPDATE, statement, ast.copy_location(form, statement))
            case ast.Expr(value):
                self._task_node_for(Role.CHECK, value)
            case ast.Assert(test):
                number, outer = self._test(test), self._guards
                self._guards += ((number, False),)
                self._add(Role.RAISE, statement, ast.Pass())
                self._guards = outer
            case ast.Continue():
                self._add(Role.CONTINUE, statement, ast.Pass())
            case ast.Break() | ast.Return() | ast.Raise():
                if not isinstance(statement, ast.Break):
                    self._add(Role.REST, statement, self._rest_of_exit(statement))
                role = Role.RAISE if isinstance(statement, ast.Raise) else Role.STOP
                self._add(role, statement, ast.Pass())
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign(value=ast.expr()):
                rest = copy.copy(statement)
                assert statement.value
                rest.value = self._form(statement.value)
                self._add(Role.REST, statement, rest)
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                self._add(Role.REST, statement, statement)

    def _rest_of_exit(self, statement: ast.Return | ast.Raise) -> ast.stmt:
        if isinstance(statement, ast.Return) and statement.value:
            return ast.Expr(self._form(statement.value))
        return ast.Pass()  # what it takes to raise comes after everything that could overlap

    def _test(self, node: ast.expr) -> int:
        return self._add(Role.TEST, node, self._form(node)).number

    def _task_node_for(self, role: Role, node: ast.expr) -> TaskNode:
        form = self._form(node)
        is_call = isinstance(form, ast.Name) and form is not node
        return self._region.task_nodes[-1] if is_call else self._add(role, node, form)

    def _form(self, node: ast.expr) -> ast.expr:
        """An expression with its calls split off as task nodes, and named by their results.

        Only calls that are sure to be evaluated, or are under a plain test, are split off.
        """
        if isinstance(node, ast.Name | ast.Constant | ast.Lambda | Comprehension):
            return node
        if isinstance(node, ast.IfExp):
            number, outer = self._test(node.test), self._guards
            branches = []
            for answer, branch in ((True, node.body), (False, node.orelse)):
                self._guards = (*outer, (number, answer))
                branches.append(self._form(branch))
            self._guards = outer
            return ast.copy_location(ast.IfExp(_result(number), *branches), node)
        if isinstance(node, ast.Await) and isinstance(node.value, ast.Call):
            awaited = ast.copy_location(ast.Await(self._with_forms(node.value, awaits=True)), node)
            return _result(self._add(Role.CALL, node, awaited).number)
        form = self._with_forms(node)
        if isinstance(node, ast.Call) and self._may_be_helper(node):
            return _result(self._add(Role.CALL, node, form).number)
        return form

    def _with_forms(self, node: ast.expr, *, awaits: bool = False) -> ast.expr:
        """A copy of an expression with `_form` applied to its operands.

        With `awaits`, the calls among its arguments may be making coroutines for it.
        """
        form = copy.copy(node)
        wraps_awaitables = awaits and isinstance(node, ast.Call) and not self._may_be_helper(node)
        for name, value in ast.iter_fields(node):
            # Beyond its first part, such an expression may not be evaluated.
            sure = 1 if isinstance(node, ast.BoolOp | ast.Compare) else None
            if isinstance(value, list):
                forms = [self._part(part, wraps_awaitables) for part in value[:sure]]
                setattr(form, name, forms + value[len(forms) :])
            else:
                setattr(form, name, self._part(value, wraps_awaitables))
        return form

    def _part(self, part: object, is_wrapped: bool) -> object:
        if isinstance(part, ast.keyword):
            return ast.copy_location(ast.keyword(part.arg, self._form(part.value)), part)
        if isinstance(part, ast.Call) and is_wrapped:
            return self._with_forms(part)
        return self._form(part) if isinstance(part, ast.expr) else part

    def _add(self, role: Role, node: ast.stmt | ast.expr, form: ast.stmt | ast.expr) -> TaskNode:
        task_nodes = self._region.task_nodes
        task_node = TaskNode(
            len(task_nodes), role, node, form, self._guards, self._statement, self._attempts
        )
        task_nodes.append(task_node)
        return task_node


def _result(number: int) -> ast.expr:
    return ast.Name(result_name(number), ast.Load())
