"""Memoisation: calls of functions under `functools.cache` and `lru_cache`.

A hit is a lookup in the cache's own entries. A miss of an unbounded cache inlines the function and
adds an entry. Any other miss is a side exit, as only the wrapper can evict.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.host import function_caches
from autopar.analysis.host.function_caches import HITS, MISSES
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import integer, op, plus
from autopar.analysis.lowering.containers import hash_table, strings
from autopar.analysis.lowering.core import arrays, control, scalars, variables, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder, SideExit
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.refusals import OpaqueCall, RunsInSlices, Unsupported
from autopar.analysis.lowering.core.signals import Retry
from autopar.analysis.lowering.core.values import (
    Choice,
    Constant,
    PyObjectValue,
    Scalar,
    TupleValue,
    Value,
)
from autopar.analysis.lowering.python import callables, side_exits

_EVICTS = Code.OPAQUE_CALL("a miss of a cache that has a `maxsize` is not compiled")


def _adapter(b: Builder, wrapper: PyObjectValue) -> Value:
    return callables.Adapter(partial(_call, b, b.input_objects.canonical(wrapper)))


def _call(
    b: Builder,
    wrapper: PyObjectValue,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    is_awaited: bool,
) -> Value:
    if keywords or is_awaited or not _holds(b, function_caches.is_readable, wrapper):
        raise OpaqueCall("a cached function is compiled if it is not `typed`, and has no keywords")
    is_bounded = _holds(b, function_caches.is_bounded, wrapper)
    place = id(wrapper.sample), "miss"
    side_exit = _side_exit(b, _EVICTS) if is_bounded else b.inference.exits.get(place)
    if side_exit and not side_exits.may_leave(b):
        raise OpaqueCall(side_exit.reason)
    if side_exit and _holds(b, function_caches.is_empty, wrapper):
        raise RunsInSlices("its cache is still empty")
    function, table, counts = _visit(b, wrapper, is_bounded=is_bounded)
    arguments = [variables.storable(b, argument, "argument") for argument in arguments]
    key = _key_for(b, arguments)
    probe = table.seek(b, key)

    def hit() -> Value:
        count, found = _count(b, counts, HITS), table.value_at(b, probe.entry)
        if not is_bounded:
            return found
        assert isinstance(found, TupleValue)
        arrays.store(b, counts, [scalars.as_index(b, found.items[1])], count)
        return found.items[0]

    def miss() -> Value:
        if side_exit:
            side_exits.leave(b, b.span, side_exit)
        _count(b, counts, MISSES)
        try:
            result = variables.storable(b, b.call(function, arguments, {}), "result")
        except Unsupported as refusal:
            if b.activations or not side_exits.may_leave(b):
                raise
            b.inference.exits[place] = _side_exit(b, refusal.reason)
            b.inference.forget_facts()
            raise Retry from None
        table.set_item(b, key, result)
        return table.get_item(b, key)

    # Lowering a miss first tells what the table holds, should it be empty.
    return control.branch(b, op("not", probe.is_found), miss, hit)


def _holds(b: Builder, test: object, wrapper: PyObjectValue) -> bool:
    assert callable(test)
    holds = bool(test(wrapper.sample))
    b.inputs.guard(f"{b.inputs.constant(test)}({wrapper.path}) is {holds}")
    return holds


def _side_exit(b: Builder, reason: Reason) -> SideExit:
    return SideExit(reason, b.span.source, b.span.node, (), is_scheduled=False)


def _visit(
    b: Builder, wrapper: PyObjectValue, *, is_bounded: bool
) -> tuple[Value, hash_table.HashTable, View]:
    inputs, objects = b.inputs, b.input_objects
    path = inputs.derive(function_caches.Visit, Path(wrapper.path), is_quick=not is_bounded)
    function, table, counts = (
        inputs.fetch(f"{path}.{name}", getattr(inputs.sample_at(path), name), "cache")
        for name in ("function", "table", "counts")
    )
    assert isinstance(table, PyObjectValue) and isinstance(counts, View)
    b.scratch.add(counts.base.owner)
    objects.touch("[cache]", wrapper.path, writes=True)
    objects.finalisers[path] = lambda _: [f"{path}.commit()"]
    objects.copy_in(table)
    copied = objects.unboxed(table)
    assert isinstance(copied, hash_table.HashTable)
    return function, copied, counts


def _key_for(b: Builder, arguments: Sequence[Value]) -> Value:
    """A lone int or string is its own key."""
    key = TupleValue(tuple(arguments))
    if len(arguments) != 1:
        return key
    only = b.input_objects.unboxed(arguments[0])
    if isinstance(only, TupleValue):
        return key
    if isinstance(only, Scalar) and (only.types == (int,) or int not in only.types):
        return only if int in only.types else key
    if isinstance(only, strings.StringValue):
        return only if only.kind is str else key
    if isinstance(only, Choice) or (isinstance(only, Constant) and type(only.object) is str):
        return only
    raise OpaqueCall(f"a cached function is given {only.describe()}")


def _count(b: Builder, counts: View, place: int) -> Expr:
    count = plus(views.element(b, counts, [integer(place)]), 1)
    arrays.store(b, counts, [integer(place)], count)
    return count


callables.WRAPPERS[function_caches.WRAPPER] = _adapter
