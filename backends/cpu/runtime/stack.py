"""Stack overflow guard: the lowest address that recursion on this thread may reach."""

from __future__ import annotations

import sys

from autopar.backends.llvm.builder import I32, I64, PTR, Function, Module, SsaValue

# Left for the frame that notices, for what it calls, and for signal handlers.
_RESERVE_BYTES = 256 << 10
_MOST_BYTES = 1 << 30  # of a stack that has no limit
_KEY_TYPE = I64 if sys.platform == "darwin" else I32


def define(module: Module) -> None:
    module.define_global("stack_key", "internal global i64 0")
    with module.function("autopar_stack_floor", PTR, [], exported=True) as f:
        key = f.symbol("stack_key").load(_KEY_TYPE)
        known = f.call("pthread_getspecific", PTR, key)
        with f.when(known.ne(0)):
            f.ret(known)
        top, size = _bounds(f)
        usable = f.intrinsic("umin", size, _MOST_BYTES)
        floor = top + (f.intrinsic("umin", usable >> 1, _RESERVE_BYTES) - usable)
        f.call("pthread_setspecific", I32, key, floor)
        f.ret(floor)


def prepare(f: Function) -> None:
    f.call("pthread_key_create", I32, f.symbol("stack_key"), f.constant(PTR, 0))


def _bounds(f: Function) -> tuple[SsaValue, SsaValue]:
    """The top of this thread's stack, and its size."""
    thread = f.call("pthread_self", I64)
    if sys.platform == "darwin":
        top = f.call("pthread_get_stackaddr_np", PTR, thread)
        return top, f.call("pthread_get_stacksize_np", I64, thread)
    attributes = f.reserve("[32 x i64]")
    # Without /proc the main thread's bounds are unknown, so only a little of it is counted on.
    bottom, size = f.variable(PTR, attributes + -_RESERVE_BYTES), f.variable(I64, _RESERVE_BYTES)
    with f.when(f.call("pthread_getattr_np", I32, thread, attributes).eq(0)):
        f.call("pthread_attr_getstack", I32, attributes, bottom.address, size.address)
        f.call("pthread_attr_destroy", I32, attributes)
    return bottom.get() + size.get(), size.get()
