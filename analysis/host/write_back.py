"""Write-back by difference: what the host runs to store what a kernel changed, and nothing else.

Each writer has a validation, as in optimistic concurrency control. It has no effects, and tells
whether what the writer would overwrite is still what the kernel read.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autopar.analysis.host import commits, list_access, marshal
from autopar.analysis.host.bulk import picked
from autopar.analysis.host.marshal import Encoding, Objects, Table
from autopar.analysis.host.pools import Pools
from autopar.analysis.ir.types import SCALAR_KINDS

Fields: TypeAlias = Sequence[Table]

# The code of a dict's entry has its hash in the lowest bits. In the copy of an input, those above
# hold one more than its place there, and whether it has been assigned since.
HASH_BITS = 32
HASH = (1 << HASH_BITS) - 1
ASSIGNED = 1 << 62
_MISSING = object()
_ASSIGNED = ASSIGNED >> HASH_BITS


def is_same(new: Any, old: Any) -> bool:
    """Whether two values are one object, or numbers of one type with the same bits."""
    if new is old or type(new) is not type(old) or type(new) not in SCALAR_KINDS or new != old:
        return new is old
    return bool(new and not SCALAR_KINDS[type(new)].is_complex) or repr(new) == repr(old)


def assign_items(
    lists: Objects, rows: Table, places: Table, objects: list[Any], *, were_read: bool = True
) -> None:
    if commits.is_guarded() and were_read:
        commits.watch(operator.getitem, picked(lists, rows), places.tolist())
    elif commits.is_guarded():
        commits.watch(len, picked(lists, np.unique(rows)))
    commits.write(*list_access.scattering(lists, rows, places, objects))


def resize(target: list[Any], length: int, old_length: int, added: Objects) -> None:
    if length != old_length:
        commits.watch_items(target)
        commits.write(target.__delitem__, slice(length, old_length))
        commits.write(target.extend, added)


def _are_identical(first: Iterable[object], second: Iterable[object]) -> bool:
    return all(map(operator.is_, first, second))


def differing(after: Iterable[Table], before: Iterable[Table], count: int) -> Table:
    """For each of so many records, whether any bit of any field does."""
    differs = np.zeros(count, bool)
    for pair in zip(after, before, strict=True) if count else ():
        size = pair[0].itemsize
        new, old = (field.reshape(-1).view(f"u{size}" if size <= 8 else "V16") for field in pair)
        differs |= new != old
    return differs


def _at(fields: Fields, positions: Table | slice) -> list[Table]:
    return [field.reshape(-1)[positions] for field in fields]


class Cells(NamedTuple):
    """The numbers of a column that a kernel has assigned in place."""

    holders: Objects
    encoding: Encoding
    fields: Fields
    before: Fields | None  # unless the kernel never reads them
    marks: Table | None  # not zero where it assigned one that it had not just read
    pools: Pools

    def written(self) -> Table:
        is_written = self.marks is not None and self.marks.reshape(-1) != 0
        if self.before is not None:
            is_written = is_written | differing(self.fields, self.before, self.fields[0].size)
        return np.flatnonzero(is_written)

    def objects_at(self, positions: Table) -> list[Any]:
        is_all = len(positions) == self.fields[0].size
        return marshal.decoded(
            self.encoding, _at(self.fields, slice(None) if is_all else positions), self.pools
        )

    def were(self, positions: Table, objects: Objects) -> bool:
        assert self.before is not None
        now = marshal.encoded(objects, self.encoding, len(objects))
        return not differing(now, _at(self.before[: len(now)], positions), len(objects)).any()

    def places(self, positions: Table, starts: Table | None) -> tuple[Table, Table]:
        """Which holder each item is in, and where. With no starts, they are all equally long."""
        if len(self.holders) == 1 or not len(positions):
            return np.zeros(len(positions), np.int64), positions
        if starts is None:
            width = self.fields[0].shape[-1]
            if len(positions) == self.fields[0].size:
                rows, places = np.indices((len(self.holders), width)).reshape(2, -1)
                return rows, places
            rows = positions // width
            return rows, positions - rows * width
        starts = starts.reshape(-1)
        if len(positions) > len(starts):
            counts = np.diff(np.searchsorted(positions, starts), append=len(positions))
            rows = np.repeat(np.arange(len(starts)), counts)
        else:
            rows = np.searchsorted(starts, positions, "right") - 1
        return rows, positions - starts[rows]


def write_items(cells: Cells, starts: Table | None) -> None:
    positions = cells.written()
    places, objects = cells.places(positions, starts), cells.objects_at(positions)
    assign_items(cells.holders, *places, objects, were_read=cells.before is not None)


def items_are_intact(cells: Cells, starts: Table | None) -> bool:
    positions = cells.written()
    rows, places = cells.places(positions, starts)
    if cells.before is None:
        lengths = marshal.lengths_of(cells.holders, len(cells.holders))
        return bool((places < lengths[rows]).all())
    objects = list(map(operator.getitem, picked(cells.holders, rows), places.tolist()))
    return cells.were(positions, objects)


def write_fields(cells: Cells, store: Any, name: object, rank: int = 0) -> None:
    """Writes an attribute, or the item with one key. A rank picks those that have it as a mark."""
    positions = np.flatnonzero(cells.marks == rank) if rank else cells.written()
    is_all = len(positions) == len(cells.holders)
    holders = cells.holders if is_all else picked(cells.holders, positions)
    if cells.before is not None and commits.is_guarded():
        commits.watch(
            getattr if store is setattr else operator.getitem, holders, [name] * len(holders)
        )
    commits.write_each(store, holders, repeat(name), cells.objects_at(positions))


def fields_are_intact(cells: Cells, fetch: Any, name: object) -> bool:
    positions = cells.written()
    return cells.were(positions, list(map(fetch, picked(cells.holders, positions), repeat(name))))


def write_arrays(arrays: Objects, elements: Table, before: Table) -> None:
    # NumPy's own updates of an array are not atomic either.
    commits.write_last(_write_arrays, arrays, elements, before)


def _write_arrays(arrays: Objects, elements: Table, before: Table) -> None:
    differs, start = differing([elements], [before], elements.size), 0
    if not differs.all():
        _write_parts_of_arrays(arrays, elements, differs)
        return
    for array in arrays:
        array[...] = elements[start : (start := start + array.size)].reshape(array.shape)


def _write_parts_of_arrays(arrays: Objects, elements: Table, differs: Table) -> None:
    sizes = np.fromiter(map(operator.attrgetter("size"), arrays), np.int64, len(arrays))
    filled = np.flatnonzero(sizes)
    starts = marshal.starts_of(sizes)[filled]
    is_changed = np.logical_or.reduceat(differs, starts)
    for array, start in zip(
        picked(arrays, filled[is_changed]), starts[is_changed].tolist(), strict=True
    ):
        part = slice(start, start + array.size)
        np.putmask(array, differs[part], elements[part])


def arrays_are_intact(arrays: Objects, elements: Table, before: Table) -> bool:
    now = np.concatenate(arrays, axis=None)
    ours, theirs = (differing([changed], [before], before.size) for changed in (elements, now))
    return not (ours & theirs).any()


class ListCopy(NamedTuple):
    """The records of a list that a kernel has rearranged, and those that it began with."""

    given: Objects
    length: int
    after: Fields
    before: Fields

    def changed(self, start: int = 0, shift: int = 0) -> Table:
        """The places from `start` on that hold other than what was given `shift` places later."""
        stop = max(min(self.length, len(self.given) - shift), start)
        pair = (
            _at(self.after, slice(start, stop)),
            _at(self.before, slice(start + shift, stop + shift)),
        )
        return start + np.flatnonzero(differing(*pair, stop - start))

    def written(self) -> Table:
        return np.concatenate([self.changed(), np.arange(len(self.given), self.length)])


def patch_list(target: list[Any], copy: ListCopy, positions: Table, objects: list[Any]) -> None:
    """The objects are those at the positions that were written."""
    inside = len(objects) - max(copy.length - len(copy.given), 0)
    if inside:
        assign_items([target], np.zeros(inside, np.int64), positions[:inside], objects)
    resize(target, copy.length, len(copy.given), objects[inside:] if inside else objects)


def list_is_intact(target: list[Any], copy: ListCopy) -> bool:
    if copy.length != len(copy.given):
        return len(target) == len(copy.given) and _are_identical(target, copy.given)
    changed = copy.changed()
    return _are_identical(picked(target, changed), picked(copy.given, changed))


class InnerListsCopy(NamedTuple):
    """The lists inside a container, as parts of one copy of all their items."""

    given: Objects
    items: ListCopy
    extents: Fields  # their starts and lengths, unless they are all equally long and stay so
    old_extents: Fields

    def changes(self) -> tuple[Table, Table, Table, Table]:
        """The row and place of each changed item; and each resized row, with its old length."""
        count = len(self.given)
        if not self.extents:
            rows, places = np.divmod(self.items.changed(), len(self.items.given) // count or 1)
            return rows, places, rows[:0], rows[:0]
        (starts, lengths), (old_starts, old_lengths) = (
            _at(fields, slice(count)) for fields in (self.extents, self.old_extents)
        )
        common = np.minimum(lengths, old_lengths)
        rows = np.repeat(np.arange(count), common)
        places = np.arange(len(rows)) - marshal.starts_of(common)[rows]
        after = _at(self.items.after, starts[rows] + places)
        differs = differing(after, _at(self.items.before, old_starts[rows] + places), len(rows))
        resized = np.flatnonzero(lengths != old_lengths)
        return rows[differs], places[differs], resized, old_lengths[resized]


def patch_rows(rows: InnerListsCopy, copies: list[list[Any]]) -> None:
    if not rows.given:
        return
    numbers, places, resized, lengths = rows.changes()
    objects = list(map(operator.getitem, picked(copies, numbers), places.tolist()))
    assign_items(rows.given, numbers, places, objects)
    for number, length in zip(resized.tolist(), lengths.tolist(), strict=True):
        resize(rows.given[number], len(copies[number]), length, copies[number][length:])


def rows_are_intact(rows: InnerListsCopy) -> bool:
    if not rows.given:
        return True
    (numbers, places, resized, lengths), old = rows.changes(), rows.items.given
    width = len(old) // len(rows.given)
    starts = rows.old_extents[0] if rows.extents else width * np.arange(len(rows.given))
    now = map(operator.getitem, picked(rows.given, numbers), places.tolist())
    spans = zip(
        picked(rows.given, resized), starts[resized].tolist(), lengths.tolist(), strict=True
    )
    return _are_identical(now, picked(old, starts[numbers] + places)) and all(
        len(row) == length and _are_identical(row, old[start : start + length])
        for row, start, length in spans
    )


def adopt_rows(originals: Objects, copies: list[list[Any]]) -> None:
    """Puts the rows that a region was given in the place of their copies."""
    copies[: len(originals)] = originals


class DequeCopy(NamedTuple):
    """A deque's copy, whose items begin at `head`. Place `p` was place `p + shift` of the deque."""

    copy: ListCopy
    head: int
    shift: int
    was_resized: int

    def kept(self) -> tuple[int, int]:
        """The run of places whose items are still those that the deque had there."""
        copy = self.copy
        start = min(max(self.head, -self.shift), copy.length)
        stop = max(min(copy.length, len(copy.given) - self.shift), start)
        changed = copy.changed(start, self.shift)
        return start, int(changed[0]) if len(changed) else stop

    def written(self) -> Table:
        if not self.was_resized:
            return self.copy.changed()
        start, stop = self.kept()
        return np.concatenate([np.arange(self.head, start), np.arange(stop, self.copy.length)])

    def removed(self) -> tuple[int, int]:
        """How many of the deque's items go from its left end, and how many from its right."""
        (start, stop), length = self.kept(), len(self.copy.given)
        left = min(max(start + self.shift, 0), length)
        return left, length - left - (stop - start)


def patch_deque(target: deque[Any], queue: DequeCopy, positions: Table, objects: list[Any]) -> None:
    if not queue.was_resized:
        places = positions.tolist()
        commits.watch(target.__getitem__, places)
        commits.write_each(target.__setitem__, places, objects)
        return
    (left, right), ahead = queue.removed(), queue.kept()[0] - queue.head
    commits.watch_items(target, None if right or objects else left)
    if not (left or right or objects):  # its iterators must still find that it was resized
        commits.watch(len, [target])
        if target:
            commits.write_each(target.append, map(deque.pop, [target]))
        else:
            commits.write(target.append, None)
            commits.write(target.clear)
    commits.write_each(deque.popleft, repeat(target, left))
    commits.write_each(deque.pop, repeat(target, right))
    commits.write(target.extendleft, objects[:ahead][::-1])
    commits.write(target.extend, objects[ahead:])


def deque_is_intact(target: deque[Any], queue: DequeCopy) -> bool:
    given, now, written = queue.copy.given, list(target), queue.written()
    if not queue.was_resized:
        return _are_identical(picked(now, written), picked(given, written))
    left, right = queue.removed()
    if not (right or len(written)):  # it only took from the left, so others may have appended
        return len(now) >= left and _are_identical(now, given[:left])
    return len(now) == len(given) and _are_identical(now, given)


class Entries:
    """A dict's copy. Its codes tell which entries it was given, and which were assigned since."""

    def __init__(self, keys: Objects, values: Objects, codes: Table) -> None:
        self.keys, self.values = keys, values
        # For each entry, one more than its place in the dict, or zero if it is new.
        tags = codes >> HASH_BITS
        self.assigned = (tags > _ASSIGNED).nonzero()[0]
        self.added = ((tags == 0) | (tags == _ASSIGNED)).nonzero()[0]
        # The places in the dict of the entries that were assigned, and of those removed.
        self.overwritten, self.removed = tags[self.assigned] - (_ASSIGNED + 1), tags[:0]
        if np.count_nonzero(tags >= 0) - len(self.added) < len(keys):
            is_gone = np.ones(len(keys) + 1, bool)
            is_gone[tags[tags > 0] % _ASSIGNED] = False
            self.removed = is_gone[1:].nonzero()[0]

    def written(self) -> Table:
        return np.concatenate([self.assigned, self.added])


def patch_dict(target: dict[Any, Any], entries: Entries, added: Objects, values: Objects) -> None:
    removed = picked(entries.keys, entries.removed)
    keys = [*picked(entries.keys, entries.overwritten), *added]
    if commits.is_guarded():
        commits.watch(target.get, removed + keys, [_MISSING] * (len(removed) + len(keys)))
    commits.write_each(target.pop, removed, repeat(None))
    commits.write(dict.update, target, zip(keys, values, strict=True))


def add_members(target: set[Any], added: Objects) -> None:
    commits.watch(target.__contains__, added)
    commits.write(target.update, added)


def _changes(log: Sequence[tuple[Any, bool]]) -> tuple[Iterable[Any], Objects]:
    """A method of `set` and a member, for each entry."""
    are_added = map(operator.itemgetter(1), log)
    return map((set.discard, set.add).__getitem__, are_added), marshal.entries_of(log, 0)


def set_from_log(log: Sequence[tuple[Any, bool]]) -> set[Any]:
    made, (actions, members) = set[Any](), _changes(log)
    deque(map(operator.call, actions, repeat(made), members), 0)
    return made


def patch_set(target: set[Any], log: Sequence[tuple[Any, bool]]) -> None:
    actions, members = _changes(log)
    commits.watch(target.__contains__, members)
    commits.write_each(operator.call, actions, repeat(target), members)


def set_is_intact(target: set[Any], log: Sequence[tuple[Any, bool]]) -> bool:
    was_absent = dict(reversed(log))
    return all(map(operator.ne, map(target.__contains__, was_absent), was_absent.values()))


def assign(owner: Any, name: Any, value: object, is_item: bool, was_read: bool) -> None:
    if was_read and commits.is_guarded():
        commits.watch(dict.get if is_item else getattr, [owner], [name], [_MISSING])
    commits.write(operator.setitem if is_item else setattr, owner, name, value)


def dict_is_intact(target: dict[Any, Any], entries: Entries, added: Objects) -> bool:
    places = np.concatenate([entries.removed, entries.overwritten])
    keys = picked(entries.keys, places)
    now = map(target.get, keys, repeat(_MISSING))
    is_clear = target.keys().isdisjoint(set(added).difference(keys))
    return is_clear and _are_identical(now, picked(entries.values, places))


def make_attributes(thing: object, made: Iterable[tuple[int, str, object, bool, bool]]) -> None:
    """Each comes with its rank in the order of making."""
    for _, name, value, is_item, was_read in sorted(made, key=operator.itemgetter(0)):
        assign(thing, name, value, is_item, was_read)


def still_there(pairs: Any, codes: list[int]) -> list[Any]:
    return [pair for pair, code in zip(pairs, codes, strict=True) if code >= 0]
