"""What lets a loop over a pandas index, or over `iterrows`, be entered at any of its iterations."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from autopar.analysis.host import iterated_frames

_FEWEST_ROWS = 256  # a copy of fewer would cost more than entering in mid-loop could gain
_FIRST_BATCH, _LARGEST_BATCH = 32, 8192


def labels_in(thing: Any) -> range | list[int] | None:
    """The items of an index of integers."""
    pandas = getattr(sys.modules.get("pandas"), "__dict__", {})
    if type(thing) is pandas.get("RangeIndex"):
        return range(thing.start, thing.stop, thing.step)
    return thing.tolist() if type(thing) is pandas.get("Index") and thing.dtype == "i8" else None


def frame_behind(generator: Any) -> Any:
    """For `iterrows` before its first row, a snapshot of the frame."""
    pandas: Any = sys.modules.get("pandas")
    frame = generator.gi_frame.f_locals.get("self")
    if type(frame) is not getattr(pandas, "DataFrame", ()) or len(frame) < _FEWEST_ROWS:
        return None
    is_iterrows = generator.gi_code is getattr(type(frame).iterrows, "__code__", None)
    if not is_iterrows or int(pandas.__version__.partition(".")[0]) < 3:
        return None
    # With other dtypes, that of a row may depend on the cells of other rows.
    kinds = sys.modules["numpy"].dtype, pandas.StringDtype
    if not all(isinstance(dtype, kinds) for dtype in frame.dtypes):
        return None
    if frame.index.dtype.kind not in "iM":  # a kernel finds other labels only in their own frame
        return None
    return iterated_frames.snapshot_of(frame)


def rows_from(frame: Any, position: int) -> Iterator[Any]:
    """In batches, as `iterrows` converts every cell before it gives the first row."""
    count = _FIRST_BATCH
    while position < len(frame):
        for label, row in frame.iloc[position : position + count].iterrows():
            yield label, iterated_frames.as_pandas_gives_it(row, frame)
        position, count = position + count, min(4 * count, _LARGEST_BATCH)
