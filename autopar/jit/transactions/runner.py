"""Transaction policy: how long a kernel runs, with what undo log, and what follows a rollback."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.fp_errors import error_state
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import mappings
from autopar.analysis.source.functions import is_own_file
from autopar.backends.cpu.runtime import abi
from autopar.base.targets import TARGETS
from autopar.compiler import offloading
from autopar.compiler.loader import Compiled
from autopar.jit.fallback import Fallback
from autopar.jit.transactions import contention, fast_path, fp_warnings
from autopar.jit.transactions.time_slicing import Budget, TimeSlicer
from autopar.jit.transactions.transaction import Transaction
from autopar.jit.transactions.undo import MOST_BYTES, Journal, Snapshot, UndoLog, WriteSets

if TYPE_CHECKING:
    from autopar.analysis.host.rng_state import Lease
    from autopar.jit.compiled import CompiledSpecialisation

_LONG = 1e6  # nanoseconds
_WORTH_A_JOURNAL = 50e6  # the nanoseconds lost to snapshots that pay for another compile
_REGROUPED = frozenset({"reduction", "scan", "scatter"})


@dataclass(frozen=True)
class _Unsafe:
    """No bounded undo log suits this kernel. One compiled with `fallback` may do."""

    fallback: Fallback | None


class TransactionRunner:
    """Runs the calls of a specialisation whose kernel has effects, or is costly to enter."""

    def __init__(self, specialisation: CompiledSpecialisation, namespace: dict[str, Any]) -> None:
        host, start, work = specialisation.host, specialisation.site.start, namespace["work"]
        self._specialisation, self._host, self._effects = specialisation, host, host.effects
        self._may_leave_loop, self._traits = host.may_leave_loop, TARGETS[host.target]
        self._is_remote, is_guess = self._traits.is_remote, host.work_is_guess
        self.slicer = TimeSlicer(work, self._effects, is_guess=is_guess, is_remote=self._is_remote)
        self._sets = WriteSets(namespace["write_ranges"], host.inexact)
        self._warnings = fp_warnings.WarningTable(host.stops)
        self._records, self._count = host.rng_records, host.slice_length
        self._shared_variables = [
            (name, position)
            for position, name in enumerate(start.inputs)
            if name in self._effects.variables & start.captured
        ]
        # Whether the host changes anything when it commits.
        self._commits = bool(
            self._effects.writes_back or self._effects.prints or self._effects.variables
        )
        self._overhead = self._least_overhead = self._wasted_on_snapshots = 0.0
        self._work, self._may_be_brief = work, False
        needs_host = self._commits or self._records or self._may_leave_loop or host.tables
        is_odd = is_guess or start.is_head or self._is_remote or host.is_journaled
        self._is_simple = not (needs_host or is_odd)

    def load(self, compiled: Compiled) -> None:
        written = set(self._effects.written)
        self._compiled = compiled
        self._at_risk = written.intersection(compiled.saved)
        self._at_warnings = written.intersection(compiled.saved_for_warnings)
        self._at_allocations = written.intersection(compiled.saved_for_memory)
        self._may_be_brief = self._is_simple
        self._may_roll_back = bool(
            self._at_risk or self._at_allocations or self._warnings or self._host.reads_fp_flags
        )
        outermost = [note for note in compiled.kernel.loops if not (note.depth or note.span)]
        if any(note.threaded_bit is not None for note in outermost):
            self.slicer.threads = self._host.schedule.threads
        regroups = any(not _REGROUPED.isdisjoint(note.patterns) for note in outermost)
        self.slicer.is_bit_stable = regroups and not self._host.is_exact

    def budget(self, inputs: Sequence[Any], *, is_contended: bool) -> Budget | None:
        """The next transaction's budget; or None, after switching the loops to time slices."""
        if self._count is not None:
            overhead = self._overhead + self._specialisation.entry_cost(inputs)
            return self.slicer.slice(inputs, self._count, overhead, is_contended=is_contended)
        if self._host.runs_whole_off_loop and offloading.is_in_task():
            return self.slicer.unlimited(inputs)
        budget = self.slicer.whole(inputs, is_contended=is_contended)
        if budget is None:
            self._slice_loops(is_contended)
        elif is_contended and self._effects.recursion_polls and contention.has_user_threads():
            self.slicer.hurry(budget)
        return budget

    def _slice_loops(self, is_contended: bool) -> None:
        self._specialisation.site.rewritten.unit.slice(
            self.slicer.loops_to_slice(is_contended=is_contended)
        )

    def __call__(
        self, inputs: Sequence[Any], hosts: Sequence[Any], arguments: Sequence[Any]
    ) -> Any:
        """Runs the kernel. Returns an outcome, None for CPython, or an awaitable of either."""
        specialisation, effects = self._specialisation, self._effects
        if (
            self._may_be_brief
            and self._work(*inputs) < fast_path.MOST_WORK
            and specialisation.is_in_use
        ):
            if not self._may_roll_back:
                result = self._compiled.kernel.run(None, *inputs)
                if result is None:
                    return specialisation.pass_on(arguments)
                return specialisation.conclude(result, *hosts) or specialisation.stopped(
                    result, hosts, arguments
                )
            if fast_path.can_copy(arrays := [inputs[k] for k in effects.written]):
                result = fast_path.run_with_copies(self._compiled.kernel.run, inputs, arrays)
                if result is None:
                    return specialisation.pass_on(arguments)
                if result[0] >= 0:
                    return specialisation.conclude(result, *hosts)
                specialisation.note_abort()
        if self._count is None and not specialisation.pays_to_enter(inputs, self._least_overhead):
            return None
        began = time.perf_counter_ns()
        is_observable = not effects.is_pure or effects.polls or self._records
        signals, is_contended = contention.survey() if is_observable else (0, False)
        budget = self.budget(inputs, is_contended=is_contended)
        if budget is None:
            return None
        if self._count is not None:
            arguments = (*arguments[:-2], budget.count, arguments[-1])
        if not specialisation.pays_to_run(budget.inputs):
            return specialisation.pass_on(arguments) if specialisation.is_bypassed else None
        is_off_loop = self._may_leave_loop and self._is_long(budget) and offloading.is_in_task()
        transaction = self._transaction(budget, signals, is_contended or is_off_loop, is_off_loop)
        if isinstance(transaction, _Unsafe):
            return self._when_unsafe(transaction, budget, arguments)
        if is_off_loop:
            return self._run_off_loop(transaction, budget, signals, hosts, arguments)
        with transaction:
            result = transaction.run(self._compiled.kernel.run, budget.time_limit)
            outcome = self._commit(transaction, budget, result, hosts, arguments)
        if outcome and not self._commits:
            overhead = time.perf_counter_ns() - began - transaction.nanoseconds
            self._least_overhead = min(self._least_overhead or overhead, overhead)
        return outcome or self._after_rollback(transaction, budget, result, hosts, arguments)

    def _is_long(self, budget: Budget) -> bool:
        waits_for_a_cluster = self._traits.is_distributed and self._host.schedule.force_parallel
        return waits_for_a_cluster or budget.expected >= _LONG or self.slicer.is_untried_guess

    async def _run_off_loop(
        self,
        transaction: Transaction,
        budget: Budget,
        signals: int,
        hosts: Sequence[Any],
        arguments: Sequence[Any],
    ) -> Any:
        with transaction:
            run = partial(transaction.run, self._compiled.kernel.run, budget.time_limit)
            result = await offloading.run_off_loop(run, transaction.control)
            transaction.defer_signals(signals)
            outcome = self._commit(transaction, budget, result, hosts, arguments)
        outcome = outcome or self._after_rollback(transaction, budget, result, hosts, arguments)
        return await outcome if inspect.isawaitable(outcome) else outcome

    def _transaction(
        self, budget: Budget, signals: int, is_contended: bool, is_off_loop: bool
    ) -> Transaction | _Unsafe:
        written, table = self._effects.written, self._warnings
        is_validated = self._effects.writes_back or self._shared_variables or self._records
        may_conflict = is_contended and bool(is_validated)
        needs_all = budget.needs_abort or may_conflict or is_off_loop
        needed, wanted, control = set(written if needs_all else self._at_risk), set[int](), None
        if table or self._host.reads_fp_flags:
            state = error_state()
            is_merged = fp_warnings.may_be_merged(state)
            if self._host.reads_fp_flags:
                # CPython will write the same elements again, unless the warning is an error.
                wanted.update(self._host.read if is_merged and not is_contended else written)
            if not is_merged:
                needed |= self._at_warnings
            elif self._host.checks_each:
                wanted |= self._at_warnings
            if is_merged:
                is_ignored = fp_warnings.are_ignored(state)
                control = table.lenient if is_ignored else table.known()
        saved = needed | wanted
        undo = self._undo_log(budget, saved)
        if undo is None and saved:
            if needed and (self._is_remote or (undo := self._undo_log(budget, needed)) is None):
                return _Unsafe(None if self._is_remote else Fallback(self._checks_each, True))
            if self._host.reads_fp_flags:
                return _Unsafe(Fallback(True, False))
            saved = needed
        if self._host.is_journaled:
            saved = set(written)
        if control is None:
            control = table.strict
        elif not saved >= self._at_warnings:
            control = table.lenient
        # A handler that runs right after a brief kernel sees a true state, unless that is undone.
        is_brief = budget.expected < _LONG and not (budget.needs_abort or self._records or undo)
        has_steps = bool(self._commits or self._records or (written and not is_brief))
        transaction = Transaction(
            budget.inputs,
            control.copy(),
            undo,
            self._lease(budget.inputs, is_exclusive=is_contended and not is_off_loop),
            is_abortable=len(saved) == len(written),
            is_contended=is_contended,
            deferred_signals=signals * (has_steps and not is_off_loop),
        )
        transaction.survives_memory_errors = saved >= self._at_allocations
        return transaction

    @property
    def _checks_each(self) -> bool:
        return self._host.checks_each

    def _lease(self, inputs: Sequence[Any], *, is_exclusive: bool) -> Lease | None:
        if not self._records:
            return None
        from autopar.analysis.host.rng_state import Lease  # which imports the IR

        return Lease([inputs[k] for k in self._records], is_exclusive=is_exclusive)

    def _undo_log(self, budget: Budget, positions: set[int]) -> UndoLog | None:
        """An undo log for these inputs. None if there are none, or no bounded log is exact."""
        inputs = budget.inputs
        if self._host.is_journaled:
            return Journal([inputs[k] for k in self._effects.written])
        if not positions:
            return None
        if not self._is_remote and (inexact := self._sets.inexact & positions):
            is_shared = any(mappings.is_mapped(inputs[k]) for k in inexact)
            is_wasteful = self._wasted_on_snapshots > _WORTH_A_JOURNAL
            if is_shared or is_wasteful or contention.has_user_threads():
                return None
        snapshot = Snapshot(self._sets, inputs, sorted(positions), self._host.schedule.threads)
        return snapshot if snapshot.nbytes <= MOST_BYTES else None

    def _when_unsafe(self, unsafe: _Unsafe, budget: Budget, arguments: Sequence[Any]) -> Any:
        """Without an undo log, retries with fewer iterations, another kernel or inner loops."""
        specialisation, fallback = self._specialisation, unsafe.fallback
        is_dense = self._sets.inexact.isdisjoint(self._effects.written)
        if fallback and not (fallback.is_journaled and is_dense):
            if budget.count < 2 or not self._writes_less_in_halves(budget):
                return specialisation.fall_back(fallback, arguments)
        elif budget.count < 2:
            specialisation.note_too_large()
            specialisation.site.rewritten.unit.slice(self._effects.loops)
            return None
        return arguments[-1].shrink(budget.count // 2)

    def _writes_less_in_halves(self, budget: Budget) -> bool:
        assert self._count is not None
        half, written = list(budget.inputs), self._effects.written
        half[self._count] //= 2
        sizes = [Snapshot(self._sets, each, written, 1).nbytes for each in (budget.inputs, half)]
        return sizes[0] > MOST_BYTES and sizes[1] < 0.75 * sizes[0]

    def _commit(
        self,
        transaction: Transaction,
        budget: Budget,
        result: Any,
        hosts: Sequence[Any],
        arguments: Sequence[Any],
    ) -> dict[Any, Any] | None:
        if result is None or result[0] is None or result[0] < 0:
            return None
        specialisation = self._specialisation
        is_valid = partial(self._is_valid, result, hosts, arguments)
        outcome = transaction.commit(is_valid, partial(specialisation.conclude, result, *hosts))
        if outcome is None:
            return None
        if self._warnings:
            self._warnings.give(transaction.control)
        self._overhead = transaction.overhead
        if transaction.undo:
            waste = transaction.overhead - 4 * transaction.nanoseconds - 20e3
            self._wasted_on_snapshots = max(self._wasted_on_snapshots + waste, 0)
        self.slicer.record(budget, transaction.nanoseconds)
        gain = specialisation.note_commit(
            budget.inputs, transaction.nanoseconds, transaction.overhead
        )
        if self._count is not None:
            arguments[-1].commit(budget.count, gain)
        return outcome

    def _is_valid(self, result: Any, hosts: Sequence[Any], arguments: Sequence[Any]) -> bool:
        try:
            if self._shared_variables:
                now = self._variables()
                if any(
                    now.get(name, arguments[k]) is not arguments[k]
                    for name, k in self._shared_variables
                ):
                    return False
            return bool(self._specialisation.is_valid(result, *hosts))
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return False

    def _variables(self) -> dict[str, Any]:
        """The variables of the user's function: those of the nearest frame that is not ours."""
        frame = sys._getframe()
        while frame.f_back and is_own_file(frame.f_code.co_filename):
            frame = frame.f_back
        return (
            frame.f_globals
            if self._specialisation.site.start.source.is_module_level
            else frame.f_locals
        )

    def _after_rollback(
        self,
        transaction: Transaction,
        budget: Budget,
        result: Any,
        hosts: Sequence[Any],
        arguments: Sequence[Any],
    ) -> Any:
        specialisation, code = self._specialisation, result and result[0]
        if result is None:
            return specialisation.pass_on(arguments)
        if code is None:
            return None
        if code == abi.WAS_CANCELLED:
            specialisation.note_abort()
            was_signalled = transaction.was_signalled
            self.slicer.record_stop(budget, transaction.nanoseconds, was_signalled=was_signalled)
            if self._count is not None:
                return arguments[-1].shrink(budget.count // 2)
            if self.slicer.loops_to_slice(is_contended=transaction.is_contended):
                self._slice_loops(transaction.is_contended)
                return None
            if budget.time_limit:  # CPython makes this call, and kernels the shorter ones inside it
                return None
        elif code >= 0 and self._count is not None:
            # A conflict at the commit is no iteration's fault, so fewer would not find one.
            specialisation.note_conflict()
            return None
        elif code == abi.OUT_OF_MEMORY:
            is_full = isinstance(transaction.undo, Journal) and transaction.undo.is_full
            if not transaction.survives_memory_errors:
                raise MemoryError("there is not enough memory for an array or a list")
            if is_full and self._count is not None:
                specialisation.note_abort()
                return arguments[-1].shrink(budget.count // 4)
            if is_full:
                specialisation.site.rewritten.unit.slice(self._effects.loops)
        elif specialisation.is_a_warning(code) and self._warnings.learn():
            specialisation.note_abort()
            return specialisation.enter(*arguments)
        return specialisation.stopped(result, hosts, arguments)
