"""Select chains: one of a few values, chosen by an index that is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import op
from autopar.analysis.lowering.core import arrays, control
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import (
    Value,
)

if TYPE_CHECKING:
    pass


def pick(b: Builder, items: Sequence[Value], index: Expr) -> Value:
    if isinstance(index, Const):
        return items[int(index.value)]
    result = items[-1]
    for position, item in enumerate(items[:-1]):
        result = control.choose(
            b, op("eq", index, position), arrays.materialise(b, item), arrays.materialise(b, result)
        )
    return result
