"""Loops and mutable indices for algorithms written directly in the IR.

Unlike `control.loop` they carry no variables, so a body is lowered once and no type is widened.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from autopar.analysis import ir
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.builder import Builder


class IndexCell:
    """An index in a cell of its own."""

    def __init__(self, b: Builder, name: str, start: Expr) -> None:
        self._b, self._cell = b, Var(name, ScalarType.I64, "cell")
        self.set(start)

    def get(self) -> Expr:
        return self._b.read(self._cell, self._cell.name)

    def set(self, value: Expr) -> None:
        self._b.emit(ir.Assign(self._cell, value, self._b.span))


@contextmanager
def endless_loop(b: Builder) -> Iterator[Callable[[Expr], None]]:
    """An endless loop. It gives a function that leaves it where a condition holds."""
    label = ir.Label("done")
    with b.nested() as body:
        yield lambda ends: b.emit(ir.If(ends, (ir.Exit(label, b.span),), (), b.span))
    b.emit(ir.Block(label, (ir.While(tuple(body), b.span),), b.span))


@contextmanager
def counted_loop(b: Builder, start: Expr, stop: Expr) -> Iterator[Expr]:
    """A loop from `start` to `stop`, which gives its index. It counts as one of NumPy's."""
    index = Var("i", ScalarType.I64)
    with b.nested() as body:
        yield index
    b.emit(ir.For(index, start, stop, tuple(body), b.span, from_numpy=True))
