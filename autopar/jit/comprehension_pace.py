"""Times a comprehension as it goes, so that one which runs only once can still be compiled.

No kernel can take over in mid-comprehension, so this one is for later runs and later processes.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from time import perf_counter_ns
from typing import Any

from autopar.jit.promotion import Heat
from autopar.jit.stopwatch import Pace

# Their lengths and their iterators run none of the program's code.
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_SIZED: tuple[type, ...] = (list, tuple, range, str, set, dict, *_VIEWS)


def paced(iterable: Any, offer: Callable[[Heat], bool]) -> Any:
    """The same items. `offer` is told of the time every few milliseconds, until it gives True."""
    is_array = type(iterable) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if not (type(iterable) in _SIZED or (is_array and iterable.ndim)):
        return iterable
    try:
        count = len(iterable)
    except OverflowError:
        return iterable
    return chain.from_iterable(_runs(iter(iterable), count, offer))


def _runs(
    items: Iterator[Any], left: int, offer: Callable[[Heat], bool]
) -> Iterator[Iterable[Any]]:
    pace = Pace()
    while (count := pace.next_run(perf_counter_ns())) < left:
        yield islice(items, count)
        pace.note_visit(perf_counter_ns())
        left -= count
        if offer(Heat(pace.total, pace.total, left * pace.each * pace.is_confirmed)):
            break
    yield items
