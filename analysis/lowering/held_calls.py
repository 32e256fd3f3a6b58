"""Calls that a kernel only notes, and that the host makes, in order, once the region has ended.

A region with any such call never raises by itself: CPython runs it again, and makes the calls that
come before the error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.algebra import FALSE, ZERO, cast, constant, integer, op
from autopar.analysis.ir import Array, Expr, Var
from autopar.analysis.kinds import Kind
from autopar.analysis.lowering import formatting, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.outcomes import Packer
from autopar.analysis.lowering.values import Host, TupleValue, Value

_FIELDS = (Kind.I64, Kind.F64)  # each word of the log has room for either
_WORD_BYTES = sum(kind.size for kind in _FIELDS)


class HeldCalls:
    """The log holds, for each call, the number of its place and then the numbers that it shows."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._log = Var("output", Kind.POINTER)
        self._places: list[str] = []
        b.prologue.append(ir.Allocate(self._log, Var("unused", Kind.POINTER), ZERO, False, b.span))

    def add(self, callee: str, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> None:
        b, packer = self._b, Packer(self._b)
        formatting.examples(
            TupleValue(tuple(v for v in (*arguments, *keywords.values()) if type(v) is not Host))
        )
        given = [packer.source(argument) for argument in arguments]
        given += [f"**{{{name!r}: {packer.source(value)}}}" for name, value in keywords.items()]
        self._places.append(f"({packer.format!r}, lambda w: {callee}({', '.join(given)})), ")
        for word in (integer(len(self._places) - 1), *packer.scalars):
            b.emit(ir.Append(self._log, _fields(word), b.span))

    def is_noted_by(self, statement: ir.Stmt) -> bool:
        return isinstance(statement, ir.Append) and statement.owner is self._log

    def source(self, packer: Packer) -> str:
        """The line that makes the calls."""
        b, log = self._b, self._log
        data, count = (b.read(ir.Peek(log, kind), "output") for kind in (Kind.POINTER, Kind.I64))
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
        words = (packer.source(views.view_of(column, (0,), FALSE)) for column in columns)
        return f"{b.inputs.constant(_perform)}({', '.join(words)}, [{''.join(self._places)}])"


def _fields(word: Expr) -> tuple[Expr, ...]:
    if word.kind.is_float:
        return ZERO, word
    return cast(word, Kind.I64), constant(Kind.F64, 0)


def _perform(
    integers: np.ndarray[Any, Any],
    floats: np.ndarray[Any, Any],
    places: Sequence[tuple[str, Callable[[Sequence[Any]], object]]],
) -> None:
    columns = {"q": integers, "Q": integers.view(np.uint64), "d": floats}
    position = 0
    while position < len(integers):
        codes, call = places[integers.item(position)]
        call([columns[code].item(k) for k, code in enumerate(codes, position + 1)])
        position += 1 + len(codes)


def hold(
    b: Builder, callee: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> None:
    """`callee` is source for the host. No argument but a Host may be mutable."""
    b.held, b.leaves_errors_to_cpython = b.held or HeldCalls(b), True
    b.held.add(callee, arguments, keywords)
