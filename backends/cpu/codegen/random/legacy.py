"""Legacy distributions: those of RandomState and the `random` module, which export no C code.

Each expression keeps the library's order of operations, so that the bits are the same.
"""

from __future__ import annotations

import math

from autopar.analysis.ir import rng_ops
from autopar.backends.cpu.codegen.helpers import from_libm
from autopar.backends.cpu.codegen.random import gaussian_pairs
from autopar.backends.cpu.codegen.random.bit_generators import Bits, Recipe
from autopar.backends.cpu.codegen.random.generator import call_numpy
from autopar.backends.llvm.builder import F64, I64, SsaValue

_SMALL_MEAN = 30.0  # up to here, a binomial is found by inversion
_LIKELY = 1 / 3  # from here on, a geometric draw is found by search


def _log(x: SsaValue) -> SsaValue:
    return from_libm("log", x)


def _exp(x: SsaValue) -> SsaValue:
    return from_libm("exp", x)


def _pow(x: SsaValue, y: SsaValue) -> SsaValue:
    return from_libm("pow", x, y)


def _sqrt(x: SsaValue) -> SsaValue:
    return x.function.intrinsic("sqrt", x)


def _unit(bits: Bits) -> SsaValue:
    return bits.call_helper("next_double", F64, Bits.unit, attributes="")


def _exponential(bits: Bits) -> SsaValue:
    return -_log(1.0 - _unit(bits))


def _accept(condition: SsaValue, value: SsaValue) -> None:
    with condition.function.when(condition):
        condition.function.ret(value)


def _legacy_gamma(bits: Bits, shape: SsaValue) -> None:
    f = bits.f
    _accept(~(shape > 0.0), shape.like(0.0))
    with f.when(shape.eq(1.0)):
        f.ret(_exponential(bits))
    with f.when(shape < 1.0), f.forever():
        u, v = _unit(bits), _exponential(bits)
        with f.block() as rejected:
            with f.when(u <= 1.0 - shape):
                x = _pow(u, 1.0 / shape)
                _accept(x <= v, x)
                f.jump(rejected)
            y = -_log((1.0 - u) / shape)
            x = _pow(1.0 - shape + shape * y, 1.0 / shape)
            _accept(x <= v + y, x)
    # Marsaglia and Tsang's method.
    d = shape - 1.0 / 3.0
    c = 1.0 / _sqrt(9.0 * d)
    with f.forever():
        x = bits.call_helper("polar", F64, gaussian_pairs.RECIPES["polar"])
        root = 1.0 + c * x
        with f.when(root > 0.0):
            v, u = root * root * root, _unit(bits)
            _accept(u < 1.0 - 0.0331 * (x * x) * (x * x), d * v)
            _accept(_log(u) < 0.5 * x * x + d * (1.0 - v + _log(v)), d * v)


def _legacy_beta(bits: Bits, a: SsaValue, b: SsaValue) -> SsaValue:
    f = bits.f
    # Jöhnk's method.
    with f.when((a <= 1.0) & (b <= 1.0) & (a > 0.0) & (b > 0.0)), f.forever():
        u, v = _unit(bits), _unit(bits)
        x, y = _pow(u, 1.0 / a), _pow(v, 1.0 / b)
        with f.when(x + y <= 1.0):
            _accept(x + y > 0.0, x / (x + y))
            log_x, log_y = _log(u) / a, _log(v) / b
            greater = (log_x > log_y).select(log_x, log_y)
            log_x, log_y = log_x - greater, log_y - greater
            f.ret(_exp(log_x - _log(_exp(log_x) + _exp(log_y))))
    first, second = (
        bits.call_helper("legacy_gamma", F64, _legacy_gamma, shape) for shape in (a, b)
    )
    return first / (first + second)


def _legacy_binomial(bits: Bits, chance: SsaValue, trials: SsaValue) -> SsaValue:
    f, is_rare = bits.f, chance <= 0.5
    p, n = is_rare.select(chance, 1.0 - chance), trials.convert("sitofp", F64)
    with f.when(p * n > _SMALL_MEAN):
        scratch = bits.word(rng_ops.BINOMIAL).address
        found = call_numpy(bits, "binomial_btpe", I64, trials, p, scratch)
        f.ret(is_rare.select(found, trials - found))
    q, mean = 1.0 - p, n * p
    none = _exp(n * _log(q))
    reach = mean + 10.0 * _sqrt(mean * q + 1.0)
    bound = (n < reach).select(n, reach).convert("fptosi", I64)
    count, mass, u = f.variable(I64, 0), f.variable(F64, none), f.variable(F64, _unit(bits))
    with f.forever() as done:
        f.jump_if(~(u.get() > mass.get()), done)
        count.set(count.get() + 1)
        u.set(u.get() - mass.get())
        above = (trials - count.get() + 1).convert("sitofp", F64) * p * mass.get()
        mass.set(above / (count.get().convert("sitofp", F64) * q))
        with f.when(count.get() > bound):
            count.set(0)
            mass.set(none)
            u.set(_unit(bits))
    return is_rare.select(count.get(), trials - count.get())


def _legacy_geometric(bits: Bits, p: SsaValue) -> SsaValue:
    f = bits.f
    with f.when(p >= _LIKELY):
        f.ret(call_numpy(bits, "geometric", I64, p))
    trials = from_libm("log1p", -_unit(bits)) / _log(1.0 - p)
    return f.intrinsic("ceil", trials).convert("fptosi", I64)


def _legacy_rayleigh(bits: Bits, mode: SsaValue) -> SsaValue:
    return mode * _sqrt(-2.0 * from_libm("log1p", -_unit(bits)))


def _normalvariate(bits: Bits) -> None:
    """Kinderman and Monahan's ratio of uniforms."""
    with bits.f.forever():
        u, v = bits.unit(), 1.0 - bits.unit()
        z = 4 * math.exp(-0.5) / math.sqrt(2.0) * (u - 0.5) / v
        _accept(z * z / 4.0 <= -_log(v), z)


def _gammavariate(bits: Bits, alpha: SsaValue) -> None:
    f = bits.f
    _accept(~(alpha > 0.0), alpha.like(0.0))
    with f.when(alpha.eq(1.0)):
        f.ret(_exponential(bits))
    # Cheng's method.
    with f.when(alpha > 1.0), f.forever():
        root, u = _sqrt(2.0 * alpha - 1.0), _unit(bits)
        with f.when((u > 1e-7) & (u < 0.9999999)):
            z, v = u * u * (1.0 - _unit(bits)), _log(u / (1.0 - u)) / root
            x = alpha * _exp(v)
            r = alpha - math.log(4.0) + (alpha + root) * v - x
            _accept(r + (1.0 + math.log(4.5)) - 4.5 * z >= 0.0, x)
            _accept(~(r < _log(z)), x)
    # Kennedy and Gentle's.
    with f.forever(), f.block() as rejected:
        b = (math.e + alpha) / math.e
        p, u = b * _unit(bits), _unit(bits)
        with f.when(p <= 1.0):
            x = _pow(p, 1.0 / alpha)
            _accept(u <= _exp(-x), x)
            f.jump(rejected)
        x = -_log((b - p) / alpha)
        _accept(u <= _pow(x, alpha - 1.0), x)


RECIPES: dict[str, Recipe] = {
    "legacy_gamma": _legacy_gamma,
    "legacy_beta": _legacy_beta,
    "legacy_binomial": _legacy_binomial,
    "legacy_geometric": _legacy_geometric,
    "legacy_rayleigh": _legacy_rayleigh,
    "normalvariate": _normalvariate,
    "gammavariate": _gammavariate,
}
