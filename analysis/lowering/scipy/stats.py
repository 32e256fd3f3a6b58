"""Lowering of the distributions of `scipy.stats`, whose every call takes tens of microseconds."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import all_of, between, cast, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, rng_inputs, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import METHODS, named
from autopar.analysis.lowering.core.rng_inputs import NumpyGenerator, NumpyRandomState
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Method,
    PyObjectValue,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, models
from autopar.analysis.lowering.numpy.statistics import replay_unless_each
from autopar.analysis.lowering.random import emit
from autopar.analysis.lowering.scipy.densities import DENSITIES, evaluate, evaluate_plainly

_MODULE = "scipy.stats._distn_infrastructure"
_STANDARD_DRAWS = {"norm": "standard_normal", "uniform": "random", "expon": "standard_exponential"}
_PROBES = (-0.75, 0.0, 0.3, 1.0, 4.0, math.inf, math.nan)


def _parameters(name: str, method: str) -> tuple[str, ...]:
    return (*DENSITIES[name, method].shapes, *("loc", "scale")[: 1 if "pmf" in method else 2])


def _bound(
    name: str, method: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> dict[str, Value]:
    """A value for each parameter, in their order."""
    parameters = _parameters(name, method)
    given = dict(zip(parameters, arguments, strict=False))
    is_matched = len(arguments) <= len(parameters) and {*parameters} - {*given} >= {*keywords}
    given = {"loc": known(0), "scale": known(1), **given, **keywords}
    if not (is_matched and {*given} >= {*parameters}):
        raise OpaqueCall(f"the arguments do not match the parameters of `{name}.{method}`")
    return {parameter: given[parameter] for parameter in parameters}


def _operand(b: Builder, given: Value) -> Scalar | View:
    """With narrower numbers, SciPy would do some of the steps in single precision."""
    given = scalars.present(b, given)
    if isinstance(given, Scalar) and {int, float, np.int64, np.float64}.issuperset(given.types):
        return given
    view = arrays.in_memory(b, given) if isinstance(given, ArrayValue | Masked) else None
    if view and view.kind in (ScalarType.I64, ScalarType.F64):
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
    density, given = DENSITIES[name, method], _bound(name, method, arguments, keywords)
    operands = [_operand(b, each) for each in (point, *given.values())]
    model = Constant(sys.modules["scipy.special"]), known(method), Constant(density.formula)

    given_arrays = [each for each in operands if isinstance(each, View)]
    shape = elementwise.common_shape(b, given_arrays) if given_arrays else ()
    spread = [elementwise.broadcast(b, o, shape) if isinstance(o, View) else o for o in operands]
    evaluator = evaluate_plainly if shape and name == "norm" and method != "ppf" else evaluate

    def at(indices: Indices) -> Expr:
        exprs = (o.expr if isinstance(o, Scalar) else views.element(b, o, indices) for o in spread)
        numbers = TupleValue(tuple(numpy_scalar(_as_float(b, expr)) for expr in exprs))
        with models.inside_the_library(b):
            result = b.call(Constant(evaluator), [*model, known(density.support), numbers], {})
        return scalars.as_float(b, result)

    if not shape:
        return numpy_scalar(at(()))
    return arrays.fill(b, arrays.allocate(b, ScalarType.F64, shape, name="density"), at)


@dataclass(frozen=True, eq=False)
class _Frozen(Value):
    """A distribution that the region has called with its parameters."""

    distribution: Value
    keywords: Mapping[str, Value]

    def describe(self) -> str:
        return "a frozen distribution"


@named(_MODULE, "rv_generic.__call__")
def _freeze(
    _: object, b: Builder, distribution: Value, /, *arguments: Value, **keywords: Value
) -> Value:
    """Making one takes SciPy a millisecond."""
    sample, namespace = getattr(distribution, "sample", None), vars(sys.modules["scipy.stats"])
    key = next((key for key in DENSITIES if namespace[key[0]] is sample), None)
    if key is None:
        raise OpaqueCall("this frozen distribution is not compiled")
    given = _bound(_name_of(b, distribution, key[1]), key[1], arguments, keywords)
    return _Frozen(distribution, {name: _operand(b, value) for name, value in given.items()})


def _frozen_density(method: str, b: Builder, frozen: _Frozen, point: Value, /) -> Value:
    return _density(method, None, b, frozen.distribution, point, **frozen.keywords)


@named(_MODULE, "rv_generic.rvs")
def _variates(
    _: object,
    b: Builder,
    distribution: Value,
    /,
    loc: Value = known(0),
    scale: Value = known(1),
    size: Value = NONE,
    *,
    random_state: Value = NONE,
) -> Value:
    name = _name_of(b, distribution, "pdf")
    if name not in _STANDARD_DRAWS or not _draws_agree(name):
        raise OpaqueCall("`rvs` of this distribution is not compiled")
    assert isinstance(distribution, PyObjectValue)
    if random_state is NONE:
        own = distribution.sample._random_state
        random_state = b.inputs.fetch(f"{distribution.path}._random_state", own, "generator")
    source = b.input_objects.unboxed(random_state)
    if isinstance(source, PyObjectValue) and rng_inputs.is_generator(source.sample):
        source = rng_inputs.source_of(b.inputs, source)
    if not isinstance(source, NumpyGenerator | NumpyRandomState):
        raise OpaqueCall(f"`random_state` is {random_state.describe()}")
    shift, stretch = (_operand(b, each) for each in (loc, scale))
    replay_unless_each(b, stretch, lambda number: op("lt", 0, number), emit.REFUSED)
    given = [each for each in (shift, stretch) if isinstance(each, View)]
    shape = elementwise.common_shape(b, given) if given else ()
    shape = shape if size is NONE else tuple(emit.shape_of(b, size))
    views.insist(b, all_of(op("lt", 0, n) for n in shape), emit.REFUSED)
    if not all(each.ndim <= len(shape) and views.is_in_c_order(each) for each in given):
        raise OpaqueCall("the parameters of `rvs` do not suit its size")
    lengths = [TupleValue(tuple(map(python_int, shape)))] if shape else []
    drawn = b.call(Method(source, _STANDARD_DRAWS[name]), lengths, {})
    with models.inside_the_library(b):
        for ufunc, each in ((np.multiply, stretch), (np.add, shift)):
            term = elementwise.broadcast(b, each, shape) if isinstance(each, View) else each
            drawn = arrays.materialise(b, elementwise.apply(b, ufunc, [drawn, term]))
    return drawn


@cache
def _draws_agree(name: str) -> bool:
    own, other = (np.random.RandomState(0) for _ in range(2))
    found = getattr(sys.modules["scipy.stats"], name).rvs(0.3, 1.7, 50, random_state=own)
    return bool((found == getattr(other, _STANDARD_DRAWS[name])(50) * 1.7 + 0.3).all())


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
    places = places[:-1] if method == "ppf" else places  # which declines an invalid scale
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
    _owner = "rv_discrete" if "pmf" in _method else "rv_continuous"
    named(_MODULE, f"{_owner}.{_method}")(partial(_density, _method))
    METHODS[_Frozen, _method] = partial(_frozen_density, _method)
