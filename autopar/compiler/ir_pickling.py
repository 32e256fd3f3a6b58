"""Pickling of the IR, with the source that it refers to, for another process."""

from __future__ import annotations

import ast
import dataclasses
import functools
import io
import marshal
import pickle
from types import CodeType
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.source.functions import FunctionSource, known_source

_OWN_SOURCE = "source"


def packed(thing: object, own_source: object = None) -> bytes:
    """`own_source` is left out, and `unpacked` must be given its equal."""
    stream = io.BytesIO()
    pickler = _IrPickler(stream, own_source)
    pickler.dump(thing)
    variables = {serial: _constructor_call(v) for serial, v in sorted(pickler.variables.items())}
    return pickle.dumps((variables, stream.getvalue()))


def unpacked(contents: bytes, own_source: Any = None) -> Any:
    """Loads what `packed` gave. Expressions are rebuilt, as their hashes vary by process."""
    calls, rest = pickle.loads(contents)
    # In their old order, by which the passes sort them.
    variables = {serial: kind(*fields) for serial, (kind, fields) in calls.items()}

    class IrUnpickler(pickle.Unpickler):
        def persistent_load(self, serial: int | str) -> Any:
            return own_source if serial == _OWN_SOURCE else variables[serial]

    return IrUnpickler(io.BytesIO(rest)).load()


class _IrPickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, own_source: object) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.variables: dict[int, ir.Var] = {}
        self._own_source = own_source
        self._numbers: dict[FunctionSource, dict[int, int]] = {}

    def persistent_id(self, thing: object) -> int | str | None:
        if not isinstance(thing, ir.Var):
            return _OWN_SOURCE if thing is self._own_source and thing is not None else None
        self.variables[thing.serial] = thing
        return thing.serial

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ir.Expr):
            return _constructor_call(thing)
        if isinstance(thing, FunctionSource):
            return _source, tuple(vars(thing).values())
        if isinstance(thing, ir.Span):
            if thing.source not in self._numbers:
                nodes = enumerate(ast.walk(thing.source.node))
                self._numbers[thing.source] = {id(node): number for number, node in nodes}
            node = self._numbers[thing.source].get(id(thing.node), thing.node)
            return _span, (thing.number, thing.source, node, thing.caller)
        if isinstance(thing, CodeType):
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, np.ndarray) and isinstance(memory := thing.base, np.ndarray):
            # A view keeps its strides, and overlaps the others as it did.
            offset = thing.ctypes.data - memory.ctypes.data
            return np.ndarray, (thing.shape, thing.dtype, memory, offset, thing.strides)
        return NotImplemented


def _source(code: CodeType, *fields: Any) -> FunctionSource:
    """Reports tell places apart by identity, so a tree that this process has is used."""
    return known_source(code) or FunctionSource(code, *fields)


def _span(number: int, source: FunctionSource, node: Any, caller: ir.Span | None) -> ir.Span:
    return ir.Span(number, source, _nodes_of(source)[node] if type(node) is int else node, caller)


@functools.lru_cache(maxsize=16)
def _nodes_of(source: FunctionSource) -> list[Any]:
    return list(ast.walk(source.node))


def _constructor_call(expr: Any) -> tuple[type, tuple[Any, ...]]:
    fields = (field.name for field in dataclasses.fields(expr) if field.init)
    return type(expr), tuple(getattr(expr, name) for name in fields)
