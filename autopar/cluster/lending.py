"""Lends generators to a kernel that is about to leave the event loop.

They are locked before any other task can run. One that draws from them meanwhile waits, and so gets
the numbers that follow the kernel's, as it would after the plain code.
"""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from autopar.analysis.generator_states import Record, lend

_HAVE_NO_LOCK = (random.Random, np.random.SeedSequence)


def can_be_locked(records: Sequence[Record]) -> bool:
    return not any(isinstance(h, _HAVE_NO_LOCK) for record in records for h in record.holders)


def lend_now(
    records: Sequence[Record], run: Callable[..., Any], is_kept: Callable[[Any], bool]
) -> Callable[..., Any]:
    """Gives a stand-in for `run`, which must be called once, on any thread."""
    filled, outcome = threading.Event(), Future[Any]()

    def wait_for_the_kernel() -> Any:
        filled.set()
        return outcome.result()

    # A lock belongs to the thread that took it, and the event loop's may draw for another task.
    holder = threading.Thread(
        target=lend, args=(records, wait_for_the_kernel, is_kept), daemon=True
    )
    holder.start()
    try:
        filled.wait()
    except BaseException:
        outcome.set_result(None)
        raise

    def run_and_hand_back(*arguments: Any) -> Any:
        result = None
        try:
            result = run(*arguments)
        finally:
            outcome.set_result(result)
            holder.join()
        return result

    return run_and_hand_back
