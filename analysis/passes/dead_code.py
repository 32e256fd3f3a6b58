"""Dead code elimination: removes what no result, write or error depends on."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses, memory_accesses_of
from autopar.analysis.ir import Effect, Expr, Stmt
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import size_of


def remove_dead_code(program: ir.Program) -> ir.Program:
    aliasing = Aliasing(program)
    body, size = program.body, -1
    while size != (size := size_of(body)):
        owners = {access.owner for access in memory_accesses(body) if not access.writes}
        read = set[Expr]().union(*map(aliasing.origins, owners))
        body = sliced(body, partial(_matters, aliasing=aliasing, read=read))
    return replace(program, body=body)


def _matters(statement: Stmt, aliasing: Aliasing, read: set[Expr]) -> bool:
    if statement.signature.effect is Effect.WRITE:
        origins = (
            o for access in memory_accesses_of(statement) for o in aliasing.origins(access.owner)
        )
        return any(origin in read or not aliasing.is_allocated(origin) for origin in origins)
    return statement.signature.effect is Effect.VISIBLE
