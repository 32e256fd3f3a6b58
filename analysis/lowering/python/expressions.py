"""Lowers expressions, and assignment to targets."""

from __future__ import annotations

import ast
import builtins
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import negate
from autopar.analysis.lowering.containers import dicts
from autopar.analysis.lowering.core import arrays, control, registry
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import (
    IteratorUse,
    MixedTypes,
    OddSyntax,
    RealAwait,
    VariableUse,
)
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    AsyncIteratorValue,
    Closure,
    ConflictingValue,
    Constant,
    Formatted,
    Indexed,
    IteratorValue,
    LazyArray,
    OptionalValue,
    SliceValue,
    StoredIterator,
    TupleValue,
    Unrolled,
    Value,
    known,
    python_bool,
)
from autopar.analysis.lowering.numpy import concatenate
from autopar.analysis.lowering.python import (
    callables,
    comprehensions,
    formatting,
    iteration,
    operators,
    subscripts,
    type_tests,
)
from autopar.analysis.lowering.stdlib import asyncio_gather, iterators, slice_lists, zip_star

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
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call)
_ITERATORS = (Indexed, Unrolled, IteratorValue, AsyncIteratorValue, asyncio_gather.Coroutines)
# From this size on, CPython may build a set from a constant one, which gives another order.
_FEWEST_FOLDED = 3
_IN_WORDS = {
    ast.Set: "a set display of several items",
    ast.Dict: "unpacking with `**` in a dict",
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

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            result = self._lower(node)
            if isinstance(result, LazyArray) and isinstance(node, _OPERATIONS):
                self._note_temporary(result)
            return arrays.settle(self, result) if self.lessons.eager else result

    def _note_temporary(self, array: LazyArray) -> None:
        """For reports. A view is no new array, and an unknown length counts for nothing."""
        if not (array.is_view or self.scope.is_routine):
            lengths = (max(self.assumptions.sample(length) or 0, 0) for length in array.shape)
            self.temporaries[self.span.number] = array.kind.size * math.prod(lengths)

    def kept(self, node: ast.expr) -> Value:
        return arrays.settle(self, self.value(node))

    def _lower(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(constant):
                return known(constant)
            case ast.Name(name):
                return self.variable(name)
            case ast.BinOp(left, action, right):
                return self._binary(ACTIONS[type(action)], self.value(left), self.value(right))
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
                return subscripts.get_item(self, self.value(container), self.value(key))
            case ast.Slice(lower, upper, step):
                return SliceValue(
                    *(self.value(part) if part else NONE for part in (lower, upper, step))
                )
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Call():
                return self._call(node, is_awaited=False)
            case ast.Await(ast.Call() as call):
                with self.at(call):
                    return self._call(call, is_awaited=True)
            case ast.Tuple(items):
                return TupleValue(self._spread(items))
            case ast.List(items):
                return self._list(items)
            case ast.ListComp():
                slices = slice_lists.comprehension(self, node)
                return slices or iteration.collect(self, comprehensions.stream(self, node))
            case ast.GeneratorExp():
                return (
                    AsyncIteratorValue(comprehensions.stream(self, node))
                    if comprehensions.is_async(node)
                    else comprehensions.stream(self, node)
                )
            case ast.Yield(item) if self.scope.give:
                self.scope.give(self.value(item) if item else NONE)
                return NONE
            case ast.Dict(keys, values) if None not in keys:
                pairs = (
                    TupleValue((self.kept(k), self.kept(v)))
                    for k, v in zip(keys, values, strict=True)
                    if k
                )
                return dicts.display(self, tuple(pairs))
            case ast.DictComp():
                return dicts.make(
                    dict, self, comprehensions.stream(self, comprehensions.as_generator(node))
                )
            case ast.SetComp():
                return dicts.make(
                    set, self, comprehensions.stream(self, comprehensions.as_generator(node))
                )
            case ast.Set(items) if len(items) < _FEWEST_FOLDED:
                return dicts.make(set, self, TupleValue(self._spread(items)))
            case ast.Lambda(arguments, body):
                return self.closure("<lambda>", arguments, _returning(body))
            case ast.JoinedStr(parts):
                return Formatted(tuple(map(self._formatted, parts)))
            case ast.NamedExpr(target, inner):
                value = self.keepable(self.value(inner), ast.unparse(target))
                with self.inside(comprehensions.function_scope(self.scope)):
                    self.bind(target, value)
                return value
        raise OddSyntax(f"{_IN_WORDS.get(type(node), type(node).__name__)} is not compiled")

    def _attribute(self, owner: Value, name: str) -> Value:
        if name == "format" and (template := formatting.text_of(owner)) is not None:
            return callables.Adapter(lambda a, k, _: formatting.with_braces(self, template, a, k))
        return subscripts.get_attribute(self, owner, name)

    def _binary(self, action: Callable[..., Any], left: Value, right: Value) -> Value:
        if action is operator.mod and (template := formatting.text_of(left)) is not None:
            return formatting.with_percent(self, template, right)
        if action is operator.add and (text := formatting.joined(self, left, right)):
            return text
        if action is operator.or_ and (union := type_tests.union(left, right)):
            return union
        return operators.binary(self, action, left, right)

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
        scope: InlinedScope | None = self.scope
        while scope and name not in scope.names:
            scope = scope.parent
        if scope is None:
            function = self.scope.function
            if self.scope.is_routine:
                return known({**function.sample.__builtins__, **function.sample.__globals__}[name])
            if name in function.sample.__code__.co_freevars:
                if name in self.rebound_cells:
                    raise VariableUse(f"a closure reads `{name}`, which the same code assigns")
                return self.inputs.cell(function, name)
            return self.inputs.global_name(function, name)
        value = control.value_of(self, self.env, (scope, name))
        if value is UNBOUND:
            raise VariableUse(f"`{name}` has no value yet")
        if isinstance(value, ConflictingValue):
            raise MixedTypes(f"`{name}` has no one type: {value.reason}")
        if isinstance(value, StoredIterator):
            if (value.loop_depth, value.resized) != (self.loop_depth, len(self.resized)):
                raise IteratorUse(f"the iterator in `{name}` is not used up at once")
            self.env[scope, name] = ConflictingValue("it is an iterator that has been used before")
            return value.iterator
        if isinstance(value, OptionalValue) and value.absent is UNBOUND:
            if scope is self.scope and name not in scope.source.code.co_freevars:
                self.require(value.present, _read_unbound, Constant(name))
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
                    subscripts.set_item(self, self.kept(container), self.value(key), value)
                case ast.Attribute(owner, name):
                    subscripts.set_attribute(self, self.value(owner), name, value)
                case ast.Tuple(items) | ast.List(items):
                    value = arrays.settle(self, value)
                    stars = [k for k, item in enumerate(items) if isinstance(item, ast.Starred)]
                    parts = (
                        iteration.unpack_with_rest(self, value, stars[0], len(items) - 1 - stars[0])
                        if stars
                        else iteration.unpack(self, value, len(items))
                    )
                    for item, part in zip(items, parts, strict=True):
                        self.bind(item.value if isinstance(item, ast.Starred) else item, part)
                case _:
                    raise OddSyntax(f"it assigns to `{ast.unparse(target)}`")

    def bind_name(self, name: str, value: Value) -> None:
        scope = self.scope
        while name not in scope.names and scope.parent:
            scope = scope.parent
        is_allowed = scope is self.scope or (name in scope.nonlocals and (scope, name) in self.env)
        if name not in scope.names or not is_allowed:
            raise VariableUse(f"it assigns to `{name}`, which belongs to another scope")
        self.env[scope, name] = self.for_variable(value, name)

    def for_variable(self, value: Value, name: str) -> Value:
        if isinstance(value, _ITERATORS):
            return StoredIterator(value, self.loop_depth, len(self.resized))
        return self.keepable(value, name)

    def keepable(self, value: Value, name: str) -> Value:
        if _holds_iterator(value):
            raise IteratorUse(f"an iterator is kept in `{name}`")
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

    def _list(self, nodes: Sequence[ast.expr]) -> Value:
        if not any(isinstance(node, ast.Starred) for node in nodes):
            return iteration.collect(self, TupleValue(self._spread(nodes)))
        items = iteration.collect(self, TupleValue(()))
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            iteration.extend(self, items, value if is_starred else TupleValue((value,)))
        return items

    def _spread(self, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        items: list[Value] = []
        for node in nodes:
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            items += iteration.at_hand(self, value) if isinstance(node, ast.Starred) else [value]
        return tuple(items)

    def _arguments(self, callee: Value, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        if not registry.reads_lists_as_tuples(callee):
            return self._spread(nodes)
        if nodes and isinstance(nodes[0], ast.ListComp):
            with self.at(nodes[0]):
                first = concatenate.comprehension(self, comprehensions.stream(self, nodes[0]))
            return (first, *self._spread(nodes[1:]))
        return self._spread(list(map(_as_tuple, nodes)))

    def _call(self, node: ast.Call, *, is_awaited: bool) -> Value:
        callee = self.value(node.func)
        if is_awaited and asyncio_gather.is_gather(callee):
            return asyncio_gather.gather(self, callee, node)
        match callee, node:
            case Constant(builtins.zip), ast.Call(_, [ast.Starred(source)], []) if not is_awaited:
                rows = self.value(source)
                columns = zip_star.columns_of(self, rows)
                return columns or self.call(callee, iteration.at_hand(self, rows), {})
        arguments, keywords = self.arguments_of(callee, node)
        result = self.call(callee, arguments, keywords, is_awaited=is_awaited)
        match callee, node.args, arguments:
            case Constant(builtins.next), [ast.Name(name), *_], [Indexed() as items, *_]:
                if name in self.scope.names:
                    self.bind_name(name, iterators.remainder(items))
        return result

    def arguments_of(
        self, callee: Value, node: ast.Call
    ) -> tuple[Sequence[Value], dict[str, Value]]:
        self.require_callable(callee)
        arguments, keywords = self._arguments(callee, node.args), dict[str, Value]()
        for keyword in node.keywords:
            value = self.value(keyword.value)
            given = {keyword.arg: value} if keyword.arg else callables.keywords_in(self, value)
            if not keywords.keys().isdisjoint(given):
                raise OddSyntax("a keyword argument is given twice")
            keywords |= given
        return arguments, keywords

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
        is_display = is_membership and isinstance(node, ast.List | ast.Set) and len(actions) == 1
        right = (
            TupleValue(self._spread(node.elts))
            if is_display and isinstance(node, ast.List | ast.Set)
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

    def iterable(self, node: ast.expr, *, is_async: bool) -> Value:
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice) and not is_async:
            with self.at(node):
                sliced = subscripts.slice_to_iterate(
                    self, self.kept(node.value), self.value(node.slice)
                )
                return arrays.settle(self, sliced)
        value = self.kept(node)
        if not is_async:
            return value
        if not isinstance(value, AsyncIteratorValue):
            raise RealAwait(f"`async for` runs over {value.describe()}")
        return value.items

    def _formatted(self, part: ast.expr) -> tuple[Value, int, str]:
        if not isinstance(part, ast.FormattedValue):
            return self.value(part), -1, ""
        pieces = part.format_spec.values if isinstance(part.format_spec, ast.JoinedStr) else []
        value = self.value(part.value)
        spec = "".join(formatting.constant_text(self, self._formatted(piece)) for piece in pieces)
        return formatting.part(self, value, part.conversion, spec)


def _holds_iterator(value: Value) -> bool:
    if isinstance(value, TupleValue):
        return any(map(_holds_iterator, value.items))
    return isinstance(value, _ITERATORS)


@cache
def _as_tuple(node: ast.expr) -> ast.expr:
    """A list display as a tuple, which unlike a list may hold arrays."""
    if not isinstance(node, ast.List) or not node.elts:
        return node
    return ast.copy_location(ast.Tuple(list(map(_as_tuple, node.elts)), ast.Load()), node)


@cache
def _returning(body: ast.expr) -> list[ast.stmt]:
    return [ast.copy_location(ast.Return(body), body)]
