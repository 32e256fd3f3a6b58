"""The host's part of deferred calls: it makes those that a kernel has logged, as for printing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def is_writable(file: Any) -> bool:
    try:
        return bool(file.writable())
    except (AttributeError, ValueError):
        return False


def perform(
    integers: np.ndarray[Any, Any],
    floats: np.ndarray[Any, Any],
    places: Sequence[tuple[str, Callable[[Any, list[object]], object]]],
) -> None:
    columns = {"q": integers, "Q": integers.view(np.uint64), "d": floats}
    position, waiting = 0, list[object]()
    while position < len(integers):
        codes, call = places[integers.item(position)]
        if codes.startswith("*"):
            start = position + 2
            position = start + integers.item(position + 1)
            call(columns[codes[1]][start:position], waiting)
        else:
            call([columns[code].item(k) for k, code in enumerate(codes, position + 1)], waiting)
            position += 1 + len(codes)
