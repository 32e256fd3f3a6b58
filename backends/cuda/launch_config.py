"""Launch configuration. It depends on sizes and genes alone, and so do a sum's bits."""

from __future__ import annotations

import math

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.cuda.protocol import SHARED_BYTES, WARP, KernelLaunch

THREADS_IN_A_BLOCK = 256
_MOST_BLOCKS, _MOST_REDUCING_BLOCKS, _MOST_ORDERED_BLOCKS = 1 << 13, 1 << 10, 1 << 16
_MOST_GRID_ROWS = 65535
_ROWS_IN_A_TILE = 4
# One thread carries a linear recurrence past all of these.
_MOST_SUMMARIES, _SHORTEST_SUMMARY = 1 << 13, 32
_CHEAP_ITEMS = 4  # for each thread, if they hold no loop and the threads must then join
_DRAWING_ITEMS = 32  # the same, to pay for a thread's first jump-ahead
_FULL_DEVICE = 1 << 15  # threads
_SLAB_BYTES = 256 << 20
_ITEMS_FOR_A_COPIED_BYTE = 0.25


@dataclass(frozen=True)
class Geometry:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    run: int = 1  # the items that a team takes in a row; for tiles, the number of rows
    lanes: int = 1
    teams: int = 0  # that have any item
    shared_bytes: int = 0
    has_copies: bool = False


def _parts(total: int, each: int) -> int:
    return -(-total // each)


def _power_of_two_up_to(number: float) -> int:
    return 1 << max(int(number), 1).bit_length() - 1


def geometry(
    launch: KernelLaunch, lengths: tuple[int, ...], shared_length: float, slab: int, copied: int
) -> Geometry:
    items, block, shape = math.prod(lengths), launch.block or THREADS_IN_A_BLOCK, launch.shape
    if shape == "tiles":
        width, rows = lengths[-1], items // lengths[-1]
        high = min(launch.rows or _ROWS_IN_A_TILE, _power_of_two_up_to(rows))
        wide = min(block // high, _power_of_two_up_to(2 * width - 1))
        across = min(_parts(width, wide), _MOST_BLOCKS)
        down = min(_parts(rows, block // wide), _MOST_GRID_ROWS, _parts(8 * _MOST_BLOCKS, across))
        return Geometry((across, down), (wide, block // wide), rows)

    lanes = launch.lanes or 1
    if launch.may_share and not launch.lanes:
        most = WARP if launch.prefers_teams else min(WARP, _FULL_DEVICE / items)
        lanes = _power_of_two_up_to(min(shared_length, most))
    shared = WARP * max(launch.state_bytes, launch.scan_bytes)
    has_copies = launch.may_copy and 0 < copied <= SHARED_BYTES - shared
    each = 1 if launch.has_loops or shape == "map" else _CHEAP_ITEMS
    if launch.draws and not launch.has_loops:
        each = _DRAWING_ITEMS
    in_a_block = block // lanes
    if has_copies and not launch.has_loops:
        each = max(each, _parts(int(copied * _ITEMS_FOR_A_COPIED_BYTE), in_a_block))
    if shape == "linear":
        each, most_teams = max(each, _SHORTEST_SUMMARY), _MOST_SUMMARIES
    elif shape in ("ordered", "scan") and not has_copies:
        most_teams = _MOST_ORDERED_BLOCKS * in_a_block
    else:
        is_reducing = shape != "map" or has_copies
        most_teams = (_MOST_REDUCING_BLOCKS if is_reducing else _MOST_BLOCKS) * in_a_block
    most_teams = min(most_teams, max(_SLAB_BYTES // max(slab, 1), 1))
    run = max(each, _parts(items, most_teams))
    teams = _parts(items, run)
    blocks = _parts(teams, in_a_block)
    if shape in ("map", "reduction") or launch.is_search:
        teams = min(blocks * in_a_block, items)  # as they take their items in strides
    return Geometry(
        (blocks,), (block,), run, lanes, teams, shared + copied * has_copies, has_copies
    )
