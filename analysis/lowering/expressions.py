"""Lowers expressions, and assignment to targets."""

from __future__ import annotations

import ast
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from autopar.analysis.algebra import negate
from autopar.analysis.ir import Expr
from autopar.analysis.lowering import (
    access,
    arrays,
    control,
    iteration,
    library,
    numpy_joins,
    operators,
)
from autopar.analysis.lowering.builder import Builder, Scope
from autopar.analysis.lowering.values import (
    NONE,
    UNBOUND,
    Closure,
    DictValue,
    Formatted,
    Indexed,
    Key,
    Known,
    Maybe,
    Scalar,
    SliceValue,
    Stream,
    TupleValue,
    Unrolled,
    Unsupported,
    Unusable,
    Value,
    known,
    python_bool,
)
from autopar.analysis.names import target_names

ACTIONS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_IN_WORDS = {
    ast.NamedExpr: "`:=`",
    ast.Set: "a set",
    ast.SetComp: "a set",
    ast.Dict: "a dict with keys that are not plain strings",
    ast.DictComp: "a dict comprehension",
    ast.Starred: "unpacking with `*`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield from`",
    ast.Await: "an `await` of something other than a call",
}


def _read_unbound(name: str) -> None:
    raise UnboundLocalError(
        f"cannot access local variable '{name}' where it is not associated with a value"
    )


class Expressions(Builder):
    # The variables that the region assigns and that closures from outside may read.
    rebound_cells: frozenset[str] = frozenset()

    @abstractmethod
    def require_callable(self, callee: Value) -> None:
        """Refuses a function that has no lowering, before its arguments are looked at."""

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            result = self._lower(node)
            return arrays.settle(self, result) if self.lessons.eager else result

    def kept(self, node: ast.expr) -> Value:
        return arrays.settle(self, self.value(node))

    def _lower(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(constant):
                return known(constant)
            case ast.Name(name):
                return self.variable(name)
            case ast.BinOp(left, action, right):
                return operators.binary(
                    self, ACTIONS[type(action)], self.value(left), self.value(right)
                )
            case ast.UnaryOp(ast.Not()):
                return python_bool(self.test(node))
            case ast.UnaryOp(action, operand):
                return operators.unary(self, ACTIONS[type(action)], self.value(operand))
            case ast.BoolOp(action, operands):
                return self._short_circuit(isinstance(action, ast.And), operands, self.kept)
            case ast.Compare(left, actions, rights):
                return self._compare(self.value(left), actions, rights)
            case ast.IfExp(test, body, orelse):
                return control.branch(
                    self, self.test(test), lambda: self.kept(body), lambda: self.kept(orelse)
                )
            case ast.Subscript(container, key):
                return access.get_item(self, self.value(container), self.value(key))
            case ast.Slice(lower, upper, step):
                return SliceValue(
                    *(self.value(part) if part else NONE for part in (lower, upper, step))
                )
            case ast.Attribute(owner, name):
                return access.get_attribute(self, self.value(owner), name)
            case ast.Call():
                return self._call(node, is_awaited=False)
            case ast.Await(ast.Call() as call):
                with self.at(call):
                    return self._call(call, is_awaited=True)
            case ast.Tuple(items):
                return TupleValue(self._spread(items))
            case ast.List(items):
                return iteration.collect(self, TupleValue(self._spread(items)))
            case ast.ListComp():
                return iteration.collect(self, self._stream(node))
            case ast.GeneratorExp():
                return self._stream(node)
            case ast.Dict(keys, values) if all(
                isinstance(getattr(k, "value", k), str) and isinstance(k, ast.Constant)
                for k in keys
            ):
                return DictValue(
                    {
                        ast.literal_eval(k): self.keepable(self.value(v), "item")
                        for k, v in zip(keys, values, strict=True)
                        if k
                    }
                )
            case ast.Lambda(arguments, body):
                return self.closure("<lambda>", arguments, _returning(body))
            case ast.JoinedStr(parts):
                return Formatted(tuple(map(self._formatted, parts)))
            case ast.NamedExpr(target, inner) if not self.scope.is_comprehension:
                value = self.kept(inner)
                self.bind(target, value)
                return value
        raise Unsupported(f"{_IN_WORDS.get(type(node), type(node).__name__)} is not compiled")

    def test(self, node: ast.expr) -> Expr:
        """The truth of an expression whose value is not needed."""
        with self.at(node):
            match node:
                case ast.UnaryOp(ast.Not(), operand):
                    return negate(self.test(operand))
                case ast.BoolOp(action, operands):
                    is_and = isinstance(action, ast.And)
                    value = self._short_circuit(
                        is_and, operands, lambda n: python_bool(self.test(n))
                    )
                    return operators.truth(self, value)
            return operators.truth(self, self.value(node))

    def variable(self, name: str) -> Value:
        scope: Scope | None = self.scope
        while scope and name not in scope.names:
            scope = scope.parent
        if scope is None:
            function = self.scope.function
            if name in function.sample.__code__.co_freevars:
                if name in self.rebound_cells:
                    raise Unsupported(f"a closure reads `{name}`, which the same code assigns")
                return self.inputs.cell(function, name)
            return self.inputs.global_name(function, name)
        value = control.value_of(self, self.env, (scope, name))
        if value is UNBOUND:
            raise Unsupported(f"`{name}` has no value yet")
        if isinstance(value, Unusable):
            raise Unsupported(f"`{name}` has no one type: {value.reason}")
        if isinstance(value, Maybe) and value.absent is UNBOUND:
            if scope is self.scope and name not in scope.source.code.co_freevars:
                self.require(value.present, _read_unbound, Known(name))
            else:
                self.replay_unless(value.present, f"`{name}` has no value")
            return value.value
        return value

    def bind(self, target: ast.expr, value: Value) -> None:
        with self.at(target):
            match target:
                case ast.Name(name):
                    self.bind_name(name, value)
                case ast.Subscript(container, key):
                    access.set_item(self, self.kept(container), self.value(key), value)
                case ast.Tuple(items) | ast.List(items) if not any(
                    isinstance(i, ast.Starred) for i in items
                ):
                    parts = iteration.unpack(self, arrays.settle(self, value), len(items))
                    for item, part in zip(items, parts, strict=True):
                        self.bind(item, part)
                case _:
                    raise Unsupported(f"it assigns to `{ast.unparse(target)}`")

    def bind_name(self, name: str, value: Value) -> None:
        scope = self.scope
        while name not in scope.names and scope.parent:
            scope = scope.parent
        is_allowed = scope is self.scope or (name in scope.nonlocals and (scope, name) in self.env)
        if name not in scope.names or not is_allowed:
            raise Unsupported(f"it assigns to `{name}`, which belongs to another scope")
        self.env[scope, name] = self.keepable(value, name)

    def keepable(self, value: Value, name: str) -> Value:
        if _holds_iterator(value):
            raise Unsupported(f"an iterator is kept in `{name}`")
        return arrays.settle(self, value, name)

    def closure(self, name: str, arguments: ast.arguments, body: Sequence[ast.stmt]) -> Closure:
        positional = [*arguments.posonlyargs, *arguments.args]
        pairs = [
            *zip(
                positional[len(positional) - len(arguments.defaults) :],
                arguments.defaults,
                strict=True,
            ),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        return Closure(
            name,
            arguments,
            body,
            self.scope,
            {p.arg: self.keepable(self.value(node), p.arg) for p, node in pairs if node},
        )

    def _spread(self, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        items: list[Value] = []
        for node in nodes:
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            if not isinstance(node, ast.Starred):
                items.append(value)
            elif isinstance(value, TupleValue | Unrolled):
                items += value.items
            else:
                raise Unsupported(f"it unpacks {value.describe()} with `*`")
        return tuple(items)

    def _arguments(self, callee: Value, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        if not library.reads_lists_as_tuples(callee):
            return self._spread(nodes)
        if nodes and isinstance(nodes[0], ast.ListComp):
            with self.at(nodes[0]):
                first = numpy_joins.comprehension(self, self._stream(nodes[0]))
            return (first, *self._spread(nodes[1:]))
        return self._spread(list(map(_as_tuple, nodes)))

    def _call(self, node: ast.Call, *, is_awaited: bool) -> Value:
        callee = self.value(node.func)
        self.require_callable(callee)
        arguments, keywords = self._arguments(callee, node.args), {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise Unsupported("it unpacks arguments with `**`")
            keywords[keyword.arg] = self.value(keyword.value)
        return self.call(callee, arguments, keywords, is_awaited=is_awaited)

    def _short_circuit(
        self, is_and: bool, operands: Sequence[ast.expr], lower: Callable[[ast.expr], Value]
    ) -> Value:
        first = lower(operands[0])
        if len(operands) == 1:
            return first
        is_true = operators.truth(self, first)
        goes_on = is_true if is_and else negate(is_true)
        return control.branch(
            self, goes_on, lambda: self._short_circuit(is_and, operands[1:], lower), lambda: first
        )

    def _compare(
        self, left: Value, actions: Sequence[ast.cmpop], rights: Sequence[ast.expr]
    ) -> Value:
        action, node = actions[0], rights[0]
        is_membership = isinstance(action, ast.In | ast.NotIn)
        is_display = is_membership and isinstance(node, ast.List) and len(actions) == 1
        right = (
            TupleValue(self._spread(node.elts))
            if is_display and isinstance(node, ast.List)
            else self.value(node)
        )
        if type(action) in ACTIONS:
            result = operators.binary(self, ACTIONS[type(action)], left, right)
        else:
            holds = (
                operators.contains(self, right, left)
                if is_membership
                else operators.identical(self, left, right)
            )
            result = python_bool(holds if isinstance(action, ast.In | ast.Is) else negate(holds))
        if len(actions) == 1:
            return result

        def rest() -> Value:
            return arrays.settle(self, self._compare(right, actions[1:], rights[1:]))

        return control.branch(self, operators.truth(self, result), rest, lambda: result)

    def _stream(self, node: ast.ListComp | ast.GeneratorExp) -> Stream:
        if any(clause.is_async for clause in node.generators):
            raise Unsupported("`async for` is not compiled")
        outer, span = self.scope, self.span
        first = self.kept(node.generators[0].iter)

        def run(
            visit: Callable[[Value], None], carried: Sequence[Key], source: Value = first
        ) -> None:
            consumer, consumer_span = self.scope, self.span
            names = frozenset[str]().union(*(target_names(c.target) for c in node.generators))
            scope = Scope(
                outer.source, outer.function, names, outer, outer.caller, is_comprehension=True
            )

            def produce() -> None:
                item = self.value(node.elt)
                with self.inside(consumer), self.at_span(consumer_span):
                    visit(item)

            def keep_if(tests: Sequence[ast.expr], depth: int) -> None:
                if tests:
                    control.branch(
                        self, self.test(tests[0]), lambda: keep_if(tests[1:], depth), lambda: None
                    )
                elif depth + 1 < len(node.generators):
                    clause(depth + 1, self.value(node.generators[depth + 1].iter))
                else:
                    produce()

            def clause(depth: int, iterable: Value) -> None:
                def handle(item: Value) -> None:
                    self.bind(node.generators[depth].target, item)
                    keep_if(node.generators[depth].ifs, depth)

                iteration.each(self, iterable, handle, carried)

            with self.inside(scope), self.at_span(span):
                clause(0, source)

        only, *more = node.generators
        fixed = None if more or only.ifs else iteration.fixed_items(first)

        def unrolled() -> TupleValue:
            items: list[Value] = []
            run(lambda item: items.append(self.keepable(item, "item")), (), fixed or first)
            return TupleValue(tuple(items))

        return Stream(run, unrolled if fixed else None)

    def _formatted(self, part: ast.expr) -> tuple[Value, int, str]:
        if not isinstance(part, ast.FormattedValue):
            return self.value(part), -1, ""
        pieces = part.format_spec.values if isinstance(part.format_spec, ast.JoinedStr) else []
        if not all(isinstance(piece, ast.Constant) for piece in pieces):
            raise Unsupported("the format in an f-string is computed")
        value, spec = self.value(part.value), "".join(map(ast.literal_eval, pieces))
        # The text is made after the kernel, or never, so it must neither change nor fail.
        for example in _examples(value):
            try:
                format(example if part.conversion < 0 else "", spec)
            except (TypeError, ValueError) as error:
                raise Unsupported(f"an f-string may fail: {error}") from None
        if spec.endswith("c"):
            raise Unsupported("an f-string may fail: not every number is a character")
        return value, part.conversion, spec


def _examples(value: Value) -> list[object]:
    """An object of each type that a value may have, provided that it is immutable."""
    match value:
        case Scalar():
            return [option(0) for option in value.types]
        case Known(thing):
            return [thing]
        case Maybe():
            return [None, *_examples(value.value)]
        case Formatted():
            return [""]
        case TupleValue(items):
            return [tuple(map(_examples, items))]
    raise Unsupported(f"an f-string shows {value.describe()}")


def _holds_iterator(value: Value) -> bool:
    if isinstance(value, TupleValue):
        return any(map(_holds_iterator, value.items))
    return isinstance(value, Indexed | Unrolled | Stream)


@cache
def _as_tuple(node: ast.expr) -> ast.expr:
    """A list display as a tuple, which unlike a list may hold arrays."""
    if not isinstance(node, ast.List) or not node.elts:
        return node
    return ast.copy_location(ast.Tuple(list(map(_as_tuple, node.elts)), ast.Load()), node)


@cache
def _returning(body: ast.expr) -> list[ast.stmt]:
    return [ast.copy_location(ast.Return(body), body)]
