"""Writes an `ir.Draw` as a call of a routine, which each module defines once for each engine."""

from __future__ import annotations

from functools import partial

from autopar.analysis import ir
from autopar.analysis.draws import ACTIONS, ENGINES, NUMPY_ROUTINES
from autopar.analysis.kinds import Kind
from autopar.backends.cpu.arithmetic import type_of
from autopar.backends.cpu.randomness import (
    classic,
    integers,
    modern,
    pairs,
    runs,
    seeding,
    stitching,
)
from autopar.backends.cpu.randomness.engines import Bits, Recipe, advance, copy
from autopar.backends.cpu.values import Values

_INLINED: dict[str, Recipe] = {
    "unit": Bits.unit,
    "unit_f": modern.unit_float32,
    "normal": modern.normal,
    "exponential": modern.exponential,
    **integers.RECIPES,
    **pairs.DEFERRING,
}
_CALLED: dict[str, Recipe] = {
    **{name: partial(modern.from_numpy, name) for name in NUMPY_ROUTINES},
    **classic.RECIPES,
    **pairs.RECIPES,
    **runs.RECIPES,
    **seeding.RECIPES,
    **stitching.RECIPES,
    "copy": copy,
    "advance": advance,
}


def write(values: Values, draw: ir.Draw) -> None:
    bits = Bits(ENGINES[draw.engine], values.value(draw.state))
    keeps_to_its_record = all(operand.kind is not Kind.POINTER for operand in draw.operands)
    result = bits.routine(
        draw.action,
        type_of(ACTIONS[draw.action].kind),
        _INLINED.get(draw.action) or _CALLED[draw.action],
        *map(values.value, draw.operands),
        attributes="alwaysinline" if draw.action in _INLINED else "noinline",
        scopes=values.unit.scopes_of(draw.owner) if keeps_to_its_record else "",
    )
    values.bind(draw.target, (result,))
