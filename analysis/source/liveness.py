"""Definite assignment and liveness of a function's variables, on its syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.source.scopes import NO_NAMES, Loop, Names, assigned_names, target_names


@dataclass(frozen=True)
class NameFlow:
    """What running some statements does to names, and how control can leave them."""

    reads: Names = NO_NAMES  # may be read before these statements assign them
    assigns: Names = NO_NAMES  # are sure to be assigned if control reaches the end
    completes: bool = True
    exits: frozenset[type[ast.stmt]] = frozenset()  # Return, or Break or Continue of an outer loop

    def then(self, later: NameFlow) -> NameFlow:
        if not self.completes:
            return self
        return NameFlow(
            self.reads | (later.reads - self.assigns),
            self.assigns | later.assigns,
            later.completes,
            self.exits | later.exits,
        )

    def otherwise(self, other: NameFlow) -> NameFlow:
        if self.completes and other.completes:
            assigns = self.assigns & other.assigns
        else:
            assigns = self.assigns if self.completes else other.assigns
        completes = self.completes or other.completes
        return NameFlow(self.reads | other.reads, assigns, completes, self.exits | other.exits)

    def perhaps(self) -> NameFlow:
        """The flow of these statements when they may be skipped or cut short."""
        return NameFlow(self.reads, exits=self.exits)


class NameFlows:
    """The flow of each statement, given what counts as reading a name."""

    def __init__(self, reads: Callable[[Iterable[ast.AST]], Names]) -> None:
        self._reads = reads
        self._known: dict[ast.stmt, NameFlow] = {}

    def of_block(self, statements: Iterable[ast.stmt]) -> NameFlow:
        flow = NameFlow()
        for statement in statements:
            flow = flow.then(self.of(statement))
        return flow

    def of(self, statement: ast.stmt) -> NameFlow:
        if statement not in self._known:
            self._known[statement] = self._compute(statement)
        return self._known[statement]

    def of_iteration(self, loop: Loop) -> NameFlow:
        """From the head of the loop to the end of its body."""
        head = self._evaluate(loop.test) if isinstance(loop, ast.While) else self._bind(loop.target)
        return head.then(self.of_block(loop.body))

    def of_handler(self, handler: ast.ExceptHandler) -> NameFlow:
        caught = NameFlow(assigns=frozenset([handler.name] if handler.name else []))
        return self._evaluate(handler.type).then(caught).then(self.of_block(handler.body))

    def _evaluate(self, *nodes: ast.AST | None) -> NameFlow:
        return NameFlow(self._reads([node for node in nodes if node]))

    def _bind(self, target: ast.expr | None) -> NameFlow:
        return replace(self._evaluate(target), assigns=target_names(target))

    def _compute(self, statement: ast.stmt) -> NameFlow:
        match statement:
            case ast.If(test, body, orelse):
                branches = self.of_block(body).otherwise(self.of_block(orelse))
                return self._evaluate(test).then(branches)
            case ast.For() | ast.AsyncFor() | ast.While():
                entry = self._evaluate(getattr(statement, "iter", None))
                iteration = self.of_iteration(statement)
                iterations = NameFlow(iteration.reads, exits=iteration.exits & {ast.Return})
                return entry.then(iterations).then(self.of_block(statement.orelse).perhaps())
            case ast.With(items, body) | ast.AsyncWith(items, body):
                first, *rest = (
                    self._evaluate(item.context_expr).then(self._bind(item.optional_vars))
                    for item in items
                )
                inside = self.of_block(body)
                for item_flow in reversed(rest):
                    inside = item_flow.then(inside)
                # The first context manager may swallow an exception from anything after it.
                return NameFlow(first.reads | (inside.reads - first.assigns), exits=inside.exits)
            case ast.Try() | ast.TryStar():
                return self._of_try(statement)
            case ast.Match(subject, cases):
                flow = NameFlow()
                for case in cases:
                    bound = NameFlow(self._reads([case.pattern]), assigned_names([case.pattern]))
                    chosen = bound.then(self._evaluate(case.guard)).then(self.of_block(case.body))
                    flow = flow.otherwise(chosen)
                return self._evaluate(subject).then(flow)
            case ast.Return() | ast.Break() | ast.Continue():
                exits = frozenset({type(statement)})
                return NameFlow(self._reads([statement]), completes=False, exits=exits)
            case ast.Raise():
                return NameFlow(self._reads([statement]), completes=False)
        return NameFlow(self._reads([statement]), _surely_assigned(statement))

    def _of_try(self, statement: ast.Try | ast.TryStar) -> NameFlow:
        flow = self.of_block([*statement.body, *statement.orelse])
        for handler in statement.handlers:
            flow = flow.otherwise(self.of_handler(handler))
        final = self.of_block(statement.finalbody)
        return NameFlow(
            flow.reads | final.reads,
            flow.assigns | final.assigns,
            flow.completes and final.completes,
            flow.exits | final.exits,
        )


def _surely_assigned(statement: ast.stmt) -> Names:
    """Leaves out `:=`, which may sit in a part of the statement that is not evaluated."""
    match statement:
        case ast.Assign(targets):
            return NO_NAMES.union(*map(target_names, targets))
        case ast.AugAssign(target) | ast.AnnAssign(target, value=ast.expr()):
            return target_names(target)
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return frozenset({name})
        case ast.Import() | ast.ImportFrom():
            return assigned_names([statement])
    return NO_NAMES


@dataclass(frozen=True)
class Live:
    """The names that may be read later, for each way in which control can leave a statement."""

    after: Names = NO_NAMES
    on_return: Names = NO_NAMES
    on_break: Names = NO_NAMES
    on_continue: Names = NO_NAMES
    on_exception: Names = NO_NAMES

    def before(self, flow: NameFlow) -> Names:
        names = flow.reads | self.on_exception
        if flow.completes:
            names |= self.after - flow.assigns
        if ast.Return in flow.exits:
            names |= self.on_return
        if ast.Break in flow.exits:
            names |= self.on_break
        if ast.Continue in flow.exits:
            names |= self.on_continue
        return names


def liveness(body: Sequence[ast.stmt], flows: NameFlows) -> dict[ast.stmt, Live]:
    """What is live around each statement of a function, nested statements included."""
    result: dict[ast.stmt, Live] = {}

    def block(statements: Sequence[ast.stmt], live: Live) -> Names:
        after = live.after | live.on_exception
        for statement in reversed(statements):
            around = result[statement] = replace(live, after=after)
            inside(statement, around)
            after = around.before(flows.of(statement))
        return after

    def inside(statement: ast.stmt, live: Live) -> None:
        match statement:
            case ast.If(_, body, orelse):
                block(body, live)
                block(orelse, live)
            case ast.Match(_, cases):
                for case in cases:
                    block(case.body, live)
            case ast.For() | ast.AsyncFor() | ast.While():
                head = flows.of_iteration(statement).reads | live.after | live.on_return
                head |= block(statement.orelse, live)
                in_body = replace(live, after=head, on_break=live.after, on_continue=head)
                block(statement.body, in_body)
            case ast.With(_, body) | ast.AsyncWith(_, body):
                # `__exit__` may swallow an exception, or raise one on any way out.
                block(body, _through(live, NameFlow(), on_exception=live.after))
            case ast.Try() | ast.TryStar():
                inside_try(statement, live)

    def inside_try(statement: ast.Try | ast.TryStar, live: Live) -> None:
        if statement.finalbody:
            resumed = live.after | live.on_return | live.on_break | live.on_continue
            block(statement.finalbody, replace(live, after=resumed))
            live = _through(live, flows.of_block(statement.finalbody))
        caught = live.on_exception.union(
            *(live.before(flows.of_handler(handler)) for handler in statement.handlers)
        )
        in_handler = live
        if isinstance(statement, ast.TryStar):
            # Several handlers may run in turn, whether or not the earlier ones raise.
            in_handler = replace(live, on_exception=caught)
        for handler in statement.handlers:
            block(handler.body, in_handler)
        after_body = block(statement.orelse, live)
        block(statement.body, replace(live, after=after_body, on_exception=caught))

    block(body, Live())
    return result


def _through(live: Live, cleanup: NameFlow, on_exception: Names = NO_NAMES) -> Live:
    """What is live when every way out first runs `cleanup`."""

    def before(after: Names) -> Names:
        return replace(live, after=after).before(cleanup)

    return Live(
        before(live.after),
        before(live.on_return),
        before(live.on_break),
        before(live.on_continue),
        before(live.on_exception | on_exception),
    )
