"""The cluster ABI: the plain data and record layouts that a kernel and Python agree on.

Beside `region`, such a kernel exports

    i32 serve(ptr step, ptr order)

which runs `step` for a stretch of chunks, and a function for each step of each launch that may
leave the machine. In place of such a launch it calls the Python object `autopar_scheduler` with the
address of a launch request.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import F64, I64, PTR, WORD, Field

SERVE, SCHEDULER = "serve", "autopar_scheduler"

# A worker runs chunks. The host finds where they begin, moves its generators past their draws, and
# merges what they hand back.
Step: TypeAlias = Literal["run", "locate", "advance", "merge"]

# A request. The scheduler leaves its status alone to have the launch made on this machine.
TASK, SHARED = Field(0, PTR), Field(WORD, PTR)
NUMBER, CHUNKS, STATUS, STOPPED_AT = (Field(k * WORD, I64) for k in range(2, 6))
WORK = Field(6 * WORD, F64)
REQUEST_WORDS = 7
DECLINED = -1

# An order has SHARED, BLOCKS and STOPPED_AT too. It counts chunks from FIRST.
FIRST, THREADS = Field(7 * WORD, I64), Field(8 * WORD, I64)
CONTROL = Field(9 * WORD, PTR)
CURSOR = Field(10 * WORD, PTR)  # where `merge` reads next, or `locate` writes
MAIL = 11 * WORD  # the buffer that `run` appends to
FAILURE = MAIL + abi.BUFFER_BYTES
ORDER_WORDS = (FAILURE + abi.FAILURE_BYTES) // WORD

# Less work than this, in simple instructions, surely takes less time than one trip to a worker.
LEAST_WORK = 4e6

# A list that begins with its sort. It stands for the values that an integer takes in some chunks,
# and names other terms by their positions. `extents` evaluates it.
Term: TypeAlias = list[Any]
# A "head" is the record of a list. An "rng" is a generator that each chunk hands to the next.
Use: TypeAlias = Literal["read", "write", "update", "head", "rng"]


@dataclass(frozen=True)
class FootprintAccess:
    """The memory that one statement may access, in terms."""

    root: int  # an address
    is_sure_of_root: bool  # or else it may be left over from earlier work, and never used
    axes: list[list[Any]]  # each an index, a stride, and a length or None
    size: int  # of an element
    loops: list[int]  # those around it
    use: Use
    # For a store that every iteration makes: each index as counters with their factors.
    steps: list[list[list[int]]] | None


@dataclass(frozen=True)
class RemoteLoop:
    """A parallel loop whose chunks may run elsewhere."""

    number: int
    threaded_bit: int | None
    record_bytes: int
    pointers: list[int]  # the places in that record which hold addresses
    terms: list[Term]
    accesses: list[FootprintAccess]
    has_rng_plan: bool  # its chunks pass a generator on
    is_open_ended: bool

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> RemoteLoop:
        accesses: dict[str, Any] = {
            "accesses": [FootprintAccess(**each) for each in fields["accesses"]]
        }
        return cls(**fields | accesses)


def step_name(step: Step, number: int) -> str:
    return f"{step}.{number}"
