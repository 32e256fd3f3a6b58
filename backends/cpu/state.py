"""The words that a kernel shares with its Python object: the schedule, and what the calls did."""

from __future__ import annotations

from autopar.backends.cpu.llvm import I64, WORD, Field

THREADS, GRAIN, FEWEST_BLOCKS = (Field(k * WORD, I64) for k in range(3))
CALLS = Field(3 * WORD, I64)
THREADED = Field(4 * WORD, I64)  # the marks of the loops that more than one thread was offered

# Then one record for each outermost loop.
NESTS = 5 * WORD
NEST_CALLS, NEST_NANOSECONDS = Field(0, I64), Field(WORD, I64)
NEST_BYTES = 2 * WORD
