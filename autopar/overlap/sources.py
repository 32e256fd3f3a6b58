"""Read-ahead of a loop's iterable: when that is safe, and how progress bars stay in step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.concurrency import iterables, pure_library, reachability
from autopar.analysis.concurrency.task_graph import TaskPlan


class _Growing:
    """Goes through a list, and unlike its iterator, sees what is added after the end was met."""

    def __init__(self, items: list[object]) -> None:
        self._items, self._position = items, 0

    def __iter__(self) -> _Growing:
        return self

    def __next__(self) -> object:
        if self._position >= len(self._items):
            raise StopIteration
        self._position += 1
        return self._items[self._position - 1]

    def __length_hint__(self) -> int:
        return max(len(self._items) - self._position, 0)


def bare(items: Any) -> Any:
    """The items without their progress bar."""
    return items.iterable if pure_library.is_a(items, "tqdm.std", "tqdm") else items


def split(items: Any) -> tuple[Iterable[object], Callable[[Iterable[object]], Iterable[object]]]:
    """The iterable to read ahead, and a wrapper that puts its progress bar back on the loop."""
    inner = bare(items)

    def shown(in_order: Iterable[object]) -> Iterable[object]:
        return in_order if inner is items else _with_bar(items, inner, in_order)

    return _Growing(inner) if type(inner) is list else inner, shown


def _with_bar(bar: Any, own: object, in_order: Iterable[object]) -> Iterator[object]:
    bar.iterable = in_order
    try:
        yield from bar
    finally:
        bar.iterable = own


def why_not_read_ahead(items: object, plan: TaskPlan, *, is_watched: bool) -> Reason:
    """Why the items cannot be read ahead. `is_watched`: a handler could see how far that got."""
    slots = iterables.slots_read_by(items)
    kind = type(items).__name__
    if slots is None:
        return Code.READ_AHEAD(
            f"reading its {kind} ahead may have effects; the calls would overlap over a list"
        )
    if is_watched and hasattr(type(items), "__next__"):
        return Code.READ_AHEAD(f"a handler could see that its {kind} was read ahead")
    own = reachability.items_slot(items)
    may_grow = type(items) is list or reachability.is_iterator(items)
    if slots & plan.writes or (may_grow and own in plan.marked_writes):
        return Code.READ_AHEAD("the loop changes what it goes through")
    if plan.writes_items and (slots - {own} if type(items) is list else slots) & plan.reads:
        return Code.READ_AHEAD("the loop changes items that other iterations read")
    return NO_REASON
