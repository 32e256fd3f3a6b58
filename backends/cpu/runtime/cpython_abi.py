"""The CPython and NumPy C ABIs: object layouts, and boxing the tuple that a kernel returns.

An array that escapes takes over its buffer's memory. It carries a NumPy memory handler of ours, so
that when it dies a large buffer goes to the arena's cache, and the next call takes no page faults.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from autopar.backends.cpu.runtime import abi, arena
from autopar.backends.llvm.builder import (
    GLUE,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Field,
    Function,
    Module,
    SsaValue,
)

HEADER = object.__basicsize__  # where a NumPy scalar's value lies, and an ndarray's own fields

# PyArrayObject_fields, which NumPy 2 keeps stable.
ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES = (Field(HEADER + k * WORD, PTR) for k in (0, 2, 3))
ARRAY_FLAGS = Field(HEADER + 6 * WORD, I32)
_ARRAY_HANDLER = Field(HEADER + 9 * WORD, PTR)
WRITEABLE, _OWNS_DATA = 0x400, 0x4
_API_SLOTS = {
    "numpy_array_type": 2,
    "numpy_dtype": 45,
    "numpy_new_array": 94,
    "numpy_set_base": 282,
}

# How a kernel describes an array that escapes. Its shape and then its strides lie at `_EXTENTS`.
ESCAPE_FIELDS = (PTR, I64, I64, PTR, I64, I64, I64, PTR)
_OWNER, _IS_INPUT, _IS_WHOLE, _DATA, _TYPE_NUMBER, _ITEM_SIZE, _NDIM, _EXTENTS = (
    Field(k * WORD, type) for k, type in enumerate(ESCAPE_FIELDS)
)
_ESCAPE_BYTES = WORD * len(ESCAPE_FIELDS)
# Once a buffer's memory has been taken over, this holds the array that took it.
_OWNING_ARRAY = Field(abi.LENGTH.offset, PTR)

_HANDLER_NAME = "autopar".ljust(127, "\0").replace("\0", "\\00")


def numpy_symbols() -> dict[str, int]:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return {
        name: ctypes.c_size_t.from_address(table + WORD * k).value for name, k in _API_SLOTS.items()
    }


def python_constant(f: Function, name: str) -> SsaValue:
    """The address of a static object, such as `_Py_NoneStruct`."""
    f.module.define_global(name, "external global i8")
    return f.symbol(name)


def define(module: Module) -> None:
    _define_handler(module)
    _define_new_array(module)
    _define_transfer_ownership(module)
    _define_export(module)
    _define_result(module)


def _define_handler(module: Module) -> None:
    for name, sizes in (("malloc", [I64]), ("calloc", [I64, I64]), ("realloc", [PTR, I64])):
        with module.function(f"handler_{name}", PTR, [PTR, *sizes]) as f:
            f.ret(f.call(name, PTR, *f.arguments[1:]))
    with module.function("handler_free", VOID, [PTR, PTR, I64]) as f:
        buffer = f.reserve(f"[{abi.BUFFER_BYTES} x i8]")
        abi.DATA(buffer).set(f.arguments[1])
        abi.CAPACITY(buffer).set(f.arguments[2])
        f.call("autopar_discard", VOID, buffer)
    functions = ", ".join(
        f"ptr @handler_{name}" for name in ("malloc", "calloc", "realloc", "free")
    )
    module.define_global(
        "handler",
        "internal global { [127 x i8], i8, ptr, ptr, ptr, ptr, ptr } "
        f'{{ [127 x i8] c"{_HANDLER_NAME}", i8 1, ptr null, {functions} }}',
    )
    module.define_global("handler_kind", 'internal constant [12 x i8] c"mem_handler\\00"')
    module.define_global("handler_capsule", "internal global ptr null")


def _define_new_array(module: Module) -> None:
    """An array over memory that it does not own, or null with an exception set."""
    with module.function("new_array", PTR, [I64, I64, PTR, PTR, I32], attributes=GLUE) as f:
        type_number, ndim, extents, data, flags = f.arguments
        dtype = f.call("numpy_dtype", PTR, type_number.convert("trunc", I32))
        array_type, strides = python_constant(f, "numpy_array_type"), extents + ndim * WORD
        dimensions = ndim.convert("trunc", I32)
        f.ret(
            f.call(
                "numpy_new_array",
                PTR,
                array_type,
                dtype,
                dimensions,
                extents,
                strides,
                data,
                flags,
                f.constant(PTR, 0),
            )
        )


def _define_transfer_ownership(module: Module) -> None:
    """Gives an escaping array's buffer an owning array, if it has none: itself or a flat base."""
    with module.function("transfer_ownership", VOID, [PTR], attributes=GLUE) as f:
        (escape,) = f.arguments
        buffer, capsule = _OWNER(escape).get(), Field(0, PTR)(f.symbol("handler_capsule"))
        with f.when(buffer.eq(0) | _IS_INPUT(escape).get().ne(0)):
            f.ret()
        with f.when(abi.DATA(buffer).get().eq(0)):
            f.ret()
        with f.when(capsule.get().eq(0)):
            capsule.set(
                f.call(
                    "PyCapsule_New",
                    PTR,
                    f.symbol("handler"),
                    f.symbol("handler_kind"),
                    f.constant(PTR, 0),
                )
            )
            with f.when(capsule.get().eq(0)):
                f.ret()
        flat, is_whole = f.reserve("[2 x i64]"), _IS_WHOLE(escape).get().ne(0)
        flat.store(abi.CAPACITY(buffer).get() / _ITEM_SIZE(escape).get())
        (flat + WORD).store(_ITEM_SIZE(escape).get())
        ndim, extents = (
            is_whole.select(_NDIM(escape).get(), 1),
            is_whole.select(_EXTENTS(escape).get(), flat),
        )
        array = f.call(
            "new_array",
            PTR,
            _TYPE_NUMBER(escape).get(),
            ndim,
            extents,
            abi.DATA(buffer).get(),
            f.constant(I32, WRITEABLE),
        )
        with f.when(array.ne(0)):
            ARRAY_FLAGS(array).set(ARRAY_FLAGS(array).get() | _OWNS_DATA)
            _ARRAY_HANDLER(array).set(new_reference(capsule.get()))
            size = f.variable(I64, _ITEM_SIZE(escape).get())
            with f.count(0, ndim) as axis:
                size.set(size.get() * (extents + axis * WORD).load(I64))
            arena.shed_excess(f, buffer, size.get())
            abi.DATA(buffer).set(0)
            abi.CAPACITY(buffer).set(0)
            _OWNING_ARRAY(buffer).set(array)


def new_reference(thing: SsaValue) -> SsaValue:
    thing.function.call("Py_IncRef", VOID, thing)
    return thing


def _define_export(module: Module) -> None:
    """Boxes an escaping array: a new reference, or null with an exception set."""
    with module.function("export", PTR, [PTR], attributes=GLUE) as f:
        (escape,) = f.arguments
        base = f.variable(PTR, _OWNER(escape).get())
        with f.when(base.get().eq(0)):
            f.ret(new_reference(python_constant(f, "_Py_NoneStruct")))
        with f.when(_IS_INPUT(escape).get().eq(0)):
            f.call("transfer_ownership", VOID, escape)
            with f.when(abi.DATA(base.get()).get().ne(0)):
                f.ret(0)
            base.set(_OWNING_ARRAY(base.get()).get())
        with f.when(_IS_WHOLE(escape).get().ne(0)):
            f.ret(new_reference(base.get()))
        described = (field(escape).get() for field in (_TYPE_NUMBER, _NDIM, _EXTENTS, _DATA))
        view = f.call("new_array", PTR, *described, ARRAY_FLAGS(base.get()).get() & WRITEABLE)
        with f.when(view.ne(0)):
            f.call("numpy_set_base", I32, view, new_reference(base.get()))
        f.ret(view)


@contextmanager
def _each_escape(
    f: Function, escapes: SsaValue, count: SsaValue
) -> Iterator[tuple[SsaValue, SsaValue]]:
    with f.count(0, count) as position:
        yield position, escapes + position * _ESCAPE_BYTES


def _define_result(module: Module) -> None:
    """Builds `(code, words as bytes, *arrays)`. The caller holds the GIL."""
    with module.function(
        "autopar_result", PTR, [I64, PTR, I64, PTR, I64], exported=True, attributes=GLUE
    ) as f:
        code, words, word_count, escapes, count = f.arguments
        result = f.call("PyTuple_New", PTR, count + 2)
        with f.when(result.eq(0)):
            f.ret(0)
        f.call("PyTuple_SetItem", I32, result, 0, f.call("PyLong_FromLongLong", PTR, code))
        f.call(
            "PyTuple_SetItem",
            I32,
            result,
            1,
            f.call("PyBytes_FromStringAndSize", PTR, words, word_count * WORD),
        )
        # Whole arrays come first, so that each is the base of its views.
        with _each_escape(f, escapes, count) as (_, escape), f.when(_IS_WHOLE(escape).get().ne(0)):
            f.call("transfer_ownership", VOID, escape)
        with _each_escape(f, escapes, count) as (position, escape):
            f.call("PyTuple_SetItem", I32, result, position + 2, f.call("export", PTR, escape))
        with _each_escape(f, escapes, count) as (_, escape):
            buffer = _OWNER(escape).get()
            with (
                f.when(buffer.ne(0) & _IS_INPUT(escape).get().eq(0)),
                f.when(abi.DATA(buffer).get().eq(0)),
            ):
                f.call("Py_DecRef", VOID, _OWNING_ARRAY(buffer).get())
                _OWNING_ARRAY(buffer).set(0)
        with f.when(f.call("PyErr_Occurred", PTR).ne(0)):
            f.call("Py_DecRef", VOID, result)
            f.ret(0)
        f.ret(result)
