"""Must-not-alias analysis: which pointer variables never hold the same memory at once.

Buffers that change places in every step may each be either allocation, yet never the same one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import assert_never

from autopar.analysis import ir
from autopar.analysis.ir import Body, Expr
from autopar.analysis.ir.traversal import targets, walk

Pairs = frozenset[frozenset[Expr]]
_NONE: Pairs = frozenset()


def always_apart(
    body: Body, owners: Collection[Expr], inputs: Collection[Expr], at_start: Pairs
) -> Pairs:
    """The pairs of `owners` that are in scope together, and then never share memory."""
    if any(isinstance(s, ir.Call) for s in walk(body)):
        return _NONE  # the flow into and out of recursive calls is not followed
    together, ever = set[frozenset[Expr]](), set(at_start)
    arrivals: dict[ir.Label, Pairs] = {}

    def after(statements: Body, pairs: Pairs, outer: tuple[Expr, ...]) -> Pairs:
        scope = outer
        for s in statements:
            for target in targets(s):
                if target in owners and not target.is_cell:
                    together.update(frozenset((target, other)) for other in scope)
                    scope = (*scope, target)
            match s:
                case ir.Assign(target, value) if target in owners:
                    sources = set(_alternatives(value))
                    partners = sources.union(*(pair for pair in pairs if pair & sources)) - {target}
                    made = {frozenset((target, partner)) for partner in partners}
                    ever.update(made)
                    pairs = _without(pairs, target) | made
                case ir.Allocate(owner):
                    pairs = _without(pairs, owner)
                case ir.If(_, then, otherwise):
                    pairs = after(then, pairs, scope) | after(otherwise, pairs, scope)
                case ir.For(body=inner) | ir.While(inner):
                    while not (again := after(inner, pairs, scope)) <= pairs:
                        pairs |= again
                case ir.Block(label, inner):
                    pairs = after(inner, pairs, scope) | arrivals.pop(label, _NONE)
                case ir.Exit(label):
                    arrivals[label] = arrivals.get(label, _NONE) | pairs
                case ir.Assign() | ir.Store() | ir.Append() | ir.Resize() | ir.RngOp():
                    pass
                case ir.Check() | ir.Call() | ir.RegionExit():
                    pass
                case _:
                    assert_never(s)
        return _without(pairs, *scope[len(outer) :])

    after(body, at_start, tuple(inputs))
    return frozenset(together - ever)


def _alternatives(value: Expr) -> Iterator[Expr]:
    if isinstance(value, ir.Op) and value.name == "select":
        for operand in value.operands[1:]:
            yield from _alternatives(operand)
    elif not isinstance(value, ir.Const):
        yield value


def _without(pairs: Pairs, *variables: Expr) -> Pairs:
    return frozenset(pair for pair in pairs if pair.isdisjoint(variables))
