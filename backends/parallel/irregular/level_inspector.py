"""The inspector of inspector-executor level scheduling, which the CPU and CUDA targets share.

An iteration's level is one more than that of the last one that it depends on. A table holds, for
each element, the highest levels that have written and read it so far.
"""

from __future__ import annotations

from collections.abc import Callable

from autopar.analysis import ir
from autopar.analysis.dependence.inspector import Inspection
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ONE, TRUE, ZERO, all_of, integer, negate, op, plus
from autopar.analysis.ir.traversal import copied, rewrite
from autopar.analysis.ir.types import ScalarType
from autopar.backends.schedule.builder import IrBuilder, unversioned

MOST_ITERATIONS = (1 << 31) - 2  # so that levels and places fit an int32
_WRITER, _READER = ZERO, ONE


class LevelInspector:
    """Writes code that exits to `give_up` where the loop would fail a check or leave an array."""

    def __init__(
        self, w: IrBuilder, loop: ir.For, inspection: Inspection, give_up: ir.Label
    ) -> None:
        self._w, self._loop, self._body, self._give_up = w, loop, inspection.body, give_up
        self._latest = {
            array: w.array(
                "latest", ScalarType.I32, *(array.shape[k] for k in axes), integer(2), zeroed=True
            )
            for array, axes in inspection.axes.items()
        }

    def assign_level(self, iteration: Expr, below: Var, count: Var | None = None) -> Expr:
        """Gives the iteration a level above the cell `below`, and adds its accesses to `count`."""
        w = self._w

        def look(table: ir.Array, access: ir.Store) -> None:
            for role in (_WRITER, _READER)[: 1 + (access.value == TRUE)]:
                w.set(below, op("max", w.read(below), w.number(table, *access.indices, role)))
            if count:
                w.add(count, 1)

        def note(table: ir.Array, access: ir.Store) -> None:
            place = (*access.indices, _WRITER if access.value == TRUE else _READER)
            w.store(table, place, op("max", w.number(table, *place), level))

        self._for_each_access(iteration, look)
        level = plus(w.read(below), 1)
        self._for_each_access(iteration, note)
        return level

    def _for_each_access(self, iteration: Expr, act: Callable[[ir.Array, ir.Store], None]) -> None:
        w, give_up = self._w, self._give_up

        def guarded(s: Stmt) -> Body:
            with w.collecting() as statements:
                if isinstance(s, ir.Check):
                    w.leave(give_up, negate(s.condition))
                elif isinstance(s, ir.Store):
                    w.leave(give_up, _is_outside(self._latest[s.array], s.indices))
                    act(self._latest[s.array], s)
                else:
                    if isinstance(s, Assign) and isinstance(s.value, ir.Load):
                        w.leave(give_up, _is_outside(s.value.array, s.value.indices))
                    w.emit(*unversioned(s))
            return tuple(statements)

        index = {self._loop.index: plus(self._loop.start, iteration)}
        w.emit(*rewrite(copied(self._body, index), guarded))


def _is_outside(array: ir.Array, indices: tuple[Expr, ...]) -> Expr:
    pairs = zip(indices, array.shape, strict=False)
    return negate(all_of(op("within", index, length) for index, length in pairs))
