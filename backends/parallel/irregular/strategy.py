"""The base of the strategies that run an indirect loop on several threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.cost import work_expression, work_of
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.array_reductions import ArrayReduction
from autopar.analysis.dependence.indirect import IndirectLoop
from autopar.analysis.dependence.query import Dependences, Verdict
from autopar.analysis.ir import Body, Expr, Var
from autopar.analysis.ir.algebra import FALSE, TRUE, cast, minus, op
from autopar.analysis.ir.parallel import Chunks, LaunchOptions
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.parallel_for import chunked
from autopar.backends.schedule.builder import IrBuilder
from autopar.backends.schedule.directives import AdaptiveChoice
from autopar.backends.schedule.options import GRAIN

# With fewer iterations, or longer ones, the loops inside are the better ones to parallelise.
_FEWEST_ITERATIONS, _LONGEST_ITERATION = 256, 2 * GRAIN
_LEAST_WORK = 16 * GRAIN


@dataclass(frozen=True)
class StrategyContext:
    indirect: IndirectLoop
    array_reductions: list[ArrayReduction]  # if private copies would do, the arrays that need them
    verdict: Verdict  # which holds given those
    dependences: Dependences
    versioned: Callable[[Body], Body]  # gives the inner loops their fast versions
    # Nothing in the nest regroups floats, so the loop as planned gives the bits of any other way.
    is_bit_stable: bool
    force_parallel: bool
    is_forced: bool  # use threads whether or not that pays
    number: int  # for its adaptive choice
    outermost: ir.For | ir.While  # the loop, or the one around it that runs once in a call


@dataclass(frozen=True)
class Attempt:
    is_on: Var  # if not, it has to do the loop's work on this thread
    lost: Var
    done: ir.Label  # where to go when the work is done


class Strategy(ABC):
    name: ClassVar[str]
    in_vain: ClassVar[str]  # why the loop has not used threads, if it has not

    def __init__(self, context: StrategyContext) -> None:
        self.context, self.indirect, self.loop = context, context.indirect, context.indirect.loop
        self.length = minus(self.loop.stop, self.loop.start)

    @abstractmethod
    def applies(self) -> bool:
        """Whether it gives the loop's result. Must be asked first."""

    def may_pay(self) -> bool:
        """For some sizes."""
        return True

    @abstractmethod
    def write(self, w: IrBuilder, serial: ir.For) -> None:
        """`serial` is the loop as it runs otherwise."""

    @cached_property
    def work(self) -> Expr:
        return work_expression(work_of([self.loop]))

    @cached_property
    def work_an_access(self) -> float:
        """Where the sizes decide that, with every loop as long as one of unknown length."""
        return work_of([self.loop]).typical / max(self.indirect.accesses.typical, 1)

    def if_sizes_allow(self, *conditions: Expr) -> Expr:
        """Whether the loop is large enough, and meets some further conditions of cost."""
        if self.context.is_forced:
            return op("lt", 1, self.length)
        longest = op("mul", cast(self.length, ScalarType.F64), _LONGEST_ITERATION)
        result = op("le", _LEAST_WORK, self.work)
        # Guesses multiply in a deep nest. The clock can judge better, where the bits allow that.
        if not (self.context.is_bit_stable and work_of([self.loop]).is_guess):
            result = op("and", result, op("le", self.work, longest))
        for condition in (op("le", _FEWEST_ITERATIONS, self.length), *conditions):
            result = op("and", result, condition)
        return result

    @contextmanager
    def adaptive_choice(
        self, w: IrBuilder, is_eligible: Expr, serial: ir.For, *, is_costly: bool = False
    ) -> Iterator[Attempt]:
        """If the loop is bit-stable, an attempt may fall through to it, having changed nothing."""
        is_on, lost = Var("is_on", ScalarType.BOOL), w.cell("lost", FALSE)
        plan = AdaptiveChoice(
            self.context.number,
            is_eligible,
            self.work,
            is_on,
            lost,
            self.context.is_forced,
            is_costly,
        )
        with w.directed(plan), w.block() as done:
            with w.when(is_on if self.context.is_bit_stable else is_eligible):
                yield Attempt(is_on, lost, done)
            w.emit(serial)

    def chunks_of(
        self,
        w: IrBuilder,
        loop: ir.For,
        verdict: Verdict,
        array_reductions: list[ArrayReduction],
        options: LaunchOptions,
    ) -> Chunks:
        """The plan of a version of the loop, with its inner loops still to be versioned."""
        context = self.context
        plan = chunked(
            graph.classified(loop, replace(verdict, guard=TRUE), array_reductions),
            work_of([loop]),
            context.dependences,
            threaded_bit=w.threaded_bit,
            force_parallel=context.force_parallel,
        )
        return replace(plan, options=options, is_open_ended=False)
