"""Signal deferral: keeps Python's handlers from running until a transaction has been committed.

The deferral stands in front of Python's own C handler, so `signal.getsignal` shows no change. It
lasts as long as a token lives. The token travels in a region's outcome, and so dies only once the
function's variables have been assigned. Each signal that came meanwhile is then sent again.
"""

from __future__ import annotations

import ctypes
import signal
from collections.abc import Callable, Sequence
from typing import Any

from autopar.backends.cpu.runtime import abi
from autopar.backends.cpu.runtime.cpython_abi import ARRAY_DATA, new_reference, python_constant
from autopar.backends.llvm.builder import GLUE, I32, I64, PTR, VOID, Function, Module, SsaValue

EXPORTS = ("autopar_defer_signals",)
# How long a kernel may go on after a signal, in the hope of reaching its commit.
GRACE_NANOSECONDS = 60_000_000

_SIGNALS = min(signal.NSIG - 1, 64)  # signal n has bit n - 1
_ACTION_BYTES = 256  # more than any platform's struct sigaction, which begins with the handler
_DEFERRED, _PENDING, _DEADLINE = (abi.Atomic(8 * k) for k in range(3))

defer: Callable[[int, Any], object]
"""Takes the bits of the signals, and a control record whose deadline a signal brings forward.

The record may be None, and must otherwise outlive the token. Gives the token, or None if signals
are being deferred already.
"""


def define(module: Module) -> None:
    module.define_global("deferral", "internal global [3 x i64] zeroinitializer")
    module.define_global(
        "saved_actions",
        f"internal global [{_SIGNALS * _ACTION_BYTES} x i8] zeroinitializer, align 16",
    )
    _define_resend(module)
    _define_handler(module)
    _define_end(module)
    _define_defer(module)


def install(addresses: Sequence[int]) -> None:
    global defer
    (address,) = addresses
    defer = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_uint64, ctypes.py_object)(address)


def recover_from_fork(f: Function) -> None:
    """The token of another thread never dies in the child, and pending signals are the parent's."""
    _PENDING.store(f.symbol("deferral"), 0)
    f.call("end_deferral", VOID, f.constant(PTR, 0))


def _has(bits: SsaValue, position: SsaValue) -> SsaValue:
    return (bits.binary("lshr", position) & 1).ne(0)


def _number(position: SsaValue) -> SsaValue:
    return (position + 1).convert("trunc", I32)


def _saved(position: SsaValue) -> SsaValue:
    return position.function.symbol("saved_actions") + position * _ACTION_BYTES


def _define_resend(module: Module) -> None:
    with module.function("resend_signals", VOID, [], attributes=GLUE) as f:
        pending = _PENDING.update(f.symbol("deferral"), "xchg", 0, "seq_cst")
        with f.when(pending.ne(0)), f.count(0, _SIGNALS) as k, f.when(_has(pending, k)):
            f.call("kill", I32, f.call("getpid", I32), _number(k))


def _define_handler(module: Module) -> None:
    with module.function("note_signal", VOID, [I32], attributes=GLUE) as f:
        state, position = f.symbol("deferral"), f.arguments[0].convert("zext", I64) - 1
        _PENDING.update(state, "or", position.like(1) << position, "seq_cst")
        control = _DEADLINE.load(state).convert("inttoptr", PTR)
        with f.when(control.ne(0)):
            soon = f.call("now", I64, f.constant(I32, abi.CLOCK)) + GRACE_NANOSECONDS
            deadline = abi.DEADLINE.load(control)
            with f.when(deadline.eq(0) | (soon < deadline)):
                abi.DEADLINE.store(control, soon)
        # On another thread, this may have been overtaken by the end of the deferral.
        with f.when(_DEFERRED.load(state, "seq_cst").eq(0)):
            f.call("resend_signals", VOID)


def _define_end(module: Module) -> None:
    with module.function("end_deferral", VOID, [PTR], attributes=GLUE) as f:
        state = f.symbol("deferral")
        deferred = _DEFERRED.load(state)
        with f.count(0, _SIGNALS) as k, f.when(_has(deferred, k)):
            f.call("sigaction", I32, _number(k), _saved(k), f.constant(PTR, 0))
        _DEADLINE.store(state, 0)
        _DEFERRED.store(state, 0, "seq_cst")
        f.call("resend_signals", VOID)


def _define_defer(module: Module) -> None:
    with module.function(EXPORTS[0], PTR, [I64, PTR], exported=True, attributes=GLUE) as f:
        wanted, control = f.arguments
        state, none = f.symbol("deferral"), python_constant(f, "_Py_NoneStruct")
        with f.when(wanted.eq(0) | _DEFERRED.load(state).ne(0)):
            f.ret(new_reference(none))
        token = f.call("PyCapsule_New", PTR, state, f.constant(PTR, 0), f.symbol("end_deferral"))
        with f.when(token.eq(0)):
            f.ret(0)
        with f.when(control.ne(none)):
            _DEADLINE.store(state, ARRAY_DATA(control).get().convert("ptrtoint", I64))
        _DEFERRED.store(state, wanted, "seq_cst")
        action = f.reserve(f"[{_ACTION_BYTES} x i8]")
        action.store(SsaValue(f, f"[{_ACTION_BYTES} x i8]", "zeroinitializer"))
        action.store(f.symbol("note_signal"))
        with f.count(0, _SIGNALS) as k, f.when(_has(wanted, k)):
            f.call("sigaction", I32, _number(k), action, _saved(k))
        f.ret(token)
