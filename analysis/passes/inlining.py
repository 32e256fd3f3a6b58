"""Computes a temporary array's elements where they are read, if that beats a trip through memory.

Unlike the merging of loops, this reaches through shifts, transposes and changes of shape.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from autopar.analysis import ir
from autopar.analysis.algebra import ZERO, linear_terms
from autopar.analysis.aliasing import Aliasing, Touch, touches, touches_of
from autopar.analysis.cost import cost_of
from autopar.analysis.ir import Assign, Body, Const, Expr, Stmt, Var
from autopar.analysis.passes.dead_code import sliced
from autopar.analysis.traversal import (
    assigned,
    bodies,
    copied,
    has_loop,
    map_bodies,
    reads,
    rewrite,
    walk,
)

# In simple instructions, with vector lanes taken into account.
_WRITE, _READ = 36, 16
_NEXT_TO_NOTHING = 2
_LARGEST_RESULT = 1200


@dataclass(frozen=True)
class _Producer:
    """A perfect nest that does nothing but give each element of an array its value."""

    array: ir.Array
    indices: tuple[Var, ...]
    body: Body
    stores: tuple[ir.Store, ...]  # several where a short axis has been unrolled

    def recipe(self, wanted: Sequence[Expr]) -> tuple[Body, dict[Var, Expr]] | None:
        """The statements up to the store of an element, and the values of the loops' indices."""
        for store in self.stores:
            pairs = list(zip(store.indices, wanted, strict=True))
            if all(own == index or own in self.indices for own, index in pairs):
                values = {own: index for own, index in pairs if isinstance(own, Var)}
                return sliced(self.body, {store}.__contains__), values
        return None


def inline_temporaries(program: ir.Program) -> ir.Program:
    aliasing = Aliasing(program)

    def visit(body: Body) -> Body:
        if not has_loop(body):
            return body
        statements = [map_bodies(statement, visit) for statement in body]
        # From last to first, so that each decision knows how often the elements are really read.
        for position in reversed(range(len(statements))):
            producer = _producer(statements[position])
            if producer and _is_only_source(producer, statements, position, aliasing):
                rest = tuple(statements[position + 1 :])
                if _is_worthwhile(producer, rest):
                    statements[position:] = _inlined(producer, rest)
        return tuple(statements)

    return replace(program, body=visit(program.body))


def _producer(statement: Stmt) -> _Producer | None:
    loops: list[ir.For] = []
    body: Body = (statement,)
    while len(body) == 1 and isinstance(body[0], ir.For):
        loops.append(body[0])
        body = body[0].body
    stores = tuple(s for s in body if isinstance(s, ir.Store))
    values = [s for s in body if isinstance(s, Assign) and not isinstance(s.value, ir.Peek)]
    has_cells = any(v.is_cell for s in values for v in (s.target, *s.value.variables))
    if not loops or not stores or has_cells or len(stores) + len(values) < len(body):
        return None
    array = stores[0].array
    lengths: dict[Expr, Expr] = {loop.index: loop.stop for loop in loops if loop.start == ZERO}
    for store in stores:
        moving = [
            (i, n)
            for i, n in zip(store.indices, array.shape, strict=False)
            if not isinstance(i, Const)
        ]
        if store.array != array or len(moving) != len(loops) or dict(moving) != lengths:
            return None
    is_once_each = len({tuple(isinstance(i, Const) for i in s.indices) for s in stores}) == 1
    if not is_once_each or len({s.indices for s in stores}) < len(stores):
        return None
    return _Producer(array, tuple(loop.index for loop in loops), body, stores)


def _is_only_source(
    producer: _Producer, statements: Sequence[Stmt], position: int, aliasing: Aliasing
) -> bool:
    """Whether the array is only ever read afterwards, and before anything it came from changes."""
    array = producer.array
    made = [
        s for s in statements[:position] if isinstance(s, ir.Allocate) and s.owner == array.owner
    ]
    if not made or made[0].data != array.data:
        return False
    pointers = {made[0].owner, made[0].data}
    sources = {touch.owner for touch in touches(producer.body) if not touch.writes}
    if array.owner in sources or any(pointers & reads(s) for s in walk(statements[:position])):
        return False
    is_stale = False
    for statement in statements[position + 1 :]:
        written = {touch.owner for touch in touches([statement]) if touch.writes}
        is_stale = is_stale or any(aliasing.may_overlap(w, s) for w in written for s in sources)
        for user in (s for s in walk([statement]) if pointers & reads(s)):
            touch = next(touches_of(user), None)
            if is_stale or not isinstance(user, Assign) or touch is None or touch.array != array:
                return False
            if producer.recipe(touch.indices) is None:
                return False
    return True


def _readings(
    body: Body, array: ir.Array, loops: tuple[Stmt, ...] = ()
) -> Iterator[tuple[Touch, tuple[Stmt, ...]]]:
    for statement in body:
        yield from ((touch, loops) for touch in touches_of(statement) if touch.array == array)
        inside = (*loops, statement) if isinstance(statement, ir.For | ir.While) else loops
        for inner in bodies(statement):
            yield from _readings(inner, array, inside)


def _visits_once(touch: Touch, loops: Sequence[Stmt]) -> bool:
    """Whether each of the loops moves the element that is read along an axis of its own."""
    counters = {loop.index for loop in loops if isinstance(loop, ir.For)}
    moved = [index.variables & counters for index in touch.indices]
    if (
        len(counters) < len(loops)
        or any(len(m) > 1 for m in moved)
        or counters != set().union(*moved)
    ):
        return False
    computed = assigned(loops) - counters
    atoms = (atom for index in touch.indices for atom, _ in linear_terms(index)[0])
    return not any(atom.variables & computed for atom in atoms)


def _is_worthwhile(producer: _Producer, rest: Body) -> bool:
    readings = list(_readings(rest, producer.array))
    each = sum(cost_of(s) for s in producer.body if isinstance(s, Assign)) / len(producer.stores)
    sources = {touch.array for touch in touches(producer.body) if not touch.writes}
    if not all(_visits_once(*reading) for reading in readings):
        return not sources and each <= _NEXT_TO_NOTHING
    evaluations = len({(touch.indices, loops) for touch, loops in readings}) / len(producer.stores)
    passes = len({loops for _, loops in readings})
    if evaluations * len(producer.body) > _LARGEST_RESULT:
        return False
    # Smaller sources, which are broadcast, stay in the cache.
    streams = sum(len(s.shape) >= len(producer.indices) for s in sources if s)
    return (evaluations - 1) * each + (passes - 1) * streams * _READ <= _WRITE + passes * _READ


def _inlined(producer: _Producer, rest: Body) -> Body:
    def computed(statement: Stmt) -> Body:
        match statement:
            case Assign(target, ir.Load(array, indices)) if array == producer.array:
                recipe = producer.recipe(indices)
                assert recipe
                *steps, store = copied(*recipe)
                assert isinstance(store, ir.Store)
                return (*steps, Assign(target, store.value, statement.span))
        return (statement,)

    return rewrite(rest, computed)
