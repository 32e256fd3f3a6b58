"""Liveness analysis: which variables may still be read after each loop and each allocation."""

from __future__ import annotations

from collections.abc import Set
from typing import assert_never

from autopar.analysis import ir
from autopar.analysis.ir import Body, Label, Var
from autopar.analysis.ir.traversal import open_exits, reads, summary, targets, walk

Live = frozenset[Var]
_NONE: Live = frozenset()


def live_after(body: Body) -> dict[Var, Live]:
    """By the index of a loop, for its normal end; and by the owner of an allocation."""
    found: dict[Var, Live] = {}
    _live_before(body, _NONE, {}, found)
    return found


def exposed(body: Body) -> Live:
    """The variables that the statements may read before they assign them."""
    return _live_before(body, _NONE, {}, None)


@summary
def _exposed_inside(loop: ir.Stmt) -> Live:
    assert isinstance(loop, ir.For | ir.While)
    return exposed(loop.body)


@summary
def _has_places(loop: ir.Stmt) -> bool:
    """Whether `live_after` has anything to find inside it."""
    assert isinstance(loop, ir.For | ir.While)
    return any(isinstance(s, ir.For | ir.Allocate) for s in walk(loop.body))


def _live_before(
    body: Body, after: Set[Var], exits: dict[Label, Live], found: dict[Var, Live] | None
) -> Live:
    live = set(after)
    for statement in reversed(body):
        if type(statement) is ir.Assign:  # as most are
            live.discard(statement.target)
            live |= statement.value.variables
            continue
        if found is not None and isinstance(statement, ir.For | ir.Allocate):
            found[targets(statement)[0]] = frozenset(live)
        match statement:
            case ir.If(_, then, otherwise):
                arms = [_live_before(arm, live, exits, found) for arm in (then, otherwise)]
                live = set[Var]().union(*arms)
            case ir.Block(label, inner):
                live = set(_live_before(inner, live, exits | {label: frozenset(live)}, found))
            case ir.Exit(label):
                live = set(exits.get(label, _NONE))
            case ir.RegionExit():
                live = set()
            case ir.For(body=inner) | ir.While(inner):
                if isinstance(statement, ir.While):
                    live = set()
                if open_exits(inner):
                    inside = _live_before(inner, _NONE, exits, None)
                else:
                    inside = _exposed_inside(statement)
                live |= inside.difference(targets(statement))
                if found is not None and _has_places(statement):
                    _live_before(inner, live, exits, found)
            case ir.Assign() | ir.Store() | ir.Allocate() | ir.Append() | ir.Resize():
                pass
            case ir.RngOp() | ir.ExternalCall() | ir.Check() | ir.Call():
                pass
            case _:
                assert_never(statement)
        live.difference_update(targets(statement))
        live |= reads(statement)
    return frozenset(live)
