"""Backward program slicing."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from autopar.analysis.ir import Body, Effect, Stmt, Var
from autopar.analysis.ir.traversal import bodies, map_bodies, reads, targets, walk


def sliced(body: Body, is_wanted: Callable[[Stmt], bool], wanted: Iterable[Var] = ()) -> Body:
    """Only the wanted statements and variables, what they need, and every jump."""
    definitions: dict[Var, list[Stmt]] = {}
    parents: dict[Stmt, Stmt] = {}
    pending = []
    for statement in walk(body):
        for target in targets(statement):
            definitions.setdefault(target, []).append(statement)
        for inner in bodies(statement) if statement.signature.bodies else ():
            parents.update(dict.fromkeys(inner, statement))
        if is_wanted(statement) or statement.signature.effect is Effect.CONTROL:
            pending.append(statement)
    pending += [statement for variable in wanted for statement in definitions.pop(variable, ())]
    needed: set[Stmt] = set()
    while pending:
        statement = pending.pop()
        if statement not in needed:
            needed.add(statement)
            pending += [parents[statement]] if statement in parents else []
            for variable in reads(statement):
                pending += definitions.pop(variable, ())

    def keep(statements: Body) -> Body:
        kept = [s for s in statements if s in needed]
        return tuple([map_bodies(s, keep) if s.signature.bodies else s for s in kept])

    return keep(body)
