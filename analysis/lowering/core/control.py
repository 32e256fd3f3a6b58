"""Structured control flow, with cells for phi nodes at join points and type widening in loops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import field
from functools import partial, reduce
from typing import NoReturn

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Const, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, negate, select
from autopar.analysis.ir.traversal import open_exits, rewrite
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.builder import Builder, InlinedScope, OuterLoop
from autopar.analysis.lowering.core.layouts import Layout, aged, layout_of, widen
from autopar.analysis.lowering.core.refusals import MixedTypes, Unsupported
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import (
    DEAD,
    NONE,
    UNBOUND,
    ConflictingValue,
    Key,
    OptionalValue,
    Unread,
    Value,
    parts_in,
)

_MAX_WIDENINGS = 12


@dataclass(eq=False)
class JoinPoint:
    """A place that jumps lead to. Of the variables of `scope`, only the `live` ones matter."""

    scope: InlinedScope
    live: Collection[str] | None
    label: ir.Label = field(default_factory=lambda: ir.Label("end"))


@dataclass(eq=False)
class Edge:
    """One way to a join point. `tail` will receive the assignments that end it."""

    join_point: JoinPoint
    env: dict[Key, Value]
    value: Value
    tail: list[Stmt]
    label: ir.Label = field(default_factory=lambda: ir.Label("edge"))


def value_of(b: Builder, env: dict[Key, Value], key: Key) -> Value:
    value = env.get(key) or b.initial.get(key, UNBOUND)
    return b.inputs.argument(value.position, key[1]) if isinstance(value, Unread) else value


class JoinCells:
    """The cells that carry one value."""

    def __init__(self, name: str, layout: Layout) -> None:
        self.name, self.layout = name, layout
        self.cells = [Var(name, kind, "cell") for kind in layout.kinds()]

    def write(self, b: Builder, value: Value) -> None:
        for cell, expr in zip(self.cells, self.layout.flatten(b, value), strict=True):
            b.emit(ir.Assign(cell, expr, b.span))

    def read(self, b: Builder) -> Value:
        return self.layout.rebuild(iter([b.read(cell, self.name) for cell in self.cells]))


def _common_layout(b: Builder, values: Sequence[Value], horizon: int) -> Layout:
    return reduce(lambda x, y: widen(b, x, y), (layout_of(b, v, horizon) for v in values))


def _join(
    b: Builder, edges: Sequence[Edge], before: dict[Key, Value], horizon: int
) -> Callable[[], Value]:
    """Ends each edge by filling cells. The result reads them, once the edges have been emitted."""
    join_point = edges[0].join_point
    env = dict(before)
    rows: dict[Key, JoinCells] = {}

    def row_for(name: str, values: list[Value]) -> JoinCells:
        row = JoinCells(name, _common_layout(b, values, horizon))
        for edge, value in zip(edges, values, strict=True):
            with b.nested(edge.tail):
                row.write(b, value)
        return row

    for key in dict.fromkeys(key for edge in edges for key in edge.env):
        if all(edge.env.get(key) is before.get(key) for edge in edges):
            continue
        is_dead = (
            key[0] is join_point.scope
            and join_point.live is not None
            and key[1] not in join_point.live
        )
        if is_dead or key[0].serial >= horizon:
            env[key] = DEAD
        else:
            rows[key] = row_for(key[1], [value_of(b, edge.env, key) for edge in edges])
    result = row_for("result", [edge.value for edge in edges])

    def arrive() -> Value:
        b.env = env | {key: row.read(b) for key, row in rows.items()}
        value = result.read(b)
        if isinstance(value, ConflictingValue):
            raise MixedTypes(f"the result has no one type: {value.reason}")
        return value

    return arrive


def branch(
    b: Builder,
    condition: Expr,
    then: Callable[[], Value | None],
    otherwise: Callable[[], Value | None],
    live: Collection[str] | None = None,
) -> Value:
    """Lowers one of two alternatives. Any array that they give must be in memory."""
    if isinstance(condition, Const):
        return (then if condition.value else otherwise)() or NONE
    join_point, before, horizon = JoinPoint(b.scope, live), b.env, ir.next_serial()
    arms: list[list[Stmt]] = []
    edges = []
    for lower in (then, otherwise):
        b.env = dict(before)
        with b.nested() as arm:
            arms.append(arm)
            try:
                value = lower() or NONE
                edges.append(Edge(join_point, b.env, value, arm))
            except PathEnded:
                pass
    if len(edges) == 1:
        (edge,) = edges
        leaves = (negate(condition), arms[1]) if edge.tail is arms[0] else (condition, arms[0])
        b.emit(ir.If(leaves[0], tuple(leaves[1]), (), b.span))
        b.body += edge.tail
        b.env = edge.env
        return edge.value
    arrive = _join(b, edges, before, horizon) if edges else None
    b.emit(ir.If(condition, tuple(arms[0]), tuple(arms[1]), b.span))
    if arrive is None:
        raise PathEnded
    return arrive()


def choose(b: Builder, condition: Expr, chosen: Value, otherwise: Value) -> Value:
    """One of two values that are both at hand."""
    if isinstance(condition, Const):
        return chosen if condition.value else otherwise
    layout = _common_layout(b, (chosen, otherwise), ir.next_serial())
    with b.only_if(condition):
        first = layout.flatten(b, chosen)
    with b.only_if(negate(condition)):
        second = layout.flatten(b, otherwise)
    fields = [b.let(select(condition, x, y)) for x, y in zip(first, second, strict=True)]
    value = layout.rebuild(iter(fields))
    if isinstance(value, ConflictingValue):
        raise MixedTypes(f"the result has no one type: {value.reason}")
    return value


def jump(b: Builder, join_point: JoinPoint, value: Value = NONE) -> NoReturn:
    b.edges.append(Edge(join_point, dict(b.env), value, []))
    b.emit(ir.Exit(b.edges[-1].label, b.span))
    raise PathEnded


def block(b: Builder, join_point: JoinPoint, lower: Callable[[], Value | None]) -> Value:
    """Lowers code that may jump to the join point, which comes right after it."""
    before, horizon = b.env, ir.next_serial()
    b.env = dict(before)
    fallen = []
    with b.nested() as body:
        try:
            value = lower() or NONE
            fallen.append(Edge(join_point, b.env, value, body))
        except PathEnded:
            pass
    return close(b, join_point, body, fallen, before, horizon)


def close(
    b: Builder,
    join_point: JoinPoint,
    body: list[Stmt],
    fallen: list[Edge],
    before: dict[Key, Value],
    horizon: int,
) -> Value:
    """Emits a block that began with the variables `before`, and continues at its join point."""
    jumps = {edge.label: edge for edge in b.edges if edge.join_point is join_point}
    if not jumps:
        b.body += body
        if not fallen:
            raise PathEnded
        return fallen[0].value
    arrive = _join(b, [*jumps.values(), *fallen], before, horizon)

    def completed(statement: Stmt) -> list[Stmt]:
        if isinstance(statement, ir.Exit) and statement.label in jumps:
            return [*jumps[statement.label].tail, ir.Exit(join_point.label, statement.span)]
        return [statement]

    b.emit(ir.Block(join_point.label, rewrite(tuple(body), completed), b.span))
    return arrive()


def _beyond_none(
    b: Builder, layouts: dict[Key, Layout], horizon: int, lower: Callable[[], None]
) -> dict[Key, Layout]:
    """Finds what else the variables may hold that are None on entry, as a `best` often is.

    The body was refused, perhaps on a path that is taken only once they are something else. So it
    is lowered for its types alone, and each path ends at the first statement that is refused.
    """
    if not any(part is NONE for key in layouts for part in parts_in(b.env[key])):
        return layouts
    outer, b.skips_refusals = b.skips_refusals, True
    try:
        lower()
    except (PathEnded, Unsupported):
        return layouts
    finally:
        b.skips_refusals = outer
    return {
        key: widen(b, layout, layout_of(b, value_of(b, b.env, key), horizon))
        for key, layout in layouts.items()
    }


def _is_a_private_local(b: Builder, key: Key) -> bool:
    """Whether only its function's own statements can read it."""
    scope, name = key
    return scope is b.scope and name not in scope.always_live and not scope.source.is_module_level


def loop(
    b: Builder,
    count: Expr | None,
    carried: Sequence[Key],
    lower: Callable[[Expr], None],
    *,
    from_numpy: bool = False,
) -> None:
    """Repeats a body `count` times, or until it jumps out, widening types until they settle."""
    before, horizon, span = b.env, ir.next_serial(), b.span
    is_outermost = not (b.loop_depth or from_numpy or b.scope.is_prelude)
    shared_reads, is_late = b.inputs.shared_reads, is_outermost and b.input_objects.writes_back
    container_reads = b.input_objects.reads
    b.has_work |= not (b.is_overhead or b.scope.is_prelude)
    layouts = {key: layout_of(b, value_of(b, before, key), horizon) for key in carried}
    for _ in range(_MAX_WIDENINGS):
        rows = {key: JoinCells(key[1], aged(layout)) for key, layout in layouts.items()}
        index, jumps, events = Var("i", ScalarType.I64), len(b.edges), len(b.heap.events)
        unbound_reads = b.unbound_reads
        with b.nested() as body:
            b.env = before | {key: row.read(b) for key, row in rows.items()}
            at_head = dict(b.env)
            b.numpy_depth += from_numpy
            b.loop_depth += not from_numpy
            fresh, b.fresh = b.fresh, set()
            outer_start, b.pass_start = b.pass_start, ir.next_serial()
            try:
                lower(index)
            except PathEnded:
                break
            except Unsupported:
                b.env, b.fresh = at_head, set()
                wider = _beyond_none(b, layouts, horizon, partial(lower, index))
                if wider == layouts:
                    raise
                layouts = wider
                del b.edges[jumps:]
                continue
            finally:
                b.numpy_depth -= from_numpy
                b.loop_depth -= not from_numpy
                b.fresh, b.pass_start = fresh, outer_start
            last = {key: value_of(b, b.env, key) for key in layouts}
            wider = {k: widen(b, layouts[k], layout_of(b, last[k], horizon)) for k in layouts}
            # Which attributes and nonlocals it assigns is known once its calls have been followed.
            wider |= {
                key: layout_of(b, value_of(b, before, key), horizon)
                for key, value in b.env.items()
                if (key[0].is_shared or key[1] in key[0].nonlocals) and key[0].serial < horizon
                if key not in layouts and value is not before.get(key)
            }
            # A body that only assigns a new variable would be lowered just the same again.
            for key in layouts if b.unbound_reads == unbound_reads else ():
                is_new = at_head[key] is UNBOUND and _is_a_private_local(b, key)
                if is_new and not isinstance(last[key], OptionalValue) and not open_exits(body):
                    layouts[key], rows[key] = wider[key], JoinCells(key[1], wider[key])
            if wider == layouts:
                for key, row in rows.items():
                    row.layout = aged(wider[key])
                    row.write(b, last[key])
                b.heap.end_iteration(events, last.values())
                break
        layouts = wider
        del b.edges[jumps:]
    else:
        raise MixedTypes("the types of its variables keep changing")
    for key, row in rows.items():
        row.write(b, value_of(b, before, key))
    if is_outermost:
        reads = b.inputs.shared_reads > shared_reads, b.input_objects.reads > container_reads
        b.outer_loops[span] = OuterLoop(b.outer_statement, tuple(rows), *reads, is_late)
    if count is None:
        b.emit(ir.While(tuple(body), span))
        raise PathEnded
    b.emit(ir.For(index, ZERO, count, tuple(body), span, from_numpy, on_characters=b.on_characters))
    b.env = before | {key: row.read(b) for key, row in rows.items()}
