"""Footprint analysis: the memory that a loop's chunks access, as a function of their range.

Conditions are ignored and whatever cannot be followed takes any value, so a footprint may be too
large but never too small.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, assert_never

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    ONE,
    children,
    integer,
    is_op,
    linear_terms,
    minus,
    plus,
    substitute,
    times,
)
from autopar.analysis.ir.parallel import Chunks, OrderedSection
from autopar.analysis.ir.rng_ops import ENGINES
from autopar.analysis.ir.traversal import bodies, open_exits, targets, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cluster.manifest import FootprintAccess, Term, Use
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import WORD

_LARGEST_RESOLVED = 200

_Loops: TypeAlias = tuple[ir.For, ...]
_Axis: TypeAlias = tuple[Expr, Expr, Expr | None]  # an index, a stride and a length
# The term of an address from outside the chunk, and the way from there: None if it is not known.
_Place: TypeAlias = tuple[int, tuple[_Axis, ...] | None]


class StaysLocal(Exception):
    """Why the chunks of a loop cannot run in another process."""


class Footprint:
    def __init__(self, plan: Chunks, captured: Mapping[Var, int], aliasing: Aliasing) -> None:
        """`captured` gives the place of each outer variable in the launch's record."""
        self._plan, self._captured, self._aliasing = plan, captured, aliasing
        body = (*(plan.balance.steps if plan.balance else ()), *plan.outline)
        self.terms: list[Term] = []
        self._numbers: dict[Expr, int] = {}
        self._definitions: dict[Var, list[Stmt]] = {}
        for statement in walk(body):
            for target in targets(statement):
                self._definitions.setdefault(target, []).append(statement)
        self._inherited = exposed(body)
        self._written = [
            memory_access.owner for memory_access in memory_accesses(body) if memory_access.writes
        ]
        self._certain = _certain_stores(body, ())
        self._rng_states: set[int] = set()
        for statement in walk(s for s in body if isinstance(s, OrderedSection)):
            self._rng_states.update(self._passed_on_by(statement))
        found = (a for s, loops in _placed(body, ()) for a in self._accesses(s, loops))
        self.accesses = list({repr(access): access for access in found}.values())

    def _passed_on_by(self, statement: Stmt) -> list[int]:
        if isinstance(statement, ir.Store) and self._places(statement.array.data):
            raise StaysLocal("its chunks write to an array one after another")
        places = self._places(statement.state) if isinstance(statement, ir.RngOp) else []
        return [root for root, _ in places]

    def _accesses(self, s: Stmt, loops: _Loops) -> Iterator[FootprintAccess]:
        match s:
            case Assign(_, ir.Load(array, indices)):
                yield from self._elements(array, indices, "read", loops)
            case ir.Store(array, indices):
                yield from self._elements(array, indices, "write", loops)
            case Assign(_, ir.ListField(owner)):
                for root, way in self._places(owner):
                    yield FootprintAccess(
                        root, way is not None, [], abi.BUFFER_BYTES, [], "head", None
                    )
            case ir.Append(owner) | ir.Resize(owner) if self._places(owner):
                raise StaysLocal("it changes the length of a list that other code holds")
            case ir.RngOp():
                for place in self._places(s.state):
                    yield self._access(place, (), ENGINES[s.engine].words * WORD, "update", loops)
                for operand in (o for o in s.operands if o.kind is ScalarType.POINTER):
                    for root, _ in self._places(operand):
                        yield self._access((root, None), (), 1, "update", loops)
            case ir.ExternalCall():
                raise StaysLocal("it calls a library whose last bits vary from machine to machine")
            case Assign() | ir.Allocate() | ir.Append() | ir.Resize() | ir.Check():
                pass
            case ir.If() | ir.For() | ir.While() | ir.Block() | ir.Exit():
                pass
            case ir.Call() | ir.RegionExit():
                pass
            case _:
                assert_never(s)

    def _elements(
        self, array: ir.Array, indices: tuple[Expr, ...], use: Use, loops: _Loops
    ) -> Iterator[FootprintAccess]:
        if array.kind is ScalarType.POINTER:
            raise StaysLocal("it keeps addresses in memory")
        axes = tuple(zip(indices, array.strides, array.shape, strict=True))
        is_certain = use == "write" and (array, indices, loops) in self._certain
        for root, way in self._places(array.data):
            access = self._access((root, way), axes, array.kind.size, use, loops)
            if is_certain and way is not None and not self._is_a_choice(array.data):
                access = replace(access, steps=[self._steps(axis[0]) for axis in (*way, *axes)])
            yield access

    def _access(
        self, place: _Place, axes: Sequence[_Axis], size: int, use: Use, loops: _Loops
    ) -> FootprintAccess:
        root, way = place
        if way is None:
            terms: list[list[Any]] = [[self._anything(ScalarType.I64), self.term(ONE), None]]
        else:
            terms = [[part and self.term(part) for part in axis] for axis in (*way, *axes)]
        counters = [self._term_of(loop, ScalarType.I64) for loop in loops]
        use = "rng" if root in self._rng_states else use
        return FootprintAccess(root, way is not None, terms, size, counters, use, None)

    def _steps(self, index: Expr) -> list[list[int]]:
        factors = self._products(index)
        return [[self.term(counter), self.term(factor)] for counter, factor, _ in factors]

    def _products(self, expr: Expr) -> tuple[_Axis, ...]:
        """An integer as a sum of products, of which the part that varies comes first."""
        terms, number = linear_terms(self._resolved(expr))
        found: list[_Axis] = [(integer(number), ONE, None)] * bool(number)
        for atom, factor in terms:
            if isinstance(atom, ir.Op) and atom.name == "mul":
                index, other = sorted(atom.operands, key=self._is_fixed)
                found.append((index, times(other, factor), None))
            else:
                found.append((atom, integer(factor), None))
        return tuple(found)

    def _is_fixed(self, expr: Expr) -> bool:
        return all(v in self._captured and v not in self._definitions for v in expr.variables)

    def _value_of(self, variable: Var) -> Expr | None:
        """An RNG plan's opening repeats some of the body's statements."""
        values = {getattr(s, "value", None) for s in self._definitions.get(variable, ())}
        return values.pop() if len(values) == 1 and not variable.is_cell else None

    def _resolved(self, expr: Expr) -> Expr:
        """With the chunk's own variables replaced by their values, where those are pure."""
        while expr.size < _LARGEST_RESOLVED:
            values = {
                variable: value
                for variable in expr.variables
                if (value := self._value_of(variable))
                and not isinstance(value, ir.Load | ir.ListField)
                and not (isinstance(value, Var) and value.is_cell)
            }
            if not values:
                break
            expr = substitute(expr, values)
        return expr

    def _is_a_choice(self, pointer: Expr) -> bool:
        """Whether it may point into the chunk's own memory, or into one of several arrays."""
        if isinstance(pointer, Var) and pointer in self._definitions:
            value = self._value_of(pointer)
            return value is None or self._is_a_choice(value)
        if is_op(pointer, "offset"):
            return self._is_a_choice(children(pointer)[0])
        return is_op(pointer, "select")

    def _places(self, pointer: Expr, seen: set[Var] | None = None) -> list[_Place]:
        """Where outside the chunk's own memory a pointer may point."""
        match pointer:
            case ir.Const():
                return []
            case ir.Op("select", _, (_, chosen, otherwise)):
                return [*self._places(chosen, seen), *self._places(otherwise, seen)]
            case ir.Op("offset", _, (base, distance)):
                return [
                    (root, None if way is None else (*way, *self._products(distance)))
                    for root, way in self._places(base, seen)
                ]
            case ir.ListField(owner):
                return [
                    (self._once(["peek", root, abi.DATA.offset]), None if way is None else ())
                    for root, way in self._places(owner, seen)
                ]
            case Var() if pointer not in self._definitions:
                return [(self.term(pointer), ())] if pointer in self._captured else []
            case Var():
                return self._places_given_to(pointer, seen)
        raise StaysLocal("it keeps addresses in memory")

    def _places_given_to(self, variable: Var, seen: set[Var] | None) -> list[_Place]:
        values = [s.value for s in self._definitions[variable] if isinstance(s, Assign)]
        if not variable.is_cell:
            return [place for value in values for place in self._places(value, seen)]
        seen = set() if seen is None else seen
        if variable in seen:
            return []
        seen.add(variable)
        roots = [root for value in values for root, _ in self._places(value, seen)]
        roots += [self._given(variable)] if self._is_inherited(variable) else []
        return [(root, None) for root in dict.fromkeys(roots)]

    def _is_inherited(self, cell: Var) -> bool:
        return cell in self._inherited and cell in self._captured

    def _once(self, term: Term) -> int:
        if term not in self.terms:
            self.terms.append(term)
        return self.terms.index(term)

    def _anything(self, kind: ScalarType) -> int:
        return self._once(["between", kind.least, kind.most])

    def _given(self, variable: Var) -> int:
        return self._once(["given", self._captured[variable], variable.kind.dtype.name])

    def term(self, expr: Expr) -> int:
        if expr not in self._numbers:
            # Met again on the way, it is a cell whose value depends on its earlier values.
            self._numbers[expr] = self._anything(expr.kind)
            if expr.kind.is_integer or expr.kind is ScalarType.POINTER:
                self._numbers[expr] = self._new_term(expr)
        return self._numbers[expr]

    def _new_term(self, expr: Expr) -> int:
        kind = expr.kind
        match expr:
            case ir.Const(_, number):
                return self._once(["between", number, number])
            case ir.Affine(terms, number):
                plain = self._once(["sum", number, [[self.term(a), f] for a, f in terms]])
                ends = [self.term(end) for end in self._ends_of(expr)]
                return self._once(["bounded", plain, *ends]) if ends else plain
            case ir.Op(name, _, operands) if not any(o.kind.is_inexact for o in operands):
                if all(operand.kind is not ScalarType.POINTER for operand in operands):
                    parts = [self.term(operand) for operand in operands]
                    return self._once(["op", name, kind.least, kind.most, parts])
            case Var() if expr is self._plan.low or expr is self._plan.high:
                return self._once(["low" if expr is self._plan.low else "high"])
            case Var() if expr in self._definitions:
                options = [self._term_of(s, kind) for s in self._definitions[expr]]
                options += [self._given(expr)] if self._is_inherited(expr) else []
                first, *others = sorted(set(options))
                return self._once(["either", [first, *others]]) if others else first
            case Var() if expr in self._captured:
                return self._given(expr)
        return self._anything(kind)

    def _ends_of(self, form: ir.Affine) -> list[Expr]:
        """Its least and greatest values in the innermost loop that it counts with, if any.

        In `start + k`, where `k` runs up to `stop - start`, this finds `stop`.
        """
        for atom, factor in reversed(linear_terms(resolved := self._resolved(form))[0]):
            match self._definitions.get(atom) if isinstance(atom, Var) else None:
                case [ir.For(index, start, stop)] if not self._is_fixed(minus(stop, start)):
                    rest = minus(resolved, times(index, factor))
                    if index not in rest.variables:
                        ends = (start, minus(stop, 1))[:: 1 if factor > 0 else -1]
                        return [self._resolved(plus(rest, times(end, factor))) for end in ends]
        return []

    def _term_of(self, s: Stmt, kind: ScalarType) -> int:
        match s:
            case ir.For():
                # The serial tells it from a loop with the same bounds, as the two count apart.
                return self._once(["loop", self.term(s.start), self.term(s.stop), s.index.serial])
            case Assign(_, ir.Load(array, indices)):
                is_written = any(self._aliasing.may_overlap(array.owner, w) for w in self._written)
                if not is_written and not self._is_a_choice(array.data):
                    for access in self._elements(array, indices, "read", ()):
                        return self._once(["load", vars(access), kind.dtype.name])
            case Assign(_, ir.ListField(owner)):
                for root, _ in () if self._is_a_choice(owner) else self._places(owner):
                    return self._once(["peek", root, abi.LENGTH.offset])
            case Assign(_, value):
                return self.term(value)
        return self._anything(kind)


def _placed(body: Iterable[Stmt], loops: _Loops) -> Iterator[tuple[Stmt, _Loops]]:
    for statement in body:
        yield statement, loops
        for inner in bodies(statement):
            yield from _placed(
                inner, (*loops, statement) if isinstance(statement, ir.For) else loops
            )


def _certain_stores(body: Body, loops: _Loops) -> set[tuple[ir.Array, tuple[Expr, ...], _Loops]]:
    """The elements that get a value in every iteration of the loops around, unless one fails."""
    found = set()
    for s in body:
        if isinstance(s, ir.Store):
            found.add((s.array, s.indices, loops))
        elif isinstance(s, ir.If):
            found |= _certain_stores(s.then, loops) & _certain_stores(s.otherwise, loops)
        elif isinstance(s, ir.Block):
            found |= _certain_stores(s.body, loops)
        elif isinstance(s, ir.For) and not open_exits(s.body):
            found |= _certain_stores(s.body, (*loops, s))
        if open_exits([s]):
            break
    return found
