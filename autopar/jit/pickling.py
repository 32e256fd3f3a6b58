"""Keeps a function decorated when it is pickled by value, as joblib and Dask pickle closures.

Its sites arrive dormant. The ticket in its `__dict__` then puts it behind a stub, as by then only
its code is sure to have arrived, and as a worker may be sent it anew with every small task.
"""

from __future__ import annotations

import weakref
from types import CodeType, FunctionType
from typing import Any

from autopar.analysis.source.functions import original_of
from autopar.base.options import Options, is_enabled
from autopar.jit.function import compilation_units
from autopar.jit.hotness_stub import looks_at_callers, stubbed


class PickleHook:
    __slots__ = ("_function", "_is_automatic", "_options")

    def __init__(self, function: FunctionType, options: Options, is_automatic: bool) -> None:
        self._function = weakref.ref(function)
        self._options, self._is_automatic = options, is_automatic

    @classmethod
    def attach(cls, function: FunctionType, options: Options, is_automatic: bool = False) -> None:
        function.__dict__["__autopar__"] = cls(function, options, is_automatic)

    def __reduce__(self) -> tuple[Any, ...]:
        function = self._function()
        if function is None:  # `functools.wraps` has copied the ticket to another
            return type(None), ()
        plain = original_of(function).__code__
        return _arrive, (function, plain, self._options, self._is_automatic)


def _arrive(
    function: FunctionType, plain: CodeType, options: Options, is_automatic: bool
) -> PickleHook:
    if function not in compilation_units:  # else it came by name, and was decorated on import
        function.__code__ = plain
        if is_enabled() and not looks_at_callers(plain):
            function.__code__ = stubbed(plain, options, None if is_automatic else function)
    return PickleHook(function, options, is_automatic)
