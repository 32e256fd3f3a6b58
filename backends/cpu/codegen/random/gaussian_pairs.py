"""Box-Muller and polar gaussians, which the `random` module and RandomState make two at a time.

Most of a pair's cost is in transforming two uniform numbers, which needs no generator. So a chunk
may *defer* that: in its ordered section it lists the uniform numbers, with the addresses at which
their gaussians are wanted, and it finishes the list while the next chunk draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import rng_ops
from autopar.backends.cpu.codegen.helpers import from_libm
from autopar.backends.cpu.codegen.random.bit_generators import Bits, Recipe
from autopar.backends.llvm.builder import F64, I64, PTR, WORD, Field, SsaValue

_Two = tuple[SsaValue, SsaValue]

_PAIR_BYTES = rng_ops.ENTRY_WORDS * WORD
# The head of a list: how many whole pairs follow, and whether half of one follows those.
_WHOLE, _HAS_HALF = Field(0, I64), Field(WORD, I64)
_UNIFORM = Field(0, F64), Field(WORD, F64)
_WANTED_AT = Field(2 * WORD, PTR), Field(3 * WORD, PTR)


@dataclass(frozen=True)
class _PairMethod:
    uniforms: Callable[[Bits], _Two]
    gaussians: Callable[[SsaValue, SsaValue], _Two]


def _point_in_circle(bits: Bits) -> _Two:
    with bits.f.forever() as found:
        x, y = (2.0 * bits.unit() - 1.0 for _ in range(2))
        square, point = x * x + y * y, [bits.f.variable(F64, value) for value in (x, y)]
        bits.f.jump_if((square < 1.0) & square.ne(0.0), found)
    return point[0].get(), point[1].get()


def _from_point(x: SsaValue, y: SsaValue) -> _Two:
    square = x * x + y * y
    scale = x.function.intrinsic("sqrt", -2.0 * from_libm("log", square) / square)
    return scale * y, scale * x


def _from_angle(fraction: SsaValue, reach: SsaValue) -> _Two:
    angle = fraction * math.tau
    radius = fraction.function.intrinsic("sqrt", -2.0 * from_libm("log", 1.0 - reach))
    return from_libm("cos", angle) * radius, from_libm("sin", angle) * radius


_METHODS = {
    "polar": _PairMethod(_point_in_circle, _from_point),
    "gauss": _PairMethod(lambda bits: (bits.unit(), bits.unit()), _from_angle),
}


def _has_spare(bits: Bits) -> SsaValue:
    return bits.word(rng_ops.HAS_GAUSSIAN).get().ne(0)


def _take_spare(bits: Bits) -> SsaValue:
    kept = bits.word(rng_ops.GAUSSIAN, F64)
    value = kept.get()
    bits.word(rng_ops.HAS_GAUSSIAN).set(0)
    kept.set(0.0)
    return value


def _keep_spare(bits: Bits, value: SsaValue) -> None:
    bits.word(rng_ops.HAS_GAUSSIAN).set(1)
    bits.word(rng_ops.GAUSSIAN, F64).set(value)


def _draw(method: _PairMethod, bits: Bits) -> SsaValue:
    with bits.f.when(_has_spare(bits)):
        bits.f.ret(_take_spare(bits))
    first, second = method.gaussians(*method.uniforms(bits))
    _keep_spare(bits, second)
    return first


def _pair(pairs: SsaValue, number: SsaValue) -> SsaValue:
    return pairs + (number + 1) * _PAIR_BYTES


def _start(_: Bits, pairs: SsaValue) -> None:
    """Empties a list of deferred pairs, or of `jump_ahead`'s runs, whose count lies there too."""
    _WHOLE(pairs).set(0)
    _HAS_HALF(pairs).set(0)


def _defer(method: _PairMethod, bits: Bits, pairs: SsaValue, address: SsaValue) -> None:
    f, whole = bits.f, _WHOLE(pairs).get()
    pair = _pair(pairs, whole)
    with f.when(_HAS_HALF(pairs).get().ne(0)):
        _WANTED_AT[1](pair).set(address)
        _WHOLE(pairs).set(whole + 1)
        _HAS_HALF(pairs).set(0)
        f.ret(0)
    with f.when(_has_spare(bits), rare=True):
        address.store(_take_spare(bits))
        f.ret(0)
    for field, value in zip(_UNIFORM, method.uniforms(bits), strict=True):
        field(pair).set(value)
    _WANTED_AT[0](pair).set(address)
    _HAS_HALF(pairs).set(1)


def _settle(method: _PairMethod, bits: Bits, pairs: SsaValue) -> None:
    """As an ordered section ends, gives the generator the spare gaussian of an unfinished pair."""
    with bits.f.when(_HAS_HALF(pairs).get().ne(0)):
        pair = _pair(pairs, _WHOLE(pairs).get())
        first, second = method.gaussians(*(field(pair).get() for field in _UNIFORM))
        _WANTED_AT[0](pair).get().store(first)
        _keep_spare(bits, second)


def _finish(method: _PairMethod, bits: Bits, pairs: SsaValue) -> None:
    with bits.f.count(0, _WHOLE(pairs).get()) as number:
        pair = _pair(pairs, number)
        values = method.gaussians(*(field(pair).get() for field in _UNIFORM))
        for field, value in zip(_WANTED_AT, values, strict=True):
            field(pair).get().store(value)


DEFERRING: dict[str, Recipe] = {
    f"defer_{name}": partial(_defer, method) for name, method in _METHODS.items()
}
RECIPES: dict[str, Recipe] = {
    "start_deferring": _start,
    **{
        f"{prefix}{name}": partial(step, method)
        for prefix, step in (("", _draw), ("settle_", _settle), ("finish_", _finish))
        for name, method in _METHODS.items()
    },
}
