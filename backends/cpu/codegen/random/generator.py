"""The distributions of `np.random.Generator`: inlined ziggurat fast paths, else NumPy's C code."""

from __future__ import annotations

from functools import partial

from autopar.analysis.host import numpy_rng_symbols
from autopar.analysis.host.numpy_rng_symbols import LAYERS, Ziggurat
from autopar.analysis.ir import rng_ops
from autopar.backends.cpu.codegen.arithmetic import type_of
from autopar.backends.cpu.codegen.random.bit_generators import Bits, right
from autopar.backends.llvm.builder import F32, F64, I32, I64, WORD, SsaValue


def unit_float32(bits: Bits) -> SsaValue:
    return right(bits.next32(), 8).convert("sitofp", F32) * 2.0**-24


def call_numpy(bits: Bits, name: str, result: str, *operands: SsaValue) -> SsaValue:
    """Calls one of NumPy's C functions, with a `bitgen_t` that draws from the record."""
    next64 = bits.define("next64", I64, _pending_or_next, [], "")
    members = (
        bits.record,
        next64,
        bits.define("next32", I32, Bits.next32, [], ""),
        bits.define("next_double", F64, Bits.unit, [], ""),
        next64,
    )
    bitgen = bits.f.reserve(f"[{len(members)} x ptr]")
    for k, member in enumerate(members):
        (bitgen + k * WORD).store(member)
    return bits.f.call(f"random_{name}", result, bitgen, *operands)


def from_numpy(name: str, bits: Bits, *operands: SsaValue) -> SsaValue:
    action = rng_ops.NUMPY_DISTRIBUTIONS[name]
    scratch = [bits.word(rng_ops.BINOMIAL).address] * action.takes_counts
    return call_numpy(bits, name, type_of(action.kind), *operands, *scratch)


def _pending_or_next(bits: Bits) -> SsaValue:
    has_pending = bits.word(rng_ops.HAS_PENDING)
    with bits.f.when(has_pending.get().ne(0)):
        has_pending.set(0)
        bits.f.ret(bits.word(rng_ops.PENDING).get())
    return bits.next64()


def _from_ziggurat(ziggurat: Ziggurat, bits: Bits) -> SsaValue:
    f, output, table = bits.f, bits.next64(), f"layers.{ziggurat.method}"
    rows = ", ".join(
        f"{{ double, i64 }} {{ {f.constant(F64, width)}, i64 {limit} }}"
        for width, limit in numpy_rng_symbols.layers_of(ziggurat)
    )
    f.module.define_global(table, f"internal constant [{LAYERS} x {{ double, i64 }}] [{rows}]")
    row = f.symbol(table) + (right(output, ziggurat.layer_shift) & (LAYERS - 1)) * (2 * WORD)
    magnitude = right(output, ziggurat.magnitude_shift) & ((1 << ziggurat.magnitude_bits) - 1)

    def put_back(inner: Bits, taken: SsaValue) -> SsaValue:
        inner.word(rng_ops.HAS_PENDING).set(1)
        inner.word(rng_ops.PENDING).set(taken)
        return call_numpy(inner, ziggurat.method, F64)

    with f.when(magnitude >= (row + WORD).load(I64), rare=True):
        f.ret(bits.call_helper(f"rest_of_{ziggurat.method}", F64, put_back, output))
    value = magnitude.convert("sitofp", F64) * row.load(F64)
    if ziggurat.sign_shift is None:
        return value
    # A branch on the sign would be mispredicted every other time.
    sign = right(output, ziggurat.sign_shift) << 63
    return (value.convert("bitcast", I64) ^ sign).convert("bitcast", F64)


normal = partial(_from_ziggurat, numpy_rng_symbols.NORMAL)
exponential = partial(_from_ziggurat, numpy_rng_symbols.EXPONENTIAL)
