"""Exception handling: lowering of `try` and `with`.

A check whose exception is known jumps straight to the handler for it. Any other failure that a
handler might see replays the region in CPython.
"""

from __future__ import annotations

import ast
import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.fp_errors import NOTICED, FpError
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, negate
from autopar.analysis.lowering.core import control, fp_checks, scalars
from autopar.analysis.lowering.core.builder import Builder, Failure
from autopar.analysis.lowering.core.refusals import HandlerForm, Unsupported
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import ConflictingValue, Constant, TupleValue, Value
from autopar.analysis.source.liveness import Live, NameFlows
from autopar.analysis.source.scopes import read_names, walk_scope

_FLOWS = NameFlows(read_names)
_HAVE_A_DOMAIN = "sqrt isqrt log log2 log10 log1p sin cos tan asin acos acosh atanh fmod"
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)

# The actions of failures that raise the same class of exception whatever their operands.
RAISED_BY: dict[Callable[..., Any], type[BaseException]] = {
    **dict.fromkeys(_DIVISIONS, ZeroDivisionError),
    **{getattr(math, name): ValueError for name in _HAVE_A_DOMAIN.split()},
    **dict.fromkeys((min, max, range), ValueError),
    **dict.fromkeys((math.exp, math.exp2, math.expm1, math.cosh, math.sinh), OverflowError),
}


def throw(error_type: type[BaseException], *arguments: Any) -> NoReturn:
    raise error_type(*arguments)


def _class_raised(failure: Failure) -> type[BaseException] | None:
    if failure.action is not throw:
        return RAISED_BY.get(failure.action, failure.raises) if failure.action else failure.raises
    error_type: type[BaseException] = getattr(failure.operands[0], "object")  # noqa: B009
    # A constructor of the user's own may do anything.
    has_code = any(
        {"__init__", "__new__"} & vars(base).keys()
        for base in error_type.__mro__
        if base.__module__ != "builtins"
    )
    return None if has_code or issubclass(error_type, OSError | UnicodeError) else error_type


@dataclass(frozen=True)
class _Clause:
    classes: tuple[type, ...]
    name: str | None
    body: Sequence[ast.stmt]


def _classes(value: Value) -> tuple[type, ...]:
    if isinstance(value, TupleValue):
        return tuple(kind for item in value.items for kind in _classes(item))
    kind = value.object if isinstance(value, Constant) else None
    if not (type(kind) is type and issubclass(kind, BaseException)):
        raise HandlerForm(f"it catches {value.describe()}")
    if issubclass(kind, KeyboardInterrupt | MemoryError | RecursionError | Warning):
        raise HandlerForm(f"only CPython can catch `{kind.__name__}` here")
    return (kind,)


def _replay(b: Builder, failure: Failure) -> Failure:
    note_hidden_paths(b)
    return replace(failure, action=None, operands=(), reason="an exception has to be handled")


def note_hidden_paths(b: Builder) -> None:
    """A replay may take paths that were not lowered, so `undo` must save all that is written."""
    never = ir.Check(FALSE, ir.REGROUPING_FAILURE, (), True, b.span)
    b.prologue.append(ir.If(FALSE, (never,), (), b.span))


@contextlib.contextmanager
def _diverting(
    b: Builder, divert: Callable[[Expr, Failure], Failure | None] | None
) -> Iterator[None]:
    outer, b.divert = b.divert, divert
    try:
        yield
    finally:
        b.divert = outer


def replaying(b: Builder) -> contextlib.AbstractContextManager[None]:
    """Every exception inside is left to CPython."""
    return _diverting(b, lambda _, failure: _replay(b, failure) if failure.action else failure)


def calling_recursive(b: Builder) -> contextlib.AbstractContextManager[None]:
    """A recursive function cannot jump to its caller's handler, so under one all errors replay."""
    if b.divert:
        b.leaves_errors_to_cpython = True
        note_hidden_paths(b)
    return _diverting(b, None)


def _refuse_yield(node: ast.stmt) -> None:
    if any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in walk_scope([node])):
        raise HandlerForm("a generator yields inside `try` or `with`")


def lower_try(b: Builder, node: ast.Try, live: Live) -> None:
    _refuse_yield(node)
    if not node.finalbody:
        _catching(b, _clauses(b, node), node.body, node.orelse, live)
        return
    parts = (node.body, node.orelse, *(handler.body for handler in node.handlers))
    if any(set(_FLOWS.of_block(part).exits) - {ast.Return} for part in parts):
        raise HandlerForm("it jumps through `finally`")
    scope, leave, last = b.scope, b.scope.leave, _FLOWS.of_block(node.finalbody)
    on_return = replace(live, after=live.on_return)
    inside = replace(live, after=live.before(last), on_return=on_return.before(last))
    returning = control.JoinPoint(scope, b.kept_names(inside.on_return))
    end = control.JoinPoint(scope, b.kept_names(live.after))

    def attempt() -> None:
        scope.leave = lambda value: control.jump(b, returning, value)
        try:
            with replaying(b):
                _catching(b, _clauses(b, node), node.body, node.orelse, inside)
        finally:
            scope.leave = leave
        b.block(node.finalbody, live)
        control.jump(b, end)

    def whole() -> None:
        result = control.block(b, returning, attempt)
        b.block(node.finalbody, on_return)
        assert leave
        leave(result)

    control.block(b, end, whole)


def _clauses(b: Builder, node: ast.Try) -> list[_Clause]:
    clauses = []
    for handler in node.handlers:
        if any(isinstance(n, ast.Call) for n in walk_scope([handler.type] if handler.type else [])):
            raise HandlerForm("the class that it catches is computed")
        classes = _classes(b.value(handler.type)) if handler.type else (BaseException,)
        clauses.append(_Clause(classes, handler.name, handler.body))
    return clauses


def _catching(
    b: Builder,
    clauses: Sequence[_Clause],
    body: Sequence[ast.stmt],
    orelse: Sequence[ast.stmt],
    live: Live,
) -> None:
    needed = [live.before(_FLOWS.of_block(clause.body)) for clause in clauses]
    entries = [control.JoinPoint(b.scope, b.kept_names(names)) for names in needed]
    end, outer = control.JoinPoint(b.scope, b.kept_names(live.after)), b.divert

    def divert(condition: Expr, failure: Failure) -> Failure | None:
        if not (failure.action or failure.raises):
            note_hidden_paths(b)
            return failure
        # NumPy checks before it writes, and in an order of its own.
        raised = None if b.numpy_depth else _class_raised(failure)
        if raised is None:
            return _replay(b, failure)
        for clause, entry in zip(clauses, entries, strict=True):
            if issubclass(raised, clause.classes):
                with b.nested() as leaving, contextlib.suppress(PathEnded):
                    control.jump(b, entry)
                b.emit(ir.If(negate(condition), tuple(leaving), (), b.span))
                return None
        return outer(condition, failure) if outer else failure

    def attempt() -> None:
        caught = live.on_exception.union(*needed)
        after = live.before(_FLOWS.of_block(orelse)) | caught
        with _diverting(b, divert):
            b.block(body, replace(live, after=after, on_exception=caught))
        b.block(orelse, live)
        control.jump(b, end)

    def handle(before: Callable[[], None], clause: _Clause, entry: control.JoinPoint) -> None:
        control.block(b, entry, before)
        _run_handler(b, clause, live)
        control.jump(b, end)

    whole: Callable[[], None] = attempt
    for clause, entry in zip(clauses, entries, strict=True):
        whole = partial(handle, whole, clause, entry)
    control.block(b, end, whole)


def _run_handler(b: Builder, clause: _Clause, live: Live) -> None:
    """Lowers an `except` clause. If that does not compile, the calls that reach it are replayed."""
    env, edges, outer = dict(b.env), len(b.edges), b.divert

    def chained(condition: Expr, failure: Failure) -> Failure | None:
        """Only CPython can give a new exception the one being handled as its context."""
        unhandled = outer(condition, failure) if outer else failure
        return _replay(b, unhandled) if unhandled and unhandled.action else unhandled

    try:
        with b.nested() as handler:
            if clause.name in live.before(_FLOWS.of_block(clause.body)) | b.scope.always_live:
                raise HandlerForm("it looks at the exception")
            if clause.name:
                b.bind_name(clause.name, ConflictingValue("it is an exception"))
            with _diverting(b, chained):
                b.block(clause.body, live)
    except Unsupported:
        b.env = env
        del b.edges[edges:]
        b.replay_unless(FALSE, "an exception reaches a handler that is not compiled")
        raise PathEnded from None
    except PathEnded:
        b.body += handler
        raise
    b.body += handler


def lower_with(b: Builder, node: ast.With, live: Live) -> None:
    _refuse_yield(node)
    outer = b.fp_errors, b.raises_fp_errors
    try:
        _within(b, node, live)
    finally:
        b.fp_errors, b.raises_fp_errors = outer


def _within(b: Builder, node: ast.With, live: Live) -> None:
    caught: list[type] = []
    for item in node.items:
        call = item.context_expr
        callee = b.value(call.func) if isinstance(call, ast.Call) else None
        manager = callee.object if isinstance(callee, Constant) and not item.optional_vars else None
        if not isinstance(call, ast.Call) or manager not in (np.errstate, contextlib.suppress):
            raise HandlerForm(f"`with {ast.unparse(call)}` is not compiled")
        if manager is np.errstate:
            _set_error_state(b, call)
        elif not call.keywords:
            caught += (kind for argument in call.args for kind in _classes(b.value(argument)))
        else:
            raise HandlerForm("`suppress` takes no keyword")
    if caught:
        _catching(b, [_Clause(tuple(caught), None, ())], node.body, (), live)
    else:
        b.block(node.body, live)


def _set_error_state(b: Builder, call: ast.Call) -> None:
    settings = {k.arg: scalars.as_constant(b, b.value(k.value)) for k in call.keywords}
    if call.args or not settings.keys() <= {"all", *FpError.__members__}:
        raise HandlerForm("this form of `np.errstate` is not compiled")
    for kind in FpError:
        action = settings.get(kind.name) or settings.get("all")
        if action == "ignore" or (action == "warn" and not b.exact):
            b.fp_errors -= {kind}
        elif action in ("warn", "raise") and kind in NOTICED and b.exact:
            b.fp_errors |= {kind}
            b.raises_fp_errors = True  # or warns where the host would take it to be ignored
        elif action is not None:
            raise HandlerForm(f"np.errstate({kind.name}={action!r}) is not compiled inside a loop")
    # The flags cannot tell what was raised here from what was raised elsewhere.
    if b.has_fp_flags:
        b.refine_and_restart(fp_checks.CHECKS_EACH)
