"""Thread-level speculation with buffered writes: chunks assume that no two of them meet.

They work on copies, of which only the written elements are committed, and only if that holds.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import work_expression
from autopar.analysis.dependence.array_reductions import rivals_of
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    all_of,
    byte_limits,
    cast,
    constant,
    minus,
    negate,
    op,
    plus,
    product,
    select,
)
from autopar.analysis.ir.parallel import LaunchOptions, Shadows
from autopar.analysis.ir.traversal import rewrite
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.contraction import redirected
from autopar.backends.parallel.irregular.strategy import Attempt, Strategy
from autopar.backends.schedule.builder import IrBuilder
from autopar.backends.schedule.directives import NO_FAILURE, Rethrow
from autopar.backends.schedule.loop_kinds import LoopKind

# What watching costs, in simple instructions. The loop's own work must be more.
_AN_ACCESS, _AN_ELEMENT = 64, 8
_MOST_BYTES = 32 << 20  # of all the copies and their marks
_WRITTEN = constant(ScalarType.U8, 3)  # as in a shadow, where that is any odd number above one


@dataclass(frozen=True)
class _WriteBuffer:
    owner: Var
    copy: ir.Array  # laid out as the array, and under its owner, so that code suits either
    marks: ir.Array


class Speculation(Strategy):
    """A chunk reserves each element before it accesses it, so none ever sees another's writes."""

    name = "speculation"
    in_vain = "speculating has not paid"

    def applies(self) -> bool:
        # Any other loop is a container's own, such as the one that fills a dict's index.
        is_users = isinstance(self.loop.span.node, ast.For | ast.While)
        every, aliasing = memory_accesses(self.loop.body), self.context.dependences.aliasing
        has_one_name = all(
            access.array == array or not (access.array or access.writes)
            for array in self.indirect.written
            for access in rivals_of(array, every, aliasing)
        )
        rest = self.indirect.rest
        return is_users and has_one_name and not (rest.conflict or rest.scans)

    def may_pay(self) -> bool:
        return self.work_an_access >= _AN_ACCESS / 2

    def write(self, w: IrBuilder, serial: ir.For) -> None:
        elements = cast(
            plus(*(product(array.shape) for array in self.indirect.written)), ScalarType.F64
        )
        accesses = work_expression(self.indirect.accesses)
        cost = op("add", op("mul", accesses, _AN_ACCESS), op("mul", elements, _AN_ELEMENT))
        is_large = self.if_sizes_allow(op("le", cost, self.work))
        size = plus(*(plus(_extent(a), product(a.shape)) for a in self.indirect.written))
        is_eligible = all_of([is_large, op("le", size, _MOST_BYTES), self.indirect.rest.guard])
        with self.adaptive_choice(w, is_eligible, serial) as attempt:
            self._attempt(w, attempt)

    def _attempt(self, w: IrBuilder, attempt: Attempt) -> None:
        loop, indirect, context = self.loop, self.indirect, self.context
        buffers = {array: _buffer(w, array, attempt.is_on) for array in indirect.written}
        lengths = {
            owner: w.read(ir.ListField(owner, ScalarType.I64)) for owner in indirect.rest.appended
        }
        watching = w.cell("watching", attempt.is_on)
        # Unless the loop is bit-stable, the same chunks run again in order, to group totals alike.
        with w.forever() as given_up:
            is_watching, failure = w.read(watching), w.cell("failure", NO_FAILURE)
            body, used = loop.body, {}
            for array, buffer in buffers.items():
                data = w.read(select(is_watching, buffer.copy.data, array.data))
                if array not in indirect.arrays:
                    body = _marking(body, array, buffer.marks, is_watching)
                used[array] = replace(array, data=data)
                body = redirected(body, array, used[array])
            shadows = {used[array]: buffers[array].marks for array in indirect.arrays}
            options = LaunchOptions(
                None, negate(is_watching), Shadows(shadows, is_watching), failure
            )
            rest = replace(indirect.rest, private=[used[array] for array in indirect.rest.private])
            plan = self.chunks_of(w, replace(loop, body=body), rest, [], options)
            w.launch(loop.start, loop.stop, replace(plan, body=context.versioned(plan.body)))
            has_held = op("eq", w.read(failure), NO_FAILURE)
            with w.when(op("and", has_held, is_watching)):
                for array, buffer in buffers.items():
                    _commit(w, buffer, array)
                    w.read(buffer.owner)  # which keeps its memory until now
            w.leave(attempt.done, has_held)
            with w.when(negate(is_watching)), w.directed(Rethrow()):
                pass
            w.emit(*(ir.Resize(owner, length, 0, w.span) for owner, length in lengths.items()))
            w.set(attempt.lost, TRUE)
            w.set(watching, FALSE)
            if context.is_bit_stable:
                w.leave(given_up)


def _extent(array: ir.Array) -> Expr:
    first, end = byte_limits(array)
    return minus(end, first)


def _buffer(w: IrBuilder, array: ir.Array, is_wanted: Expr) -> _WriteBuffer:
    owner, memory = w.allocate(array.name, select(is_wanted, _extent(array), ZERO))
    start = op("offset", memory, minus(cast(array.data, ScalarType.I64), byte_limits(array)[0]))
    copy = replace(array, data=w.read(start))
    rows = select(is_wanted, array.shape[0], ZERO)
    marks = w.array(array.name, ScalarType.U8, rows, *array.shape[1:], zeroed=True)
    with w.when(is_wanted):
        w.copy(array, copy)
    return _WriteBuffer(owner, copy, marks)


def _marking(body: Body, array: ir.Array, marks: ir.Array, is_wanted: Expr) -> Body:
    def marked(s: Stmt) -> Body:
        if isinstance(s, ir.Store) and s.array == array:
            mark = replace(s, array=marks, value=_WRITTEN)
            return s, ir.If(is_wanted, (mark,), (), s.span)
        return (s,)

    return rewrite(body, marked)


def _commit(w: IrBuilder, buffer: _WriteBuffer, array: ir.Array, *indices: Expr) -> None:
    if len(indices) < len(array.shape):
        with w.count(ZERO, array.shape[len(indices)], LoopKind.COPYING) as index:
            _commit(w, buffer, array, *indices, index)
        return
    mark = w.number(buffer.marks, *indices)
    with w.when(op("and", op("lt", 1, mark), op("eq", op("and", mark, 1), 1))):
        w.copy(buffer.copy, array, *indices)
