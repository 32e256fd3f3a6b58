"""Assignment to the cells of a table, in working copies that pandas is handed at the commit.

Which columns a region assigns is a fact that restarts lowering, so every read knows where to look.
"""

from __future__ import annotations

import ast
from dataclasses import field
from typing import TYPE_CHECKING

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import frames
from autopar.analysis.host.frames import Name
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, ZERO, cast, integer, negate, op, plus
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.containers.input_objects import ITEMS
from autopar.analysis.lowering.core import arrays, scalars, selection, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import PythonObject
from autopar.analysis.lowering.core.values import (
    Choice,
    Constant,
    PyObjectValue,
    Scalar,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.pandas import references
from autopar.analysis.lowering.pandas.cells import Column, by_row
from autopar.analysis.lowering.pandas.times import Time, time_of

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.builder import Builder

_MOST_NEW_COLUMNS = 32
_NANOSECONDS_A_CELL = 1
_REJECTED = "pandas does not take a value into a column of its dtype"
_MAKE_FLOAT64 = {int, float, np.int64, np.float64}


def assigned_names(b: Builder, table: PyObjectValue) -> list[Name]:
    """The columns that the region assigns anywhere."""
    key = ("assigns", id(table.sample))
    facts = (fact for fact in b.inference.facts if isinstance(fact, tuple) and fact[:2] == key)
    return sorted({fact[2] for fact in facts}, key=str)


def is_assigned(b: Builder, column: Column) -> bool:
    return column.name in assigned_names(b, column.table)


def is_new(column: Column) -> bool:
    return column.name is not None and column.name not in column.table.sample.columns


def new_names(b: Builder, table: PyObjectValue) -> list[Name]:
    return [name for name in assigned_names(b, table) if is_new(Column(table, name))]


@dataclass
class _WorkingCopy:
    """For strings, the cells hold positions among the `texts`."""

    cells: Path
    marks: Path
    texts: list[str] | None
    is_read: bool = False


@dataclass
class Writes:
    """What a region assigns to one table. It is also the finaliser that writes that back."""

    b: Builder
    table: PyObjectValue
    log: list[Name] = field(default_factory=list)  # the column of each assignment lowered so far
    # The loops over `iterrows`, whose row has pandas copy before it writes.
    _row_loops: set[ast.AST] = field(default_factory=set)
    _places: list[ir.Span] = field(default_factory=list)  # of the assignments
    _copies: dict[Name, _WorkingCopy] = field(default_factory=dict)

    def _view(self, path: Path, name: str) -> View:
        array = self.b.inputs.converted(path, _NANOSECONDS_A_CELL, name)
        return by_row(self.b, self.table, array)

    def _copy(self, name: Name) -> _WorkingCopy:
        if name not in self._copies:
            b, column, table = self.b, Column(self.table, name), Path(self.table.path)
            derive = b.inputs.derive
            of_strings = ("assigns", id(self.table.sample), name, True) in b.inference.facts
            if is_new(column):
                derive(frames.require_extensible, table, name, is_quick=True)
            else:
                derive(frames.require_assignable, table, name, of_strings, is_quick=True)
            if of_strings:
                cells = derive(frames.fresh, table, name, "i4", "codes")
            elif is_new(column):
                cells = derive(frames.not_yet_numbers, table, name)
            elif column.dtype(b).kind == "O":
                raise PythonObject("it assigns other than a constant string to a column of objects")
            else:
                stored = column.stored(b)
                b.inputs.guard(f"{stored}.dtype == {b.inputs.sample_at(stored).dtype.str!r}")
                cells = derive(frames.copy_of, stored, "working")
            marks = derive(frames.fresh, table, name, "?", "marks")
            self._copies[name] = _WorkingCopy(cells, marks, [] if of_strings else None)
        return self._copies[name]

    def _ranks_path(self) -> Path:
        count = _MOST_NEW_COLUMNS + 1
        return self.b.inputs.derive(frames.ranks_for, Path(self.table.path), count)

    def _rank(self, name: Name) -> tuple[View, tuple[Expr]]:
        """Where it is noted in which turn a new column was made. The first cell counts them."""
        ranks = self.b.inputs.converted(self._ranks_path(), 0, "ranks")
        assert isinstance(ranks, View)
        place = new_names(self.b, self.table).index(name) + 1
        if place > _MOST_NEW_COLUMNS:
            raise PythonObject(f"it adds over {_MOST_NEW_COLUMNS} columns to a DataFrame")
        return ranks, (integer(place),)

    def note_iterated_row(self) -> None:
        self._row_loops.add(references.statement_at(self.b.span))

    def _holds_a_row(self) -> bool:
        """Such a row has only the first write copy its column. See `iterated_frames`."""
        are_inside = all(references.is_in(self._row_loops, place) for place in self._places)
        if self._row_loops and not (are_inside and len(self._copies) == 1):
            references.require_unshared(self.b, self.table, None, list(self._copies))
        return bool(self._row_loops)

    def columns_made(self) -> Expr:
        names = new_names(self.b, self.table)
        return views.element(self.b, self._rank(names[0])[0], (ZERO,)) if names else ZERO

    def require_made(self, name: Name) -> None:
        if is_new(Column(self.table, name)):
            rank = views.element(self.b, *self._rank(name))
            self.b.replay_unless(op("ne", rank, 0), "a column is missing")

    def require_untouched(self, name: Name, row: Expr) -> None:
        """Whether an iterator sees an assignment ahead of it depends on who else holds the data."""
        is_marked = views.element(self.b, self._view(self._copy(name).marks, "assigned"), (row,))
        self.b.replay_unless(negate(is_marked), "a row is assigned before the loop comes to it")

    def load(self, name: Name, row: Expr, *, is_pythons: bool = False) -> Value:
        copy, column = self._copy(name), Column(self.table, name)
        if copy.texts is not None:
            raise PythonObject("it reads a column to which it assigns strings")
        copy.is_read, cells = True, self._view(copy.cells, "cells")
        if not is_new(column):
            return column.cell(self.b, row, is_pythons=is_pythons, within=cells)
        self.require_made(name)
        return numpy_scalar(views.element(self.b, cells, (row,)))

    def store(self, name: Name, row: Expr, value: Value) -> None:
        b, copy, column = self.b, self._copy(name), Column(self.table, name)
        cells = self._view(copy.cells, "cells")
        arrays.store(b, cells, (row,), self._encoded(column, copy, cells.kind, value))
        arrays.store(b, self._view(copy.marks, "assigned"), (row,), TRUE)
        self.log.append(name)
        self._places.append(b.span)
        if is_new(column):
            ranks, place = self._rank(name)
            rank, count = views.element(b, ranks, place), views.element(b, ranks, (ZERO,))
            with b.nested() as making:
                for cell in (place, (ZERO,)):
                    arrays.store(b, ranks, cell, plus(count, 1))
            b.emit(ir.If(op("eq", rank, 0), tuple(making), (), b.span))

    def _encoded(self, column: Column, copy: _WorkingCopy, kind: ScalarType, value: Value) -> Expr:
        b = self.b
        if (texts := copy.texts) is not None and (options := _strings(value)):
            texts += (option for option in options if option not in texts)
            which = value.index if isinstance(value, Choice) else ZERO
            code = selection.pick(b, [known(texts.index(option)) for option in options], which)
            return b.let(cast(scalars.as_index(b, code), kind))
        if texts is None and is_new(column):
            if isinstance(value, Scalar) and _MAKE_FLOAT64.issuperset(value.types):
                return _as_cell(b, value, kind)
        elif texts is None and column.dtype(b).kind in "mM":
            if isinstance(value, Time) and value == time_of(value.integer(0), column.dtype(b)):
                return value.integer(0)
        elif texts is None and isinstance(value, Scalar):
            return _as_cell(b, value, kind)
        raise PythonObject(f"it assigns {value.describe()} to a column of another dtype")

    def __call__(self, _: ir.Program) -> list[str]:
        b, table = self.b, Path(self.table.path)
        index = b.inputs.derive(frames.index_of, table, is_quick=True)
        b.inputs.derive(frames.require_unseen_by_rows, table, *self._copies, is_quick=True)
        entries = []
        for name, copy in self._copies.items():
            column, before, rank = Column(self.table, name), None, "0"
            form: object = "f8" if copy.texts is None else tuple(copy.texts)
            if is_new(column):
                rank = f"{self._ranks_path()}[{new_names(b, self.table).index(name) + 1}]"
            elif copy.texts is None:
                self._keep_apart(column)
                form = column.dtype(b).str
                if copy.is_read:
                    before = b.inputs.derive(frames.copy_of, column.stored(b), "before")
            test = b.inputs.call_source(frames.is_intact, table, index, name, before, copy.marks)
            b.input_objects.validate(test)
            entries.append(f"({name!r}, {copy.cells}, {copy.marks}, {form!r}, {rank}), ")
        listed = Path(f"[{''.join(entries)}]")
        return [b.inputs.call_source(frames.write_back, table, listed, self._holds_a_row())]

    def _keep_apart(self, column: Column) -> None:
        b, inputs = self.b, self.b.inputs
        own = column.stored(b)
        others = [
            Path(path)
            for path, given in inputs.native.items()
            if isinstance(given, ir.ArrayInput) and path != inputs.fetched.get(own)
            if path not in inputs.tables and path not in inputs.rng_records
        ]
        for writes in (w for w in b.input_objects.finalisers.values() if isinstance(w, Writes)):
            for name, copy in writes._copies.items():
                other = Column(writes.table, name)
                if copy.texts is None and not is_new(other) and other.stored(b) != own:
                    inputs.derive(frames.require_no_overlap, own, other.stored(b), is_quick=True)
        if others:
            operands = Path(self.table.path), column.name, own, *others
            inputs.derive(frames.require_apart, *operands, is_quick=True)


def writes_to(b: Builder, table: PyObjectValue) -> Writes:
    """For a table of which some column `is_assigned`."""
    b.input_objects.touch(ITEMS, table.path, writes=True)
    writes = b.input_objects.finalisers.setdefault(("cells", table.path), Writes(b, table))
    assert isinstance(writes, Writes)
    return writes


def assign(b: Builder, column: Column, row: Expr, value: Value) -> None:
    value = scalars.present(b, value)
    value = b.input_objects.unboxed(value) if isinstance(value, PyObjectValue) else value
    b.refine_and_restart(("assigns", id(column.table.sample), column.name, bool(_strings(value))))
    writes_to(b, column.table).store(column.name, row, value)


def current(b: Builder, column: Column, row: Expr) -> Value:
    """What indexing gives at this moment."""
    if is_assigned(b, column):
        return writes_to(b, column.table).load(column.name, row)
    return column.cell(b, row, is_pythons=False)


def _strings(value: Value) -> tuple[str, ...]:
    if isinstance(value, Constant) and type(value.object) is str:
        return (value.object,)
    return value.options if isinstance(value, Choice) else ()


def _as_cell(b: Builder, value: Scalar, kind: ScalarType) -> Expr:
    """Unlike NumPy, pandas takes a number only if it loses nothing, and a bool only as a bool."""
    if kind.is_complex or value.expr.kind.is_complex:
        raise PythonObject("it assigns to a column of complex numbers, or a complex number")

    def convert(number: Scalar) -> Scalar:
        source, expr = SCALAR_KINDS[number.type], number.expr
        if (source is ScalarType.BOOL) != (kind is ScalarType.BOOL):
            b.replay_unless(FALSE, _REJECTED)
        elif number.type is float and kind.is_float:  # which NumPy compares in the column's dtype
            return numpy_scalar(scalars.as_element(b, number, kind))
        elif source.is_float and kind.is_integer:
            is_small = op("lt", op("abs", cast(expr, ScalarType.F64)), 2.0**53)
            b.replay_unless(op("and", is_small, op("eq", b.op("trunc", expr), expr)), _REJECTED)
            expr = b.read(cast(expr, ScalarType.I64))
        return numpy_scalar(scalars.embed(b, expr, kind))

    return scalars.for_each_type(b, convert, value).expr
