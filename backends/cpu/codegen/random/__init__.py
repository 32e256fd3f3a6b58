"""RNG code generation: an `ir.RngOp` becomes a call of a helper, defined once for each engine."""

from __future__ import annotations

from functools import partial

from autopar.analysis import ir
from autopar.analysis.ir.rng_ops import ACTIONS, ENGINES, NUMPY_DISTRIBUTIONS
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen.arithmetic import type_of
from autopar.backends.cpu.codegen.expressions import ExpressionWriter
from autopar.backends.cpu.codegen.random import (
    gaussian_pairs,
    generator,
    integers,
    jump_ahead,
    legacy,
    resync,
    seeding,
)
from autopar.backends.cpu.codegen.random.bit_generators import Bits, Recipe, advance, copy

_INLINED: dict[str, Recipe] = {
    "unit": Bits.unit,
    "unit_f": generator.unit_float32,
    "normal": generator.normal,
    "exponential": generator.exponential,
    **integers.RECIPES,
    **gaussian_pairs.DEFERRING,
}
_CALLED: dict[str, Recipe] = {
    **{name: partial(generator.from_numpy, name) for name in NUMPY_DISTRIBUTIONS},
    **legacy.RECIPES,
    **gaussian_pairs.RECIPES,
    **jump_ahead.RECIPES,
    **seeding.RECIPES,
    **resync.RECIPES,
    "copy": copy,
    "advance": advance,
}


def write(values: ExpressionWriter, draw: ir.RngOp) -> None:
    bits = Bits(ENGINES[draw.engine], values.value(draw.state))
    keeps_to_its_record = all(operand.kind is not ScalarType.POINTER for operand in draw.operands)
    result = bits.call_helper(
        draw.action,
        type_of(ACTIONS[draw.action].kind),
        _INLINED.get(draw.action) or _CALLED[draw.action],
        *map(values.value, draw.operands),
        attributes="alwaysinline" if draw.action in _INLINED else "noinline",
        scopes=values.alias_scopes.of(draw.owner) if keeps_to_its_record else "",
    )
    values.bind(draw.target, (result,))
