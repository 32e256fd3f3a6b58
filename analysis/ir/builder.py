"""IR builder: writes a list of statements, with Python's `with` for control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from autopar.analysis.ir import nodes as ir
from autopar.analysis.ir.algebra import TRUE, cast, constant, plus
from autopar.analysis.ir.nodes import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.types import ScalarType


class StatementBuilder:
    """Iterating over it gives the statements written so far."""

    def __init__(self, span: ir.Span, start: Body = ()) -> None:
        self.span, self._body = span, list(start)

    def __iter__(self) -> Iterator[Stmt]:
        return iter(self._body)

    def name(self, name: str, value: Expr, limits: tuple[int, int] | None = None) -> Var:
        variable = Var(name, value.kind, limits=limits)
        self.emit(Assign(variable, value, self.span))
        return variable

    def emit(self, *statements: Stmt) -> None:
        self._body += statements

    def read(self, changing: Expr) -> Var:
        return self.name(getattr(changing, "name", "t"), changing)

    def set(self, cell: Var, value: Expr | int) -> None:
        expr = value if isinstance(value, Expr) else constant(cell.kind, value)
        self.emit(Assign(cell, expr, self.span))

    def cell(self, name: str, initial: Expr) -> Var:
        cell = Var(name, initial.kind, "cell")
        self.set(cell, initial)
        return cell

    def add(self, cell: Var, amount: Expr | int) -> Expr:
        total = plus(self.read(cell), amount)
        self.set(cell, total)
        return total

    def number(self, array: ir.Array, *indices: Expr) -> Expr:
        """An element of an array of integers, as an int64."""
        return cast(self.read(ir.Load(array, indices)), ScalarType.I64)

    def store(self, array: ir.Array, indices: Sequence[Expr], value: Expr) -> None:
        self.emit(ir.Store(array, tuple(indices), cast(value, array.kind), self.span))

    def leave(self, label: ir.Label, condition: Expr = TRUE) -> None:
        self.emit(ir.If(condition, (ir.Exit(label, self.span),), (), self.span))

    @contextmanager
    def collecting(self) -> Iterator[list[Stmt]]:
        outer, self._body = self._body, []
        yield self._body
        self._body = outer

    @contextmanager
    def _inside(self, build: Callable[[Body], Stmt]) -> Iterator[None]:
        with self.collecting() as body:
            yield
        self.emit(build(tuple(body)))

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        return self._inside(lambda body: ir.If(condition, body, (), self.span))

    @contextmanager
    def block(self) -> Iterator[ir.Label]:
        label = ir.Label("end")
        with self._inside(lambda body: ir.Block(label, body, self.span)):
            yield label

    @contextmanager
    def forever(self) -> Iterator[ir.Label]:
        with self.block() as label, self._inside(lambda body: ir.While(body, self.span)):
            yield label
