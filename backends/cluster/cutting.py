"""Groups the blocks of a launch into tasks. How they are grouped never changes a result."""

from __future__ import annotations

_SHARES = 4  # a task takes this fraction of a thread's part of what is left
_SHORTEST_SECONDS = 0.05  # several times what a task costs the client and the scheduler


def stretches_of(blocks: int, threads: int, seconds: float | None, most: int) -> list[range]:
    """Long tasks first and short ones last, so that the workers finish together with few tasks.

    `seconds` is the time that all blocks would take on one thread, if that is known. No task has
    more than `most` blocks, unless that is less than one.
    """
    threads = max(threads, 2)
    fewest = 1 if seconds is None else int(blocks * _SHORTEST_SECONDS / max(seconds, 1e-9))
    fewest = min(fewest, -(-blocks // threads))
    stretches, start = [], 0
    while start < blocks:
        length = max(min(max((blocks - start) // (_SHARES * threads), fewest), most), 1)
        stretches.append(range(start, min(start + length, blocks)))
        start += length
    return stretches
