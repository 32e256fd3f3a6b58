"""Forward substitution: computes a temporary array's elements where they are read.

Unlike the merging of loops, this reaches through shifts, transposes and changes of shape.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import (
    Aliasing,
    MemoryAccess,
    memory_accesses,
    memory_accesses_of,
)
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.ir import Assign, Body, Const, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    ZERO,
    dense_strides,
    linear_terms,
    minus,
    op,
    plus,
    product,
    substitute,
    times,
)
from autopar.analysis.ir.operations import may_raise_flags
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    copied,
    has_loop,
    map_bodies,
    perfect_nest,
    readers,
    rewrite,
    summary,
    used,
    used_by,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext

# In simple instructions, with vector lanes taken into account.
_WRITE, _READ = 36, 16
_RELOAD = 8
_NEXT_TO_NOTHING = 2
_LARGEST_RESULT = 1200


@dataclass(frozen=True)
class _Producer:
    """A perfect nest that does nothing but give each element of an array its value."""

    array: ir.Array
    indices: tuple[Var, ...]
    body: Body
    stores: tuple[ir.Store, ...]  # several where a short axis has been unrolled

    def store_of(self, wanted: Sequence[Expr]) -> ir.Store | None:
        for store in self.stores:
            pairs = zip(store.indices, wanted, strict=True)
            if all(own == index or own in self.indices for own, index in pairs):
                return store
        return None

    def recipe(self, wanted: Sequence[Expr]) -> tuple[Body, dict[Var, Expr]]:
        """The statements up to the store of an element, and the values of the loops' indices."""
        store = self.store_of(wanted)
        assert store
        pairs = zip(store.indices, wanted, strict=True)
        values = {own: index for own, index in pairs if isinstance(own, Var)}
        return sliced(self.body, {store}.__contains__), values


def substitute_temporaries(program: ir.Program, context: PassContext) -> ir.Program:
    aliasing = context.dependences.aliasing

    def visit(body: Body) -> Body:
        if not has_loop(body):
            return body
        statements = [map_bodies(statement, visit) for statement in body]
        # From last to first, so that each decision knows how often the elements are really read.
        for position in reversed(range(len(statements))):
            producer = _producer(statements[position])
            if producer and _is_only_source(producer, statements, position, aliasing):
                rest = tuple(statements[position + 1 :])
                if program.reads_fp_flags and not _raises_the_same_flags(producer, rest):
                    continue
                span, rule = producer.stores[0].span, _is_worthwhile(producer, rest)
                if program.decisions.allows(
                    span, "inline", rule, partial(_is_modest, producer, rest)
                ):
                    statements[position:] = _inlined(producer, rest)
        return tuple(statements)

    return replace(program, body=visit(program.body))


def split_updates(program: ir.Program, context: PassContext) -> ir.Program:
    """Computes an update into a temporary of its own, where that frees others to be inlined.

    Those are the temporaries made from the very array that the update overwrites. It pays if there
    are several, or if one is a plain copy, as that lets a time loop do without copying at all.
    """

    def visit(body: Body) -> Body:
        if not has_loop(body):
            return body
        result: list[Stmt] = []
        last_use = {a.owner: k for k, s in enumerate(body) for a in memory_accesses([s])}
        for position, statement in enumerate(map_bodies(s, visit) for s in body):
            loops, inner = perfect_nest(statement)
            *steps, store = inner or (None,)
            if (
                loops
                and isinstance(store, ir.Store)
                and all(isinstance(s, Assign) and not s.target.is_cell for s in steps)
            ):
                wanted = {
                    access.array
                    for access in memory_accesses(inner)
                    if not access.writes and last_use.get(access.owner, 0) <= position
                }
                made = {s.owner for s in result if isinstance(s, ir.Allocate)}
                producers = [
                    p
                    for s in result
                    if (p := _producer(s)) and p.array in wanted and p.array.owner in made
                ]
                blocked = [
                    p
                    for p in producers
                    if any(t.array == store.array for t in memory_accesses(p.body))
                ]
                is_worthwhile = len(blocked) > 1 or any(len(p.body) == 2 for p in blocked)
                if (
                    is_worthwhile
                    and _reaches_out(blocked, inner, store)
                    and _is_own_element(store, inner, loops)
                ):
                    result += _through_a_temporary(loops, inner, store)
                    continue
            result.append(statement)
        return tuple(result)

    return replace(program, body=visit(program.body))


def _reaches_out(blocked: Sequence[_Producer], body: Body, store: ir.Store) -> bool:
    """Whether the update needs other elements than its own. If not, merging the loops will do."""
    nest = [*(t for p in blocked for t in memory_accesses(p.body)), *memory_accesses(body)]
    arrays = {store.array, *(p.array for p in blocked)}
    shifts = {
        (t.array, tuple(linear_terms(i)[1] for i in t.indices)) for t in nest if t.array in arrays
    }
    return len(shifts) > len(arrays)


def _is_own_element(store: ir.Store, body: Body, loops: Sequence[ir.For]) -> bool:
    """Whether each iteration writes another element, and reads no other of the same array."""
    is_rectangular = all(
        loop.from_numpy and loop.start == ZERO and not loop.stop.variables & assigned(loops)
        for loop in loops
    )
    is_shifted = len(loops) == len(store.indices) and all(
        isinstance(minus(index, loop.index), Const)
        for index, loop in zip(store.indices, loops, strict=False)
    )
    has_cells = any(variable.is_cell for variable in used(body))
    mine = (t for t in memory_accesses(body) if t.owner == store.array.owner)
    return (
        is_rectangular
        and is_shifted
        and not has_cells
        and all((t.array, t.indices) == (store.array, store.indices) for t in mine)
    )


def _through_a_temporary(loops: Sequence[ir.For], body: Body, store: ir.Store) -> Body:
    kind, span = store.array.kind, store.span
    owner, data, item = (
        Var("update", ScalarType.POINTER),
        Var("update", ScalarType.POINTER),
        Var("item", kind),
    )
    shape, indices = tuple(loop.stop for loop in loops), tuple(loop.index for loop in loops)
    temporary = ir.Array(
        "update", kind, owner, data, shape, dense_strides(kind, shape, range(len(shape)))
    )
    computing = (*body[:-1], replace(store, array=temporary, indices=indices))
    copying: Body = (Assign(item, ir.Load(temporary, indices), span), replace(store, value=item))
    for loop in reversed(loops):
        computing, copying = (replace(loop, body=computing),), (replace(loop, body=copying),)
    size = times(product(op("max", length, 0) for length in shape), kind.size)
    return (ir.Allocate(owner, data, size, False, span), *computing, *copied(copying))


@summary
def _producer(statement: Stmt) -> _Producer | None:
    loops, body = perfect_nest(statement)
    stores = tuple(s for s in body if isinstance(s, ir.Store))
    values = [s for s in body if isinstance(s, Assign) and not isinstance(s.value, ir.ListField)]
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
    sources = {access.owner for access in memory_accesses(producer.body) if not access.writes}
    if array.owner in sources or any(readers(statements[:position], pointers)):
        return False
    rest = statements[position + 1 :]
    while rest and pointers.isdisjoint(used_by(rest[-1])):
        rest = rest[:-1]
    for user in readers(rest, pointers):
        access = next(memory_accesses_of(user), None)
        if not isinstance(user, Assign) or access is None or access.array != array:
            return False
        if producer.store_of(access.indices) is None:
            return False
    written = {access.owner for access in memory_accesses(rest) if access.writes}
    return not any(aliasing.may_overlap(w, s) for w in written for s in sources)


def _readings(
    body: Body, array: ir.Array, loops: tuple[Stmt, ...] = ()
) -> Iterator[tuple[MemoryAccess, tuple[Stmt, ...]]]:
    for statement in body:
        if not array.variables <= used_by(statement):
            continue
        yield from (
            (access, loops) for access in memory_accesses_of(statement) if access.array == array
        )
        inside = (*loops, statement) if isinstance(statement, ir.For | ir.While) else loops
        for inner in bodies(statement):
            yield from _readings(inner, array, inside)


def _raises_the_same_flags(producer: _Producer, rest: Body) -> bool:
    """An element that nothing reads would not be computed, though NumPy may warn of it.

    Sums and products are let through, as they fail only for numbers that are huge or infinite.
    """
    varying = assigned(producer.body) | set(producer.indices)
    values = (s.value for s in producer.body if isinstance(s, Assign))
    if not any(
        isinstance(value, ir.Op)
        and (value.name in ("div", "sqrt", "pow") or _is_narrowing(value))
        and value.operands[-1 if value.name == "div" else 0].variables & varying
        for value in values
    ):
        return True
    ends = [_ends_read(*reading) for reading in _readings(rest, producer.array)]
    # Each reading leaves out a margin at most, so between them they cover what their corners do.
    corners = {corner for each in ends for corner in itertools.product(*each)}
    return len(corners) == 1 << len(producer.array.shape)


def _is_narrowing(value: ir.Op) -> bool:
    return value.name == "cast" and may_raise_flags(value)


def _ends_read(access: MemoryAccess, loops: Sequence[Stmt]) -> list[list[bool]]:
    """For each axis, the ends that it reaches, the first as False; none if it has wide gaps."""
    assert access.array
    counted = {loop.index: loop for loop in loops if isinstance(loop, ir.For)}
    found = []
    for index, length in zip(access.indices, access.array.shape, strict=True):
        moving = [counted[v] for v in index.variables if v in counted]
        first = substitute(index, {loop.index: loop.start for loop in moving})
        last = substitute(index, {loop.index: minus(loop.stop, 1) for loop in moving})
        margins = (first, minus(length, plus(last, 1)))
        is_run = len(moving) <= 1 and all(isinstance(margin, Const) for margin in margins)
        found.append([bool(end) for end in (0, 1) if is_run and margins[end] == ZERO])
    return found


def _visits_once(access: MemoryAccess, loops: Sequence[Stmt]) -> bool:
    """Whether each of the loops moves the element that is read along an axis of its own."""
    counters = {loop.index for loop in loops if isinstance(loop, ir.For)}
    moved = [index.variables & counters for index in access.indices]
    if (
        len(counters) < len(loops)
        or any(len(m) > 1 for m in moved)
        or counters != set().union(*moved)
    ):
        return False
    computed = assigned(loops) - counters
    atoms = (atom for index in access.indices for atom, _ in linear_terms(index)[0])
    return not any(atom.variables & computed for atom in atoms)


def _is_recurrence(loop: Stmt) -> bool:
    every = memory_accesses([loop])
    written = [access for access in every if access.writes]
    return any(
        t.array == w.array and t.indices != w.indices
        for t in every
        for w in written
        if not t.writes
    )


def _is_modest(producer: _Producer, rest: Body) -> bool:
    """Whether the code stays of a size that can be compiled."""
    places = {(access.indices, loops) for access, loops in _readings(rest, producer.array)}
    return len(places) / len(producer.stores) * len(producer.body) <= _LARGEST_RESULT or (
        _is_worthwhile(producer, rest)
    )


def _is_worthwhile(producer: _Producer, rest: Body) -> bool:
    readings = list(_readings(rest, producer.array))
    each = sum(cost_of(s) for s in producer.body if isinstance(s, Assign)) / len(producer.stores)
    sources = {access.array for access in memory_accesses(producer.body) if not access.writes}
    if not all(_visits_once(*reading) for reading in readings):
        return not sources and each <= _NEXT_TO_NOTHING
    # A recurrence computes one element at a time, where a loop of its own has vector lanes.
    if each > _RELOAD * 2 and any(_is_recurrence(loops[-1]) for _, loops in readings if loops):
        return False
    evaluations = len({(access.indices, loops) for access, loops in readings}) / len(
        producer.stores
    )
    passes = len({loops for _, loops in readings})
    if evaluations * len(producer.body) > _LARGEST_RESULT:
        return False
    # Loops that read it as it was made can share its outer loop, and then a row of it will do.
    leading = (
        (access.indices[:1], [x.index for x in loops[:1] if isinstance(x, ir.For)])
        for access, loops in readings
    )
    if evaluations == passes > 1 and all(list(index) == counter for index, counter in leading):
        return each <= _RELOAD
    # Smaller sources, which are broadcast, stay in the cache.
    streams = sum(len(s.shape) >= len(producer.indices) for s in sources if s)
    return (evaluations - 1) * each + (passes - 1) * streams * _READ <= _WRITE + passes * _READ


def _inlined(producer: _Producer, rest: Body) -> Body:
    def computed(statement: Stmt) -> Body:
        match statement:
            case Assign(target, ir.Load(array, indices)) if array == producer.array:
                *steps, store = copied(*producer.recipe(indices))
                assert isinstance(store, ir.Store)
                return (*steps, Assign(target, store.value, statement.span))
        return (statement,)

    def inlined(s: Stmt) -> Body:
        return rewrite((s,), computed) if producer.array.variables <= used_by(s) else (s,)

    return tuple(each for s in rest for each in inlined(s))
