"""Kernel state layout: the words shared with Python, for the schedule and the call counters."""

from __future__ import annotations

from autopar.backends.llvm.builder import I64, WORD, Field
from autopar.backends.schedule.options import MOST_ADAPTIVE_CHOICES, MOST_RUNTIME_PARAMS

THREADS, GRAIN, FEWEST_CHUNKS = (Field(k * WORD, I64) for k in range(3))
CALLS = Field(3 * WORD, I64)
THREADED = Field(4 * WORD, I64)  # the threaded bits of loops offered to workers

RUNTIME_PARAMS = 5 * WORD  # then a word for each numeric gene

# Then a record for each adaptive choice, laid out by `directives`. It may hold memory from malloc.
ADAPTIVE_CHOICES, ADAPTIVE_CHOICE_BYTES, PERSISTENT_BUFFER = (
    RUNTIME_PARAMS + MOST_RUNTIME_PARAMS * WORD,
    7 * WORD,
    0,
)

# Then one record for each outermost loop.
NESTS = ADAPTIVE_CHOICES + MOST_ADAPTIVE_CHOICES * ADAPTIVE_CHOICE_BYTES
NEST_CALLS, NEST_NANOSECONDS = Field(0, I64), Field(WORD, I64)
NEST_BYTES = 2 * WORD


def runtime_param(number: int) -> Field:
    return Field(RUNTIME_PARAMS + number * WORD, I64)
