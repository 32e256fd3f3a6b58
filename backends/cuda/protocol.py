"""The host-device protocol: what native host code, kernels and Python agree on.

The host code runs everything but the kernels, and only ever holds host addresses. For each buffer
a word says where its contents are. When that word is in the way, or to launch, the host code calls
the session with a message of 64-bit words, of which the first is a `HostRequest`.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Literal, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass


class Residence(IntEnum):
    """The host may write only at the first, and read only at the first two."""

    HOST = 0
    BOTH = 1
    DEVICE = 2
    NOWHERE = 3  # nothing has been written yet
    ZEROED = 4  # the same, but it must read as zeros


class HostRequest(IntEnum):
    # The launch's number, its work, the length of the loops that lanes may share, the bytes of a
    # team's own buffers, those of the accumulators, whether the work is worth moving data for, and
    # the address of `autopar_grow`; then the lengths of its loops, its owners and its arguments.
    # The reply is its results, or None.
    LAUNCH = 0
    TAKE = 1  # an owner, and whether the host will write to it
    READ = 2  # an owner, an address and a size
    WRITE = 3  # the same, and two words that hold the value
    CHECK = 4  # whether a kernel has failed
    FINISH = 5  # the outcome's number, and the owner of each array that escapes


LAUNCH_HEAD_WORDS = 8
# The table of places has a word for each input, after these two.
UNCHECKED, NULL_PLACE, FIRST_INPUT_PLACE = 0, 1, 2
# Up to this size, moving a buffer takes no longer than moving one element.
SMALL_BYTES = 64 << 10

# The status record on the device. A failure's place is its item, then its step within that.
STATUS_FLAGS, STATUS_LOCK, STATUS_STOP, STATUS_ITEM, STATUS_STEP, STATUS_SITE = 0, 2, 3, 4, 5, 6
STATUS_OPERANDS, STATUS_WORDS = 7, 19
# A launch's results follow one word: the hit of a search, or whether a scan gave up.
FIRST_RESULT = 1

KERNEL_PREFIX = "autopar_kernel"
WARP, MOST_THREADS, SHARED_BYTES = 32, 512, 48 << 10
SLOT_HEAD_BYTES = 16  # of a buffer that a team makes: a list's length, then padding

Shape: TypeAlias = Literal["map", "tiles", "reduction", "ordered", "scan", "linear"]
# What every kernel takes before its own arguments.
COMMON_PARAMETERS = (
    *("char* status", "i64 parity", "char* results", "char* partials", "char* starts"),
    *("char* slabs", "i64 slab_bytes", "i64 items", "i64 run", "i64 lanes", "i64 blocks"),
    "i64 has_copies",
)


@dataclass(frozen=True)
class KernelLaunch:
    """How the host runs one loop, or one nest of loops, on the device."""

    name: str  # that of its main kernel, which the others extend
    span: int
    shape: Shape
    is_search: bool
    depth: int  # how many loops make up its items
    writes: list[bool]  # for each owner
    pointers: list[tuple[int, int]]  # the arguments that are host addresses, with their owners
    lists: list[tuple[int, int]]  # the owners that it appends to, with the size of an item
    result_words: int  # with the number appended to each list coming last
    state_bytes: int  # of what a block hands to the kernel that joins them; zero if none does
    scan_bytes: int  # the same for a scan's summary
    may_give_up: bool
    may_fail: bool
    may_share: bool  # a team of lanes can work on one item
    prefers_teams: bool  # since neighbouring lanes then read neighbouring memory
    has_loops: bool
    draws: bool
    # The genes. Zero leaves one to its rule.
    block: int = 0  # the threads in a block
    lanes: int = 0  # those in a team
    rows: int = 0  # of a tile
    may_copy: bool = True  # each block may accumulate in its shared memory
