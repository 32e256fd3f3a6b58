"""Lowering of NumPy's multivariate distributions."""

from __future__ import annotations

from collections.abc import Callable

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import between, minus, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.rng_inputs import NumpyGenerator, RngValue
from autopar.analysis.lowering.core.values import NONE, Value, known, python_float, python_int
from autopar.analysis.lowering.random import emit, shuffle
from autopar.analysis.lowering.random.emit import draw, is_positive, method, needs
from autopar.analysis.lowering.random.numpy_distributions import (
    BOTH,
    Sampler,
    parameter,
    require_shared_binomial,
)

# NumPy lets probabilities sum to 1 + 1e-12. A plain sum of this many is right to within the rest.
_MOST_OUTCOMES, _MOST_PROBABILITY = 4096, 1 + 5e-13
_SMALL_CONCENTRATION = 0.1  # if all are below this, Generator breaks a stick instead


def _vector(b: Builder, given: Value) -> View:
    numbers = parameter(b, given, ScalarType.F64)
    if not isinstance(numbers, View) or numbers.ndim != 1:
        raise RandomForm(f"a random draw needs a vector, and has {given.describe()}")
    needs(b, op("lt", 0, numbers.shape[0]))
    return numbers


def _rows(
    b: Builder, kind: ScalarType, size: Value, width: Expr, fill: Callable[[View, Indices], None]
) -> View:
    shape = [] if size is NONE else emit.shape_of(b, size)
    result = arrays.allocate(b, kind, [*shape, width], name="drawn")
    arrays.each_index(b, shape, range(len(shape)), lambda row: fill(result, row))
    return result


@method(BOTH, "multinomial")
def _multinomial(
    b: Builder, source: RngValue, /, n: Value, pvals: Value, size: Value = NONE
) -> Value:
    require_shared_binomial(source)
    trials, chances = scalars.as_index(b, n), _vector(b, pvals)
    (width,), last = chances.shape, minus(chances.shape[0], 1)
    needs(b, op("le", 0, trials), op("le", width, _MOST_OUTCOMES))
    shuffle.repeat(b, width, lambda k: needs(b, between(0, views.element(b, chances, [k]), 1)))
    whole = views.element(b, shuffle.running_totals(b, chances), [last])
    needs(b, op("le", whole, _MOST_PROBABILITY))

    def fill(result: View, row: Indices) -> None:
        left, mass = b.hidden_key("left", python_int(trials)), b.hidden_key("mass", known(1.0))

        def share_out(at: Indices) -> None:
            # Once no trial is left, the routine takes nothing from the generator.
            count, rest = scalars.as_index(b, b.env[left]), scalars.as_float(b, b.env[mass])
            chance = views.element(b, chances, at)
            needs(b, between(0, chance, 1))  # again, for draws that run ahead of the first pass
            taken = draw(b, source, "binomial", op("div", chance, rest), count)
            arrays.store(b, result, [*row, *at], taken)
            b.env[left] = python_int(b.op("sub", count, taken))
            b.env[mass] = python_float(b.op("ordered_add", rest, op("neg", chance)))

        arrays.each_index(b, [last], [0], share_out, [left, mass])
        arrays.store(b, result, [*row, last], scalars.as_index(b, b.env[left]))

    return _rows(b, ScalarType.I64, size, width, fill)


@method(BOTH, "dirichlet")
def _dirichlet(b: Builder, source: RngValue, /, alpha: Value, size: Value = NONE) -> Value:
    shapes = _vector(b, alpha)
    (width,), greatest = shapes.shape, b.hidden_key("greatest", known(0.0))

    def check(at: Indices) -> None:
        shape = views.element(b, shapes, at)
        needs(b, is_positive(shape))
        b.env[greatest] = python_float(b.op("max", scalars.as_float(b, b.env[greatest]), shape))

    arrays.each_index(b, [width], [0], check, [greatest])
    if isinstance(source, NumpyGenerator):
        needs(b, op("le", _SMALL_CONCENTRATION, scalars.as_float(b, b.env[greatest])))

    def gamma(at: Indices) -> Expr:
        return Sampler(b, source, is_checking=False).gamma(views.element(b, shapes, at))

    def fill(result: View, row: Indices) -> None:
        gammas = arrays.fill(b, arrays.allocate(b, ScalarType.F64, [width], name="gammas"), gamma)
        whole = views.element(b, shuffle.running_totals(b, gammas), [minus(width, 1)])
        needs(b, op("lt", 0, whole))
        scale = b.op("div", 1.0, whole)

        def normalise(k: Expr) -> None:
            arrays.store(b, result, [*row, k], b.op("mul", views.element(b, gammas, [k]), scale))

        shuffle.repeat(b, width, normalise)

    return _rows(b, ScalarType.F64, size, width, fill)
