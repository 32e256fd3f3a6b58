"""Provenance tracking for the objects that a kernel holds by value.

A tuple, frozen record, string or NaN that came from an input carries a positive number, by which
the host finds that very object. One that the region made carries a negative serial number, but
only if it may be handed out twice. A unification-based analysis, as in Steensgaard's, tells which.

So does an instance of any class that the region never changes. As later code may, such an object
is taken to repeat unless it goes into just one container, once, in the pass in which it is made.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host.pools import POOL_SHIFT
from autopar.analysis.ir import Const, Expr, Var
from autopar.analysis.ir.algebra import FALSE, ZERO, minus, plus, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListView
from autopar.analysis.lowering.core.values import (
    Compound,
    Origin,
    Record,
    Scalar,
    TupleValue,
    Value,
    origin_of,
    parts_in,
)


class _Made(NamedTuple):
    route: Hashable


@dataclass
class Identities:
    b: Builder
    _pools: dict[str, int] = field(default_factory=dict)
    _repeats: bool | None = None  # see `copying`
    _moves: bool = False  # see `moving`
    _counter: Var | None = None
    _stored: set[Hashable] = field(default_factory=set)

    def base_of(self, pool: str) -> int:
        return self._pools.setdefault(pool, len(self._pools) + 1) << POOL_SHIFT

    def number_of(self, origin: Origin | None) -> Expr:
        if origin is None or origin.number is None:
            return ZERO
        return plus(origin.number, self.base_of(origin.pool)) if origin.pool else origin.number

    @property
    def pools_source(self) -> str:
        return f"((), {''.join(f'{pool}, ' for pool in self._pools)})"

    def named(self, value: Value) -> Value:
        """The value, from the point on where it can be used twice."""
        is_nan = isinstance(value, Scalar) and _is_nan(value.expr)
        is_frozen = isinstance(value, Record) and not value.is_mutable
        is_frozen |= isinstance(value, ListView) and value.is_immutable
        is_frozen |= isinstance(value, Compound) and value.has_identity
        if origin_of(value) or not (is_nan or is_frozen or isinstance(value, TupleValue)):
            return value
        b, maker = self.b, _Made(self.b.span.route)
        serial = self._next_serial() if ("numbered", maker) in b.inference.facts else None
        assert isinstance(value, Scalar | Compound | TupleValue)
        return replace(value, origin=Origin(maker, serial, born=ir.next_serial()))

    def either(self, is_given: Expr, given: Origin | None, made: Origin) -> Origin:
        """For a result that is an operand itself where the condition holds, and else is new."""
        if given is None or is_given == FALSE:
            return made
        if not given.pool:
            self.unify(made.maker, given.maker)
        number = select(is_given, self.number_of(given), self.number_of(made))
        is_numbered = given.number is not None or made.number is not None
        born = min(serial for serial in (given.born, made.born) if serial is not None)
        return Origin(made.maker, self.b.let(number) if is_numbered else None, born=born)

    def made(self, record: Record) -> Value:
        """An instance that has just been constructed."""
        if not record.is_mutable:
            return record
        b, maker, birth = self.b, _Made(self.b.span.route), object()
        b.fresh.add(birth)
        serial = self._next_serial() if ("numbered", maker) in b.inference.facts else None
        return replace(record, origin=Origin(maker, serial, births=frozenset({birth})))

    def is_fresh(self, value: Value) -> bool:
        """Whether no container can hold any of the instances in it."""
        origins = filter(None, map(origin_of, parts_in(value)))
        return all(origin.births <= self.b.fresh for origin in origins if origin.births)

    def _next_serial(self) -> Expr:
        b, is_shared = self.b, bool(self.b.inference.recursive)  # each call has cells of its own
        if self._counter is None:
            if is_shared:
                self._counter = Var("serials", ScalarType.POINTER)
                start: ir.Stmt = ir.Allocate(
                    self._counter, Var("unused", ScalarType.POINTER), ZERO, False, b.span
                )
            else:
                self._counter = Var("serial", ScalarType.I64, "cell")
                start = ir.Assign(self._counter, ZERO, b.span)
            b.prologue.append(start)
        counter = self._counter
        count = plus(b.read(ir.ListField(counter, ScalarType.I64) if is_shared else counter), 1)
        b.emit(
            ir.Resize(counter, count, 0, b.span) if is_shared else ir.Assign(counter, count, b.span)
        )
        return minus(ZERO, count)

    def stored(self, value: Value, places: Collection[Hashable]) -> Value:
        """Notes that the value goes into a container, and whether it may do so repeatedly."""
        b, value = self.b, self.named(value)
        origin, repeats = origin_of(value), self._repeats
        if origin and origin.births is not None:
            repeats = not (self._moves or origin.births <= b.fresh)
            b.fresh -= origin.births
        elif origin and repeats is None and not (b.scope.is_prelude or b.numpy_depth):
            occasion = (origin.maker, b.pass_start, frozenset(places))
            repeats = (origin.born or 0) <= b.pass_start or occasion in self._stored
            self._stored.add(occasion)
        if origin and repeats:
            b.inference.facts.add(("repeated", origin.maker))
        return value

    @contextmanager
    def copying(self, *, repeats: bool) -> Iterator[None]:
        """Around a copy from list to list, of which it is known whether it repeats items."""
        outer, self._repeats = self._repeats, repeats
        try:
            yield
        finally:
            self._repeats = outer

    @contextmanager
    def moving(self) -> Iterator[None]:
        """Around a copy from a list that is never used again."""
        outer, self._moves = self._moves, True
        try:
            yield
        finally:
            self._moves = outer

    def unify(self, first: Hashable, second: Hashable) -> None:
        if first and second and first != second:
            self.b.inference.facts.add(("meet", first, second))

    def _class_of(self, maker: Hashable) -> set[Hashable]:
        facts = self.b.inference.facts
        edges = [set(fact[1:]) for fact in facts if isinstance(fact, tuple) and fact[0] == "meet"]
        makers = {maker}
        while more := [edge for edge in edges if len(edge & makers) == 1]:
            makers.update(*more)
        return makers

    def has_serials(self, origin: Origin) -> bool:
        return any(("numbered", m) in self.b.inference.facts for m in self._class_of(origin.maker))

    def hand_out(self, origin: Origin, others: set[Hashable], *, in_container: bool) -> None:
        """Starts over if the object needs a serial number. The others were handed out before."""
        b, makers = self.b, self._class_of(origin.maker)
        for path, given in b.inputs.native.items():
            is_float = isinstance(given, ir.ScalarInput) and given.variable.kind.is_inexact
            if is_float and id(b.inputs.sample_at(path)) in makers:
                # Only a float that is NaN carries a number.
                is_nan = np.isnan(b.inputs.sample_at(path))
                b.inputs.guard(f"{path} {'!=' if is_nan else '=='} {path}")
        may_repeat = in_container and any(("repeated", m) in b.inference.facts for m in makers)
        if may_repeat or not others.isdisjoint(makers):
            facts = [("numbered", maker) for maker in makers if isinstance(maker, _Made)]
            missing = [fact for fact in facts if fact not in b.inference.facts]
            b.inference.facts.update(missing[1:])
            for fact in missing[:1]:
                b.refine_and_restart(fact)
        others |= makers


def _is_nan(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value != expr.value
