"""The inner loops of ufuncs and gufuncs: their symbols in kernels, and their addresses here.

A symbol names a library, a ufunc and the types of a loop. It is bound to a record of two words: the
loop's address, and the data that the loop is passed.
"""

from __future__ import annotations

import ctypes
import importlib
import re
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

_MODULES = {
    "numpy": "numpy",
    "linalg": "numpy.linalg._umath_linalg",
    "fft": "numpy.fft._pocketfft_umath",
    "special": "scipy.special",
}
_SYMBOL = re.compile(rb"ufunc\.(?:%b)\.\w+\.\w+" % "|".join(_MODULES).encode())
_Words = ctypes.POINTER(ctypes.c_ssize_t)
_Loop = ctypes.PYFUNCTYPE(None, _Words, _Words, _Words, ctypes.c_ssize_t)


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, after the object's header."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *(("functions", _Words), ("data", _Words), ("ntypes", ctypes.c_int)),
    )


def library_of(ufunc: np.ufunc) -> str | None:
    """None for a ufunc from elsewhere, whose loops may need the GIL."""
    modules = ((library, sys.modules.get(name)) for library, name in _MODULES.items())
    return next((k for k, m in modules if m and vars(m).get(ufunc.__name__) is ufunc), None)


def symbol_of(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> str | None:
    """For the loop whose inputs and outputs have these types, if there is one."""
    library = library_of(ufunc)
    for types in map(_spelled, ufunc.types if library else ()):
        if [np.dtype(letter) for letter in types.replace("_", "?")] == list(dtypes):
            symbol = f"ufunc.{library}.{ufunc.__name__}.{types}"
            return symbol if _record_of(symbol) else None
    return None


def _spelled(types: str) -> str:
    return types.replace("->", "").replace("?", "_")


@cache
def _record_of(symbol: str) -> ctypes.Array[ctypes.c_ssize_t] | None:
    _, library, name, types = symbol.split(".")
    ufunc = getattr(importlib.import_module(_MODULES[library]), name, None)
    if not isinstance(ufunc, np.ufunc) or types not in map(_spelled, ufunc.types):
        return None
    fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    expected = ufunc.nin, ufunc.nout, ufunc.nargs, ufunc.ntypes
    if (fields.nin, fields.nout, fields.nargs, fields.ntypes) != expected or not fields.functions:
        return None
    position = [*map(_spelled, ufunc.types)].index(types)
    function, data = fields.functions[position], fields.data[position] if fields.data else 0
    return (ctypes.c_ssize_t * 2)(function, data) if function else None


def addresses(object_code: bytes) -> dict[str, int]:
    """For the symbols that the code mentions."""
    symbols = {found.decode() for found in _SYMBOL.findall(object_code)}
    return {name: ctypes.addressof(record) for name in symbols if (record := _record_of(name))}


def run(
    symbol: str,
    operands: Sequence[np.ndarray[Any, Any]],
    lengths: Sequence[int],
    steps: Sequence[int],
) -> None:
    """Calls a loop as a kernel does."""
    record = _record_of(symbol)
    assert record
    tables = [operand.ctypes.data for operand in operands], lengths, steps
    _Loop(record[0])(*((ctypes.c_ssize_t * len(words))(*words) for words in tables), record[1])


def is_special_quiet(version: str) -> bool:
    """Whether SciPy is this version, and its special functions neither warn nor raise."""
    settings = sys.modules["scipy.special"].geterr()
    settings.pop("memory", None)
    return sys.modules["scipy"].__version__ == version and set(settings.values()) == {"ignore"}
