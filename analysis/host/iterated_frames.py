"""Snapshots that stand for a frame in a loop over `iterrows`, which may be entered at any row.

For a frame of one block, pandas reads each row from that block's memory, and makes the row a
reference to it for as long as the frame has no other block. So the first write copies its column,
but a later one to another column is made in place, and shows in the rows to come.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

_ORIGINAL = "_autopar_original"
_live: WeakValueDictionary[int, Any] = WeakValueDictionary()  # those of one block, by id


def snapshot_of(frame: Any) -> Any:
    if not frame._mgr.is_single_block:
        return frame.copy()
    snapshot = frame.copy(deep=False)
    (block,) = snapshot._mgr.blocks
    # A new block on the same memory is no reference, as far as copy-on-write knows.
    snapshot._mgr.blocks = (block.make_block_same_class(block.values),)
    vars(snapshot)[_ORIGINAL], _live[id(snapshot)] = frame, snapshot
    return snapshot


def snapshots_of(frame: Any) -> list[Any]:
    """Those that share the memory that it had when their loop began."""
    return [each for each in list(_live.values()) if vars(each)[_ORIGINAL] is frame]


def as_pandas_gives_it(row: Any, snapshot: Any) -> Any:
    frame = vars(snapshot).get(_ORIGINAL)
    if frame is not None and frame._mgr.is_single_block:
        row._mgr.add_references(frame._mgr)
    return row
