"""Syntactic heuristics: where native work could begin, and which calls may be the user's.

A wrong guess costs time, never correctness.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType

from autopar.analysis.source import drivers
from autopar.analysis.source.functions import is_user_code, is_user_module
from autopar.analysis.source.scopes import (
    UNKNOWN,
    Comprehension,
    Loop,
    NestedScope,
    Scope,
    assigned_names,
    children_of,
    target_names,
    walk_scope,
)

_GIVE_SCALARS = frozenset(
    {"len", "int", "float", "bool", "complex", "str", "repr", "ord", "chr", "isinstance", "hasattr"}
)
_KEEP_SCALARS = frozenset({"abs", "min", "max", "round", "pow", "divmod"})
_DO_NO_WORK = _GIVE_SCALARS | {"print", "range", "enumerate", "zip", "reversed", "super", "type"}
_LOOPS_IN_MATH = frozenset({"math.fsum", "math.prod", "math.dist", "math.sumprod"})
_NOT_ELEMENTWISE = (ast.Is, ast.IsNot, ast.In, ast.NotIn)


class Candidates:
    def __init__(self, scope: Scope, home: FunctionType, *, may_have_arrays: bool = True) -> None:
        self._scope, self._may_have_arrays = scope, may_have_arrays
        self._home = home
        self._scalars: set[str] = set()
        self._verdicts: dict[ast.expr, bool] = {}
        self._find_scalars()

    def may_begin_a_region(self, statement: ast.stmt) -> bool:
        """One that calls a solver or pandas' `apply` would only keep the compiler from the rest."""
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
            calls = (node for node in walk_scope([statement]) if isinstance(node, ast.Call))
            if any(map(self._stays_in_a_library, calls)):
                return False
        return self.holds_work(statement)

    def _stays_in_a_library(self, call: ast.Call) -> bool:
        if not self.may_call_back(call) or drivers.may_compile_whole(call):
            return False
        if (callee := self._scope.resolve(call.func)) is not UNKNOWN:
            return type(callee) is FunctionType
        parts = (getattr(part, "attr", "") for part in ast.walk(call.func))
        return drivers.table_of(call) is not None or "groupby" in parts

    def may_call_back(self, call: ast.Call) -> bool:
        if not drivers.may_call_back(call):
            return False
        callee = self._scope.resolve(call.func)
        if type(callee) is FunctionType:
            return str(callee.__module__).startswith(drivers.SOLVER_PACKAGES)
        is_method = isinstance(call.func, ast.Attribute) and call.func.attr not in drivers.SOLVERS
        return callee is UNKNOWN and (not is_method or "pandas" in sys.modules)

    def holds_work(self, node: ast.AST) -> bool:
        """Whether a statement holds a loop, a call or an operation that might be on arrays."""
        if isinstance(node, NestedScope | ast.Raise):
            return False
        if isinstance(node, ast.Assert):
            return self.holds_work(node.test)
        if isinstance(node, ast.AnnAssign):
            return node.value is not None and any(map(self.holds_work, (node.target, node.value)))
        return self._is_work(node) or any(map(self.holds_work, children_of(node)))

    def sets_up(self, statement: ast.stmt) -> bool:
        """Whether a statement only names constants, sizes or empty lists, which help a kernel."""
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            return False
        return not self.holds_work(statement) and self._is_set_up(statement.value)

    def _is_set_up(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Tuple | ast.List):
            is_history = isinstance(node, ast.List) and len(node.elts) == 1
            return all(
                (is_history and isinstance(n, ast.Name)) or self._is_set_up(n) for n in node.elts
            )
        is_shape = isinstance(node, ast.Attribute) and node.attr == "shape"
        return is_shape or (self._is_scalar(node) and not isinstance(node, ast.JoinedStr))

    def is_region_expression(self, node: ast.expr) -> bool:
        """Whether an expression may be worth compiling apart from its statement."""
        if isinstance(node, ast.ListComp) or drivers.table_of(node):
            return True
        if isinstance(node, ast.Call) and any(isinstance(a, ast.GeneratorExp) for a in node.args):
            return True
        operations = [part for part in self.arithmetic_tree(node) if self._is_work(part)]
        return len(operations) >= 2 and not all(map(self._is_method_call, operations))

    def arithmetic_tree(self, node: ast.expr) -> Iterator[ast.expr]:
        """The operators, NumPy calls and method calls that feed one another up to `node`."""
        pending = [node]
        while pending:
            part = pending.pop()
            match part:
                case ast.BinOp(left, _, right) | ast.Compare(left, [_], [right]):
                    pending += [left, right]
                case ast.UnaryOp(operator, operand) if not isinstance(operator, ast.Not):
                    pending.append(operand)
                case ast.Call(callee, arguments) if self._is_in(callee, "numpy"):
                    pending += arguments
                case ast.Call(ast.Attribute(receiver)) if self._is_method_call(part):
                    pending.append(receiver)
                case _:
                    continue
            yield part

    def may_call_user_code(self, call: ast.Call) -> bool:
        callee = call.func
        if isinstance(callee, ast.Attribute):
            if isinstance(callee.value, ast.Constant | ast.JoinedStr):
                return False
            module = self._scope.module(callee.value)
            if module and not is_user_module(module, self._home):
                return False
        value = self._scope.resolve(callee)
        if type(value) is FunctionType:
            return is_user_code(value, self._home)
        return value is UNKNOWN or type(value) is MethodType or not callable(value)

    def _is_in(self, callee: ast.expr, *packages: str) -> bool:
        return self._scope.qualified_name(callee).partition(".")[0] in packages

    def _is_method_call(self, node: ast.expr) -> bool:
        return (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and not self._scope.module(node.func.value)
        )

    def _is_work(self, node: ast.AST) -> bool:
        match node:
            case ast.For() | ast.AsyncFor() | ast.While():
                return True
            case ast.BinOp() | ast.UnaryOp() | ast.Compare():
                return self._may_have_arrays and not self._is_scalar(node)
            case ast.AugAssign(target, _, value):
                return self._may_have_arrays and not all(map(self._is_scalar, (target, value)))
            case ast.Subscript(ctx=ast.Store()):
                return self._may_have_arrays
            case ast.Call(callee):
                if self._scope.qualified_name(callee) in _LOOPS_IN_MATH:
                    return True
                return not (self._is_scalar(node) or self._scope.is_builtin(callee, _DO_NO_WORK))
        return isinstance(node, Comprehension)

    def _is_scalar(self, node: ast.expr) -> bool:
        if node not in self._verdicts:
            self._verdicts[node] = self._judge_scalar(node)
        return self._verdicts[node]

    def _judge_scalar(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant() | ast.JoinedStr() | ast.UnaryOp(ast.Not()):
                return True
            case ast.Name(name) if name in self._scope.variables:
                return name in self._scalars
            case ast.Name() | ast.Attribute() if type(self._scope.resolve(node)) in (int, float):
                return True
            case ast.Attribute(attr="size" | "ndim"):
                return True
            case ast.Subscript(ast.Attribute(attr="shape"), index):
                return not isinstance(index, ast.Slice)
            case ast.UnaryOp(_, operand) | ast.NamedExpr(_, operand):
                return self._is_scalar(operand)
            case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                return self._is_scalar(left) and self._is_scalar(right)
            case ast.BoolOp(_, operands):
                return all(map(self._is_scalar, operands))
            case ast.Compare(left, operators, others):
                if all(isinstance(operator, _NOT_ELEMENTWISE) for operator in operators):
                    return True
                return all(map(self._is_scalar, [left, *others]))
            case ast.Call(callee, arguments):
                if self._scope.is_builtin(callee, _KEEP_SCALARS):
                    return all(map(self._is_scalar, arguments))
                return self._scope.is_builtin(callee, _GIVE_SCALARS) or self._is_in(
                    callee, "math", "cmath"
                )
        return False

    def _find_scalars(self) -> None:
        """Assumes that every variable is a scalar, then strikes out until nothing changes."""
        scope = self._scope
        sources = list(self._assignments())
        self._scalars = set(scope.variables - scope.parameters - scope.free)
        while True:
            self._verdicts.clear()
            struck = {
                name
                for name, value in sources
                if name in self._scalars and (value is None or not self._is_scalar(value))
            }
            if not struck:
                return
            self._scalars -= struck

    def _assignments(self) -> Iterator[tuple[str, ast.expr | None]]:
        """Each name with a value given to it: None if unknown, left out if surely an integer."""
        for node in walk_scope(self._scope.source.node.body):
            match node:
                case ast.Assign(targets, value):
                    for target in targets:
                        yield from _paired(target, value)
                case (
                    ast.AugAssign(target, _, value)
                    | ast.AnnAssign(target, _, ast.expr() as value)
                    | ast.NamedExpr(target, value)
                ):
                    yield from _paired(target, value)
                case ast.For(target, items) | ast.comprehension(target, items):
                    yield from ((name, None) for name in self._not_counters(target, items))
                case ast.AsyncFor(target) | ast.withitem(_, ast.expr() as target):
                    yield from ((name, None) for name in target_names(target))
                case ast.match_case(pattern):
                    yield from ((name, None) for name in assigned_names([pattern]))
                case ast.Import() | ast.ImportFrom():
                    yield from ((name, None) for name in assigned_names([node]))

    def _not_counters(self, target: ast.expr, items: ast.expr) -> frozenset[str]:
        if isinstance(items, ast.Call):
            if self._scope.is_builtin(items.func, ("range",)):
                return frozenset()
            if self._scope.is_builtin(items.func, ("enumerate",)) and isinstance(target, ast.Tuple):
                return frozenset().union(*map(target_names, target.elts[1:]))
        return target_names(target)


def may_report(branch: Sequence[ast.stmt]) -> bool:
    """Whether a branch looks as if it plots, saves or logs: no loop, and a call for its effect."""
    nodes = list(walk_scope(branch))
    return not any(isinstance(node, Loop) for node in nodes) and any(
        isinstance(node, ast.With) or (isinstance(node, ast.Expr) and type(node.value) is ast.Call)
        for node in nodes
    )


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr | None]]:
    match target, value:
        case ast.Name(name), _:
            yield name, value
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            for pair in zip(targets, values, strict=True):
                yield from _paired(*pair)
        case ast.Tuple(), ast.Attribute(attr="shape"):
            return
        case _:
            yield from ((name, None) for name in target_names(target))
