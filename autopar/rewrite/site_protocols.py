"""The interfaces between rewritten code and the run time, and null objects for them.

A site is an object that rewritten code holds as a constant, and calls at one place in the source.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from autopar.analysis.concurrency.task_regions import TaskRegion


class Site(Protocol):
    live: bool  # False once rewritten code need not call it


class TaskSite(Site, Protocol):
    """A site at which calls may run ahead of program order."""

    task_region: TaskRegion


class Handover(threading.local):
    """Takes a run of items from one `for` to the next, where a variable would show in `locals`."""

    def __reduce__(self) -> tuple[type[Handover], tuple[()]]:
        return Handover, ()


HANDOVER = Handover()


def as_one_run(iterable: Any) -> Iterator[Any]:
    """It lets go of the iterable, as a `for` loop does once it has the iterator."""
    return map(list.pop, [[iterable]])


class NullRun:
    """An execution of a task region in which no call runs ahead (see `overlap_rewriter`)."""

    on = False

    def __enter__(self) -> NullRun:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    async def __aenter__(self) -> NullRun:
        return self

    async def __aexit__(self, *error: object) -> None:
        pass

    def open(self, variables: dict[str, object]) -> bool:
        return False

    def over(self, items: Iterable[object], variables: dict[str, object]) -> Iterable[object]:
        return items

    def advance(self) -> bool:
        return True

    def needs_plan(self, first: int) -> bool:
        return False

    def admits(self, start: object) -> bool:
        return True


class NullSite:
    """A site that does nothing. Sites become these when a function is pickled by value."""

    live = due = paces = False

    def open(self, iterable: object) -> object:
        return iterable

    runs = staticmethod(as_one_run)

    def enter(self, *inputs: object) -> None:
        return None

    def follow(self, callee: object) -> object:
        return callee

    def bind(self, callee: Any, /, *arguments: object, **keywords: object) -> Callable[[], object]:
        return partial(operator.call, callee, *arguments, **keywords)

    def run(self) -> NullRun:
        return NullRun()


def pickle_as_null_site(constant: object) -> tuple[type[NullSite], tuple[()]]:
    return NullSite, ()
