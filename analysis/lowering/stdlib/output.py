"""Deferred output: `print`, `logging` and tqdm's progress bars."""

from __future__ import annotations

import ast
import io
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from autopar.analysis.host import call_log, tqdm_meter
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, constant, op
from autopar.analysis.ir.traversal import open_exits
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, syntactic_uses
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import LeftToLibrary, OutputUse
from autopar.analysis.lowering.core.registry import function, named
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Formatted,
    Indexed,
    IteratorValue,
    Key,
    PyObjectValue,
    Scalar,
    TupleValue,
    Unrolled,
    Value,
    Visit,
    known,
    python_int,
)
from autopar.analysis.lowering.python import formatting, iteration
from autopar.analysis.lowering.python.deferred_calls import defer
from autopar.analysis.lowering.stdlib import iterators

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
_BARS = (("std", "tqdm"), ("asyncio", "tqdm_asyncio"), ("notebook", "tqdm_notebook"))


def _require_loop(b: Builder, name: str) -> None:
    if not b.loop_depth:
        raise LeftToLibrary(f"outside a loop, `{name}` is left to CPython")


@function(print)
def _print(
    b: Builder,
    /,
    *values: Value,
    sep: Value = NONE,
    end: Value = NONE,
    file: Value = NONE,
    flush: Value = known(False),
) -> Value:
    _require_loop(b, "print")
    if any(isinstance(value, PyObjectValue) and type(value.sample) is not str for value in values):
        raise OutputUse("it prints an object")
    for text in (sep, end):
        if not (
            text is NONE or isinstance(text, Formatted) or formatting.text_of(text) is not None
        ):
            raise OutputUse(f"`print` is given {text.describe()} to write between its values")
    is_stream = isinstance(file, PyObjectValue) and (
        type(file.sample) in (io.TextIOWrapper, io.StringIO)
        or any(file.sample is stream for stream in (sys.stdout, sys.stderr))
    )
    if not (file is NONE or is_stream) or not isinstance(flush, Scalar):
        raise OutputUse(f"it prints to {file.describe()}")
    if isinstance(file, PyObjectValue):
        is_open = f"{b.inputs.constant(call_log.is_writable)}({file.path})"
        _insist(b, is_open, call_log.is_writable(file.sample), "its file is not open")
    b.prints = True
    defer(
        b, b.inputs.constant(print), values, {"sep": sep, "end": end, "file": file, "flush": flush}
    )
    return NONE


def _insist(b: Builder, source: str, holds: bool, complaint: str) -> None:
    b.inputs.guard(source if holds else f"not {source}")
    if not holds:
        raise OutputUse(complaint)


def _is_enabled(b: Builder, logger: Value, level: Value) -> bool:
    number = scalars.as_constant(b, level)
    if not isinstance(logger, PyObjectValue) or type(number) is not int:
        raise OutputUse(f"it logs through {logger.describe()}")
    is_enabled = bool(logger.sample.isEnabledFor(number))
    b.inputs.guard(f"{'' if is_enabled else 'not '}{logger.path}.isEnabledFor({number})")
    return is_enabled


@named("logging", "Logger.isEnabledFor")
def _is_enabled_for(_: object, b: Builder, logger: Value, level: Value) -> Value:
    return known(_is_enabled(b, logger, level))


@named("logging", "Logger.log")
def _log(
    _: object, b: Builder, logger: Value, level: Value, msg: Value, *args: Value, **options: Value
) -> Value:
    _require_loop(b, "logging")
    if not _is_enabled(b, logger, level):
        arrays.materialise(b, TupleValue((msg, *args)))  # computing them may fail
        return NONE
    raise OutputUse("it logs at a level that is enabled")


@function(warnings.warn)
def _warn(b: Builder, /, *arguments: Value, **options: Value) -> Value:
    raise OutputUse("it gives a warning")


def _log_at(
    level: int, method: object, b: Builder, logger: Value, /, *a: Value, **k: Value
) -> Value:
    if not a:
        raise OutputUse("it logs no message")
    return _log(method, b, logger, known(level), *a, **k)


def _log_to_root(level: int, function: Any, b: Builder, /, *a: Value, **k: Value) -> Value:
    root = function.__globals__["root"]
    logger = b.inputs.fetch(f"{b.inputs.constant(function.__globals__)}['root']", root, "root")
    # With no handler, the call sets one up.
    _insist(b, f"{b.inputs.constant(root)}.handlers", bool(root.handlers), "logging is not set up")
    return _log_at(level, function, b, logger, *a, **k)


for _name, _level in _LEVELS.items():
    named("logging", f"Logger.{_name}")(partial(_log_at, _level))
    named("logging", _name)(partial(_log_to_root, _level))


def _bar(make: Any, b: Builder, iterable: Value, desc: Value = NONE, **options: Value) -> Value:
    """The kernel ticks off the items in an array, which a thread of the host shows as it fills."""
    options = {"desc": desc, **options}
    if b.loop_depth:
        raise OutputUse("it makes a progress bar in each pass")
    is_endless = isinstance(iterable, IteratorValue) and iterable.is_endless
    if is_endless or isinstance(iterable, TupleValue | Unrolled):
        raise OutputUse(f"a progress bar runs over {iterable.describe()}")
    fixed = {name: value.object for name, value in options.items() if isinstance(value, Constant)}
    source = f"{b.inputs.constant(tqdm_meter.Meter)}({b.inputs.constant((make, fixed))})"
    meter = b.inputs.fetch(source, tqdm_meter.Meter(None), "bar")
    assert isinstance(meter, PyObjectValue)

    def run(visit: Visit, carried: Sequence[Key]) -> None:
        emitted, items = len(b.body), iteration.in_turn(b, iterable)
        if items:
            count: Value = python_int(b.op("max", items.length, 0))
            iteration.each(b, _marking(b, items, meter), visit, carried)
        else:
            count = iterators.numbered(b, iterable, lambda _, item: visit(item), carried)
        if open_exits(b.body[emitted:]):
            raise OutputUse("a loop with a progress bar may end early")
        total = {} if isinstance(iterable, Indexed | IteratorValue) else {"total": count}
        defer(b, f"{meter.path}.finish", [count], total | options)

    return IteratorValue(run)


def _marking(b: Builder, items: Indexed, meter: PyObjectValue) -> Indexed:
    marks = b.inputs.fetch(f"{meter.path}.marks", meter.sample.marks, "progress")
    total = b.inputs.fetch(f"{meter.path}.total", meter.sample.total, "total")
    assert isinstance(marks, View) and isinstance(total, View)
    b.scratch |= {marks.base.owner, total.base.owner}
    b.assumptions.assume(op("lt", 0, total.shape[0]))
    is_watched = b.assumptions.decide(op("le", items.length, marks.shape[0]))
    arrays.store(b, total, [ZERO], items.length)

    def item(index: Expr) -> Value:
        if is_watched:
            arrays.store(b, marks, [index], constant(ScalarType.U8, 1))
        return items.item(index)

    return Indexed(items.length, item, items.lists)


def _bar_over_range(make: Any, b: Builder, /, *bounds: Value, **options: Value) -> Value:
    return _bar(
        make.__globals__[_class_name(make)], b, b.call(Constant(range), bounds, {}), **options
    )


def _class_name(trange: Any) -> str:
    return str(next(name for name in trange.__code__.co_names if name.startswith("tqdm")))


def _update(method: object, b: Builder, bar: Value, n: Value = known(1)) -> Value:
    _require_loop(b, "update")
    is_statement = isinstance(syntactic_uses.parents(b.span.source.node).get(b.span.node), ast.Expr)
    if not (isinstance(bar, PyObjectValue) and is_statement):
        raise OutputUse("it uses what a progress bar returns")
    b.prints = True
    defer(b, f"{bar.path}.update", [scalars.as_scalar(b, n)], {})
    return NONE


for _module, _name in (*_BARS, ("auto", "tqdm")):
    named(f"tqdm.{_module}", _name)(_bar)
    named(f"tqdm.{_module}", f"{_name}.update")(_update)
for _module, _name in (("std", "trange"), ("auto", "trange"), ("notebook", "tnrange")):
    named(f"tqdm.{_module}", _name)(_bar_over_range)
