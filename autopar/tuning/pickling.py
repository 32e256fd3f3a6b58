"""Pickling of a recording for a fresh process, as CUDA cannot be used in a forked one."""

from __future__ import annotations

import dataclasses
import io
import marshal
import pickle
from types import CodeType
from typing import Any

import numpy as np

from autopar.analysis import ir


def packed(thing: object) -> bytes:
    stream = io.BytesIO()
    pickler = _RecordingPickler(stream, protocol=pickle.HIGHEST_PROTOCOL)
    pickler.dump(thing)
    variables = {serial: _constructor_call(v) for serial, v in sorted(pickler.variables.items())}
    return pickle.dumps((variables, stream.getvalue()))


def unpacked(contents: bytes) -> Any:
    """Loads what `packed` gave. Expressions are rebuilt, as their hashes vary by process."""
    calls, rest = pickle.loads(contents)
    # In their old order, by which the passes sort them.
    variables = {serial: kind(*fields) for serial, (kind, fields) in calls.items()}

    class RecordingUnpickler(pickle.Unpickler):
        def persistent_load(self, serial: int) -> Any:
            return variables[serial]

    return RecordingUnpickler(io.BytesIO(rest)).load()


class _RecordingPickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, protocol: int) -> None:
        super().__init__(stream, protocol)
        self.variables: dict[int, ir.Var] = {}

    def persistent_id(self, thing: object) -> int | None:
        if not isinstance(thing, ir.Var):
            return None
        self.variables[thing.serial] = thing
        return thing.serial

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ir.Expr):
            return _constructor_call(thing)
        if isinstance(thing, CodeType):
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, np.ndarray) and isinstance(memory := thing.base, np.ndarray):
            # A view keeps its strides, and overlaps the others as it did.
            offset = thing.ctypes.data - memory.ctypes.data
            return np.ndarray, (thing.shape, thing.dtype, memory, offset, thing.strides)
        return NotImplemented


def _constructor_call(expr: Any) -> tuple[type, tuple[Any, ...]]:
    fields = (field.name for field in dataclasses.fields(expr) if field.init)
    return type(expr), tuple(getattr(expr, name) for name in fields)
