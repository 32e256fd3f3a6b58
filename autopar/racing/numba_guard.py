"""Guarded dispatch for `@autopar` over `@numba.njit(parallel=True)`: threads only where safe.

The answer is the one that Numba gives with `parallel=False`. So the function becomes a call of a
serial copy, which a region inlines if it can be sure of the same answer. A call that stays in
CPython goes to Numba's parallel code if that is proved to have no race, and else to the copy.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from types import FunctionType
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.numba_wrapper import DispatcherWrapper
from autopar.base.errors import CompilerFault
from autopar.base.options import Options
from autopar.racing.forwarding import forwarder
from autopar.racing.numba_rules import has_ranges, is_dispatcher, is_parallel, parallel_loops

if TYPE_CHECKING:
    from autopar.racing.proofs import Prover

_COPIED = ("__module__", "__qualname__", "__doc__", "__annotations__")

taken_over: weakref.WeakSet[FunctionType] = weakref.WeakSet()
"""The plain functions whose parallel loops Numba no longer runs."""


class GuardedDispatcher(DispatcherWrapper):
    """Calls Numba's parallel code if the call is proved free of races, and else the serial."""

    def __init__(self, parallel: Any, serial: Any) -> None:
        self.serial, self._parallel = serial, parallel
        self._prover: Prover | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return GuardedDispatcher, (self._parallel, self.serial)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        is_proved = self._is_proved(arguments, keywords)
        return (self._parallel if is_proved else self.serial)(*arguments, **keywords)

    def _is_proved(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        from autopar.racing.proofs import Prover

        if self._parallel is self.serial:
            return False
        try:
            self._prover = self._prover or Prover(self._parallel, parallel_loops(self._parallel))
            return self._prover.analyse(arguments, keywords)
        except Exception as error:
            self._parallel, code = self.serial, self.serial.py_func.__code__
            message = f"autopar could not look for races in {code.co_qualname}: {error!r}"
            warnings.warn_explicit(message, CompilerFault, code.co_filename, code.co_firstlineno)
            return False


def stand_in_for(jitted: Any, options: Options) -> FunctionType | None:
    """A Python function to decorate in place of a jitted one with parallel loops. Else None."""
    if not (is_dispatcher(jitted) and is_parallel(jitted) and has_ranges(jitted.py_func)):
        return None
    plain, serial = jitted.py_func, _serial_copy(jitted)
    # Numba's threads take no notice of these options.
    is_restricted = options.exact or options.threads or options.parallel == "never"
    function = forwarder(plain, serial if is_restricted else GuardedDispatcher(jitted, serial))
    for attribute in _COPIED:
        setattr(function, attribute, getattr(plain, attribute))
    # With its type, other jitted functions can go on calling it.
    vars(function).update(py_func=plain, _numba_type_=serial._numba_type_)
    taken_over.add(plain)
    return function


def _serial_copy(jitted: Any) -> Any:
    # It has no cache, as Numba's would hand it the parallel code. Fast math has no one answer.
    options = {
        name: value
        for name, value in jitted.targetoptions.items()
        if name not in ("parallel", "fastmath")
    }
    signatures = None if jitted._can_compile else list(jitted.nopython_signatures)
    return sys.modules["numba"].jit(signatures, locals=jitted.locals, **options)(jitted.py_func)
