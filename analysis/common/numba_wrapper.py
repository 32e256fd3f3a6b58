"""The base class by which lowering recognises autopar's wrappers of Numba dispatchers."""

from typing import Any


class DispatcherWrapper:
    """A callable that gives the results of `serial`, so that lowering may inline that instead."""

    serial: Any  # a Numba dispatcher with no parallel loop
