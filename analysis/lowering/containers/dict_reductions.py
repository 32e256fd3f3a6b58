"""Dict reductions: loops that count or sum into a dict, in a form that threads can share.

Each block of the items is counted into a dict of its own, and lists its entries. Those are then
added up in order, so the keys come in the order in which the loop would first have met them.
"""

from __future__ import annotations

import ast
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.ir.algebra import negate, op, plus, times
from autopar.analysis.ir.traversal import open_exits, walk
from autopar.analysis.lowering.containers import hash_table
from autopar.analysis.lowering.containers.hash_table import HashTable
from autopar.analysis.lowering.containers.prelude import EMPTY
from autopar.analysis.lowering.core import control, lists, scalars
from autopar.analysis.lowering.core.array_values import ArrayValue
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.refusals import Unsupported
from autopar.analysis.lowering.core.values import (
    Constant,
    Indexed,
    IteratorValue,
    RangeValue,
    Scalar,
    TupleValue,
    Value,
    Visit,
)
from autopar.analysis.lowering.python import iteration, operators

_BLOCK_BITS, _MOST_BLOCKS = 15, 32
_FLOATS = {float, np.float64}
# Lowers the counting of one item into a table.
Count = Callable[[HashTable, Value], None]


def lowered_loop(b: Builder, loop: ast.For | ast.AsyncFor, iterable: Value, visit: Visit) -> bool:
    """False, with nothing lowered, unless all that the loop does to some dict is to add to it."""
    updates = [s for s in ast.walk(loop) if isinstance(s, ast.stmt) and _update_in(s)]
    if not updates or b.scope.parent:
        return False
    name, mentions, zero = _update_in(updates[0]) or ("", 0, None)
    key, names = (b.scope, name), (n for n in ast.walk(loop) if isinstance(n, ast.Name))
    if (
        key not in b.env
        or sum(node.id == name for node in names) != mentions
        or name in b.scope.source.code.co_cellvars
    ):
        return False
    table = b.input_objects.copy_if_any(control.value_of(b, b.env, key))
    if not isinstance(table, HashTable):
        return False

    def count(own: HashTable, item: Value) -> None:
        b.env[key] = own
        visit(item)

    return counted(b, table, iterable, count, zero)


def _update_in(statement: ast.stmt) -> tuple[str, int, type | None] | None:
    """The dict's name, how often that comes up, and the type of a zero that stands for no entry."""
    match statement:
        case ast.AugAssign(ast.Subscript(ast.Name(name)), ast.Add()):
            return name, 1, None
        case ast.Assign(
            [ast.Subscript(ast.Name(name), key)],
            ast.BinOp(
                ast.Call(ast.Attribute(ast.Name(read), "get"), [sought, ast.Constant(zero)], []),
                ast.Add(),
            ),
        ) if (read, ast.dump(sought), zero) == (name, ast.dump(key), 0):
            return name, 2, type(zero)
        case ast.If(
            ast.Compare(sought, [ast.In()], [ast.Name(name)]),
            [ast.AugAssign(ast.Subscript(ast.Name(added), key), ast.Add(), amount)],
            [ast.Assign([ast.Subscript(ast.Name(begun), new_key)], first)],
        ) if (
            name == added == begun
            and ast.dump(sought) == ast.dump(key) == ast.dump(new_key)
            and ast.dump(amount) == ast.dump(first)
        ):
            return name, 3, int
    return None


def counted(b: Builder, table: HashTable, iterable: Value, count: Count, zero: type | None) -> bool:
    """False, with nothing lowered, where blocks would not pay or could be told from the loop."""
    fact = ("counts in order", b.span.route)
    if table.kind is Counter:
        zero = zero or int
    elif table.kind is defaultdict and isinstance(table.factory, Constant):
        zero = zero or table.factory.object
    if (
        (zero is not int and zero is not float)
        or fact in b.inference.facts
        or b.loop_depth
        or b.divert
        or table.lists[0].owner not in _known_by_name(b)
    ):
        return False
    source = b.input_objects.unboxed(iterable)
    is_direct = isinstance(source, IteratorValue) and source.direct
    if not (is_direct or isinstance(source, RangeValue | ArrayValue | AnyList | Indexed)):
        return False
    try:
        items = iteration.indexed(b, source)
        if b.assumptions.decide(op("le", 2 << _BLOCK_BITS, items.length)) is False:
            b.refine_and_restart(fact)
        types = _in_blocks(b, table, items, count)
    except Unsupported:
        types = None
    if types is None or not _regroups_well(types, zero, exact=b.exact):
        b.refine_and_restart(fact)
    return True


def _regroups_well(types: set[type], zero: type, *, exact: bool) -> bool:
    """A block's zero must not change the type of a total that was there before it."""
    if zero is float:
        return types <= _FLOATS and not exact
    return types <= {int} or (not exact and (types <= {int, np.int64} or types <= {int, *_FLOATS}))


def _in_blocks(b: Builder, table: HashTable, items: Indexed, count: Count) -> set[type] | None:
    """Gives the types of the totals, or None if counting does anything else."""
    entries, length = lists.new(b, "entries"), b.read(op("max", items.length, 0))
    blocks = b.read(op("max", op("min", op("shr", length, _BLOCK_BITS), _MOST_BLOCKS), 1))
    size = b.read(plus(op("quotient", length, blocks), 1))
    types: set[type] = set()

    def count_block(block: ir.Expr) -> None:
        own = hash_table.new(b, table.kind, table.factory, lambda role: lists.new(b, "own", role))
        start = b.read(times(block, size))

        def step(k: ir.Expr) -> None:
            at = plus(start, k)
            control.branch(
                b, op("lt", at, length), lambda: count(own, items.item(at)), lambda: None
            )

        # With every block equally long, the cost model can tell how much work they are.
        control.loop(b, size, [], step)

        def list_entry(k: ir.Expr) -> None:
            pair = TupleValue((lists.item(b, own.lists[2], k), own.value_at(b, k)))
            # This always holds. Untested appends would become one resize, which ties the blocks.
            is_there = op("ne", scalars.as_index(b, lists.item(b, own.lists[1], k)), EMPTY)
            control.branch(b, is_there, lambda: lists.append(b, entries, pair), lambda: None)

        control.loop(b, own.length(b), [], list_entry)

    def add(pair: Value) -> None:
        key, part = iteration.unpack(b, pair, 2)
        probe = table.seek(b, key)

        def add_on() -> None:
            total = table.value_at(b, probe.entry)
            types.update(*(v.types if isinstance(v, Scalar) else [object] for v in (total, part)))
            table.assign(b, probe.entry, operators.binary(b, operator.add, total, part))

        def begin() -> None:
            table.add(b, probe, part)

        control.branch(b, negate(probe.is_found), begin, add_on)

    before, emitted = dict(b.env), len(b.body)
    control.loop(b, blocks, [], count_block)
    is_apart = (
        not entries.data
        and all(before.get(key) is value for key, value in b.env.items())
        and _keeps_to_itself(b, b.body[emitted:], table, entries.owner)
    )
    iteration.each(b, entries, add)
    return types if is_apart else None


def _known_by_name(b: Builder) -> set[Hashable]:
    """The owners that stand for one allocation each, unlike a variable that paths have met in."""
    return b.fresh | {s.owner for s in walk(b.prologue) if isinstance(s, ir.Allocate)}


def _keeps_to_itself(
    b: Builder, loop: Sequence[ir.Stmt], table: HashTable, entries: ir.Expr
) -> bool:
    """Whether a loop runs to its end, changes nothing but `entries`, and cannot see the table."""
    inside = {s.owner for s in walk(loop) if isinstance(s, ir.Allocate)}
    others = _known_by_name(b) - {items.owner for items in table.lists}
    leaves = open_exits(loop) or any(isinstance(s, ir.RegionExit) for s in walk(loop))
    return not leaves and all(
        touch.owner in inside
        or touch.owner == entries
        or (not touch.writes and (touch.array is not None or touch.owner in others))
        for touch in memory_accesses(loop)
    )
