"""Copies of a region's input arrays, for when its writes have to be undone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np


class Backup:
    def __init__(self) -> None:
        self._pairs: list[tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]] = []

    def save(self, arrays: Iterable[np.ndarray[Any, Any]]) -> None:
        writeable = (array for array in arrays if getattr(array.flags, "writeable", True))
        self._pairs = [(array, array.copy("K")) for array in writeable]

    def restore(self) -> None:
        for array, copy in self._pairs:
            np.copyto(array, copy)
