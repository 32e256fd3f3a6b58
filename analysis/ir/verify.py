"""Checks the IR's rules, so that a faulty pass stops the compile instead of giving an answer."""

from __future__ import annotations

from autopar.analysis.ir import nodes as ir
from autopar.analysis.ir.algebra import children, subexpressions
from autopar.analysis.ir.traversal import bodies, expressions, targets
from autopar.analysis.ir.types import ScalarType

_MIXED_OPERANDS = frozenset({"select", "offset", "disjoint"})


class InvalidProgram(Exception):
    pass


def verify(program: ir.Program) -> None:
    _verify(program.body, set(), frozenset(), set())


def _verify(
    body: ir.Body, scope: set[ir.Var], labels: frozenset[ir.Label], seen: set[ir.Var]
) -> None:
    scope = set(scope)
    for statement in body:
        for expr in expressions(statement):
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
        if defined & seen:
            raise InvalidProgram(f"{defined.pop().name} is assigned twice")
        seen |= defined
        if isinstance(statement, ir.For):
            _verify(statement.body, scope | defined, labels, seen)
            continue
        inner = labels | {statement.label} if isinstance(statement, ir.Block) else labels
        for nested in bodies(statement):
            _verify(nested, scope, inner, seen)
        scope |= defined


def _verify_expression(expr: ir.Expr, is_assigned: bool, scope: set[ir.Var]) -> None:
    for part in subexpressions(expr):
        changes = isinstance(part, ir.Load | ir.ListField) or (
            isinstance(part, ir.Var) and part.is_cell
        )
        if changes and not (is_assigned and part is expr):
            raise InvalidProgram("a cell or memory is read inside an expression")
        if isinstance(part, ir.Var) and part.role == "plain" and part not in scope:
            raise InvalidProgram(f"{part.name} is used out of scope")
        if isinstance(part, ir.Op | ir.Affine) and getattr(part, "name", "") not in _MIXED_OPERANDS:
            kinds = {child.kind for child in children(part)}
            if len(kinds) > 1 or (isinstance(part, ir.Affine) and kinds != {ScalarType.I64}):
                raise InvalidProgram(f"operands of mixed kinds in {part.key[1]}")
