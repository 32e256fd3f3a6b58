"""Weighted sampling as NumPy does it, with and without replacement."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import ZERO, cast, minus, op, plus, product
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.rng_inputs import RngValue
from autopar.analysis.lowering.core.values import Scalar, Value, known, python_int
from autopar.analysis.lowering.numpy import elementwise
from autopar.analysis.lowering.random import shuffle
from autopar.analysis.lowering.random.emit import draw, needs
from autopar.analysis.lowering.random.shuffle import Pick

_TOLERANCE = 1e-8  # for a sum of probabilities: a little inside NumPy's own
_FEW_CHOICES = 64
_CHOICES_A_BUCKET_BITS = 2

# Gives the share of the whole weight that lies at or before a position.
_Shares = Callable[[Expr], Expr]


def _weights(b: Builder, count: Expr, p: Value) -> View:
    given = None if isinstance(p, Scalar) else elementwise.as_array(b, p)
    if given is None or given.ndim != 1 or given.kind is not ScalarType.F64:
        raise RandomForm("the probabilities of a choice are not a vector of float64")
    weights = arrays.in_memory(b, given)
    elementwise.require_equal(b, weights.shape[0], count)
    needs(b, op("lt", count, 1 << 24))
    shuffle.repeat(b, count, lambda k: needs(b, op("le", 0, views.element(b, weights, [k]))))
    return weights


def _shares(b: Builder, weights: View) -> tuple[_Shares, Expr]:
    """Gives the whole weight too. The last share is one, which is above every draw."""
    totals = shuffle.running_totals(b, weights)
    whole = views.element(b, totals, [minus(weights.shape[0], 1)])
    return lambda k: op("div", views.element(b, totals, [k]), whole), whole


def _is_one(whole: Expr) -> Expr:
    return op("lt", op("abs", op("sub", whole, 1.0)), _TOLERANCE)


def with_replacement(
    b: Builder, source: RngValue, count: Expr, shape: Sequence[Expr], p: Value
) -> Pick:
    share, whole = _shares(b, _weights(b, count, p))
    needs(b, _is_one(whole))
    wanted, last = b.let(product(shape)), minus(count, 1)
    is_few = op("le", op("min", wanted, count), _FEW_CHOICES)
    if is_few.value if isinstance(is_few, Const) else b.assumptions.decide(is_few):
        return lambda _: shuffle.bisect_right(b, share, last, draw(b, source, "unit"))

    # A guide holds the choice for each multiple of a power of two, by which a draw divides exactly.
    bits = minus(op("bit_length", op("min", wanted, count)), _CHOICES_A_BUCKET_BITS)
    buckets = b.op("shl", 1, op("max", bits, 0))
    scale = b.let(cast(buckets, ScalarType.F64))
    shares = arrays.allocate(b, ScalarType.F64, [count], name="shares")
    arrays.fill(b, shares, lambda at: share(at[0]))

    def stored(k: Expr) -> Expr:
        return views.element(b, shares, [k])

    def at_border(at: Indices) -> Expr:
        return shuffle.bisect_right(
            b, stored, last, b.op("div", cast(at[0], ScalarType.F64), scale)
        )

    guide = arrays.allocate(b, ScalarType.I64, [plus(buckets, 1)], name="guide")
    arrays.fill(b, guide, at_border)

    def pick(_: Indices) -> Expr:
        unit = draw(b, source, "unit")
        bucket = b.read(cast(op("mul", unit, scale), ScalarType.I64))
        first, end = (views.element(b, guide, [plus(bucket, k)]) for k in range(2))
        return shuffle.bisect_right(b, stored, end, unit, start=first)

    return pick


def distinct(b: Builder, source: RngValue, count: Expr, wanted: Expr, p: Value) -> View:
    """Each round draws for all the places still open, and then takes the weight off its choices."""
    weights = arrays.copy(b, _weights(b, count, p))
    needs(b, op("lt", 0, wanted), op("le", wanted, count))
    chosen = arrays.allocate(b, ScalarType.I64, [wanted], name="chosen")
    found, done = b.hidden_key("found", known(0)), control.JoinPoint(b.scope, None)

    def so_far() -> Expr:
        return scalars.as_index(b, b.env[found])

    def one_round(_: Expr) -> None:
        before, (share, whole) = so_far(), _shares(b, weights)
        # With no weight left, there were too few positions that could be chosen.
        needs(b, op("lt", 0, whole), op("or", op("lt", 0, before), _is_one(whole)))

        def choose(_: Indices) -> None:
            position = shuffle.bisect_right(b, share, minus(count, 1), draw(b, source, "unit"))

            def take() -> None:
                arrays.store(b, chosen, [so_far()], position)
                arrays.store(b, weights, [position], cast(ZERO, ScalarType.F64))
                b.env[found] = python_int(b.op("add", so_far(), 1))

            is_new = op("lt", 0, views.element(b, weights, [position]))
            control.branch(b, is_new, take, lambda: None)

        arrays.each_index(b, [minus(wanted, before)], [0], choose, [found])
        control.branch(b, op("le", wanted, so_far()), lambda: control.jump(b, done), lambda: None)

    epoch = b.epoch
    control.block(b, done, lambda: control.loop(b, None, [found], one_round, from_numpy=True))
    b.epoch = epoch  # only arrays of its own have changed
    return chosen
