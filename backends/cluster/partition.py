"""Partitioning: groups the chunks of a launch into tasks, which never changes a result."""

from __future__ import annotations

import math

_SHARES = 4  # a task takes this fraction of a thread's part of what is left
_SECONDS_A_TASK = 0.004  # what it costs the client and the scheduler, which do one at a time
_SHORTEST_SECONDS = 0.05


def stretches_of(chunks: int, threads: int, seconds: float | None, most: int) -> list[range]:
    """Long tasks first and short ones last, so that the workers finish together with few tasks.

    `seconds` is the time that all chunks would take on one thread, if that is known. No task has
    more than `most` chunks, unless that is less than one.
    """
    threads, fewest = max(threads, 2), 1
    if seconds:
        # Further threads would wait longer for their tasks than they would work.
        threads = max(min(threads, int(math.sqrt(seconds / _SECONDS_A_TASK))), 2)
        shortest = max(_SHORTEST_SECONDS, 2 * _SECONDS_A_TASK * threads)
        fewest = min(int(chunks * shortest / seconds), -(-chunks // threads))
    stretches, start = [], 0
    while start < chunks:
        length = max(min(max((chunks - start) // (_SHARES * threads), fewest), most), 1)
        stretches.append(range(start, min(start + length, chunks)))
        start += length
    return stretches
