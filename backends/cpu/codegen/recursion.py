"""Recursion entry: the first call of a recursive function, on one thread or with a team."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.ir.traversal import open_exits, walk
from autopar.backends.cpu.codegen.fork_join import Team
from autopar.backends.cpu.codegen.functions import (
    IS_PROBE,
    TOO_LONG,
    Callee,
    keep_only,
    read_cells,
    write_cells,
)
from autopar.backends.cpu.codegen.helpers import monotonic_nanoseconds
from autopar.backends.cpu.codegen.parallel_for import LaunchWriter
from autopar.backends.cpu.codegen.statements import StatementWriter
from autopar.backends.cpu.runtime import abi, state
from autopar.backends.llvm.builder import I32, I64, Slot, SsaValue
from autopar.backends.parallel.fork_join import Forks, FreeDead, Separation

_PROBE_BUDGET = 10_000
_WORTH_A_TEAM_NANOSECONDS = 60_000
_MOST_SKIPPED = 4096


def write(caller: StatementWriter, statement: ir.Stmt) -> None:
    if isinstance(statement, FreeDead):
        keep_only(caller, [caller.value(root) for root in statement.roots])
    else:
        assert isinstance(statement, ir.RecursiveFunction)
        _FirstCall(caller, statement).write()


class _FirstCall:
    def __init__(self, caller: StatementWriter, function: ir.RecursiveFunction) -> None:
        self._caller, self._function, self._f = caller, function, caller.f
        self._callee = Callee(function, caller)
        self._callee.define(caller.f.module)
        self._team = Team(self._callee, caller.f.module) if function.plan else None
        self._record = self._callee.fill_record(caller)
        self._arguments = read_cells(caller, function.parameters)
        returns = (s for s in walk(function.body) if isinstance(s, ir.Return))
        self._back = {s.label for s in returns} & open_exits(function.body)

    def write(self) -> None:
        caller, f, plan = self._caller, self._f, self._function.plan
        if isinstance(plan, Forks):
            assert isinstance(caller, LaunchWriter)
            force_parallel = state.FEWEST_CHUNKS(caller.state).get() > 1
            with f.when(abi.THREADS(caller.task).get() > 1):
                if plan.sharing is Separation.NOTHING:
                    self._in_a_team_if_long(force_parallel)
                else:
                    self._in_a_team_in_place(force_parallel)
        self._conclude(self._run(caller.budget.get()))

    def _run(self, budget: SsaValue) -> SsaValue:
        caller, callee = self._caller, self._callee
        code, *results = callee.invoke(
            self._f, callee.name, caller.task, self._record, budget, *self._arguments
        )
        write_cells(caller, self._function.results, results)
        return code

    def _conclude(self, code: SsaValue) -> None:
        caller, f = self._caller, self._f
        with f.when(code < 0, rare=True):
            for label in sorted(open_exits(self._function.body) - self._back, key=lambda x: x.name):
                f.jump_if(code.eq(-self._callee.status_for(label)), caller.place_of(label))
            caller.stop((-code).convert("trunc", I32))
        caller.budget.set(code)
        self._go_back()

    def _go_back(self) -> None:
        for label in self._back:
            self._f.jump(self._caller.place_of(label))
        self._f.terminate("unreachable")

    def _in_a_team_if_long(self, force_parallel: SsaValue) -> None:
        """With nothing to undo, it can begin again: with threads, or to find the first error."""
        caller, f = self._caller, self._f
        with f.when(~force_parallel):
            IS_PROBE(self._record).set(1)
            code = self._run(f.constant(I64, _PROBE_BUDGET))
            IS_PROBE(self._record).set(0)
            with f.when(code >= 0):
                caller.budget.set(caller.budget.get() - (_PROBE_BUDGET - code))
                self._go_back()
            with f.when(code.ne(-TOO_LONG)):
                self._conclude(code)
        assert self._team
        with f.when(self._team.run(caller, self._record, self._arguments)):
            self._go_back()

    def _in_a_team_in_place(self, force_parallel: SsaValue) -> None:
        """After a short call, ever more of the next ones in this region do without a team."""
        caller, f = self._caller, self._f
        skips, patience = f.zeroed_variable(I64), f.zeroed_variable(I64)
        name = f"{self._callee.name}.distrusted"
        f.module.define_global(name, "internal global i64 0")
        is_distrusted = Slot(f.symbol(name), I64)
        skips.set(skips.get() - 1)
        with f.when(((skips.get() < 0) | force_parallel) & is_distrusted.get().eq(0)):
            assert self._team
            started = monotonic_nanoseconds(f)
            with f.when(~self._team.run(caller, self._record, self._arguments)):
                is_distrusted.set(self._team.has_strayed())
                caller.stop_unless_ok(f.call("autopar_poll", I32, caller.task))
                abi.FAILURE_SITE(caller.task).set(self._team.failure())
                caller.stop(abi.FAILED)
            is_short = monotonic_nanoseconds(f) - started < _WORTH_A_TEAM_NANOSECONDS
            longer = f.intrinsic("smin", 2 * patience.get() + 1, _MOST_SKIPPED)
            patience.set(is_short.select(longer, 0))
            skips.set(patience.get())
            self._go_back()
