"""Native unboxing of Python lists, many times quicker than any pass that Python offers."""

from __future__ import annotations

import ctypes
import sysconfig
from collections.abc import Sequence

from autopar.analysis.host import list_access
from autopar.backends.cpu.runtime.cpython_abi import ARRAY_DATA, HEADER, new_reference
from autopar.backends.llvm.builder import I32, I64, PTR, WORD, Field, Module

_READERS = ("autopar_count_of_type", "autopar_read_words", "autopar_read_ints")
EXPORTS = (*_READERS, "autopar_scatter")
TYPE, LIST_LENGTH, LIST_ITEMS = (
    Field(HEADER - WORD, PTR),
    Field(HEADER, I64),
    Field(HEADER + WORD, PTR),
)


def define(module: Module) -> None:
    _define_readers(module)
    _define_scatter(module)


def _define_scatter(module: Module) -> None:
    """Stores objects into nested lists, and stops with an exception set at a bad index."""
    with module.function(EXPORTS[-1], I64, [PTR, PTR, PTR, PTR, I64], exported=True) as f:
        lists, rows, places, objects, count = f.arguments
        rows, places = ARRAY_DATA(rows).get(), ARRAY_DATA(places).get()
        with f.count(0, count) as k:
            row = f.call("PyList_GetItem", PTR, lists, (rows + k * WORD).load(I64))
            item = f.call("PyList_GetItem", PTR, objects, k)
            with f.when(row.eq(0) | item.eq(0), rare=True):
                f.ret(k)
            place = (places + k * WORD).load(I64)
            failed = f.call("PyList_SetItem", I32, row, place, new_reference(item))
            with f.when(failed.ne(0), rare=True):
                f.ret(k)
        f.ret(count)


def _define_readers(module: Module) -> None:
    """Defines the readers: each takes up to `count` items of one type, and gives how many."""
    for name in _READERS:
        with module.function(name, I64, [PTR, PTR, I64, PTR], exported=True) as f:
            objects, kind, count, array = f.arguments
            items, count = (
                LIST_ITEMS(objects).get(),
                f.intrinsic("smin", count, LIST_LENGTH(objects).get()),
            )
            words = None if name == EXPORTS[0] else ARRAY_DATA(array).get()
            overflow = f.variable(I32)
            with f.count(0, count) as k:
                item = (items + k * WORD).load(PTR)
                with f.when(TYPE(item).get().ne(kind), rare=True):
                    f.ret(k)
                if words is not None and name == EXPORTS[1]:
                    (words + k * WORD).store((item + HEADER).load(I64))
                elif words is not None:
                    number = f.call("PyLong_AsLongLongAndOverflow", I64, item, overflow.address)
                    (words + k * WORD).store(number)
                    with f.when(overflow.get().ne(0), rare=True):
                        f.ret(k)
            f.ret(count)


def install(addresses: Sequence[int]) -> None:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):  # only the GIL keeps a list still
        return
    thing = ctypes.py_object
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, thing, thing, ctypes.c_int64, thing)
    scatter = ctypes.PYFUNCTYPE(ctypes.c_int64, thing, thing, thing, thing, ctypes.c_int64)
    count_of_type, read_words, read_ints = map(signature, addresses[:-1])
    list_access.use(
        list_access.Readers(count_of_type, read_words, read_ints, scatter(addresses[-1]))
    )
