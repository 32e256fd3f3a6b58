"""Removes what no result, write or error depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, touches_of
from autopar.analysis.ir import Body, Effect, Expr, Stmt, Var
from autopar.analysis.ir.traversal import bodies, map_bodies, reads, targets, walk


def remove_dead_code(program: ir.Program) -> ir.Program:
    aliasing = Aliasing(program)
    body, size = program.body, -1
    while size != (size := sum(1 for _ in walk(body))):
        read = {
            origin
            for statement in walk(body)
            for touch in touches_of(statement)
            if not touch.writes
            for origin in aliasing.origins(touch.owner)
        }
        body = sliced(body, partial(_matters, aliasing=aliasing, read=read))
    return replace(program, body=body)


def _matters(statement: Stmt, aliasing: Aliasing, read: set[Expr]) -> bool:
    if statement.signature.effect is Effect.WRITE:
        origins = (o for touch in touches_of(statement) for o in aliasing.origins(touch.owner))
        return any(origin in read or not aliasing.is_allocated(origin) for origin in origins)
    return statement.signature.effect is Effect.VISIBLE


def sliced(body: Body, is_wanted: Callable[[Stmt], bool], wanted: Iterable[Var] = ()) -> Body:
    """Only the wanted statements and variables, what they need, and every jump."""
    definitions: dict[Var, list[Stmt]] = {}
    parents: dict[Stmt, Stmt] = {}
    pending = []
    for statement in walk(body):
        for target in targets(statement):
            definitions.setdefault(target, []).append(statement)
        parents.update((child, statement) for inner in bodies(statement) for child in inner)
        if is_wanted(statement) or statement.signature.effect is Effect.CONTROL:
            pending.append(statement)
    pending += [statement for variable in wanted for statement in definitions.pop(variable, ())]
    needed: set[Stmt] = set()
    while pending:
        statement = pending.pop()
        if statement not in needed:
            needed.add(statement)
            pending += [parents[statement]] if statement in parents else []
            pending += [s for variable in reads(statement) for s in definitions.pop(variable, ())]

    def keep(statements: Body) -> Body:
        return tuple(map_bodies(s, keep) for s in statements if s in needed)

    return keep(body)
