"""Marshalling of pandas tables, run before and after a kernel.

A *table* is a DataFrame, or a Series or an Index, whose one column has the name None. A conversion
that raises counts as a failed guard. None keeps a Series of a column, since while one is alive,
copy-on-write makes the next assignment copy that column.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from autopar.analysis.host import commits, iterated_frames

Name: TypeAlias = str | None
Cells: TypeAlias = np.ndarray[Any, Any]


def pandas() -> Any:
    return sys.modules["pandas"]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise TypeError(problem)


def _series(table: Any, name: Name) -> Any:
    if name is None:
        _require(getattr(table, "nlevels", 1) == 1, "an index has several levels")
        return table
    require_column(table, name)
    return table[name]


def require_column(frame: Any, name: str) -> None:
    names = frame.columns
    _require(names.nlevels == 1 and names.dtype.kind == "O", "the columns are not named by strings")
    _require(name in names, f"there is no column {name!r}")
    _require(type(names.get_loc(name)) is int, f"several columns are named {name!r}")


def selection(frame: Any, names: Sequence[str]) -> Any:
    for name in names:
        require_column(frame, name)
    return frame[list(names)]


def _is_string_dtype(dtype: Any) -> bool:
    return type(dtype).__name__ == "StringDtype"


def cells_of(table: Any, name: Name) -> Cells:
    """The column's own memory, or else its strings as objects."""
    series = _series(table, name)
    unboxes = getattr(pandas()._config, "using_python_scalars", None)
    _require(not (unboxes and unboxes()), "the option `future.python_scalars` is set")
    if isinstance(series.dtype, np.dtype):
        return np.asarray(series.to_numpy())
    dtype = getattr(getattr(series.dtype, "categories", None), "dtype", series.dtype)
    _require(_is_string_dtype(dtype), f"a column is of the dtype {series.dtype}")
    return np.asarray(series.to_numpy(object))


def values_of(table: Any, name: Name) -> Cells:
    """As `cells_of`, but an array of the caller's own, which it may hand to the user."""
    _require(isinstance(_series(table, name).dtype, np.dtype), "a column is of pandas' own dtype")
    return cells_of(table, name)


def objects_in(cells: Cells) -> list[Any]:
    _require(cells.dtype == object, "a column holds no objects")
    return list(cells.tolist())


def gaps_in(cells: Cells) -> Cells:
    """Where a column of strings has NaN or None, which compare unequal to any string."""
    _require(cells.dtype == object, "a column holds no objects")
    gaps = np.array([type(cell) is not str for cell in cells.tolist()], bool)
    are_missing = (cell is None or (type(cell) is float and cell != cell) for cell in cells[gaps])
    _require(all(are_missing), "a column holds other objects beside strings")
    return gaps


def strings_in(cells: Cells, gaps: Cells) -> list[Any]:
    return list(np.where(gaps, "", cells).tolist())


def ticks_in(cells: Cells, dtype: str) -> Cells:
    _require(cells.dtype == dtype, "a column of times has another unit")
    return cells.view(np.int64)


def index_of(table: Any) -> Any:
    return table.index


def is_consecutive(index: Any) -> bool:
    return type(index) is pandas().RangeIndex and index.step == 1


def first_label(index: Any) -> int:
    _require(is_consecutive(index), "the labels are not consecutive")
    return int(index.start)


def require_unique(index: Any) -> None:
    _require(index.is_unique, "several rows have one label")


def order_of(index: Any, labels: Cells) -> Cells:
    """The positions of the rows, by rising label."""
    require_unique(index)
    return np.arange(len(labels)) if index.is_monotonic_increasing else np.argsort(labels)


def row_dtype(frame: Any) -> np.dtype[Any]:
    """Of the series that `iterrows` makes of each row."""
    dtype: np.dtype[Any] = frame.iloc[:0].to_numpy().dtype
    is_sure = dtype == "O" or all(isinstance(each, np.dtype) for each in frame.dtypes)
    _require(is_sure, "the dtype of the rows depends on which cells are missing")
    return dtype


def picked_row_dtype(frame: Any) -> np.dtype[Any]:
    """Of the series that `iloc` picks. Strings come out as objects do."""
    dtype = frame.iloc[0].dtype
    _require(isinstance(dtype, np.dtype) or _is_string_dtype(dtype), f"rows are of dtype {dtype}")
    return dtype if isinstance(dtype, np.dtype) else np.dtype(object)


def applied_row_dtype(frame: Any) -> np.dtype[Any]:
    dtype = picked_row_dtype(frame)
    _require(dtype == row_dtype(frame), "`apply` would give rows another dtype than their own")
    return dtype


def require_mapped_by_cell(table: Any, name: Name) -> None:
    """A categorical has a function applied to its categories instead."""
    dtype = _series(table, name).dtype
    _require(isinstance(dtype, np.dtype) or _is_string_dtype(dtype), f"a column is {dtype}")


def require_rows_as_they_are(frame: Any) -> None:
    """`iterrows` infers a dtype for each row of objects, which may turn NaN into NaT, say.

    It finds none for a row with a number, and changes nothing in one with a string and no gap.
    """
    kinds = [dtype.kind if isinstance(dtype, np.dtype) else "" for dtype in frame.dtypes]
    if not {"i", "u", "b"}.isdisjoint(kinds):
        return
    has_number, has_string, has_gap = np.zeros((3, len(frame)), bool)
    for position in sorted(range(len(kinds)), key=lambda k: kinds[k] != "f"):
        column = frame.iloc[:, position]
        gaps = column.isna().to_numpy()
        if kinds[position] == "f":
            has_number |= ~gaps
            if has_number.all():
                return
        elif pandas().api.types.infer_dtype(column) == "string":
            has_string |= ~gaps
        has_gap |= gaps
    is_all_text = all(_is_string_dtype(dtype) or dtype == "f8" for dtype in frame.dtypes)
    is_safe = has_number | (has_string & (is_all_text | ~has_gap))
    _require(is_safe.all(), "pandas would infer a dtype for a row with no number in it")


def row_at(frame: Any, position: int, is_picked: bool) -> Any:
    if is_picked:
        return frame.iloc[position]
    _, row = next(frame.iloc[position : position + 1].iterrows())
    return iterated_frames.as_pandas_gives_it(row, frame)


def timestamp(ticks: int, unit: Any) -> Any:
    return pandas().Timestamp(np.datetime64(ticks, unit))


def timedelta(ticks: int, unit: Any) -> Any:
    return pandas().Timedelta(np.timedelta64(ticks, unit))


def ticks_of(time: Any, unit: str) -> int:
    _require(time.unit == unit and getattr(time, "tz", None) is None, "a time has a zone")
    return int(time.asm8.view(np.int64))


def microseconds_in(duration: Any) -> int:
    return int((duration.days * 86_400 + duration.seconds) * 1_000_000 + duration.microseconds)


def fresh(table: Any, name: Name, dtype: str, purpose: str) -> Cells:
    """Zeros, one for each row. The name and the purpose keep two such arrays apart."""
    return np.zeros(len(table), dtype)


def not_yet_numbers(table: Any, name: Name) -> Cells:
    return np.full(len(table), np.nan)


def copy_of(cells: Cells, purpose: str) -> Cells:
    return cells.copy()


def ranks_for(table: Any, count: int) -> Cells:
    return np.zeros(count, np.int64)


def _require_copy_on_write() -> None:
    _require(int(pandas().__version__.partition(".")[0]) >= 3, "this pandas has no copy-on-write")


def require_extensible(frame: Any, name: str) -> None:
    _require_copy_on_write()
    names = frame.columns
    _require(names.nlevels == 1 and names.dtype.kind == "O", "the columns are not named by strings")
    _require(name not in names, f"there is a column {name!r} by now")


def require_assignable(table: Any, name: Name, takes_strings: bool) -> None:
    _require_copy_on_write()
    _require(
        not _is_shared_with_a_series(table, name), "a Series shares the cells that are assigned"
    )
    dtype = _series(table, name).dtype
    if takes_strings:
        _require(dtype == "O" or _is_string_dtype(dtype), f"a column is of the dtype {dtype}")
    elif not _is_copied_on_write(table, name):
        _require(np.asarray(_series(table, name)._values).flags.writeable, "a column is read-only")


def _is_shared_with_a_series(table: Any, name: Name) -> bool:
    """Whether a write then copies depends on when the region lets go of the row or the column."""
    if name is None:
        own = table._mgr.blocks[0]
    else:
        require_column(table, name)
        own = table._mgr.blocks[table._mgr.blknos[table.columns.get_loc(name)]]
    holders = (reference() for reference in own.refs.referenced_blocks)
    is_shared = any(each is not own and getattr(each, "ndim", 0) == 1 for each in holders)
    return is_shared and not _has_a_row_out(table)


def _is_copied_on_write(table: Any, name: Name) -> bool:
    place = 0 if name is None else table.columns.get_loc(name)
    return _has_a_row_out(table) or not table._mgr._has_no_reference(place)


def _has_a_row_out(table: Any) -> bool:
    """Whether a loop over `iterrows` is under way, whose row would be a reference to the table."""
    return bool(iterated_frames.snapshots_of(table) and table._mgr.is_single_block)


def require_unseen_by_rows(table: Any, *assigned: Name) -> None:
    """No write is made in place, in memory from which a loop over `iterrows` takes its rows."""
    if len(assigned) == 1 and table._mgr.is_single_block:
        return
    for snapshot in iterated_frames.snapshots_of(table):
        for name in (name for name in assigned if name in table.columns):
            is_shared = np.shares_memory(cells_of(table, name), snapshot.to_numpy())
            _require(not is_shared, "a column that is assigned is one that `iterrows` goes over")


def require_unshared(frame: Any, kept: Name, *assigned: Name) -> None:
    """The column that is kept, or with no name a row, is no view of an assigned column's block."""
    names, blocks = frame.columns, frame._mgr.blknos
    written = {blocks[names.get_loc(name)] for name in assigned if name in names}
    if kept is None:
        is_shared = written and frame._mgr.is_single_block
    else:
        is_shared = kept in names and blocks[names.get_loc(kept)] in written
    _require(not is_shared, "a row or a column is kept while cells that it shares are assigned")


def require_no_overlap(cells: Cells, *written: Cells) -> None:
    is_shared = any(np.shares_memory(cells, other) for other in written)
    _require(not is_shared, "a column shares its memory with an array or a column that is assigned")


def require_apart(table: Any, name: Name, cells: Cells, *others: Cells) -> None:
    """No other array sees what is assigned to the column, nor changes it."""
    shared = [other for other in others if np.shares_memory(cells, other)]
    is_harmless = not any(a.flags.writeable for a in shared) and _is_copied_on_write(table, name)
    _require(not shared or is_harmless, "a column that is assigned shares its memory with an array")


def is_intact(table: Any, index: Any, name: Name, before: Cells | None, marks: Cells) -> bool:
    """Whether no other thread has changed the rows, or a cell that was read and assigned."""
    if table.index is not index:
        return False
    return before is None or cells_of(table, name)[marks].tobytes() == before[marks].tobytes()


Assigned: TypeAlias = tuple[Name, Cells, Cells, tuple[str, ...] | str, int]
"""A column's name, cells and marks; its strings or its dtype; and its rank if it is new, else 0."""


def write_back(table: Any, columns: Sequence[Assigned], holds_a_row: bool) -> None:
    commits.write_last(_assign, table, columns, holds_a_row)


def _assign(table: Any, columns: Sequence[Assigned], holds_a_row: bool) -> None:
    """pandas makes the assignments, so that they copy what its own would."""
    held = table.iloc[0] if (holds_a_row or _has_a_row_out(table)) and len(table) else None
    for name, cells, marks, form, rank in sorted(columns, key=lambda column: column[-1]):
        rows = np.flatnonzero(marks)
        if not len(rows):
            continue
        if isinstance(form, str):
            values = cells[rows].view(form)
        else:
            values = np.array(form, object)[cells[rows]]
        if rank:
            table.loc[table.index[rows[0]], name] = values[0]
        table.iloc[rows if name is None else (rows, table.columns.get_loc(name))] = values
    del held


def applied_to_rows(frame: Any, results: Any) -> Any:
    series = pandas().Series(results)
    series.index = frame.index
    return series.__finalize__(frame, method="apply")


def applied_to_cells(table: Any, name: Name, results: Any, method: str) -> Any:
    series = _series(table, name)
    if isinstance(results, list):  # of several types, for which pandas is to choose a dtype
        remaining = iter(results)
        return getattr(series, method)(lambda _: next(remaining))
    return pandas().Series(results, index=series.index).__finalize__(series, method=method)


def applied_to_windows(table: Any, name: Name, results: Cells) -> Any:
    series = _series(table, name)
    return pandas().Series(results, index=series.index, name=series.name)
