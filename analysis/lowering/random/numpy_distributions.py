"""Lowering of the distributions of NumPy's `Generator` and `RandomState`.

Locations and scales are applied in the IR, outside the draw itself. A parallel loop can then make
its draws before it knows them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import between, cast, constant, is_finite, op
from autopar.analysis.ir.rng_ops import ACTIONS
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, registry, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.rng_inputs import NumpyGenerator, NumpyRandomState, RngValue
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Scalar,
    TupleValue,
    Value,
    known,
    python_float,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise
from autopar.analysis.lowering.random import emit
from autopar.analysis.lowering.random.emit import has_no_sign, is_positive, method

BOTH = (NumpyGenerator, NumpyRandomState)
_COUNTS = frozenset({"n", "ngood", "nbad", "nsample"})
_HUGE = 1e15  # NumPy refuses a Poisson mean only near 2**63
_VAST = 8e307  # the difference of two smaller numbers is finite
_FLOAT64 = Constant(np.float64)
# Later releases may correct the routine that RandomState shares, and keep the old one private.
_SHARES_BINOMIAL = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"


@dataclass(frozen=True)
class Sampler:
    """A distribution is lowered twice: to check its parameters, and then to draw."""

    b: Builder
    source: RngValue
    is_checking: bool
    conditions: list[Expr] = field(default_factory=list)

    @property
    def is_legacy(self) -> bool:
        return isinstance(self.source, NumpyRandomState)

    def needs(self, *conditions: Expr) -> None:
        if self.is_checking:
            emit.needs(self.b, *conditions)
        self.conditions.extend(conditions)

    def draw(self, action: str, *operands: Expr | int) -> Expr:
        if self.is_checking:
            return constant(ACTIONS[action].kind, 1)
        if operands:
            # Draws may run ahead of the first pass, and a routine may never end on a bad operand.
            emit.needs(self.b, *self.conditions)
        return emit.draw(self.b, self.source, action, *operands)

    def normal(self) -> Expr:
        return self.draw("polar" if self.is_legacy else "normal")

    def exponential(self) -> Expr:
        if not self.is_legacy:
            return self.draw("exponential")
        return op("neg", op("libm_log", op("sub", 1.0, self.draw("unit"))))

    def gamma(self, shape: Expr) -> Expr:
        self.needs(has_no_sign(shape), is_finite(shape))
        return self.draw("legacy_gamma" if self.is_legacy else "standard_gamma", shape)


Formula = Callable[..., Expr]


def sample(
    b: Builder,
    source: RngValue,
    formula: Formula,
    parameters: Sequence[Expr | ArrayValue],
    size: Value,
) -> Expr | View:
    """One draw, or an array of them in the shape of `size` or else of the parameters."""
    given = [p for p in parameters if isinstance(p, ArrayValue)]
    shape = elementwise.common_shape(b, given) if given else ()

    def over(lengths: Sequence[Expr], *, is_checking: bool) -> Callable[[Indices], Expr]:
        spread = [
            elementwise.broadcast(b, p, lengths) if isinstance(p, ArrayValue) else p
            for p in parameters
        ]

        def at(indices: Indices) -> Expr:
            numbers = (p if isinstance(p, Expr) else views.element(b, p, indices) for p in spread)
            return b.let(formula(Sampler(b, source, is_checking), *numbers))

        return at

    check, kinds = over(shape, is_checking=True), list[ScalarType]()
    arrays.each_index(b, shape, range(len(shape)), lambda at: kinds.append(check(at).kind))
    if given and len(parameters) > 1:
        # NumPy checks each parameter by itself, so an empty one does not hide another's error.
        emit.needs(b, *(op("lt", 0, length) for length in shape))
    if size is NONE and not given:
        return over((), is_checking=False)(())
    lengths = shape if size is NONE else emit.shape_of(b, size)
    result = arrays.allocate(b, kinds[0], lengths, name="drawn")
    return arrays.fill(b, result, over(lengths, is_checking=False))


def parameter(b: Builder, value: Value, kind: ScalarType) -> Expr | ArrayValue:
    value = scalars.present(b, value)
    if isinstance(value, Scalar):
        return scalars.as_float(b, value) if kind.is_float else scalars.as_index(b, value)
    array = elementwise.as_array(b, value)
    if not np.can_cast(array.kind.dtype, kind.dtype):
        raise RandomForm(f"a parameter of a random draw is {array.describe()}")
    converted = elementwise.converted(b, array, kind)
    return arrays.in_memory(b, converted, "parameter")


def _as_python(result: Expr | View) -> Value:
    if isinstance(result, View):
        return result
    return (
        python_float(cast(result, ScalarType.F64)) if result.kind.is_float else python_int(result)
    )


def _register(
    kinds: Sequence[type[RngValue]],
    name: str,
    formula: Formula,
    parameters: Sequence[inspect.Parameter],
) -> None:
    """The method takes the formula's parameters, and then `size`."""
    size = inspect.Parameter("size", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    signature = inspect.Signature([*parameters, size])

    @method(kinds, name)
    def handler(b: Builder, source: RngValue, /, *arguments: Value, **keywords: Value) -> Value:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as mismatch:
            raise RandomForm(f"this form of `{name}` is not compiled: {mismatch}") from None
        bound.apply_defaults()
        *values, shape = (v if isinstance(v, Value) else known(v) for v in bound.arguments.values())
        numbers = [
            parameter(b, value, ScalarType.I64 if p.name in _COUNTS else ScalarType.F64)
            for p, value in zip(parameters, values, strict=True)
        ]
        return _as_python(sample(b, source, formula, numbers, shape))

    for kind in kinds:
        registry.takes_sequences(registry.METHODS[kind, name])


def _distribution(*kinds: type[RngValue]) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        _, *parameters = inspect.signature(formula).parameters.values()
        _register(kinds, formula.__name__.removeprefix("_"), formula, parameters)
        return formula

    return register


@_distribution(*BOTH)
def _uniform(s: Sampler, low: Any = 0.0, high: Any = 1.0) -> Expr:
    width = s.b.op("sub", high, low)
    # Tests of the bounds themselves can be settled before the region begins.
    s.needs(*(op("lt", op("abs", bound), _VAST) for bound in (low, high)))
    if not s.is_legacy:
        s.needs(op("or", op("lt", low, high), has_no_sign(width)))
    return op("add", low, op("mul", width, s.draw("unit")))


@_distribution(*BOTH)
def _normal(s: Sampler, loc: Any = 0.0, scale: Any = 1.0) -> Expr:
    s.needs(has_no_sign(scale))
    return op("add", loc, op("mul", scale, s.normal()))


@_distribution(*BOTH)
def _lognormal(s: Sampler, mean: Any = 0.0, sigma: Any = 1.0) -> Expr:
    return op("libm_exp", _normal(s, mean, sigma))


@_distribution(*BOTH)
def _exponential(s: Sampler, scale: Any = 1.0) -> Expr:
    s.needs(has_no_sign(scale))
    return op("mul", scale, s.exponential())


@_distribution(*BOTH)
def _standard_gamma(s: Sampler, shape: Expr) -> Expr:
    return s.gamma(shape)


@_distribution(*BOTH)
def _gamma(s: Sampler, shape: Expr, scale: Any = 1.0) -> Expr:
    s.needs(has_no_sign(scale))
    return op("mul", scale, s.gamma(shape))


@_distribution(*BOTH)
def _beta(s: Sampler, a: Expr, b: Expr) -> Expr:
    s.needs(is_positive(a), is_positive(b))
    return s.draw("legacy_beta" if s.is_legacy else "beta", a, b)


@_distribution(*BOTH)
def _chisquare(s: Sampler, df: Expr) -> Expr:
    s.needs(is_positive(df))
    return op("mul", 2.0, s.gamma(op("div", df, 2.0))) if s.is_legacy else s.draw("chisquare", df)


@_distribution(*BOTH)
def _standard_t(s: Sampler, df: Expr) -> Expr:
    s.needs(is_positive(df))
    if not s.is_legacy:
        return s.draw("standard_t", df)
    half = op("div", df, 2.0)
    return op("div", op("mul", op("sqrt", half), s.normal()), op("sqrt", s.gamma(half)))


@_distribution(*BOTH)
def _standard_cauchy(s: Sampler) -> Expr:
    return op("div", s.normal(), s.normal())


@_distribution(*BOTH)
def _pareto(s: Sampler, a: Expr) -> Expr:
    s.needs(is_positive(a))
    if not s.is_legacy:
        return s.draw("pareto", a)
    return op("sub", op("libm_exp", op("div", s.exponential(), a)), 1.0)


@_distribution(*BOTH)
def _weibull(s: Sampler, a: Expr) -> Expr:
    s.needs(is_positive(a))
    return op("libm_pow", s.exponential(), op("div", 1.0, a))


@_distribution(*BOTH)
def _poisson(s: Sampler, lam: Any = 1.0) -> Expr:
    s.needs(has_no_sign(lam), op("lt", lam, _HUGE))
    return s.draw("poisson", lam)


def require_shared_binomial(source: RngValue) -> None:
    if isinstance(source, NumpyRandomState) and not _SHARES_BINOMIAL:
        raise RandomForm("RandomState's binomial draws are not compiled for this version of NumPy")


@_distribution(*BOTH)
def _binomial(s: Sampler, n: Expr, p: Expr) -> Expr:
    require_shared_binomial(s.source)
    s.needs(op("le", 0, n), between(0, p, 1))
    return s.draw("legacy_binomial" if s.is_legacy else "binomial", p, n)


def _located(name: str, s: Sampler, loc: Any = 0.0, scale: Any = 1.0) -> Expr:
    s.needs(has_no_sign(scale))
    return s.draw(name, loc, scale)


for _name in ("laplace", "gumbel", "logistic"):
    _register(
        BOTH,
        _name,
        partial(_located, _name),
        [*inspect.signature(_located).parameters.values()][2:],
    )


@_distribution(*BOTH)
def _triangular(s: Sampler, left: Expr, mode: Expr, right: Expr) -> Expr:
    s.needs(op("le", left, mode), op("le", mode, right), op("lt", left, right))
    return s.draw("triangular", left, mode, right)


@_distribution(*BOTH)
def _geometric(s: Sampler, p: Expr) -> Expr:
    s.needs(op("lt", 1 / _HUGE if s.is_legacy else 0, p), op("le", p, 1))
    return s.draw("legacy_geometric" if s.is_legacy else "geometric", p)


@_distribution(*BOTH)
def _negative_binomial(s: Sampler, n: Expr, p: Expr) -> Expr:
    s.needs(between(1, n, 1 << 31), between(1e-6, p, 1))
    if s.is_legacy:
        odds = op("div", op("sub", 1.0, p), p)
        return s.draw("poisson", op("mul", odds, s.gamma(cast(n, ScalarType.F64))))
    return s.draw("negative_binomial", cast(n, ScalarType.F64), p)


@_distribution(NumpyGenerator)
def _hypergeometric(s: Sampler, ngood: Expr, nbad: Expr, nsample: Expr) -> Expr:
    s.needs(*(between(0, count, 10**9 - 1) for count in (ngood, nbad, nsample)))
    s.needs(op("le", nsample, op("add", ngood, nbad)))
    return s.draw("hypergeometric", ngood, nbad, nsample)


@_distribution(NumpyGenerator)
def _zipf(s: Sampler, a: Expr) -> Expr:
    s.needs(op("lt", 1, a), is_finite(a))
    return s.draw("zipf", a)


@_distribution(NumpyGenerator)
def _logseries(s: Sampler, p: Expr) -> Expr:
    s.needs(op("lt", 0, p), op("lt", p, 1))
    return s.draw("logseries", p)


@_distribution(*BOTH)
def _f(s: Sampler, dfnum: Expr, dfden: Expr) -> Expr:
    s.needs(is_positive(dfnum), is_positive(dfden))
    if s.is_legacy:
        above = op("mul", _chisquare(s, dfnum), dfden)
        return op("div", above, op("mul", _chisquare(s, dfden), dfnum))
    return s.draw("f", dfnum, dfden)


@_distribution(NumpyGenerator)
def _noncentral_chisquare(s: Sampler, df: Expr, nonc: Expr) -> Expr:
    s.needs(is_positive(df), has_no_sign(nonc), op("lt", nonc, _HUGE))
    return s.draw("noncentral_chisquare", df, nonc)


@_distribution(*BOTH)
def _power(s: Sampler, a: Expr) -> Expr:
    s.needs(is_positive(a))
    if s.is_legacy:
        share = op("sub", 1.0, op("libm_exp", op("neg", s.exponential())))
        return op("libm_pow", share, op("div", 1.0, a))
    return s.draw("power", a)


@_distribution(*BOTH)
def _rayleigh(s: Sampler, scale: Any = 1.0) -> Expr:
    s.needs(has_no_sign(scale))
    return s.draw("legacy_rayleigh" if s.is_legacy else "rayleigh", scale)


@_distribution(NumpyGenerator)
def _vonmises(s: Sampler, mu: Expr, kappa: Expr) -> Expr:
    s.needs(has_no_sign(kappa), is_finite(kappa))
    return s.draw("vonmises", mu, kappa)


@_distribution(NumpyGenerator)
def _wald(s: Sampler, mean: Expr, scale: Expr) -> Expr:
    s.needs(is_positive(mean), is_positive(scale))
    return s.draw("wald", mean, scale)


def _typed(actions: dict[ScalarType, str]) -> registry.Handler:
    """A method of Generator that has no parameters, but a dtype."""

    def handler(
        b: Builder,
        source: RngValue,
        /,
        size: Value = NONE,
        dtype: Value = _FLOAT64,
        *,
        out: Value = NONE,
    ) -> Value:
        kind = scalars.as_kind(b, dtype)
        if kind not in actions:
            raise RandomForm(f"it draws numbers of {kind.value}")
        if out is NONE:
            return _as_python(sample(b, source, lambda s: s.draw(actions[kind]), (), size))
        is_plain = isinstance(out, View) and out.kind is kind and size is NONE
        if not (isinstance(out, View) and is_plain and views.is_dense(b, out, range(out.ndim))):
            raise RandomForm("this `out` of a random draw is not compiled")
        arrays.fill(b, out, lambda _: emit.draw(b, source, actions[kind]))
        b.epoch += 1
        return out

    return handler


for _name, _double, _single in (
    ("random", "unit", "unit_f"),
    ("standard_normal", "normal", "standard_normal_f"),
    ("standard_exponential", "exponential", "standard_exponential_f"),
):
    method(NumpyGenerator, _name)(_typed({ScalarType.F64: _double, ScalarType.F32: _single}))


def _unit(s: Sampler) -> Expr:
    return s.draw("unit")


for _name, _formula in (
    ("random", _unit),
    ("random_sample", _unit),
    ("standard_normal", Sampler.normal),
    ("standard_exponential", Sampler.exponential),
):
    _register([NumpyRandomState], _name, _formula, ())


def _by_lengths(formula: Formula) -> registry.Handler:
    def handler(b: Builder, source: RngValue, /, *lengths: Value) -> Value:
        return _as_python(sample(b, source, formula, (), TupleValue(lengths) if lengths else NONE))

    return handler


method(NumpyRandomState, "rand")(_by_lengths(_unit))
method(NumpyRandomState, "randn")(_by_lengths(Sampler.normal))
