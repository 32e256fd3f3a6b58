"""Lowering of the densities of `scipy.stats`, whose every call takes SciPy tens of microseconds."""

from __future__ import annotations

import itertools
import math
import sys
from functools import cache, partial
from typing import Any

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import between, cast, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import named
from autopar.analysis.lowering.core.values import (
    Constant,
    PyObjectValue,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.scipy import models
from autopar.analysis.lowering.scipy.densities import DENSITIES, evaluate

_PROBES = (-0.75, 0.0, 0.3, 1.0, 4.0, math.inf, math.nan)


def _parameters(name: str, method: str) -> tuple[str, ...]:
    return (*DENSITIES[name, method].shapes, *("loc", "scale")[: 1 if method == "logpmf" else 2])


def _operand(b: Builder, given: Value) -> Scalar | View:
    """With narrower numbers, SciPy would do some of the steps in single precision."""
    given = scalars.present(b, given)
    if isinstance(given, Scalar) and {int, float, np.int64, np.float64}.issuperset(given.types):
        return given
    view = arrays.in_memory(b, given) if isinstance(given, ArrayValue | Masked) else None
    if view and view.ndim == 1 and view.kind in (ScalarType.I64, ScalarType.F64):
        return view
    raise OpaqueCall(f"a density of `scipy.stats` is taken with {given.describe()}")


def _density(
    method: str,
    _: object,
    b: Builder,
    distribution: Value,
    point: Value,
    /,
    *arguments: Value,
    **keywords: Value,
) -> Value:
    name = _name_of(b, distribution, method)
    density, parameters = DENSITIES[name, method], _parameters(name, method)
    given = dict(zip(parameters, arguments, strict=False))
    is_matched = len(arguments) <= len(parameters) and {*parameters} - {*given} >= {*keywords}
    given = {"loc": known(0), "scale": known(1)} | given | keywords
    if not (is_matched and {*given} >= {*parameters}):
        raise OpaqueCall(f"the arguments do not match the parameters of `{name}.{method}`")
    operands = [_operand(b, each) for each in (point, *map(given.__getitem__, parameters))]
    model = Constant(sys.modules["scipy.special"]), known(method), Constant(density.formula)

    def at(indices: Indices) -> Expr:
        exprs = (views.element(b, o, indices) if isinstance(o, View) else o.expr for o in operands)
        numbers = TupleValue(tuple(numpy_scalar(_as_float(b, expr)) for expr in exprs))
        with models.inside_the_library(b):
            result = b.call(Constant(evaluate), [*model, known(density.support), numbers], {})
        return scalars.as_float(b, result)

    lengths = [each.shape[0] for each in operands if isinstance(each, View)]
    if not lengths:
        return numpy_scalar(at(()))
    for length in lengths[1:]:
        views.insist(b, op("eq", length, lengths[0]), "the arguments of a density are broadcast")
    return arrays.fill(b, arrays.allocate(b, ScalarType.F64, lengths[:1], name="density"), at)


def _as_float(b: Builder, number: Expr) -> Expr:
    if number.kind.is_integer:  # SciPy adds and subtracts these before it converts them
        b.replay_unless(between(-(1 << 50), number, 1 << 50), "an integer is too large for a float")
    return b.let(cast(number, ScalarType.F64))


def _name_of(b: Builder, distribution: Value, method: str) -> str:
    """Only of the very object that `scipy.stats` has, as another may have another support."""
    namespace = vars(sys.modules["scipy.stats"])
    sample = distribution.sample if isinstance(distribution, PyObjectValue) else None
    names = (name for name, known in DENSITIES if known == method and namespace[name] is sample)
    if (name := next(names, None)) is None or not _model_agrees(name, method):
        raise OpaqueCall(f"`{method}` of this distribution is not compiled")
    assert isinstance(distribution, PyObjectValue)
    b.inputs.guard(f"{distribution.path} is {b.inputs.constant(namespace)}[{name!r}]")
    return name


@cache
def _model_agrees(name: str, method: str) -> bool:
    """On a grid that has points inside and outside the support, and invalid parameters."""
    density, count = DENSITIES[name, method], len(DENSITIES[name, method].shapes)
    places: list[tuple[float, ...]] = [(0.0, 1.0), (-1.0, 2.7), (0.0, -1.0)]
    grid = np.array(
        [
            (*numbers, *place[: len(_parameters(name, method)) - count])
            for numbers in itertools.product(_PROBES, repeat=1 + count)
            for place in places
        ]
    )
    model = partial(
        evaluate, sys.modules["scipy.special"], method, density.formula, density.support
    )
    with np.errstate(all="ignore"):
        expected: Any = getattr(getattr(sys.modules["scipy.stats"], name), method)(*grid.T)
        return list(map(repr, expected)) == [repr(model(tuple(numbers))) for numbers in grid]


for _method in {method for _, method in DENSITIES}:
    _owner = "rv_discrete" if _method == "logpmf" else "rv_continuous"
    named("scipy.stats._distn_infrastructure", f"{_owner}.{_method}")(partial(_density, _method))
