"""Inlining of functions under `numba.njit`, where that gives what Numba's own code would.

Numba computes on 64-bit numbers as Python does until an int overflows, an index is out of bounds or
an operation has no answer. Each of those replays the region, so that Numba's code gets the call.
Whatever else could differ is refused, and the loop then calls Numba's code from CPython.
"""

from __future__ import annotations

import ast
import math
import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.numba_wrapper import DispatcherWrapper
from autopar.analysis.ir.algebra import cast, disjoint
from autopar.analysis.ir.types import PYTHON_KINDS, SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.core import registry, syntactic_uses, views
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumbaRules
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    IteratorValue,
    Method,
    PyObjectValue,
    RangeValue,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
)
from autopar.analysis.lowering.numba import njit_arrays
from autopar.analysis.lowering.numba.njit_arrays import NARROW
from autopar.analysis.lowering.numba.prange import DISPATCHER, PNDINDEX, PRANGE
from autopar.analysis.lowering.python import calls, exceptions, operators
from autopar.analysis.lowering.python.visitor import PYTHON
from autopar.analysis.source.functions import source_of
from autopar.analysis.source.scopes import read_names

_PYTHON_TYPES = {kind: option for option, kind in PYTHON_KINDS.items() if option is not complex}
_HARMLESS_OPTIONS = frozenset({"nopython", "boundscheck", "nogil", "inline", "error_model"})
_STATEMENTS = (
    *(ast.Assign, ast.AugAssign, ast.Expr, ast.Pass, ast.Return),
    *(ast.If, ast.For, ast.While, ast.Break, ast.Continue),
)
_EXPRESSIONS = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.Call),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
)
_ELEMENTARY = "exp log log2 log10 log1p expm1 sin cos tan sinh cosh tanh hypot"
_EXACT_FUNCTIONS = frozenset(
    {abs, min, max, int, float, len, range, np.sqrt, np.abs, np.int64, np.float64}
    | {math.sqrt, math.fabs, math.floor, math.ceil, math.isnan, math.isinf, math.isfinite}
)
_ROUNDED_FUNCTIONS = frozenset(
    {getattr(module, name) for module in (math, np) for name in _ELEMENTARY.split()}
    | {math.asin, math.acos, math.atan, math.atan2, math.erf, math.erfc}
)


@dataclass
class NjitCall:
    """The state of an inlined call of a function under `numba.njit`."""

    may_widen: bool  # whether narrow integers may be taken as int64
    updated: Value = NONE  # the left operand of the latest augmented assignment


def _is_dispatcher(value: Value) -> bool:
    kind = type(value.sample) if isinstance(value, PyObjectValue) else object
    return registry.name_of(kind) == DISPATCHER or issubclass(kind, DispatcherWrapper)


def _is_parallel_range(callee: Value) -> bool:
    thing = callee.sample if isinstance(callee, PyObjectValue) else getattr(callee, "object", None)
    return registry.name_of(thing) in (PRANGE, PNDINDEX)


class _Differs(NumbaRules):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} may mean something else under `numba.njit`")


def _require_callable(b: Builder, callee: Value) -> None:
    if _is_dispatcher(callee):
        return
    thing = callee.object if isinstance(callee, Constant) else None
    is_for_arrays = isinstance(callee, Method) or thing in njit_arrays.FUNCTIONS
    if b.njit and thing in _ROUNDED_FUNCTIONS:
        b.refuse_if_exact("Numba's elementary functions")
    elif b.njit and not (thing in _EXACT_FUNCTIONS or is_for_arrays or _is_parallel_range(callee)):
        raise _Differs(f"a call of {callee.describe()}")
    PYTHON.require_callable(b, callee)


def _call(
    b: Builder,
    callee: Value,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    is_awaited: bool,
) -> Value:
    if b.njit and not (_is_dispatcher(callee) or _is_parallel_range(callee)):
        thing = callee.object if isinstance(callee, Constant) else None
        on_numbers = not keywords and all(isinstance(a, Scalar) for a in arguments)
        is_plain = on_numbers and thing and thing not in njit_arrays.FUNCTIONS
        is_count = thing is len and isinstance(arguments[0], TupleValue)
        if not (is_plain or is_count or njit_arrays.is_same_call(b, callee, arguments, keywords)):
            raise _Differs(f"this call of {callee.describe()}")
    if not _is_dispatcher(callee):
        return PYTHON.call(b, callee, arguments, keywords, is_awaited)
    assert isinstance(callee, PyObjectValue)
    if keywords or is_awaited:
        raise _Differs("a call with keywords")
    if issubclass(type(callee.sample), DispatcherWrapper):
        callee = b.inputs.fetch(f"{callee.path}.serial", callee.sample.serial, "function")
        assert isinstance(callee, PyObjectValue)
    return _call_dispatcher(b, callee, [_as_in_numba(b, a) for a in arguments])


def _call_dispatcher(b: Builder, callee: PyObjectValue, arguments: Sequence[Value]) -> Value:
    dispatcher, inputs = callee.sample, b.inputs
    inputs.guard(f"{callee.path} is {inputs.constant(dispatcher)}")
    options = {name for name, value in dispatcher.targetoptions.items() if value}
    if dispatcher.locals or "nopython" not in options or options - _HARMLESS_OPTIONS:
        raise _Differs(f"with its options, `{dispatcher.__name__}`")
    function = inputs.fetch(f"{callee.path}.py_func", dispatcher.py_func, "function")
    source = source_of(dispatcher.py_func)
    if source is None or source.code.co_freevars or source.code.co_argcount != len(arguments):
        raise _Differs(f"this call of `{dispatcher.__name__}`")
    assert isinstance(function, PyObjectValue)
    _check_syntax(b, source.node.body)
    overloads = _overloads(b, dispatcher, arguments)
    for name in sorted(read_names(source.node.body) - set(source.code.co_varnames)):
        _require_frozen(b, function, name, overloads)
    signature = overloads[0].signature
    given = [_converted(b, *pair) for pair in zip(arguments, signature.args, strict=True)]
    outer, b.njit = b.njit, NjitCall(all(map(njit_arrays.computes_widely, overloads)))
    try:
        with exceptions.replaying(b):
            exceptions.note_hidden_paths(b)
            result = calls.call_function(b, function, given, {}, False)
    finally:
        b.njit = outer
    return _converted(b, _as_in_numba(b, result), signature.return_type)


def _expression(b: Builder, node: ast.expr) -> Value:
    match node:
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if b.njit:
            value = _multiplied_out(b, b.value(base), power)
        case _:
            value = PYTHON.expression(b, node)
    if not b.njit or isinstance(
        value, Constant | PyObjectValue | RangeValue | Method | IteratorValue
    ):
        return value
    function = b.scope.source.node
    if isinstance(value, ArrayValue) and not njit_arrays.is_same_use(value, node, function):
        raise _Differs("this operation on a whole array")
    parent = syntactic_uses.parents(function).get(node)
    if isinstance(getattr(parent, "op", None), ast.Invert) and not _is_number(value):
        raise _Differs("`~` of a bool")
    is_added = isinstance(parent, ast.AugAssign)
    if is_added and isinstance(value, View) and isinstance(b.njit.updated, View):
        is_apart = disjoint(value.base, b.njit.updated.base)
        b.replay_unless(is_apart, "Numba updates an array in place from a view of itself")
    return _as_in_numba(b, value)


def _multiplied_out(b: Builder, base: Value, power: int) -> Value:
    """Numba never calls `pow` for a whole constant, which `_check_syntax` holds to 2 or 3."""
    square = operators.binary(b, operator.mul, base, base)
    return square if power == 2 else operators.binary(b, operator.mul, base, square)


def _left_operand(b: Builder, value: Value, action: ast.operator) -> Value:
    if not b.njit:
        return value
    b.njit.updated = value
    if isinstance(value, ArrayValue) and not (
        value.kind in (ScalarType.I64, ScalarType.F64)
        and isinstance(action, njit_arrays.ARITHMETIC)
    ):
        raise _Differs("this update of a whole array")
    # NumPy wraps an element as Numba does when it stores it, which needs no check.
    wraps = isinstance(action, ast.Add | ast.Sub | ast.Mult)
    return value if wraps and _is_number(value) else _as_in_numba(b, value)


def _store(b: Builder, name: str, value: Value) -> None:
    PYTHON.store(b, name, _as_in_numba(b, value) if b.njit else value)


# Python, with Numba's rules wherever `Builder.njit` is set.
PYTHON_AND_NJIT = replace(
    PYTHON,
    expression=_expression,
    left_operand=_left_operand,
    store=_store,
    require_callable=_require_callable,
    call=_call,
)


def _is_number(value: Value) -> bool:
    return isinstance(value, Scalar) and value.expr.kind is not ScalarType.BOOL


def _check_syntax(b: Builder, body: Sequence[ast.stmt]) -> None:
    for node in (node for statement in body for node in ast.walk(statement)):
        match node:
            case ast.BinOp(_, ast.Pow(), ast.Constant(power)) if power in (2, 3, 0.5):
                if type(power) is float:
                    b.refuse_if_exact("Numba's powers")
                continue
            case ast.BinOp(_, ast.LShift() | ast.RShift(), ast.Constant(int(count))) if count < 63:
                continue
            case ast.BinOp(_, action) | ast.AugAssign(_, action):
                is_same = not isinstance(action, ast.Pow | ast.LShift | ast.RShift | ast.MatMult)
            case ast.Compare(_, actions):
                is_same = not any(
                    isinstance(a, ast.Is | ast.IsNot | ast.In | ast.NotIn) for a in actions
                )
            case _:
                is_same = isinstance(node, _STATEMENTS + _EXPRESSIONS)
        if isinstance(node, ast.stmt | ast.expr) and not is_same:
            raise _Differs(f"`{ast.unparse(node).splitlines()[0]}`")


def _as_in_numba(b: Builder, value: Value) -> Value:
    """Numba has one kind of int and one of float, and makes a float of what may be either."""
    match value:
        case Scalar():
            kinds = {SCALAR_KINDS[option] for option in value.types}
            if b.njit and b.njit.may_widen:
                kinds = {ScalarType.I64 if kind in NARROW else kind for kind in kinds}
            kinds = {ScalarType.F64} if kinds == {ScalarType.I64, ScalarType.F64} else kinds
            if len(kinds) == 1 and (kind := kinds.pop()) in _PYTHON_TYPES:
                return Scalar(b.let(cast(value.expr, kind)), (_PYTHON_TYPES[kind],))
        case TupleValue():
            return replace(value, items=tuple(_as_in_numba(b, item) for item in value.items))
        case ArrayValue() if value.kind in (
            ScalarType.BOOL,
            ScalarType.I64,
            ScalarType.F64,
            *NARROW,
        ):
            return value
        case SliceValue():
            return value
    if value is not NONE:
        raise _Differs(value.describe())
    return value


def _converted(b: Builder, value: Value, declared: Any) -> Value:
    """The value as an argument or a result of Numba's type, with any constant hidden."""
    types = sys.modules["numba.core.types"]
    declared = types.unliteral(declared)
    if isinstance(value, Scalar):
        kind = {
            types.int64: ScalarType.I64,
            types.float64: ScalarType.F64,
            types.boolean: ScalarType.BOOL,
        }.get(declared)
        if kind is value.expr.kind or (kind is ScalarType.F64 and value.type is int):
            assert kind
            # A branch on a constant would be dropped, where Numba unifies the types of both arms.
            return Scalar(b.read(cast(value.expr, kind)), (_PYTHON_TYPES[kind],))
    elif isinstance(value, TupleValue) and type(declared) in (types.Tuple, types.UniTuple):
        pairs = zip(value.items, declared, strict=True)
        return replace(value, items=tuple(_converted(b, *pair) for pair in pairs))
    elif _family(declared) == _family(_type_of(b, value)):
        return value
    raise _Differs(f"{value.describe()} as {declared}")


def _type_of(b: Builder, value: Value) -> Any:
    numba = sys.modules["numba"]
    if isinstance(value, ArrayValue):
        is_dense = not isinstance(value, View) or views.is_dense(b, value, range(value.ndim))
        layout = "C" if is_dense else "A"
        return numba.types.Array(numba.from_dtype(value.kind.dtype), value.ndim, layout)
    if isinstance(value, TupleValue):
        return numba.types.BaseTuple.from_types([_type_of(b, item) for item in value.items])
    return numba.typeof(value.type(1) if isinstance(value, Scalar) else None)


def _family(kind: Any) -> Any:
    """An array's layout and flags make no difference to what is computed."""
    types = sys.modules["numba.core.types"]
    return (kind.dtype, kind.ndim) if type(kind) is types.Array else types.unliteral(kind)


def _overloads(b: Builder, dispatcher: Any, arguments: Sequence[Value]) -> list[Any]:
    """The compiled versions that the call may reach. Like the call, it compiles one if need be."""
    given = tuple(_type_of(b, argument) for argument in arguments)

    def suitable() -> list[Any]:
        wanted = list(map(_family, given))
        every = dispatcher.overloads.items()
        return [found for types, found in every if list(map(_family, types)) == wanted]

    if not dispatcher._can_compile:
        declared = suitable() or list(dispatcher.overloads.values())
        pairs = zip(declared[0].signature.args, arguments, strict=True)
        if len(declared) != 1 or not all(_accepts(b, *pair) for pair in pairs):
            raise _Differs(f"with its signatures, `{dispatcher.__name__}`")
        return declared
    if not suitable():
        try:
            dispatcher.compile(given)
        except Exception:
            raise NumbaRules(f"Numba does not compile `{dispatcher.__name__}`") from None
    return suitable()


def _accepts(b: Builder, declared: Any, value: Value) -> bool:
    """Whether an explicit signature lets an array in, which depends on its layout and flags."""
    if not isinstance(value, View):
        return isinstance(value, Scalar)
    natives = (g for g in b.inputs.native.values() if isinstance(g, ir.ArrayInput))
    given = next((g for g in natives if g.array.owner == value.base.owner), None)
    suits = getattr(declared, "layout", None) in ("A", _type_of(b, value).layout)
    return suits and given is not None and bool(b.assumptions.decide(given.writeable))


def _require_frozen(
    b: Builder, function: PyObjectValue, name: str, overloads: Sequence[Any]
) -> None:
    """Numba keeps the value that a global had when it compiled, so that must still be its value."""
    namespace = function.sample.__globals__
    if name not in namespace:
        return
    current = namespace[name]
    b.inputs.guard(f"{b.inputs.constant(namespace)}[{name!r}] is {b.inputs.constant(current)}")
    if isinstance(current, ModuleType) and current in (math, np, sys.modules["numba"]):
        return
    is_immutable = type(current) in SCALAR_KINDS or callable(current)
    for overload in overloads:
        frozen = list(_frozen_values(overload, name))
        if not (is_immutable and frozen and all(value is current for value in frozen)):
            raise _Differs(f"the global `{name}`")


def _frozen_values(overload: Any, name: str) -> Iterator[object]:
    """The values that Numba compiled in for a global. Code from its cache records none."""
    for block in getattr(overload.type_annotation, "blocks", {}).values():
        for source in (getattr(statement, "value", None) for statement in block.body):
            if type(source).__name__ == "Global" and getattr(source, "name", None) == name:
                yield getattr(source, "value", None)
