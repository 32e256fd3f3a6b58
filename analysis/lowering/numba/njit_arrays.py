"""Equivalence rules: which uses of arrays mean the same under `numba.njit` as in NumPy."""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autopar.analysis.ir import Const
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import syntactic_uses, views
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Constant, Method, Scalar, Value

# Numba widens these to 64 bits before it computes with them, unless both operands are unsigned.
NARROW = frozenset(
    {ScalarType.I8, ScalarType.I16, ScalarType.I32, ScalarType.U8, ScalarType.U16, ScalarType.U32}
)
ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div

_MAKERS = frozenset({np.zeros, np.ones, np.empty})
_IMITATORS = frozenset({np.zeros_like, np.ones_like, np.empty_like})
METHODS: dict[str, Any] = {"copy": np.copy, "sum": np.sum, "argmin": np.argmin, "argmax": np.argmax}
FUNCTIONS = _MAKERS | _IMITATORS | {np.full, np.arange, np.dot, np.sum, np.argmin, np.argmax}


def is_same_call(
    b: Builder, callee: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> bool:
    """For a call that makes an array or is given one."""
    thing = callee.object if isinstance(callee, Constant) else None
    if isinstance(callee, Method):
        thing, arguments = METHODS.get(callee.name), [callee.receiver, *arguments]
    if not arguments or keywords.keys() - {"axis" if thing is np.sum else "dtype"}:
        return False
    first, *rest = arguments
    if thing is np.arange:
        return not (rest or keywords) and isinstance(first, Scalar)
    if thing in _MAKERS:
        return True
    if thing in _IMITATORS:
        return isinstance(first, View) and views.is_dense(b, first, range(first.ndim))
    if thing is np.full:
        # A number that has been widened no longer tells the dtype that Numba would choose.
        is_literal = bool(rest) and isinstance(rest[0], Scalar) and isinstance(rest[0].expr, Const)
        return is_literal or (len(rest) + len(keywords) == 2 and isinstance(rest[0], Scalar))
    if not isinstance(first, ArrayValue) or (keywords and thing is not np.sum):
        return False
    if thing in (len, np.copy, np.argmin, np.argmax) or (thing, first.kind) == (
        np.sum,
        ScalarType.I64,
    ):
        return not rest
    if not all(isinstance(a, ArrayValue) and a.kind is ScalarType.F64 for a in arguments):
        return False
    if thing in (np.sum, np.dot):
        b.refuse_if_exact("Numba's sums")
        return not rest or (thing is np.dot and first.ndim == 1)
    return isinstance(thing, np.ufunc) and len(arguments) == thing.nin


def is_same_use(array: ArrayValue, node: ast.expr, function: ast.AST) -> bool:
    parents = syntactic_uses.parents(function)
    match parents.get(node):
        case ast.Subscript(container):
            return container is node
        case ast.Attribute(_, name):
            return name in ("shape", "size", "ndim", "dtype", *METHODS)
        case ast.Assign(targets):
            return array.kind is ScalarType.F64 or all(map(_holds_only_names, targets))
        case ast.Tuple() as items:
            outer = parents.get(items)
            is_swap = isinstance(outer, ast.Assign) and all(map(_holds_only_names, outer.targets))
            return is_swap or isinstance(outer, ast.Return)
        case ast.BinOp(_, action) | ast.AugAssign(_, action) | ast.UnaryOp(action):
            return array.kind is ScalarType.F64 and isinstance(
                action, ARITHMETIC | ast.Pow | ast.USub
            )
        case parent:
            return isinstance(parent, ast.Call | ast.For | ast.Return)


def _holds_only_names(target: ast.expr) -> bool:
    return all(isinstance(part, ast.Name) for part in getattr(target, "elts", [target]))


def computes_widely(overload: Any) -> bool:
    """Whether every number that Numba computes is a bool, an int64 or a float64.

    A narrow element may then be widened as soon as it is read. Cached code keeps no types.
    """
    types, annotation = sys.modules["numba.core.types"], overload.type_annotation
    if not hasattr(annotation, "calltypes") or types.uint64 in annotation.typemap.values():
        return False

    def is_wide(kind: Any) -> bool:
        kind = types.unliteral(kind)
        return not isinstance(kind, types.Number) or kind in (types.int64, types.float64)

    for expr, signature in annotation.calltypes.items():
        if signature and getattr(expr, "op", "") in ("binop", "inplace_binop", "unary", "call"):
            callee = annotation.typemap[expr.func.name] if expr.op == "call" else None
            passed = signature.args if isinstance(callee, types.Dispatcher) else ()
            if not all(map(is_wide, (signature.return_type, *passed))):
                return False
    return True
