"""NumPy's dates and durations as counts of ticks, which is how kernels see them."""

from __future__ import annotations

from typing import Any

import numpy as np


def ticks_of(times: Any) -> Any:
    """Of a scalar or an array, whose memory the result then shares."""
    return times.view(np.int64)


def times_of(ticks: Any, dtype: np.dtype[Any]) -> Any:
    return ticks.view(dtype)
