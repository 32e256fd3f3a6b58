"""Deferred calls: a kernel logs them, and the host makes them in order when it commits.

A region with any such call never raises by itself: it is rolled back, and CPython meets the error.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.host import call_log, texts
from autopar.analysis.ir import Array, Expr, Var
from autopar.analysis.ir.algebra import FALSE, ZERO, cast, constant, integer, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers.strings import MadeString
from autopar.analysis.lowering.core import arrays, text_storage, views
from autopar.analysis.lowering.core.array_values import ArrayValue
from autopar.analysis.lowering.core.boxing import Boxer
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OutputUse
from autopar.analysis.lowering.core.values import Formatted, PyObjectValue, TupleValue, Value
from autopar.analysis.lowering.python import formatting

_FIELDS = (ScalarType.I64, ScalarType.F64)  # each word of the log has room for either
_WORD_BYTES = sum(kind.size for kind in _FIELDS)


class DeferredCalls:
    """The log holds, for each call, the number of its place and then the numbers that it shows.

    A vector has an entry of its own before that, with its length and its elements.
    """

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._log = Var("output", ScalarType.POINTER)
        self._places: list[str] = []
        b.prologue.append(
            ir.Allocate(self._log, Var("unused", ScalarType.POINTER), ZERO, False, b.span)
        )

    def add(self, callee: str, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> None:
        boxer = Boxer(self._b)
        given = [self._argument(boxer, argument) for argument in arguments]
        given += [f"**{{{name!r}: {self._argument(boxer, v)}}}" for name, v in keywords.items()]
        if boxer.arrays or boxer.definitions:
            raise OutputUse("it prints something that may change before the region ends")
        self._begin(boxer.format, f"{callee}({', '.join(given)})")
        for word in boxer.scalars:
            self._append(word)

    def _argument(self, boxer: Boxer, value: Value) -> str:
        b = self._b
        if isinstance(value, ArrayValue) and value.ndim == 1 and not value.kind.is_complex:
            words = Boxer(b)
            words.word(constant(value.kind, 0))
            dtype = b.inputs.constant(value.kind.dtype)
            self._begin(f"*{words.format}", f"waiting.append(w.astype({dtype}))")
            self._append(value.shape[0])
            kind = words.scalars[0].kind
            arrays.each_index(
                b, value.shape, [0], lambda i: self._append(cast(views.element(b, value, i), kind))
            )
            return "waiting.pop(0)"
        if not isinstance(value, PyObjectValue):
            formatting.examples(b, value)
        return boxer.source(self._with_strings_logged(value))

    def _with_strings_logged(self, value: Value) -> Value:
        """A string that the region made is logged as a vector is."""
        b, logged = self._b, self._with_strings_logged
        match value:
            case Formatted(parts):
                return Formatted(tuple((logged(part), c, spec) for part, c, spec in parts))
            case TupleValue(items):
                return replace(value, items=tuple(map(logged, items)))
            case MadeString():
                self._begin("*q", f"waiting.append({b.inputs.constant(texts.decoded)}(w))")
                self._append(value.length(b))
                text_storage.repeat(b, value.length(b), lambda k: self._append(value.code(b, k)))
                return PyObjectValue("waiting.pop(0)", "")
        return value

    def _begin(self, codes: str, source: str) -> None:
        self._append(integer(len(self._places)))
        self._places.append(f"({codes!r}, lambda w, waiting: {source}), ")

    def _append(self, word: Expr) -> None:
        self._b.emit(ir.Append(self._log, _fields(word), self._b.span))

    def source(self, boxer: Boxer) -> str:
        """The line that makes the calls."""
        b, log = self._b, self._log
        data, count = (
            b.read(ir.ListField(log, kind), "output")
            for kind in (ScalarType.POINTER, ScalarType.I64)
        )
        columns = (
            Array(
                "output",
                kind,
                log,
                op("offset", data, integer(8 * k)),
                (count,),
                (integer(_WORD_BYTES),),
            )
            for k, kind in enumerate(_FIELDS)
        )
        words = (boxer.source(views.view_of(column, (0,), FALSE)) for column in columns)
        return (
            f"{b.inputs.constant(call_log.perform)}({', '.join(words)}, [{''.join(self._places)}])"
        )


def _fields(word: Expr) -> tuple[Expr, ...]:
    if word.kind.is_float:
        return ZERO, word
    return cast(word, ScalarType.I64), constant(ScalarType.F64, 0)


def defer(
    b: Builder, callee: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> None:
    """Logs a call. `callee` is Python source. Only a `PyObjectValue` argument may be mutable."""
    b.deferred_calls, b.leaves_errors_to_cpython = b.deferred_calls or DeferredCalls(b), True
    b.deferred_calls.add(callee, arguments, keywords)
