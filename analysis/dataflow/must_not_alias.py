"""Must-not-alias analysis: which pointer variables never hold the same memory at once.

Buffers that change places in every step may each be either allocation, yet never the same one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import TypeAlias, assert_never

from autopar.analysis import ir
from autopar.analysis.ir import Body, Expr
from autopar.analysis.ir.traversal import targets, walk

# A symmetric matrix of bits, with a row for each pointer: the pairs that may share memory.
_Pairs: TypeAlias = int


class MustNotAlias:
    """`at_start` lists the pairs of inputs that may share memory."""

    def __init__(
        self,
        body: Body,
        owners: Collection[Expr],
        inputs: Collection[Expr],
        at_start: Iterable[tuple[Expr, Expr]],
    ) -> None:
        self._owners = owners
        copies = (s for s in walk(body) if isinstance(s, ir.Assign) and s.target in owners)
        sources = (source for copy in copies for source in _alternatives(copy.value))
        pointers = dict.fromkeys([*inputs, *owners, *sources])
        self._number = {pointer: k for k, pointer in enumerate(pointers)}
        size = self._size = len(pointers)
        self._row, self._column = (1 << size) - 1, sum(1 << k * size for k in range(size))
        self._in_scope_with = [0] * size
        self._ever: _Pairs = 0
        self._arrivals: dict[ir.Label, _Pairs] = {}
        for first, second in at_start:
            self._ever |= self._paired(first, self._bits([second]))
        # The flow into and out of recursive calls is not followed.
        if not any(isinstance(s, ir.Call) for s in walk(body)):
            self._after(body, self._ever, self._bits(inputs))

    def are_apart(self, first: Expr, second: Expr) -> bool:
        """Whether they are in scope together, and then never share memory."""
        one, other = self._number.get(first), self._number.get(second)
        if one is None or other is None:
            return False
        meet = (self._in_scope_with[one] >> other | self._in_scope_with[other] >> one) & 1
        return bool(meet) and not self._ever & 1 << one * self._size + other

    def _bits(self, pointers: Iterable[Expr]) -> int:
        return sum({1 << self._number[pointer] for pointer in pointers})

    def _paired(self, pointer: Expr, partners: int) -> _Pairs:
        number = self._number[pointer]
        pairs = partners << number * self._size
        while partners:
            partner = partners.bit_length() - 1
            pairs |= 1 << partner * self._size + number
            partners ^= 1 << partner
        return pairs

    def _partners(self, pairs: _Pairs, pointer: Expr) -> int:
        return pairs >> self._number[pointer] * self._size & self._row

    def _without(self, pairs: _Pairs, pointer: Expr) -> _Pairs:
        if not self._partners(pairs, pointer):
            return pairs
        number = self._number[pointer]
        return pairs & ~(self._row << number * self._size | self._column << number)

    def _after(self, statements: Body, pairs: _Pairs, scope: int) -> _Pairs:
        own: list[Expr] = []
        for s in statements:
            for target in targets(s):
                if target in self._owners and not target.is_cell:
                    self._in_scope_with[self._number[target]] |= scope
                    scope |= self._bits([target])
                    own.append(target)
            match s:
                case ir.Assign(target, value):
                    if target in self._owners:
                        pairs = self._after_copy(target, value, pairs)
                case ir.Allocate(owner):
                    pairs = self._without(pairs, owner) if owner in self._number else pairs
                case ir.If(_, then, otherwise):
                    pairs = self._after(then, pairs, scope) | self._after(otherwise, pairs, scope)
                case ir.For(body=inner) | ir.While(inner):
                    while (again := pairs | self._after(inner, pairs, scope)) != pairs:
                        pairs = again
                case ir.Block(label, inner):
                    pairs = self._after(inner, pairs, scope) | self._arrivals.pop(label, 0)
                case ir.Exit(label):
                    self._arrivals[label] = self._arrivals.get(label, 0) | pairs
                case ir.Store() | ir.Append() | ir.Resize() | ir.RngOp() | ir.ExternalCall():
                    pass
                case ir.Check() | ir.Call() | ir.RegionExit():
                    pass
                case _:
                    assert_never(s)
        for pointer in own:
            pairs = self._without(pairs, pointer)
        return pairs

    def _after_copy(self, target: Expr, value: Expr, pairs: _Pairs) -> _Pairs:
        sources = list(_alternatives(value))
        partners = self._bits(sources)
        for source in sources:
            partners |= self._partners(pairs, source)
        made = self._paired(target, partners & ~self._bits([target]))
        self._ever |= made
        return self._without(pairs, target) | made


def _alternatives(value: Expr) -> Iterator[Expr]:
    if isinstance(value, ir.Op) and value.name == "select":
        for operand in value.operands[1:]:
            yield from _alternatives(operand)
    elif not isinstance(value, ir.Const):
        yield value
