"""Calls on strips, filtered by vector maths, where NumPy's loop only calls the C library.

The lanes that `maths.certified` cannot vouch for are packed together, and go to NumPy's loop in one
call. Every error lies among those, so the status is that of the whole strip.
"""

from __future__ import annotations

from collections.abc import Sequence

from autopar.analysis import ir
from autopar.analysis.host import loop_self_check
from autopar.analysis.ir.algebra import ZERO, integer
from autopar.backends.cpu.codegen import helpers
from autopar.backends.llvm import maths
from autopar.backends.llvm.builder import F64, I16, I64, PTR, VOID, WORD, Function, Module, SsaValue
from autopar.backends.llvm.maths import certified
from autopar.backends.vector.call_strips import LONGEST_STRIP

_FEWEST = 16  # elements, for which two calls are quicker than one
_SHORTCUTS = (-1.0, 0.0, 0.5, 1.0, 2.0)  # NumPy is quicker with one such exponent


def caller_for(module: Module, call: ir.ExternalCall) -> str | None:
    """The name of a function that stands in for `autopar_call_loop`, if this call has one."""
    _, library, name, types = call.symbol.split(".")
    is_scalar = [step == ZERO for step in call.steps]
    if not (
        call.outputs
        and library == "numpy"
        and name in certified.BODIES
        and set(types) == {"d"}
        and set(call.steps) <= {ZERO, integer(WORD)}
        and not is_scalar[0]
        and maths.names()
        and helpers.is_libm_within_bounds()
        and loop_self_check.is_left_to_libm(call.symbol)
    ):
        return None
    symbol = f"certified.{name}{'.scalar' * any(is_scalar)}"
    if not module.defines(symbol):
        _define_attempt(module, f"{symbol}.attempt", name, is_scalar)
        with module.function(symbol, I64, [PTR] * 4, attributes="noinline") as f:
            _write_caller(f, f"{symbol}.attempt", is_scalar)
    return symbol


def _listed(table: SsaValue, count: int) -> list[SsaValue]:
    return [(table + k * WORD).load(PTR) for k in range(count)]


def _table(f: Function, words: Sequence[SsaValue]) -> SsaValue:
    table = f.reserve(f"[{len(words)} x i64]")
    for k, word in enumerate(words):
        (table + k * WORD).store(word)
    return table


def _hints(module: Module, *hints: tuple[str, ...]) -> str:
    nodes = (module.metadata(f'!"llvm.loop.{name}"', *values) for name, *values in hints)
    return f", !llvm.loop {module.distinct_metadata(*nodes)}"


def _define_attempt(module: Module, symbol: str, name: str, is_scalar: Sequence[bool]) -> None:
    """It is called as an inner loop is, which keeps its meaningless flags from the kernel."""
    with module.function(f"{symbol}.lanes", VOID, [I64, *[PTR] * len(is_scalar)]) as f:
        count, *inputs, output = f.arguments
        fixed = {k: place.load(F64) for k, place in enumerate(inputs) if is_scalar[k]}
        hints = _hints(module, ("interleave.count", "i32 4"), ("unroll.disable",))
        with f.count(0, count, hints) as i:
            numbers = [
                fixed[k] if k in fixed else (place + i * WORD).load(F64)
                for k, place in enumerate(inputs)
            ]
            (output + i * WORD).store(certified.BODIES[name](*numbers))
    with module.function(symbol, VOID, [PTR] * 4, attributes="noinline") as f:
        operands, lengths, *_ = f.arguments
        f.call(f"{symbol}.lanes", VOID, lengths.load(I64), *_listed(operands, len(is_scalar)))


def _write_caller(f: Function, attempt: str, is_scalar: Sequence[bool]) -> None:
    record, operands, lengths, steps = f.arguments
    (*inputs, output), count = _listed(operands, len(is_scalar)), lengths.load(I64)
    is_direct = (count < _FEWEST) | (count > LONGEST_STRIP)
    for exponent in _SHORTCUTS if any(is_scalar) else ():
        is_direct |= inputs[-1].load(F64).eq(exponent)
    with f.when(is_direct):
        f.ret(f.call("autopar_call_loop", I64, *f.arguments))
    own = _table(f, [f.symbol(attempt), f.constant(PTR, 0)])
    f.call("autopar_call_loop", I64, own, operands, lengths, steps)

    plainly = (("vectorize.width", "i32 1"), ("interleave.count", "i32 1"))
    places, found = f.reserve(f"[{LONGEST_STRIP} x i16]"), f.variable(I64, 0)
    with f.count(0, count, _hints(f.module, *plainly, ("unroll.count", "i32 4"))) as i:
        (places + found.get() * 2).store(i.convert("trunc", I16))
        # By its bits, as a comparison of floats might raise a flag.
        size = (output + i * WORD).load(I64) << 1
        found.set(found.get() + size.compare("ugt", 0x7FF << 53).convert("zext", I64))
    packed = [
        place if stays else f.reserve(f"[{LONGEST_STRIP} x double]")
        for place, stays in zip((*inputs, output), is_scalar, strict=True)
    ]
    with f.count(0, found.get(), _hints(f.module, *plainly, ("unroll.disable",))) as k:
        offset = (places + k * 2).load(I16).convert("zext", I64) * WORD
        for source, target in zip(inputs, packed, strict=False):
            if target is not source:
                (target + k * WORD).store((source + offset).load(I64))
    status = f.call(
        "autopar_call_loop", I64, record, _table(f, packed), _table(f, [found.get()]), steps
    )
    with f.count(0, found.get(), _hints(f.module, *plainly, ("unroll.disable",))) as k:
        offset = (places + k * 2).load(I16).convert("zext", I64) * WORD
        (output + offset).store((packed[-1] + k * WORD).load(I64))
    f.ret(status)
