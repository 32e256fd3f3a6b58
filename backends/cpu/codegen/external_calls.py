"""External call code generation: lays out an inner loop's arguments, as NumPy's iterator does."""

from __future__ import annotations

from collections.abc import Sequence

from autopar.analysis import ir
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen import certified_calls
from autopar.backends.cpu.codegen.expressions import ExpressionWriter, part_types
from autopar.backends.llvm.builder import I8, I64, WORD, SsaValue

# NumPy takes operands that lie within a vector of one another to overlap, and rounds differently.
_NUMBER_BYTES = 128


def write(values: ExpressionWriter, call: ir.ExternalCall) -> None:
    f, operands = values.f, (*call.inputs, *call.outputs, *call.results)
    tables = len(operands) + len(call.lengths) + len(call.steps)
    numbers = sum(isinstance(operand, ir.Expr) for operand in operands)
    free = values.scratch("arguments", tables * WORD + numbers * _NUMBER_BYTES)

    def table(words: Sequence[SsaValue]) -> SsaValue:
        nonlocal free
        start, free = free, free + len(words) * WORD
        for k, word in enumerate(words):
            (start + k * WORD).store(word)
        return start

    addresses = []
    for operand in operands:
        if isinstance(operand, ir.Array):
            addresses.append(values.value(operand.data))
        else:
            addresses.append(free)
            free += _NUMBER_BYTES
    if call.accumulates:
        addresses[-1] = addresses[0]
    for operand, address in zip(call.inputs, addresses, strict=False):
        for k, part in enumerate(values.parts(operand) if isinstance(operand, ir.Expr) else ()):
            stored = part.convert("zext", I8) if operand.kind is ScalarType.BOOL else part
            (address + k * operand.kind.part.size).store(stored)
    f.module.define_global(call.symbol, "external global i8")
    layout = [table([values.value(word) for word in words]) for words in (call.lengths, call.steps)]
    caller = certified_calls.caller_for(f.module, call) or "autopar_call_loop"
    status = f.call(caller, I64, f.symbol(call.symbol), table(addresses), *layout)
    values.bind(call.status, (status,))
    for result, address in zip(reversed(call.results), reversed(addresses), strict=False):
        values.bind(result, _loaded(address, result.kind))


def _loaded(address: SsaValue, kind: ScalarType) -> tuple[SsaValue, ...]:
    if kind is ScalarType.BOOL:
        return (address.load(I8).ne(0),)
    return tuple((address + k * kind.part.size).load(t) for k, t in enumerate(part_types(kind)))
