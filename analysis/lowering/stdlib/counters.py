"""An `itertools.count` that a variable holds, as the tie-breaker of a heap usually is."""

from __future__ import annotations

from collections.abc import Sequence

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO
from autopar.analysis.lowering.core import control, lists, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.values import (
    Compound,
    IteratorValue,
    Key,
    Value,
    Visit,
    python_int,
)
from autopar.analysis.lowering.python.python_numbers import checked


@dataclass(frozen=True)
class Counter(Compound):
    """The parts are a list that holds the next number, and the step."""

    @classmethod
    def starting(cls, b: Builder, first: Expr, step: Expr) -> Counter:
        state = lists.new(b, "counter")
        lists.append(b, state, python_int(first))
        return cls((state, python_int(step)))

    def describe(self) -> str:
        return "an `itertools.count`"

    def advance(self, b: Builder) -> Value:
        state = self.parts[0]
        assert isinstance(state, ListValue)
        number = scalars.as_index(b, lists.item(b, state, ZERO))
        lists.put(b, state, ZERO, python_int(checked(b, "add", number, self.integer(1))))
        return python_int(number)

    def iterator(self, b: Builder) -> Value:
        def run(visit: Visit, carried: Sequence[Key]) -> None:
            control.loop(b, None, carried, lambda _: visit(self.advance(b)))

        return IteratorValue(run, is_endless=True)
