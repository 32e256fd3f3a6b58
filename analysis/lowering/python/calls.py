"""Call lowering: library functions through their handlers, and the user's own by inlining."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType

from autopar.analysis.common.limits import MOST_INLINED_CALLS
from autopar.analysis.lowering.containers import dicts
from autopar.analysis.lowering.core import control, registry, variables
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import OpaqueCall, RealAwait, TooLarge, VariableUse
from autopar.analysis.lowering.core.values import (
    NONE,
    AsyncIteratorValue,
    Bound,
    Closure,
    Constant,
    IteratorValue,
    Key,
    Method,
    PyObjectValue,
    TupleValue,
    Value,
    Visit,
)
from autopar.analysis.lowering.python import callables, overloaded_calls
from autopar.analysis.lowering.python.body_facts import facts_of
from autopar.analysis.lowering.python.call_summaries import summarised
from autopar.analysis.source.functions import is_installed, plain_code, source_of, why_no_source
from autopar.analysis.source.liveness import Live
from autopar.analysis.source.marks import is_marked
from autopar.analysis.source.public_names import abbreviated, public_name
from autopar.analysis.source.scopes import (
    Names,
    parameter_names,
)

MAX_INLINING_DEPTH = 24


def require_callable(b: Builder, callee: Value) -> None:
    match callables.unwrapped(b, overloaded_calls.substituted(b, callee)):
        case Constant(thing) if not registry.handler_of(thing):
            raise OpaqueCall(f"`{_qualified_name(thing)}` is not compiled")
        case PyObjectValue(_, sample) if type(sample) is not FunctionType:
            name = getattr(sample, "__qualname__", None) if inspect.isbuiltin(sample) else None
            raise OpaqueCall(f"it calls {f'`{name}`' if name else callee.describe()}")


def lower_call(
    b: Builder,
    callee: Value,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    is_awaited: bool,
) -> Value:
    b.visitor.require_callable(b, callee)
    callee = callables.unwrapped(b, overloaded_calls.substituted(b, callee))
    if isinstance(callee, callables.Adapter):
        return callee.lower(arguments, keywords, is_awaited)
    if isinstance(callee, Bound):
        return b.call(
            callee.function, [callee.receiver, *arguments], keywords, is_awaited=is_awaited
        )
    if isinstance(callee, PyObjectValue):
        return call_function(b, callee, arguments, keywords, is_awaited)
    if is_awaited:
        raise RealAwait(f"it awaits the result of {callee.describe()}")
    match callee:
        case Constant(thing) if handler := registry.handler_of(thing):
            return registry.apply(handler, _qualified_name(thing), b, arguments, keywords)
        case Method(receiver, name) if handler := registry.member(registry.METHODS, receiver, name):
            return registry.apply(handler, name, b, [receiver, *arguments], keywords)
        case Closure(_, parameters, body, outer, defaults):
            bound = _bind(b, parameters, arguments, keywords, defaults.get)
            names = _local_names(parameters, body)
            return _enter(
                b,
                lambda: InlinedScope(outer.source, outer.function, names, outer, b.span),
                body,
                bound,
            )
    raise OpaqueCall(f"it calls {callee.describe()}")


def call_function(
    b: Builder,
    callee: PyObjectValue,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    is_awaited: bool,
) -> Value:
    inputs, function = b.inputs, callee.sample
    if handler := registry.handler_of(function):
        inputs.guard(f"{callee.path} is {inputs.constant(function)}")
        return registry.apply(handler, _qualified_name(function), b, arguments, keywords)
    # The code of a decorated function changes once nothing in it is left to compile.
    code, current = plain_code(function.__code__), f"{callee.path}.__code__"
    is_same = f"is {inputs.constant(code)}"
    inputs.guard(f"{current} {is_same} or {inputs.constant(plain_code)}({current}) {is_same}")
    inputs.guard(f"{callee.path}.__globals__ is {inputs.constant(function.__globals__)}")
    name = _qualified_name(function)
    if objection := b.objection_to(function):
        raise OpaqueCall(f"`{name}` {objection}")
    source = source_of(function)
    if source is None:
        raise OpaqueCall(f"`{name}` {why_no_source(function)}")
    if is_awaited != bool(code.co_flags & inspect.CO_COROUTINE):
        raise RealAwait(
            f"`{name}` is {'awaited but not async' if is_awaited else 'not awaited at once'}"
        )
    if is_awaited:
        is_independent = is_marked(function)
        inputs.guard(f"{inputs.constant(is_marked)}({callee.path}) is {is_independent}")
        b.awaits_independent |= is_independent
    parameters, body = source.node.args, source.node.body
    bound = _bind(b, parameters, arguments, keywords, lambda p: _default(b, callee, p))
    names = _local_names(parameters, body)
    new_scope = partial(InlinedScope, source, callee, names, None)
    result = summarised(b, lambda: _enter(b, lambda: new_scope(b.span), body, bound))
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        assert isinstance(result, IteratorValue)
        return AsyncIteratorValue(result)
    return result


def inline_prelude(b: Builder, helper: FunctionType, arguments: Sequence[Value]) -> Value:
    """Inlines a prelude helper, as part of the expression being lowered."""
    source = source_of(helper)
    if source is None:
        raise OpaqueCall("autopar's own source is not to be had")
    parameters, body = source.node.args, source.node.body
    scope = InlinedScope(
        source, PyObjectValue("", helper), _local_names(parameters, body), None, b.span
    )
    scope.is_prelude = True
    bound = _bind(b, parameters, arguments, {}, lambda _: None)
    # A prelude helper comes up again inside itself only through the user's comparisons and keys.
    return inline(b, scope, list(body), bound)


def _enter(
    b: Builder,
    new_scope: Callable[[], InlinedScope],
    body: Sequence[ast.stmt],
    bound: Mapping[str, Value],
) -> Value:
    """Inlines a function now or, if it is a generator, around whatever consumes it."""
    if not facts_of(body).is_generator:
        return b.visitor.inline(b, new_scope(), body, bound)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        consumer, span, scope, inlined = b.scope, b.span, new_scope(), b.inlined

        def give(item: Value) -> None:
            inside, b.inlined = b.inlined, inlined
            try:
                with b.inside(consumer), b.at_span(span):
                    visit(item)
            finally:
                b.inlined = inside

        scope.give, scope.consumer_keys = give, carried
        # A generator that calls itself has no one place for its consumer, so it is inlined.
        variables.storable(b, inline(b, scope, body, bound), "result")

    return IteratorValue(run)


def _default(b: Builder, callee: PyObjectValue, parameter: str) -> Value | None:
    function, code = callee.sample, callee.sample.__code__
    position = code.co_varnames.index(parameter) - code.co_argcount
    if parameter in (function.__kwdefaults__ or ()):
        source = f"{callee.path}.__kwdefaults__[{parameter!r}]"
        return b.inputs.fetch(source, function.__kwdefaults__[parameter], parameter)
    if -len(function.__defaults__ or ()) <= position < 0:
        source = f"{callee.path}.__defaults__[{position}]"
        return b.inputs.fetch(source, function.__defaults__[position], parameter)
    return None


def _bind(
    b: Builder,
    parameters: ast.arguments,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    default: Callable[[str], Value | None],
) -> dict[str, Value]:
    positional = [p.arg for p in (*parameters.posonlyargs, *parameters.args)]
    by_keyword = [p.arg for p in (*parameters.args, *parameters.kwonlyargs)]
    bound = dict(zip(positional, arguments, strict=False))
    if parameters.vararg:
        bound[parameters.vararg.arg] = TupleValue(tuple(arguments[len(positional) :]))
    is_too_many = len(arguments) > len(positional) and not parameters.vararg
    others = {name: value for name, value in keywords.items() if name not in by_keyword}
    named = {name: value for name, value in keywords.items() if name not in others}
    if is_too_many or (others and not parameters.kwarg) or bound.keys() & named.keys():
        raise OpaqueCall("the arguments do not match the parameters")
    bound |= named
    if parameters.kwarg:
        bound[parameters.kwarg.arg] = dicts.DictValue.of(b, others)
    for name in dict.fromkeys(positional + by_keyword):
        value = bound.get(name) or default(name)
        if value is None:
            raise OpaqueCall(f"no argument is given for `{name}`")
        bound[name] = value
    return {name: variables.for_variable(b, value, name) for name, value in bound.items()}


def inline(
    b: Builder, scope: InlinedScope, body: Sequence[ast.stmt], bound: Mapping[str, Value]
) -> Value:
    if any(body is active for active in b.inlined):
        raise OpaqueCall("the function calls itself")
    if len(b.inlined) >= MAX_INLINING_DEPTH:
        raise TooLarge(f"its helpers nest more than {MAX_INLINING_DEPTH} deep")
    if not b.inlining_budget.allows(body[0]):
        raise TooLarge(f"with its helpers, it makes over {MOST_INLINED_CALLS} calls")
    facts = facts_of(body)
    if scope.parent and facts.globals:
        raise VariableUse("an inner function declares a global")
    scope.nonlocals = facts.nonlocals & scope.names
    scope.always_live = facts.closed_over | scope.nonlocals
    b.env = b.env | {(scope, name): value for name, value in bound.items()}
    returned = control.JoinPoint(scope, ())
    scope.leave = lambda value: control.jump(b, returned, value)
    *leading, last = body

    def lower() -> Value:
        if facts.result_names is None:
            b.block(body, Live())
            return NONE
        # With one way out, an array expression can be fused with what the caller does to it.
        assert isinstance(last, ast.Return) and last.value
        b.block(leading, Live(after=facts.result_names))
        return b.value(last.value)

    outer, b.inlined = b.inlined, (*b.inlined, body)
    try:
        with b.inside(scope), b.inlining_budget.inlining(scope.caller, body[0]):
            return control.block(b, returned, lower)
    finally:
        b.inlined = outer


def _local_names(parameters: ast.arguments, body: Sequence[ast.stmt]) -> Names:
    return facts_of(body).locals | parameter_names(parameters)


def _qualified_name(thing: object) -> str:
    if isinstance(thing, tuple):
        return f"np.{thing[0].__name__}.{thing[1]}"
    exported = public_name(thing)
    if exported.startswith(("np.", "math.")) or (exported and _is_from_a_library(exported)):
        return exported
    module = getattr(thing, "__module__", None) or ""
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", type(thing).__name__)
    is_known = module.partition(".")[0] in ("numpy", "asyncio", "scipy", "random")
    return abbreviated(f"{module}.{name}") if is_known else str(name)


def _is_from_a_library(name: str) -> bool:
    """The user's own functions and classes go by their bare names."""
    file = getattr(sys.modules.get(name.rpartition(".")[0]), "__dict__", {}).get("__file__")
    return not name.startswith("__main__.") and (not isinstance(file, str) or is_installed(file))
