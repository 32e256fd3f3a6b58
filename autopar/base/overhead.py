"""The overhead budget: what autopar may spend on the program's own threads, and what it has spent.

A process may take a tenth longer than the plain one, plus 0.1 s. The timers in rewritten
code take part of that, and all other work asks here first.
"""

from __future__ import annotations

import gc
import os
import threading
from time import perf_counter_ns
from typing import Literal, TypeAlias, get_args

Activity: TypeAlias = Literal[
    "starting", "rewriting", "profiling", "forking", "loading", "compiling", "losing"
]

_ALLOWANCE, MARGIN = 64e6, 18e6  # nanoseconds
_ALLOWANCE_OF_A_CHILD = 16e6  # its parent, which may be waiting for it, has spent the rest
# Costs that cannot be timed, as of cold caches, take most of a short program's tenth.
_SHARE, _FURTHER_SHARE, _SHORT_LIFETIME = 0.02, 0.035, 1.5e9
_SHARE_FOR_A_KERNEL = 0.07  # which, unlike a search for one, is likely to pay
SHARE_OF_A_SAVING = 0.1

by_activity: dict[Activity, float] = dict.fromkeys(get_args(Activity), 0.0)
_began = perf_counter_ns()
_least_lifetime, _longest_loop = 0.0, 0
_allowance, _credit = _ALLOWANCE, 0.0
_thread = threading.local()


def spent() -> float:
    """In nanoseconds."""
    return sum(by_activity.values())


def affords(nanoseconds: float, *, ahead: float = 0, is_for_a_kernel: bool = False) -> bool:
    """Whether that much more fits into the budget.

    `ahead` is how much longer the program is expected to run.
    """
    starting = by_activity["starting"]
    lifetime = max(perf_counter_ns() - _began + ahead, _least_lifetime) - starting
    if is_for_a_kernel:
        share = _SHARE_FOR_A_KERNEL * lifetime
    else:
        share = _SHARE * lifetime + _FURTHER_SHARE * max(lifetime - _SHORT_LIFETIME, 0)
    # Where even importing is slow, some room must be left or nothing would ever be measured.
    budget = max(_allowance - starting, _allowance / 2) + share
    return spent() - starting + nanoseconds <= budget + _credit


def expect(nanoseconds: float, loop: int) -> None:
    """Notes that a running loop would take CPython so much longer. It may correct itself."""
    global _least_lifetime, _longest_loop
    lifetime = perf_counter_ns() - _began + nanoseconds
    if lifetime > _least_lifetime or loop == _longest_loop:
        _least_lifetime, _longest_loop = lifetime, loop


def charge(activity: Activity, nanoseconds: float) -> None:
    by_activity[activity] += nanoseconds


def credit(nanoseconds: float) -> None:
    """Adds to the budget some of the time that a kernel saves."""
    global _credit
    _credit += nanoseconds


class charged:
    """Charges the time inside a `with`, less what is charged within it."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity

    def __enter__(self) -> None:
        self._began = perf_counter_ns() - getattr(_thread, "charged", 0)

    def __exit__(self, *error: object) -> None:
        charged_so_far = getattr(_thread, "charged", 0)
        own = perf_counter_ns() - charged_so_far - self._began
        _thread.charged = charged_so_far + own
        by_activity[self._activity] += own


class charged_in_bulk(charged):
    """For work that makes many objects, which collections would walk in vain."""

    def __enter__(self) -> None:
        super().__enter__()
        self._was_collecting = gc.isenabled()
        gc.disable()

    def __exit__(self, *error: object) -> None:
        if self._was_collecting:
            gc.enable()
        super().__exit__()


def _start_afresh() -> None:
    global _began, _least_lifetime, _allowance, _credit
    _began, _least_lifetime = perf_counter_ns(), 0.0
    _allowance, _credit = _ALLOWANCE_OF_A_CHILD, 0.0
    by_activity.update(dict.fromkeys(by_activity, 0.0))


os.register_at_fork(after_in_child=_start_afresh)
