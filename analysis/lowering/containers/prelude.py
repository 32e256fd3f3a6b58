"""The prelude: container algorithms (merge sort, binary search, heaps) in Python to inline.

Their indices and counters are not checked, so each caller must keep to the stated conditions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from autopar.analysis.host.write_back import HASH
from autopar.analysis.ir.algebra import op
from autopar.analysis.lowering.core import lists, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.registry import FUNCTIONS, function
from autopar.analysis.lowering.core.values import NONE, Value, python_bool
from autopar.analysis.lowering.python import operators

_Helper = TypeVar("_Helper", bound=Callable[..., Any])

EMPTY = -1  # a slot with no entry, and the code of an entry that has been removed
_FEWEST_SLOTS = 8
_RUN = 8


def helper(body: _Helper) -> _Helper:
    FUNCTIONS[body] = lambda b, *arguments: b.visitor.inline_prelude(b, body, arguments)
    return body


def same(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)


def truncate(items: list[Any], count: int) -> None:
    del items[count:]


@function(same)
def _same(b: Builder, first: Value, second: Value) -> Value:
    return python_bool(operators.same_item(b, first, second))


@function(truncate)
def _truncate(b: Builder, items: Value, count: Value) -> Value:
    unboxed = b.input_objects.unboxed(items)
    assert isinstance(unboxed, AnyList)
    lists.shorten(b, unboxed, op("max", scalars.as_index(b, count), 0))
    return NONE


@helper
def position_of(items: Any, wanted: Any) -> int:
    for k in range(len(items)):
        if same(items[k], wanted):
            return k
    return -1


@helper
def count_of(items: Any, wanted: Any) -> int:
    count = 0
    for k in range(len(items)):
        if same(items[k], wanted):
            count += 1
    return count


@helper
def are_equal(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    for k in range(len(first)):  # noqa: SIM110  (a generator would need a scope of its own)
        if not same(first[k], second[k]):
            return False
    return True


@helper
def first_difference(first: Any, second: Any) -> int:
    for k in range(min(len(first), len(second))):
        if not same(first[k], second[k]):
            return k
    return -1


@helper
def open_gap(items: Any, at: int, filler: Any, width: int) -> None:
    count = len(items)
    for _ in range(width):
        items.append(filler)
    for k in range(count - 1, at - 1, -1):
        items[k + width] = items[k]


@helper
def insert(items: Any, at: int, item: Any) -> None:
    items.append(item)
    last = len(items) - 1
    item = items[last]
    for k in range(last, at, -1):
        items[k] = items[k - 1]
    items[at] = item


@helper
def close_gap(items: Any, at: int, width: int) -> None:
    for k in range(at, len(items) - width):
        items[k] = items[k + width]
    truncate(items, len(items) - width)


@helper
def reverse(items: Any) -> None:
    last = len(items) - 1
    for k in range((last + 1) // 2):
        items[k], items[last - k] = items[last - k], items[k]


@helper
def sort_by_first(source: Any, target: Any) -> Any:
    """Merges back and forth between two equal lists of tuples. Returns the one that is sorted."""
    count = len(source)
    for k in range(count):
        record, at = source[k], k
        while at % _RUN and record[0] < source[at - 1][0]:
            source[at] = source[at - 1]
            at -= 1
        source[at] = record
    width = _RUN
    while width < count:
        low = 0
        while low < count:
            middle, high = min(low + width, count), min(low + 2 * width, count)
            left, right, at = low, middle, low
            while left < middle and right < high:
                takes_right = bool(source[right][0] < source[left][0])
                target[at] = source[right if takes_right else left]
                left, right, at = left + (not takes_right), right + takes_right, at + 1
            rest = left if left < middle else right
            for k in range(high - at):
                target[at + k] = source[rest + k]
            low = high
        source, target, width = target, source, 2 * width
    return source


@helper
def has_ties(records: Any) -> bool:
    for k in range(1, len(records)):  # noqa: SIM110  (a generator would need a scope of its own)
        if not records[k - 1][0] < records[k][0]:
            return True
    return False


@helper
def bisect(items: Any, wanted: Any, low: int, high: int, key: Any, goes_right: bool) -> int:
    while low < high:
        middle = (low + high) >> 1
        item = items[middle] if key is None else key(items[middle])
        if (wanted < item) if goes_right else not (item < wanted):
            high = middle
        else:
            low = middle + 1
    return low


# The three heap routines make the comparisons that `heapq` makes, and so leave the same list.
@helper
def rise(heap: Any, top: int, at: int) -> None:
    item = heap[at]
    while at > top:
        above = heap[(at - 1) >> 1]
        if not item < above:
            break
        heap[at] = above
        at = (at - 1) >> 1
    heap[at] = item


@helper
def sink(heap: Any, top: int) -> None:
    item, at, count = heap[top], top, len(heap)
    while 2 * at + 1 < count:
        child = 2 * at + 1
        if child + 1 < count:
            child += not heap[child] < heap[child + 1]
        heap[at] = heap[child]
        at = child
    heap[at] = item
    rise(heap, top, at)


@helper
def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        sink(heap, top)


@helper
def pop_least(heap: Any) -> Any:
    least, last = heap[0], heap[len(heap) - 1]
    truncate(heap, len(heap) - 1)
    if heap:
        heap[0] = last
        sink(heap, 0)
    return least


@helper
def find(slots: Any, codes: Any, keys: Any, key: Any, code: int) -> int:
    """The number of the key's entry, or EMPTY. Some slot is always empty."""
    mask = len(slots) - 1
    at = code & mask
    while True:
        entry = slots[at]
        if entry == EMPTY or (codes[entry] & HASH == code and same(keys[entry], key)):
            return int(entry)
        at = (at + 1) & mask


@helper
def index_entries(slots: Any, codes: Any, first: int) -> None:
    """Gives slots to the entries from `first` on. From zero, it sizes and clears the slots too."""
    if first == 0 or 2 * len(codes) > len(slots):
        first, size = 0, _FEWEST_SLOTS
        while size < 4 * len(codes):
            size *= 2
        truncate(slots, 0)
        for _ in range(size):
            slots.append(EMPTY)
    mask = len(slots) - 1
    for entry in range(first, len(codes)):
        at = codes[entry] & mask
        while slots[at] != EMPTY:
            at = (at + 1) & mask
        slots[at] = entry


@helper
def drop_removed(items: Any, codes: Any) -> None:
    kept = 0
    for entry in range(len(codes)):
        if codes[entry] != EMPTY:
            items[kept] = items[entry]
            kept += 1
    truncate(items, kept)


def run(b: Builder, body: Callable[..., Any], *arguments: Value) -> Value:
    return FUNCTIONS[body](b, *arguments)
