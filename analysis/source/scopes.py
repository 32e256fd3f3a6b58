"""Scope analysis: which names a piece of a function binds and reads, and what the others mean."""

from __future__ import annotations

import ast
import builtins
import weakref
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import TypeAlias

from autopar.analysis.source.functions import FunctionSource

Names: TypeAlias = frozenset[str]
Comprehension: TypeAlias = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
NestedFunction: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
NestedScope: TypeAlias = NestedFunction | ast.ClassDef
Loop: TypeAlias = ast.For | ast.AsyncFor | ast.While

NO_NAMES: Names = frozenset()
UNKNOWN = object()

_BIND_NOTHING = (ast.expr_context, ast.operator, ast.BinOp, ast.Call, ast.Constant, ast.Subscript)
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)
# These run a generator to its end, or drop it, before they return.
_CONSUMING_BUILTINS = frozenset(
    {"sum", "min", "max", "any", "all", "list", "tuple", "set", "frozenset", "dict", "sorted"}
)
_CONSUMING_FUNCTIONS = frozenset({"math.fsum", "math.prod", "numpy.fromiter"})

# Planning and rewriting ask about each statement many times, within the overhead budget.
_assigned: weakref.WeakKeyDictionary[ast.AST, Names] = weakref.WeakKeyDictionary()


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node, comprehensions included, but not the bodies of nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, NestedScope):
            pending += _evaluated_outside(node)
        elif not isinstance(node, _LEAVES):
            pending += children_of(node)


def children_of(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, which takes three times as long, at each function's first call."""
    children: list[ast.AST] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if isinstance(value, ast.AST):
            children.append(value)
        elif type(value) is list:
            children += [item for item in value if isinstance(item, ast.AST)]
    return children


def assigned_names(nodes: Iterable[ast.AST]) -> Names:
    """The names that these nodes may bind or delete in the scope of their function."""
    return NO_NAMES.union(*map(_assigned_by, nodes))


def _assigned_by(root: ast.AST) -> Names:
    if root in _assigned:
        return _assigned[root]
    names: set[str] = set()
    not_bindings: set[ast.AST] = set()
    for node in walk_scope([root]):
        if isinstance(node, _BIND_NOTHING):
            continue
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) if node not in not_bindings:
                names.add(name)
            case ast.comprehension(target):
                not_bindings.update(ast.walk(target))
            case ast.AnnAssign(target, value=None, simple=0):
                not_bindings.add(target)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                names.add(name)
    _assigned[root] = frozenset(names)
    return _assigned[root]


def read_names(nodes: Iterable[ast.AST]) -> Names:
    """The names that these nodes may read, with the free names of the scopes inside them.

    Deleting a name counts, since it fails if the name is unbound.
    """
    names: set[str] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                names.add(node.id)
        elif isinstance(node, NestedScope):
            pending += _evaluated_outside(node)
            names |= _free_names(node)
        elif isinstance(node, Comprehension):
            pending.append(node.generators[0].iter)
            names |= _free_names(node)
        elif isinstance(node, ast.AnnAssign):
            pending += [node.target, node.value] if node.value else [node.target]
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
            pending += children_of(node)
    return frozenset(names)


def target_names(target: ast.expr | None) -> Names:
    """The names that an assignment to `target` is sure to bind."""
    match target:
        case ast.Name(name):
            return frozenset({name})
        case ast.Starred(inner):
            return target_names(inner)
        case ast.Tuple(items) | ast.List(items):
            return NO_NAMES.union(*map(target_names, items))
    return NO_NAMES


def parameter_names(arguments: ast.arguments) -> Names:
    return frozenset(parameter.arg for parameter in _parameters(arguments))


def declared_names(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    """The names in the `global` or `nonlocal` statements among these nodes."""
    names, pending = set[str](), list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, kind):
            names.update(node.names)
        elif not isinstance(node, ast.expr | NestedScope):
            pending += children_of(node)
    return frozenset(names)


class Scope:
    """The variables of one function, and what its global names hold at the moment."""

    def __init__(self, source: FunctionSource, function: FunctionType) -> None:
        body = source.node.body
        self.source = source
        self.function = function
        self.parameters = parameter_names(source.node.args)
        self.free = frozenset(source.code.co_freevars)
        self.declared_global = declared_names(body, ast.Global)
        self.variables = (assigned_names(body) - self.declared_global) | self.parameters | self.free

    def resolve(self, node: ast.expr) -> object:
        """The value of a global name or a module's attribute, else UNKNOWN. Runs no user code."""
        if isinstance(node, ast.Name) and node.id not in self.variables:
            return self.function.__globals__.get(node.id, vars(builtins).get(node.id, UNKNOWN))
        if isinstance(node, ast.Attribute) and (module := self.module(node.value)):
            return vars(module).get(node.attr, UNKNOWN)
        return UNKNOWN

    def module(self, node: ast.expr) -> ModuleType | None:
        return as_module(self.resolve(node))

    def is_builtin(self, node: ast.expr, names: Collection[str]) -> bool:
        return (
            isinstance(node, ast.Name)
            and node.id in names
            and self.resolve(node) is vars(builtins).get(node.id)
        )

    def qualified_name(self, node: ast.expr) -> str:
        """`numpy.exp` for `np.exp`; empty for anything but an attribute of a module."""
        if isinstance(node, ast.Attribute) and (module := self.module(node.value)):
            return f"{vars(module).get('__name__')}.{node.attr}"
        return ""

    def consumed_generator(self, call: ast.Call) -> ast.GeneratorExp | None:
        """The call's generator expression, if that cannot outlive the call."""
        if not call.args or not isinstance(call.args[0], ast.GeneratorExp):
            return None
        if len(call.args) > 1 and self.is_builtin(call.func, ("min", "max")):
            return None
        consumes = (
            self.is_builtin(call.func, _CONSUMING_BUILTINS)
            or self.qualified_name(call.func) in _CONSUMING_FUNCTIONS
        )
        return call.args[0] if consumes else None

    def captured(self) -> Names:
        """The variables shared with a scope that can run at another time than its statement."""
        names = set(self.free)
        consumed: set[ast.AST | None] = set()
        for node in walk_scope(self.source.node.body):
            if isinstance(node, ast.Call):
                consumed.add(self.consumed_generator(node))
            elif isinstance(node, NestedScope):
                names |= _free_names(node)
            elif isinstance(node, ast.GeneratorExp) and node not in consumed:
                names |= _free_names(node) | assigned_names([node])
            elif type(node).__name__ == "TypeAlias":
                names |= read_names([node])
        return self.variables & names


def as_module(value: object) -> ModuleType | None:
    # The first test keeps `isinstance` from asking a lazy proxy for its `__class__`.
    return value if issubclass(type(value), ModuleType) and isinstance(value, ModuleType) else None


def _parameters(arguments: ast.arguments) -> list[ast.arg]:
    variadic = [parameter for parameter in (arguments.vararg, arguments.kwarg) if parameter]
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *variadic]


def _evaluated_outside(scope: NestedScope) -> list[ast.AST]:
    if isinstance(scope, ast.ClassDef):
        return [*scope.decorator_list, *scope.bases, *scope.keywords]
    parts = [*scope.args.defaults, *scope.args.kw_defaults]
    if not isinstance(scope, ast.Lambda):
        annotations = [parameter.annotation for parameter in _parameters(scope.args)]
        parts += [*scope.decorator_list, *annotations, scope.returns]
    return [part for part in parts if part]


def _free_names(scope: NestedScope | Comprehension) -> Names:
    if isinstance(scope, Comprehension):
        first, *rest = scope.generators
        results = [scope.key, scope.value] if isinstance(scope, ast.DictComp) else [scope.elt]
        targets = NO_NAMES.union(*(target_names(clause.target) for clause in scope.generators))
        return read_names([first.target, *first.ifs, *rest, *results]) - targets
    body: list[ast.AST] = [scope.body] if isinstance(scope, ast.Lambda) else [*scope.body]
    names = read_names([*body, *getattr(scope, "type_params", ())])
    # The names that a class binds do not hide the function's from the methods of that class.
    if not isinstance(scope, ast.ClassDef):
        names -= assigned_names(body) | parameter_names(scope.args)
        names -= declared_names(body, ast.Global)
    return names | declared_names(body, ast.Nonlocal)
