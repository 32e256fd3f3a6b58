"""Floating-point exception checks, for the operations of which NumPy would warn.

Usually the processor's floating-point flags do that for nothing, and a kernel that raised one is
rolled back. Where that keeps happening, or cannot be done, each operation is checked instead.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from autopar.analysis import ir
from autopar.analysis.common.fp_errors import FpError
from autopar.analysis.common.reasons import WARNS
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    TRUE,
    all_of,
    any_of,
    integer,
    is_finite,
    is_infinite,
    is_nan,
    negate,
    op,
    select,
)
from autopar.analysis.ir.operations import may_raise_flags
from autopar.analysis.ir.traversal import assigned
from autopar.analysis.lowering.core.builder import Builder, Failure, FpWarning
from autopar.analysis.passes.dead_code import remove_dead_code

CHECKS_EACH = "checks each operation"  # a fact for the inference state
# These ufuncs make nothing infinite or NaN that was not.
_HARMLESS = frozenset(
    {"negative", "positive", "conjugate", "fabs", "absolute", "sign", "copysign"}
    | {"floor", "ceil", "trunc", "rint", "maximum", "minimum", "fmax", "fmin"}
)
# The ufuncs whose kind of error follows from their operands and their result.
_PLAIN = frozenset({"add", "subtract", "multiply", "divide", "sqrt", "square", "negative"})


def watch_floats(b: Builder, result: Expr, *operands: Expr, operation: str = "cast") -> Expr:
    """Notices a result that is infinite or NaN afresh. `operation` is NumPy's name for the step."""
    if not (b.traps_fp and result.kind.is_inexact) or result in operands:
        return result
    definition = b.definitions.get(result, result)
    name = definition.name if isinstance(definition, ir.Op) else ""
    is_harmless = operation.removeprefix("scalar ") in _HARMLESS or name == "abs"
    is_safe_cast = not (may_raise_flags(definition) or isinstance(result, ir.Const))
    if is_harmless or (operation == "cast" and is_safe_cast):
        return result
    if may_raise_flags(definition) and _is_left_to_flags(b, result):
        return result
    new_nan = op("and", is_nan(result), negate(any_of(map(is_nan, operands))))
    new_infinity = op("and", is_infinite(result), all_of(map(is_finite, operands)))
    has_zero = any_of(op("eq", operand, 0) for operand in operands)
    errors = {
        FpError.divide: op("and", new_infinity, has_zero),
        FpError.over: op("and", new_infinity, negate(has_zero)),
        FpError.invalid: new_nan,
    }
    # A complex result may be an error of several kinds at once.
    kinds = errors if result.kind.is_complex else sorted(b.fp_errors & errors.keys())
    is_quiet = op("or", is_finite(result), negate(any_of(errors[kind] for kind in kinds)))
    kind = select(has_zero, integer(FpError.divide), integer(FpError.over))
    kind = select(is_nan(result), integer(FpError.invalid), kind)
    _check(b, is_quiet, kind, "" if result.kind.is_complex else operation)
    return result


def watch_total(b: Builder, total: Expr) -> Expr:
    """For a sum or a product, whose steps are not watched one by one."""
    if b.traps_fp and total.kind.is_inexact and not _is_left_to_flags(b, total):
        b.replay_unless(is_finite(total), WARNS)
    return total


def watch_status(b: Builder, status: Expr, ufunc_name: str = "") -> None:
    """For the errors that an `ExternalCall` reports."""
    if ufunc_name == _callee_name(b.span.node) and not b.raises_fp_errors:
        for error in sorted(b.fp_errors):
            warning = FpWarning(ufunc_name, b.namespaces[b.span.source], integer(error))
            b.check(has_none_of(status, [error]), Failure(b.span, None, (), WARNS, warning=warning))
    elif b.traps_fp:
        b.replay_unless(has_none_of(status, b.fp_errors), WARNS)


def has_none_of(status: Expr, errors: Iterable[FpError]) -> Expr:
    return op("eq", op("and", status, sum(1 << error for error in errors)), 0)


def watch_overflow(b: Builder, fits: Expr, operation: str) -> None:
    """For NumPy's integer scalars, which warn when they wrap around."""
    if FpError.over in b.fp_errors:
        _check(b, fits, integer(FpError.over), operation)


def require_flagged_results_used(b: Builder, program: ir.Program) -> None:
    """Starts over with checks on the results that nothing uses, as those raise no flag."""
    if not b.flagged:
        return
    dead = assigned(program.body) - assigned(remove_dead_code(program).body)
    b.refine_and_restart(
        *((CHECKS_EACH, span.route) for result, span in b.flagged if result in dead)
    )


def _is_left_to_flags(b: Builder, result: Expr) -> bool:
    inference = b.inference.facts
    if not b.has_fp_flags or CHECKS_EACH in inference or (CHECKS_EACH, b.span.route) in inference:
        return False
    definition = b.definitions.get(result)
    if definition is not None and not definition.variables:  # LLVM would fold it
        return False
    b.flagged.append((result, b.span))
    return True


def _check(b: Builder, is_quiet: Expr, kind: Expr, operation: str) -> None:
    if is_quiet != TRUE:
        is_known = not b.raises_fp_errors and _is_written_out(b.span.node, operation)
        warning = FpWarning(operation, b.namespaces[b.span.source], kind) if is_known else None
        b.check(is_quiet, Failure(b.span, None, (), WARNS, warning=warning))


def _is_written_out(node: ast.AST, operation: str) -> bool:
    """Whether the user's own line does the operation, and not a function of NumPy's on its way."""
    name = operation.removeprefix("scalar ")
    match node:
        case ast.BinOp(op=action) | ast.AugAssign(op=action) | ast.UnaryOp(action):
            is_power = operation == "scalar power"
            return is_power or (name in _PLAIN and not isinstance(action, ast.MatMult))
    return name in _PLAIN and _callee_name(node) == name


def _callee_name(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Attribute(_, callee) | ast.Name(callee)):
            return callee
    return None
