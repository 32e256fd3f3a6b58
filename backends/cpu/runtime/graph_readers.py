"""The native part of an object graph's copy-in: the walk, and a hash table from address to row."""

from __future__ import annotations

import ctypes
import sysconfig
from collections.abc import Sequence
from typing import Any

from autopar.analysis.host.heap import row_index
from autopar.backends.cpu.runtime.cpython_abi import ARRAY_DATA, HEADER
from autopar.backends.cpu.runtime.list_readers import LIST_ITEMS, LIST_LENGTH, TYPE
from autopar.backends.llvm.builder import I32, I64, PTR, VOID, WORD, Field, Module, SsaValue

EXPORTS = ("autopar_discover", "autopar_look_up", "autopar_rehash", "autopar_count_bound")
_ADDRESS, _ROW, _SLOT_BYTES = Field(0, PTR), Field(WORD, I64), 2 * WORD
_FUNCTION, _SELF = Field(HEADER, PTR), Field(HEADER + WORD, PTR)  # of a bound method
_GOLDEN_RATIO = 0x1E3779B97F4A7C15
_ERROR = -1


def define(module: Module) -> None:
    _define_discover(module)
    _define_look_up(module)
    _define_rehash(module)
    _define_count_bound(module)


def _item(items: SsaValue, position: SsaValue) -> SsaValue:
    return (LIST_ITEMS(items).get() + position * WORD).load(PTR)


def _slot_of(slots: SsaValue, count: SsaValue, thing: SsaValue) -> SsaValue:
    """Its own, or an empty one, by double hashing. Neighbours in memory first try near slots."""
    f, address = thing.function, thing.convert("ptrtoint", I64)
    place, step = f.variable(I64, address >> 5), ((address * _GOLDEN_RATIO) >> 32) | 1
    with f.forever() as found:
        slot = ARRAY_DATA(slots).get() + (place.get() & (count - 1)) * _SLOT_BYTES
        held = _ADDRESS(slot).get()
        f.jump_if(held.eq(thing) | held.eq(0), found)
        place.set(place.get() + step)
    return slot


def _define_discover(module: Module) -> None:
    """Takes objects off a stack, gives rows to the new ones, and pushes what those link to."""
    with module.function(EXPORTS[0], I64, [PTR, I64, PTR, PTR, PTR, PTR], exported=True) as f:
        slots, count, pending, kind, objects, links = f.arguments
        failures = f.variable(I32, 0)
        with f.forever() as end:
            left, row = LIST_LENGTH(pending).get() - 1, LIST_LENGTH(objects).get()
            f.jump_if((left < 0) | failures.get().ne(0), end)
            with f.when(2 * row >= count, rare=True):
                f.ret(row_index.FULL)
            thing = _item(pending, left)
            LIST_LENGTH(pending).set(left)  # which leaves its reference to this function
            with f.block() as done:
                f.jump_if(TYPE(thing).get().ne(kind), done)
                slot = _slot_of(slots, count, thing)
                f.jump_if(_ADDRESS(slot).get().ne(0), done)
                _ADDRESS(slot).set(thing)
                _ROW(slot).set(row)
                failures.set(f.call("PyList_Append", I32, objects, thing))
                with f.count(0, LIST_LENGTH(links).get()) as k, f.block() as following:
                    f.jump_if(failures.get().ne(0), done, rare=True)
                    linked = f.call("PyObject_GetAttr", PTR, thing, _item(links, k))
                    with f.when(linked.eq(0), rare=True):
                        f.call("PyErr_Clear", VOID)
                        f.jump(following)
                    with f.when(TYPE(linked).get().eq(kind)):
                        failures.set(f.call("PyList_Append", I32, pending, linked))
                    f.call("Py_DecRef", VOID, linked)
            f.call("Py_DecRef", VOID, thing)
        f.ret(failures.get().ne(0).select(f.constant(I64, _ERROR), 0))


def _define_look_up(module: Module) -> None:
    with module.function(EXPORTS[1], I64, [PTR, I64, PTR, PTR], exported=True) as f:
        slots, count, values, rows = f.arguments
        with f.count(0, LIST_LENGTH(values).get()) as k:
            slot = _slot_of(slots, count, _item(values, k))
            row = _ADDRESS(slot).get().ne(0).select(_ROW(slot).get(), row_index.NO_ROW)
            (ARRAY_DATA(rows).get() + k * WORD).store(row)
        f.ret(0)


def _define_rehash(module: Module) -> None:
    with module.function(EXPORTS[2], I64, [PTR, I64, PTR, I64], exported=True) as f:
        slots, count, old_slots, old_count = f.arguments
        with f.count(0, old_count) as k:
            old = ARRAY_DATA(old_slots).get() + k * _SLOT_BYTES
            with f.when((thing := _ADDRESS(old).get()).ne(0)):
                slot = _slot_of(slots, count, thing)
                _ADDRESS(slot).set(thing)
                _ROW(slot).set(_ROW(old).get())
        f.ret(0)


def _define_count_bound(module: Module) -> None:
    """How many of the objects have, under a name, a function that is bound to themselves."""
    with module.function(EXPORTS[3], I64, [PTR, PTR, PTR, PTR], exported=True) as f:
        objects, name, method_type, function = f.arguments
        total = f.variable(I64, 0)
        with f.count(0, LIST_LENGTH(objects).get()) as k:
            found = f.call("PyObject_GetAttr", PTR, thing := _item(objects, k), name)
            with f.when(found.eq(0), rare=True):
                f.ret(_ERROR)
            with f.when(TYPE(found).get().eq(method_type)):
                is_bound = _FUNCTION(found).get().eq(function) & _SELF(found).get().eq(thing)
                total.set(total.get() + is_bound.convert("zext", I64))
            f.call("Py_DecRef", VOID, found)
        f.ret(total.get())


def install(addresses: Sequence[int]) -> None:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):  # only the GIL keeps a list still
        return
    thing, word = ctypes.py_object, ctypes.c_int64
    parameters: tuple[tuple[Any, ...], ...] = (
        (thing, word, thing, thing, thing, thing),
        (thing, word, thing, thing),
        (thing, word, thing, word),
        (thing, thing, thing, thing),
    )
    pairs = zip(parameters, addresses, strict=True)
    row_index.use(row_index.Routines(*(ctypes.PYFUNCTYPE(word, *own)(at) for own, at in pairs)))
