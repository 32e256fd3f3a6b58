"""Lowering of expressions, and of assignment to targets."""

from __future__ import annotations

import ast
import builtins
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, negate
from autopar.analysis.lowering.containers import dicts, frozen_lists, strings
from autopar.analysis.lowering.core import arrays, control, registry, variables
from autopar.analysis.lowering.core.array_values import LazyArray
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.refusals import (
    OddSyntax,
    RealAwait,
)
from autopar.analysis.lowering.core.values import (
    NONE,
    AsyncIteratorValue,
    Closure,
    Constant,
    Indexed,
    Key,
    SliceValue,
    TupleValue,
    Value,
    Visit,
    known,
    python_bool,
)
from autopar.analysis.lowering.numpy import concatenate
from autopar.analysis.lowering.python import (
    callables,
    comprehensions,
    formatting,
    iteration,
    modular,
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


def lower_expression(b: Builder, node: ast.expr) -> Value:
    with b.at(node):
        result = _lower(b, node)
        if isinstance(result, ListValue):
            return b.heap.shared(result)
        if isinstance(result, LazyArray) and isinstance(node, _OPERATIONS):
            _note_temporary(b, result)
        return arrays.materialise(b, result) if b.inference.eager else result


def _note_temporary(b: Builder, array: LazyArray) -> None:
    """For reports. A view is no new array, and an unknown length counts for nothing."""
    if not (array.is_view or b.scope.is_prelude):
        lengths = (max(b.assumptions.sample(length) or 0, 0) for length in array.shape)
        b.temporaries[b.span.number] = array.kind.size * math.prod(lengths)


def materialised(b: Builder, node: ast.expr) -> Value:
    return arrays.materialise(b, b.value(node))


def _lower(b: Builder, node: ast.expr) -> Value:
    match node:
        case ast.Constant(constant):
            return known(constant)
        case ast.Name(name):
            return b.variable(name)
        case ast.BinOp(left, action, right):
            apply = ACTIONS[type(action)]
            found = modular.operands(b, node, apply, b.value(left), b.value(right))
            return _binary(b, apply, *found) if isinstance(found, tuple) else found
        case ast.UnaryOp(ast.Not()):
            return python_bool(b.test(node))
        case ast.UnaryOp(action, operand):
            return operators.unary(b, ACTIONS[type(action)], b.value(operand))
        case ast.BoolOp(action, operands):
            return _short_circuit(
                b, isinstance(action, ast.And), operands, partial(materialised, b)
            )
        case ast.Compare(left, actions, rights):
            return _compare(b, b.value(left), actions, rights)
        case ast.IfExp(test, body, orelse):
            return control.branch(
                b, b.test(test), lambda: materialised(b, body), lambda: materialised(b, orelse)
            )
        case ast.Subscript(container, key):
            return subscripts.get_item(b, b.value(container), b.value(key))
        case ast.Slice(lower, upper, step):
            return SliceValue(*(b.value(part) if part else NONE for part in (lower, upper, step)))
        case ast.Attribute(owner, name):
            return b.visitor.attribute(b, b.value(owner), name)
        case ast.Call():
            return _call(b, node, is_awaited=False)
        case ast.Await(ast.Call() as call):
            with b.at(call):
                return _call(b, call, is_awaited=True)
        case ast.Tuple(items):
            return TupleValue(_spread(b, items))
        case ast.List(items):
            return _list(b, items)
        case ast.ListComp():
            return slice_lists.comprehension(b, node) or _list_comprehension(b, node)
        case ast.GeneratorExp():
            return (
                AsyncIteratorValue(comprehensions.stream(b, node))
                if comprehensions.is_async(node)
                else comprehensions.stream(b, node)
            )
        case ast.Yield(item) if b.scope.give:
            b.scope.give(b.value(item) if item else NONE)
            return NONE
        case ast.Dict(keys, values) if None not in keys:
            pairs = (
                TupleValue((materialised(b, k), materialised(b, v)))
                for k, v in zip(keys, values, strict=True)
                if k
            )
            return dicts.display(b, tuple(pairs))
        case ast.DictComp():
            return dicts.make(dict, b, comprehensions.stream(b, comprehensions.as_generator(node)))
        case ast.SetComp():
            return dicts.make(set, b, comprehensions.stream(b, comprehensions.as_generator(node)))
        case ast.Set(items) if len(items) < _FEWEST_FOLDED:
            return dicts.make(set, b, TupleValue(_spread(b, items)))
        case ast.Lambda(arguments, body):
            return lower_closure(b, "<lambda>", arguments, _returning(body))
        case ast.JoinedStr(parts):
            return formatting.formatted(b, *(_formatted(b, part) for part in parts))
        case ast.NamedExpr(target, inner):
            value = variables.storable(b, b.value(inner), ast.unparse(target))
            with b.inside(comprehensions.function_scope(b.scope)):
                b.bind(target, value)
            return value
    raise OddSyntax(f"{_IN_WORDS.get(type(node), type(node).__name__)} is not compiled")


def lower_attribute(b: Builder, owner: Value, name: str) -> Value:
    if name == "format" and (template := formatting.text_of(owner)) is not None:
        return callables.Adapter(lambda a, k, _: formatting.with_braces(b, template, a, k))
    is_str = isinstance(owner, Constant) and owner.object is str
    if is_str and (strings.StringValue, name) in registry.METHODS:
        return callables.Adapter(lambda a, k, _: _call_on_first(b, name, a, k))
    return subscripts.get_attribute(b, owner, name)


def _call_on_first(
    b: Builder, name: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """As in `key=str.lower`."""
    receiver = strings.operand(b, arguments[0] if arguments else NONE, str)
    return b.call(subscripts.get_attribute(b, receiver, name), arguments[1:], keywords)


def _binary(b: Builder, action: Callable[..., Any], left: Value, right: Value) -> Value:
    if action is operator.mod and (template := formatting.text_of(left)) is not None:
        return formatting.with_percent(b, template, right)
    if action is operator.add and (text := formatting.joined(b, left, right)):
        return text
    if action is operator.or_ and (union := type_tests.union(left, right)):
        return union
    return operators.binary(b, action, left, right)


def lower_condition(b: Builder, node: ast.expr) -> Expr:
    """The truth of an expression whose value is not needed."""
    with b.at(node):
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return negate(b.test(operand))
            case ast.BoolOp(action, operands):
                is_and = isinstance(action, ast.And)
                value = _short_circuit(b, is_and, operands, lambda n: python_bool(b.test(n)))
                return operators.truth(b, value)
        assumes, b.assumes_flags = b.assumes_flags, False  # not in the helpers that it calls
        try:
            truth = operators.truth(b, b.value(node))
        finally:
            b.assumes_flags = assumes
        holds = b.assumptions.decide(truth) if assumes else None
        return truth if holds is None else TRUE if holds else FALSE


def lower_assignment(b: Builder, target: ast.expr, value: Value) -> None:
    with b.at(target):
        match target:
            case ast.Name(name):
                b.bind_name(name, value)
            case ast.Subscript(container, key):
                subscripts.set_item(b, materialised(b, container), b.value(key), value)
            case ast.Attribute(owner, name):
                subscripts.set_attribute(b, b.value(owner), name, value)
            case ast.Tuple(items) | ast.List(items):
                value = arrays.materialise(b, value)
                stars = [k for k, item in enumerate(items) if isinstance(item, ast.Starred)]
                parts = (
                    iteration.unpack_with_rest(b, value, stars[0], len(items) - 1 - stars[0])
                    if stars
                    else iteration.unpack(b, value, len(items))
                )
                for item, part in zip(items, parts, strict=True):
                    b.bind(item.value if isinstance(item, ast.Starred) else item, part)
            case _:
                raise OddSyntax(f"it assigns to `{ast.unparse(target)}`")


def lower_closure(
    b: Builder, name: str, arguments: ast.arguments, body: Sequence[ast.stmt]
) -> Closure:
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
        b.scope,
        {p.arg: variables.storable(b, b.value(node), p.arg) for p, node in pairs if node},
    )


def _frozen(b: Builder, items: TupleValue) -> Value:
    kept = tuple(variables.storable(b, item, "item") for item in items.items)
    return frozen_lists.FrozenList(kept, len(kept))


def _list_comprehension(b: Builder, node: ast.ListComp) -> Value:
    stream = comprehensions.stream(b, node)
    if not stream.unrolled:
        return iteration.collect(b, stream)
    if (frozen_lists.HOLDS_ARRAYS, b.span.route) in b.inference.facts:
        return _frozen(b, stream.unrolled())

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        stream.run(frozen_lists.noticing_arrays(b, visit), carried)

    return iteration.collect(b, replace(stream, run=run))


def _list(b: Builder, nodes: Sequence[ast.expr]) -> Value:
    if not any(isinstance(node, ast.Starred) for node in nodes):
        given = TupleValue(_spread(b, nodes))
        return _frozen(b, given) if frozen_lists.suits(given.items) else iteration.collect(b, given)
    items = iteration.collect(b, TupleValue(()))
    for node in nodes:
        is_starred = isinstance(node, ast.Starred)
        value = b.value(node.value if isinstance(node, ast.Starred) else node)
        iteration.extend(b, items, value if is_starred else TupleValue((value,)))
    return items


def _spread(b: Builder, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    items: list[Value] = []
    for node in nodes:
        value = b.value(node.value if isinstance(node, ast.Starred) else node)
        items += iteration.at_hand(b, value) if isinstance(node, ast.Starred) else [value]
    return tuple(items)


def _arguments(b: Builder, callee: Value, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    if not registry.reads_lists_as_tuples(callee):
        return _spread(b, nodes)
    if nodes and isinstance(nodes[0], ast.ListComp):
        with b.at(nodes[0]):
            first = concatenate.comprehension(b, comprehensions.stream(b, nodes[0]))
        return (first, *_spread(b, nodes[1:]))
    return _spread(b, list(map(_as_tuple, nodes)))


def _call(b: Builder, node: ast.Call, *, is_awaited: bool) -> Value:
    callee = b.value(node.func)
    if is_awaited and asyncio_gather.is_gather(callee):
        return asyncio_gather.gather(b, callee, node)
    match callee, node:
        case Constant(builtins.zip), ast.Call(_, [ast.Starred(source)], []) if not is_awaited:
            rows = b.value(source)
            columns = zip_star.columns_of(b, rows)
            return columns or b.call(callee, iteration.at_hand(b, rows), {})
    arguments, keywords = b.visitor.arguments(b, callee, node)
    result = b.call(callee, arguments, keywords, is_awaited=is_awaited)
    match callee, node.args, arguments:
        case Constant(builtins.next), [ast.Name(name), *_], [Indexed() as items, *_]:
            if name in b.scope.names:
                b.bind_name(name, iterators.remainder(items))
    return result


def lower_arguments(
    b: Builder, callee: Value, node: ast.Call
) -> tuple[Sequence[Value], dict[str, Value]]:
    b.visitor.require_callable(b, callee)
    arguments, keywords = _arguments(b, callee, node.args), dict[str, Value]()
    for keyword in node.keywords:
        is_sequence = keyword.arg != "dtype" and registry.reads_lists_as_tuples(callee)
        value = b.value(_as_tuple(keyword.value) if is_sequence else keyword.value)
        given = {keyword.arg: value} if keyword.arg else callables.keywords_in(b, value)
        if not keywords.keys().isdisjoint(given):
            raise OddSyntax("a keyword argument is given twice")
        keywords |= given
    return arguments, keywords


def _short_circuit(
    b: Builder, is_and: bool, operands: Sequence[ast.expr], lower: Callable[[ast.expr], Value]
) -> Value:
    first = lower(operands[0])
    if len(operands) == 1:
        return first
    is_true = operators.truth(b, first)
    goes_on = is_true if is_and else negate(is_true)
    return control.branch(
        b, goes_on, lambda: _short_circuit(b, is_and, operands[1:], lower), lambda: first
    )


def _compare(
    b: Builder, left: Value, actions: Sequence[ast.cmpop], rights: Sequence[ast.expr]
) -> Value:
    action, node = actions[0], rights[0]
    is_membership = isinstance(action, ast.In | ast.NotIn)
    is_display = is_membership and isinstance(node, ast.List | ast.Set) and len(actions) == 1
    right = (
        TupleValue(_spread(b, node.elts))
        if is_display and isinstance(node, ast.List | ast.Set)
        else b.value(node)
    )
    if type(action) in ACTIONS:
        result = operators.binary(b, ACTIONS[type(action)], left, right)
    else:
        holds = (
            operators.contains(b, right, left)
            if is_membership
            else operators.identical(b, left, right)
        )
        result = python_bool(holds if isinstance(action, ast.In | ast.Is) else negate(holds))
    if len(actions) == 1:
        return result

    def rest() -> Value:
        return arrays.materialise(b, _compare(b, right, actions[1:], rights[1:]))

    return control.branch(b, operators.truth(b, result), rest, lambda: result)


def lower_iterable(b: Builder, node: ast.expr, is_async: bool) -> Value:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice) and not is_async:
        with b.at(node):
            sliced = subscripts.slice_to_iterate(
                b, materialised(b, node.value), b.value(node.slice)
            )
            return arrays.materialise(b, sliced)
    value = materialised(b, node)
    if not is_async:
        return value
    if not isinstance(value, AsyncIteratorValue):
        raise RealAwait(f"`async for` runs over {value.describe()}")
    return value.items


def _formatted(b: Builder, part: ast.expr) -> tuple[Value, int, str]:
    if not isinstance(part, ast.FormattedValue):
        return b.value(part), -1, ""
    pieces = part.format_spec.values if isinstance(part.format_spec, ast.JoinedStr) else []
    value = b.value(part.value)
    spec = "".join(formatting.constant_text(b, _formatted(b, piece)) for piece in pieces)
    return formatting.part(b, value, part.conversion, spec)


@cache
def _as_tuple(node: ast.expr) -> ast.expr:
    """A list display as a tuple, which unlike a list may hold arrays."""
    if not isinstance(node, ast.List | ast.Tuple) or not node.elts:
        return node
    return ast.copy_location(ast.Tuple(list(map(_as_tuple, node.elts)), ast.Load()), node)


@cache
def _returning(body: ast.expr) -> list[ast.stmt]:
    return [ast.copy_location(ast.Return(body), body)]
