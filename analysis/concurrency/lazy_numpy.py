"""Lazy NumPy proxy: until the program has imported NumPy, none of its objects can turn up.

The import would take longer than all else that a first overlapped loop or a new worker does.
"""

import sys
from typing import TYPE_CHECKING

__all__ = ["np"]


class _Absent:
    """Stands for any of NumPy's classes, and has no instances."""


class _Numpy:
    def __getattr__(self, name: str) -> object:
        return getattr(sys.modules.get("numpy"), name, _Absent)


if TYPE_CHECKING:
    import numpy as np
else:
    np = _Numpy()
