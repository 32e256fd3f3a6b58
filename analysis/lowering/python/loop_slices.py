"""Loop slices for on-stack replacement: some of a loop's iterations, entered at its head.

CPython has evaluated the iterable, so the kernel is given a description of it. That is a tuple:

    (None, items)                   a sequence, a dict or a set
    ("range", start, stop, step)
    ("values" or "items", mapping)
    ("iterrows", frame)
    ("reversed", sequence, length)
    ("enumerate", description, start)
    ("zip", description, ...)
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NoReturn

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import integer, minus, op, plus
from autopar.analysis.lowering.core import scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import AnyList
from autopar.analysis.lowering.core.values import (
    Constant,
    Indexed,
    IteratorValue,
    Key,
    RangeValue,
    TupleValue,
    Value,
    Visit,
    python_int,
)
from autopar.analysis.lowering.python import iteration, subscripts

_LARGEST_FIXED_STEP = 64


@dataclass(frozen=True)
class LoopSlice:
    description: Value
    first: Expr
    count: Expr  # at most so many iterations
    pause: Callable[[], NoReturn]  # ends the region at the loop's head

    def items(self, b: Builder) -> Value:
        """What a `for` loop takes in these iterations."""
        source = iteration.source_of(b, _iterable(b, self.description))
        if isinstance(source, IteratorValue) and not source.direct:
            bounds = (python_int(self.first), python_int(plus(self.first, self.count)))
            return b.call(Constant(itertools.islice), [source, *bounds], {})
        if not (isinstance(source, AnyList) and source.python_type(b) is list):
            return self.among(b, iteration.indexed(b, source))

        def run(visit: Visit, carried: Sequence[Key]) -> None:
            iteration.each(b, source, visit, carried, self)

        return IteratorValue(run, direct=lambda: self.among(b, iteration.indexed(b, source)))

    def among(self, b: Builder, items: Indexed) -> Indexed:
        length = b.op("min", minus(items.length, self.first), self.count)
        return Indexed(length, lambda k: items.item(plus(self.first, k)), items.lists)


def _iterable(b: Builder, description: Value) -> Value:
    assert isinstance(description, TupleValue)
    tag, source, *rest = description.items
    match scalars.as_constant(b, tag):
        case "range":
            start, stop, step = (scalars.as_index(b, part) for part in (source, *rest))
            # Analysis needs to know the step, which the source mostly spells out.
            if abs(b.assumptions.sample(step) or 0) <= _LARGEST_FIXED_STEP:
                step = integer(scalars.as_constant(b, rest[1]))
            return RangeValue(start, stop, step)
        case "values" | "items" | "iterrows" as aspect:
            return b.call(subscripts.get_attribute(b, source, aspect), [], {})
        case "reversed":
            is_same = op("eq", iteration.length(b, source), scalars.as_index(b, rest[0]))
            b.replay_unless(is_same, "a list changes its length while a loop runs over it")
            return b.call(Constant(reversed), [source], {})
        case "enumerate":
            return b.call(Constant(enumerate), [_iterable(b, source), *rest], {})
        case "zip":
            return b.call(Constant(zip), [_iterable(b, part) for part in (source, *rest)], {})
    return source
