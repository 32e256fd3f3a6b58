"""IR verifier: a faulty pass stops the compile instead of giving an answer."""

from __future__ import annotations

from functools import lru_cache

from autopar.analysis.ir import nodes as ir
from autopar.analysis.ir.algebra import children
from autopar.analysis.ir.parallel import Chunks, ParallelFor
from autopar.analysis.ir.traversal import bodies, expressions, targets
from autopar.analysis.ir.types import ScalarType

_MIXED_OPERANDS = frozenset({"select", "offset", "disjoint"})


class InvalidProgram(Exception):
    pass


def verify(program: ir.Program, *, is_planned: bool = False) -> None:
    """In a planned program, the versions of a loop may assign the same variables."""
    _verify(program.body, set(), frozenset(), None if is_planned else set())


def _verify(
    body: ir.Body, scope: set[ir.Var], labels: frozenset[ir.Label], seen: set[ir.Var] | None
) -> set[ir.Var]:
    """Gives the variables that are in scope at the end."""
    scope = set(scope)
    for statement in body:
        # The roots of an allocation only name the variables that keep memory alive.
        for expr in (
            (statement.size,) if isinstance(statement, ir.Allocate) else expressions(statement)
        ):
            _verify_expression(expr, isinstance(statement, ir.Assign), scope)
        match statement:
            case ir.Assign() if statement.target.kind is not statement.value.kind:
                raise InvalidProgram(f"{statement.target.name} is given another kind")
            case ir.Store() if statement.array.kind is not statement.value.kind:
                raise InvalidProgram(f"{statement.array.name} is given another kind")
            case ir.If() | ir.Check() if statement.condition.kind is not ScalarType.BOOL:
                raise InvalidProgram("a condition is no bool")
            case ir.Exit() if statement.label not in labels:
                raise InvalidProgram(f"exit to {statement.label.name} from outside its block")
        defined = {target for target in targets(statement) if not target.is_cell}
        if again := defined & (scope if seen is None else seen):
            raise InvalidProgram(f"{again.pop().name} is assigned twice")
        if seen is not None:
            seen |= defined
        if isinstance(statement, ParallelFor):
            # A loop that draws is right only after what the opening of a chunk prepares.
            defined |= _verify_chunks(statement.chunks, scope, labels)
        if isinstance(statement, ir.For):
            _verify(statement.body, scope | defined, labels, seen)
            continue
        inner = labels | {statement.label} if isinstance(statement, ir.Block) else labels
        plan = getattr(statement, "plan", None)
        for nested in bodies(statement):
            _verify(nested, scope.union(plan.defines) if plan else scope, inner, seen)
        scope |= defined
    return scope


def _verify_chunks(chunks: Chunks, scope: set[ir.Var], labels: frozenset[ir.Label]) -> set[ir.Var]:
    """Gives what the opening defines. A chunk is a function, which no jump may leave."""
    launch = chunks.options
    for expr in (
        chunks.guard,
        chunks.work,
        chunks.reduced_elements,
        launch.chunks,
        launch.is_alone,
    ):
        if expr:
            _verify_expression(expr, False, scope)
    if chunks.guard.kind is not ScalarType.BOOL:
        raise InvalidProgram("the guard of a parallel loop is no bool")
    if balance := chunks.balance:
        _verify(balance.steps, scope | {balance.position}, frozenset(), None)
    _verify(chunks.serial, scope | {chunks.low, chunks.high}, labels, None)
    given = {chunks.low, chunks.high, chunks.is_last, *(each.own for each in chunks.private_lists)}
    ends = frozenset(filter(None, [chunks.hit]))
    opened = _verify(chunks.opening, scope | given, ends, None)
    if scan := chunks.scan:
        summed = _verify(scan.summary, opened, ends | {scan.give_up}, None)
        _verify(scan.advance, summed | {*scan.results.values()}, ends | {scan.give_up}, None)
    _verify(chunks.body, opened, ends, None)
    _verify(chunks.merge, opened | {*chunks.results.values()}, frozenset(), None)
    return opened - scope - given


def _verify_expression(expr: ir.Expr, is_assigned: bool, scope: set[ir.Var]) -> None:
    for variable in expr.variables - scope:
        if variable.role == "plain":
            raise InvalidProgram(f"{variable.name} is used out of scope")
    for part in children(expr) if is_assigned and _changes(expr) else (expr,):
        _verify_pure(part)


def _changes(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Load | ir.ListField) or (isinstance(expr, ir.Var) and expr.is_cell)


@lru_cache(maxsize=4096)
def _verify_pure(expr: ir.Expr) -> None:
    if _changes(expr):
        raise InvalidProgram("a cell or memory is read inside an expression")
    for child in children(expr):
        _verify_pure(child)
    if isinstance(expr, ir.Op | ir.Affine) and getattr(expr, "name", "") not in _MIXED_OPERANDS:
        kinds = {child.kind for child in children(expr)}
        if len(kinds) > 1 or (isinstance(expr, ir.Affine) and kinds != {ScalarType.I64}):
            raise InvalidProgram(f"operands of mixed kinds in {expr.key[1]}")
