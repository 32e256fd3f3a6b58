"""Call summaries: dry runs of lowering, which skip the long calls whose result types are known.

Inference restarts lowering for each thing that it learns, and a store of a call's result may teach
it several. A dry run learns those at little cost. Its code is never used.
"""

from __future__ import annotations

from collections.abc import Callable

from autopar.analysis import ir
from autopar.analysis.lowering.containers.classes import Instance
from autopar.analysis.lowering.core import control
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.layouts import aged, is_plain_data, layout_of
from autopar.analysis.lowering.core.values import (
    NONE,
    OptionalValue,
    Record,
    Scalar,
    TupleValue,
    Value,
    parts_in,
)

_LONG_CALL = 1500  # variables
_SHARE_TO_SKIP = 0.7


def summarised(b: Builder, inline: Callable[[], Value]) -> Value:
    """The result of the present call, or in a dry run perhaps only a value of its type."""
    summaries, span = b.inference.summaries, b.span
    if b.inference.is_dry and span.route in summaries:
        layout, is_fresh = summaries[span.route]
        birth = object()
        if is_fresh:
            b.fresh.add(birth)
        return control.JoinCells("result", aged(layout, frozenset({birth}))).read(b)
    first, before = ir.next_serial(), b.summarised_variables
    result = inline()
    size = ir.next_serial() - first
    is_wanted = size > _LONG_CALL and all(map(_is_by_value, parts_in(result)))
    if is_wanted and is_plain_data(layout := layout_of(b, result, 0)):
        summaries[span.route] = layout, b.input_objects.identities.is_fresh(result)
        b.summarised_variables = before + size
    return result


def is_worth_a_dry_run(b: Builder) -> bool:
    """After an attempt that has to be made again."""
    return b.summarised_variables > _SHARE_TO_SKIP * (ir.next_serial() - b.root.serial)


def _is_by_value(part: Value) -> bool:
    return part is NONE or isinstance(part, Scalar | TupleValue | Record | Instance | OptionalValue)
