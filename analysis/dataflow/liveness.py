"""Liveness analysis: which variables may still be read after each loop and each allocation."""

from __future__ import annotations

from typing import assert_never

from autopar.analysis import ir
from autopar.analysis.ir import Body, Label, Var
from autopar.analysis.ir.traversal import open_exits, reads, summary, targets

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


def _live_before(
    body: Body, live: Live, exits: dict[Label, Live], found: dict[Var, Live] | None
) -> Live:
    for statement in reversed(body):
        if found is not None and isinstance(statement, ir.For | ir.Allocate):
            found[targets(statement)[0]] = live
        match statement:
            case ir.If(_, then, otherwise):
                live = _live_before(then, live, exits, found) | _live_before(
                    otherwise, live, exits, found
                )
            case ir.Block(label, inner):
                live = _live_before(inner, live, exits | {label: live}, found)
            case ir.Exit(label):
                live = exits.get(label, _NONE)
            case ir.RegionExit():
                live = _NONE
            case ir.For(body=inner) | ir.While(inner):
                after = live if isinstance(statement, ir.For) else _NONE
                if open_exits(inner):
                    inside = _live_before(inner, _NONE, exits, None)
                else:
                    inside = _exposed_inside(statement)
                live = after | inside.difference(targets(statement))
                if found is not None:
                    _live_before(inner, live, exits, found)
            case ir.Assign() | ir.Store() | ir.Allocate() | ir.Append() | ir.Resize():
                pass
            case ir.RngOp() | ir.ExternalCall() | ir.Check() | ir.Call():
                pass
            case _:
                assert_never(statement)
        live = live.difference(targets(statement)) | reads(statement)
    return live
