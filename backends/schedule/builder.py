"""The IR builder for parallel plans: writes the statements that a plan adds around a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    cast,
    constant,
    dense_strides,
    op,
    product,
    times,
)
from autopar.analysis.ir.builder import StatementBuilder
from autopar.analysis.ir.parallel import Chunks, LaunchOptions, ParallelFor
from autopar.analysis.ir.traversal import copied, in_order
from autopar.analysis.ir.types import ScalarType
from autopar.backends.schedule.directives import Directive, LibraryCall
from autopar.backends.schedule.loop_kinds import LoopKind


def flat(name: str, kind: ScalarType, owner: Expr, data: Expr, shape: Sequence[Expr]) -> ir.Array:
    strides = dense_strides(kind, shape, range(len(shape)))
    return ir.Array(name, kind, owner, data, tuple(shape), strides)


class IrBuilder(StatementBuilder):
    """Adds what a parallel plan needs: allocations, directives, counted loops and launches."""

    def __init__(self, span: ir.Span, aliasing: Aliasing, threaded_bit: int | None) -> None:
        super().__init__(span)
        self._aliasing, self.threaded_bit = aliasing, threaded_bit

    def allocate(self, name: str, size: Expr, *, zeroed: bool = False) -> tuple[Var, Var]:
        owner, data = Var(name, ScalarType.POINTER), Var(name, ScalarType.POINTER)
        self._aliasing.note_allocation(owner)
        self.emit(ir.Allocate(owner, data, size, zeroed, self.span))
        return owner, data

    def array(self, name: str, kind: ScalarType, *shape: Expr, zeroed: bool = False) -> ir.Array:
        size = times(product(shape), kind.size)
        return flat(name, kind, *self.allocate(name, size, zeroed=zeroed), shape)

    def call(self, name: str, result: ScalarType, *arguments: Expr) -> Var:
        with self.directed(LibraryCall(name)):
            for argument in arguments:
                self.read(argument)
            returned = self.cell(name, constant(result, 0))
        return self.read(returned)

    def directed(self, plan: Directive) -> AbstractContextManager[None]:
        return self._inside(lambda body: ir.Block(ir.Label("plan"), body, self.span, plan))

    @contextmanager
    def count(
        self, start: Expr, stop: Expr, loop_kind: LoopKind = LoopKind.BOOKKEEPING
    ) -> Iterator[Var]:
        index = Var("k", ScalarType.I64)
        with self._inside(lambda body: ir.For(index, start, stop, body, self.span, plan=loop_kind)):
            yield index

    def copy(self, source: ir.Array, target: ir.Array, *indices: Expr) -> None:
        if len(indices) == len(source.shape):
            self.store(target, indices, self.read(ir.Load(source, indices)))
            return
        with self.count(ZERO, source.shape[len(indices)], LoopKind.COPYING) as index:
            self.copy(source, target, *indices, index)

    @contextmanager
    def together(
        self, start: Expr, stop: Expr, options: LaunchOptions, *, is_reported: bool = True
    ) -> Iterator[Var]:
        """A loop whose iterations are independent and hand nothing over."""
        low, high = Var("low", ScalarType.I64), Var("high", ScalarType.I64)
        with self.collecting() as body, self.count(low, high) as index:
            yield index
        plan = Chunks.bare(
            self.threaded_bit if is_reported else None, low, high, tuple(body), options
        )
        self.launch(start, stop, replace(plan, is_nested=is_reported))

    def launch(self, start: Expr, stop: Expr, plan: Chunks) -> None:
        """The loop's own body is never run. It only shows what memory is still in use."""
        needed = in_order(plan.options.needed_in_chunks)
        uses = (Assign(Var(v.name, v.kind), v, self.span) for v in needed)
        lists = (Assign(e.own, e.owner, self.span) for e in plan.private_lists)
        bounds = {plan.low: start, plan.high: stop, plan.is_last: TRUE}
        results = (Assign(name, cell, self.span) for cell, name in plan.results.items())
        whole = (*uses, *plan.opening, *plan.body, *results, *plan.merge)
        body = (*lists, *copied(whole, bounds))
        self.emit(ParallelFor(Var("k", ScalarType.I64), start, stop, body, self.span, chunks=plan))


def unversioned(statement: Stmt) -> Body:
    """For `rewrite`: keeps a loop as it is, with no fast version."""
    if isinstance(statement, ir.For):
        return (replace(statement, plan=LoopKind.BOOKKEEPING),)
    return (statement,)


def truncated(number: Expr, least: int, most: Expr | int) -> Expr:
    """A float that is not NaN, as an int64 within some limits."""
    whole = cast(op("min", op("max", number, 0.0), 2.0**60), ScalarType.I64)
    return op("max", op("min", whole, most), least)
