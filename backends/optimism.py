"""Runs a loop in blocks on the bet that no two of them meet, and undoes it if they do."""

from __future__ import annotations

import ast
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.algebra import FALSE, TRUE, ZERO, cast, negate, op, plus, product, select
from autopar.analysis.cost import work_expression
from autopar.analysis.kinds import Kind
from autopar.backends.directives import NO_FAILURE, FailAgain, Shadows, Terms
from autopar.backends.strategy import Attempt, Strategy
from autopar.backends.writing import Writer

# What watching costs, in simple instructions. The loop's own work must be more.
_AN_ACCESS, _AN_ELEMENT = 64, 8


class Speculation(Strategy):
    """A block claims each element before it touches it, so none ever sees another's writes."""

    name = "speculation"
    in_vain = "speculating has not paid"

    def applies(self) -> bool:
        # Any other loop is a container's own, such as the one that fills a dict's index.
        is_users = isinstance(self.loop.span.node, ast.For | ast.While)
        return is_users and not (self.tangle.rest.conflict or self.tangle.rest.scans)

    def may_pay(self) -> bool:
        return self.work_an_access >= _AN_ACCESS / 2

    def write(self, w: Writer, serial: ir.For) -> None:
        elements = cast(plus(*(product(array.shape) for array in self.tangle.written)), Kind.F64)
        accesses = work_expression(self.tangle.accesses)
        cost = op("add", op("mul", accesses, _AN_ACCESS), op("mul", elements, _AN_ELEMENT))
        is_large = self.if_sizes_allow(op("le", cost, self.work))
        with self.trial(w, op("and", is_large, self.tangle.rest.guard), serial) as attempt:
            self._attempt(w, attempt)

    def _attempt(self, w: Writer, attempt: Attempt) -> None:
        loop, tangle, setting = self.loop, self.tangle, self.setting

        def twin(array: ir.Array, kind: Kind, *, zeroed: bool = False) -> ir.Array:
            rows = select(attempt.is_on, array.shape[0], ZERO)
            return w.array(array.name, kind, rows, *array.shape[1:], zeroed=zeroed)

        shadows = {array: twin(array, Kind.U8, zeroed=True) for array in tangle.arrays}
        backups = {array: twin(array, array.kind) for array in tangle.written}
        lengths = {owner: w.read(ir.Peek(owner, Kind.I64)) for owner in tangle.rest.appended}
        with w.when(attempt.is_on):
            for array, backup in backups.items():
                w.copy(array, backup)
        watching = w.cell("watching", attempt.is_on)
        # Unless the loop is rigid, the same blocks run again in order, to group totals as they did.
        with w.forever() as given_up:
            is_watching, failure = w.read(watching), w.cell("failure", NO_FAILURE)
            terms = Terms(None, negate(is_watching), Shadows(shadows, is_watching), failure)
            plan = self.blocks_of(w, loop, tangle.rest, [], terms)
            w.launch(loop.start, loop.stop, replace(plan, body=setting.shaped(plan.body)))
            w.leave(attempt.done, op("eq", w.read(failure), NO_FAILURE))
            with w.when(negate(is_watching)), w.directed(FailAgain()):
                pass
            for array, backup in backups.items():
                w.copy(backup, array)
            w.emit(*(ir.Resize(owner, length, 0, w.span) for owner, length in lengths.items()))
            w.set(attempt.lost, TRUE)
            w.set(watching, FALSE)
            if setting.is_rigid:
                w.leave(given_up)
