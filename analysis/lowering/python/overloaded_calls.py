"""Calls of functions that have an overload, whose body is inlined in their place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import RealAwait
from autopar.analysis.lowering.core.values import Bound, Constant, PyObjectValue, Value
from autopar.analysis.lowering.python import callables, exceptions
from autopar.analysis.source import overloads
from autopar.analysis.source.functions import source_of


def substituted(b: Builder, callee: Value) -> Value:
    """What lowers the callee's overload, if it has one; and otherwise the callee."""
    parts = (callee.function, callee.receiver) if isinstance(callee, Bound) else (callee,)
    if not overloads.digest or b.njit or b.scope.is_prelude:
        return callee
    things = [p.object if isinstance(p, Constant) else getattr(p, "sample", p) for p in parts]
    body = overloads.body_for(*things)
    source = body and source_of(body)
    # Inside its own overload, a function is itself.
    if body is None or (source and any(source.node.body is each for each in b.inlined)):
        return callee
    paths = (
        part.path if isinstance(part, PyObjectValue) else b.inputs.constant(thing)
        for part, thing in zip(parts, things, strict=True)
    )
    fetched = f"{b.inputs.constant(overloads.body_for)}({', '.join(paths)})"
    return callables.Adapter(partial(_call, b, b.inputs.fetch(fetched, body, "overload")))


def _call(
    b: Builder,
    body: Value,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    is_awaited: bool,
) -> Value:
    if is_awaited:
        raise RealAwait("it awaits the result of an overload")
    # Only the function itself knows its own errors.
    with exceptions.replaying(b):
        return b.call(body, arguments, keywords)
