"""Lowering of `scipy.integrate.solve_ivp`, with the function inlined in the solver's steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import ode_results
from autopar.analysis.ir.algebra import TRUE, integer, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder, OuterLoop
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import named
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Constant,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
    python_float,
)
from autopar.analysis.lowering.numpy import models
from autopar.analysis.lowering.python import callables, iteration, operators
from autopar.analysis.lowering.scipy import runge_kutta
from autopar.analysis.source.drivers import COMPILED_METHODS

if TYPE_CHECKING:
    from autopar.analysis.ir import Expr
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_LONGEST_FIXED = 256
_OTHER_SHAPE = "a vector that `solve_ivp` is given has another length than the state"


@dataclass(frozen=True)
class _Solution(Compound):
    """The parts are its `t`, `y` and `nfev`."""

    def describe(self) -> str:
        return "the result of `solve_ivp`"

    def truth(self, b: Builder) -> Expr:
        return TRUE

    def attribute(self, b: Builder, name: str) -> Value:
        fields = dict(zip(("t", "y", "nfev"), self.parts, strict=True))
        fields |= {"success": known(True), "status": known(0)}
        return fields.get(name) or super().attribute(b, name)

    def get_item(self, b: Builder, key: Value) -> Value:
        name = key.object if isinstance(key, Constant) else None
        return self.attribute(b, name) if type(name) is str else super().get_item(b, key)

    def source(self, boxer: Boxer, number: Number) -> str:
        return boxer.shared(
            self, lambda: boxer.call(ode_results.solution, *map(boxer.source, self.parts))
        )


def _vector(b: Builder, given: Value, *, keeps_integers: bool = False) -> View:
    """What `np.asarray` gives, as floats."""
    array = given if isinstance(given, ArrayValue) else b.call(Constant(np.asarray), [given], {})
    if not isinstance(array, ArrayValue) or array.ndim != 1 or array.kind.is_complex:
        raise OpaqueCall(f"`solve_ivp` is given {array.describe()} for a vector of real numbers")
    if keeps_integers and array.kind not in (ScalarType.I64, ScalarType.F64):
        raise OpaqueCall(f"the times for `solve_ivp` are {array.describe()}")
    if array.kind is not ScalarType.F64 and not keeps_integers:
        array = b.call(Constant(np.asarray), [array, Constant(float)], {})
    assert isinstance(array, ArrayValue)
    return arrays.in_memory(b, array)


def _fix_if_short(b: Builder, length: Expr) -> None:
    """Loops of a known, short length need no threaded versions, and compile far sooner."""
    if 0 < (b.assumptions.sample(length) or 0) <= _LONGEST_FIXED:
        for part in sorted(b.assumptions.canonical(length).variables, key=lambda v: v.key):
            if part.kind is ScalarType.I64 and (size := b.assumptions.sample(part)) is not None:
                b.assumptions.equate(part, integer(size))


def _limit(b: Builder, given: Value) -> Value:
    number = scalars.as_scalar(b, given)
    if not {int, float, np.int64, np.float64}.issuperset(number.types):
        raise OpaqueCall(f"a limit for `solve_ivp` is {number.describe()}")
    return numpy_scalar(scalars.embed(b, number.expr, ScalarType.F64))


def _absolute_tolerance(b: Builder, atol: Value, length: Expr) -> Value:
    tolerance = _limit(b, atol) if isinstance(atol, Scalar) else _vector(b, atol)
    is_valid = b.call(Constant(np.greater_equal), [tolerance, known(0.0)], {})
    if isinstance(tolerance, View):
        views.insist(b, op("eq", tolerance.shape[0], length), _OTHER_SHAPE)
        is_valid = b.call(Constant(np.all), [is_valid], {})
    b.replay_unless(operators.truth(b, is_valid), "`atol` is negative")
    return tolerance


@named("scipy.integrate._ivp.ivp", "solve_ivp")
def _solve_ivp(
    solver: Any,
    b: Builder,
    fun: Value,
    t_span: Value,
    y0: Value,
    method: Value = Constant("RK45"),
    t_eval: Value = NONE,
    *,
    args: Value = NONE,
    rtol: Value = known(1e-3),
    atol: Value = known(1e-6),
    max_step: Value = known(math.inf),
    first_step: Value = NONE,
) -> Value:
    name = scalars.as_constant(b, method)
    if type(name) is not str or name not in COMPILED_METHODS:
        raise OpaqueCall(f"`solve_ivp` is compiled only for {' and '.join(COMPILED_METHODS)}")
    if not _model_agrees(solver, name):
        raise OpaqueCall("this version of `solve_ivp` takes other steps than autopar knows")
    b.visitor.require_callable(b, fun)
    # SciPy unpacks them anew at each call, so only a tuple is sure to stay as it is.
    extra = b.input_objects.unboxed(TupleValue(()) if args is NONE else args)
    if not isinstance(extra, TupleValue):
        raise OpaqueCall(f"the `args` of `solve_ivp` are {extra.describe()}, and no tuple")
    extra = arrays.materialise(b, extra)
    state = _vector(b, y0)
    _fix_if_short(b, state.shape[0])

    def slope_at(given: Sequence[Value], _: Mapping[str, Value], is_awaited: bool) -> Value:
        assert isinstance(extra, TupleValue)
        slope = _vector(b, b.call(fun, [*given, *extra.items], {}))
        views.insist(b, op("eq", slope.shape[0], state.shape[0]), _OTHER_SHAPE)
        return slope

    ends = [python_float(scalars.as_float(b, end)) for end in iteration.unpack(b, t_span, 2)]
    limits = (
        _limit(b, rtol),
        _absolute_tolerance(b, atol, state.shape[0]),
        _limit(b, max_step),
        NONE if first_step is NONE else _limit(b, first_step),
    )
    wanted = NONE if t_eval is NONE else _vector(b, t_eval, keeps_integers=True)
    given = [
        callables.Adapter(slope_at),
        *ends,
        state,
        wanted,
        _tableau(b, name),
        TupleValue(limits),
    ]
    shared_reads = b.inputs.shared_reads
    with models.inside_the_library(b):
        result = arrays.materialise(b, b.call(Constant(runge_kutta.integrate), given, {}))
    assert isinstance(result, TupleValue)
    b.has_work = True
    if not b.loop_depth:  # it may run for long, so a signal must be able to stop it
        reads_shared = b.inputs.shared_reads > shared_reads
        b.outer_loops[b.span] = OuterLoop(None, (), reads_shared, False, False)
    return _Solution(result.items)


def _tableau(b: Builder, method: str) -> Value:
    def part(name: str) -> Value:
        source = b.inputs.call_source(ode_results.of_method, method, name)
        value = b.inputs.fetch(source, ode_results.of_method(method, name), "tableau")
        if not isinstance(value, View):
            return known(scalars.as_constant(b, value))
        for length in value.shape:
            _fix_if_short(b, length)
        return value

    return TupleValue(tuple(map(part, runge_kutta.TABLEAU)))


@cache
def _model_agrees(solver: Any, method: str) -> bool:
    """On a problem that has steps rejected, with each kind of output, limit and direction."""
    seen: list[tuple[type, float]] = []

    def slope_at(t: float, y: Any) -> Any:
        seen.append((type(t), t))
        return np.array([y[1], 4 * (1 - y[0] * y[0]) * y[1] - y[0], np.sin(t) * y[2]])

    def observed(solution: Any) -> object:
        fields = [(k, (v.tobytes(), v.strides) if k in "ty" else v) for k, v in solution.items()]
        calls, seen[:] = list(seen), []
        return fields, calls

    start, rtol, atol = np.array([2.0, 0.0, 1.0]), np.float64(1e-3), np.float64(1e-6)
    cases = (
        (6.0, None, np.inf, None),
        (-0.5, np.linspace(0, -0.5, 9), 0.1, 0.5),
        (1e-7, None, 9, None),
    )
    try:
        tableau = [ode_results.of_method(method, name) for name in runge_kutta.TABLEAU]
        for end, wanted, longest, first in cases:
            real = solver(
                slope_at, (0, end), start, method, wanted, max_step=longest, first_step=first
            )
            expected, limits = observed(real), (rtol, atol, np.float64(longest), first)
            modelled = runge_kutta.integrate(slope_at, 0.0, end, start, wanted, tableau, limits)
            if observed(ode_results.solution(*modelled)) != expected:
                return False
    except (AttributeError, LookupError, TypeError, ValueError):
        return False
    return True
