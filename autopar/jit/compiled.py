"""Compiled specialisations: guards, a kernel, and what follows when that cannot finish.

Such a kernel is replayed: its writes are rolled back, and CPython runs the statements again. That
is deoptimisation with rollback.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.reasons import NO_REASON, TOO_DEEP, WARNS, Code, Reason
from autopar.backends.cpu.runtime import abi
from autopar.base.errors import CompilerFault
from autopar.compiler import host_code, loader, relocation
from autopar.compiler.host_code import DebugInfo, HostCode
from autopar.compiler.loader import Compiled
from autopar.compiler.tracebacks import hide_own_frames, perform_at
from autopar.jit.fallback import Fallback
from autopar.jit.specialisation import Specialisation
from autopar.jit.transactions import contention
from autopar.jit.transactions.runner import TransactionRunner
from autopar.jit.verdicts import context_of

if TYPE_CHECKING:
    from autopar.analysis.ir import Span
    from autopar.compiler.target import Job
    from autopar.jit.region_site import RegionSite
    from autopar.jit.verdicts import Verdict

_REPLAYS_TOLERATED = 3
_RARELY = 8  # once in so many calls
_CONFLICTS = "other code changed what it had read"
_RAISES = "it raises an exception"
_STOPS = {abi.OUT_OF_MEMORY: "memory ran out", abi.WAS_CANCELLED: "a signal handler had to run"}

# In nanoseconds.
_WORTH_COMPILING = 50e6
_ENTRY = 1000
_CONVERSION_STEP = 1000
_KERNEL_CALL = 1500
_TYPICAL_GAIN, _GAIN_IN_HASHING = 30, 8

# What stands for a kernel's result when it was not run.
_NOT_RUN = (None,)


def relocated(
    site: RegionSite, verdict: Verdict, inputs: Sequence[object]
) -> CompiledSpecialisation | None:
    """A kernel that another process made. None unless it suits this machine and these objects."""
    platform, stored = verdict.host[:64], verdict.host[64:]
    if platform.decode() != loader.digest(context_of(site.start)):
        return None
    try:
        host, (metadata, code) = relocation.loads(stored, (site.rewritten.function, *inputs))
    except relocation.Stale:
        return None
    # A literal that CPython has interned is told from a copy by `is`.
    texts = {
        k: sys.intern(v) for k, v in host.constants.items() if type(v) is str and v.isidentifier()
    }
    host = host._replace(
        constants=texts | {k: v for k, v in host.constants.items() if k not in texts}
    )
    specialisation = CompiledSpecialisation(site, host, verdict.debug_info)
    specialisation.load(loader.loaded(metadata, code, host.schedule))
    return specialisation


class CompiledSpecialisation(Specialisation):
    """A specialisation that can be compiled. It has a kernel once that is likely to pay."""

    def __init__(self, site: RegionSite, host: HostCode, debug_info: DebugInfo | bytes) -> None:
        super().__init__(site, NO_REASON, None, host.code, host.constants)
        self.host, self._debug_info, self._stop_span = host, debug_info, -1
        self.count, self.schedule, self.is_tuned = host.statements, host.schedule, host.is_tuned
        self.converts = bool(host.conversions) and not host.indexes_tables
        self.compiled: Compiled | None = None
        self.first_entry_cost = 0.0  # see `entry_cost`
        self._tables, self._records = host.tables, host.rng_records
        self._typical_gain = _GAIN_IN_HASHING if host.hashes else _TYPICAL_GAIN
        self._plain_time, self._is_guess = self._namespace["plain_time"], host.plain_time_is_guess
        self._is_worth_slicing = True
        options = site.rewritten.options
        self._counts_cost = options.parallel != "always" and not options.strict
        self._counts_cost &= not host.has_device_arrays  # with which CPython is far slower
        self._counts_cost &= not site.start.is_head  # which keeps its own account
        self._aborts = self._flagged = 0
        self._has_given_up = self.is_bypassed = False
        self._runner = None if host.is_direct else TransactionRunner(self, self._namespace)
        self.conclude: Any = self._namespace.get("conclude")  # see `running_source`
        self.is_valid: Any = self._namespace.get("is_valid")
        self._namespace.update(
            run=self._run_if_it_pays, transact=self._runner, stopped=self.stopped
        )
        self._namespace["tidy"] = partial(hide_own_frames, site.start.statements[0].lineno)
        self._namespace.update(clock=time.thread_time_ns, wasted=self._note_waste)

    @property
    def job(self) -> Job:
        assert self.debug_info.job
        return self.debug_info.job

    @property
    def untuned(self) -> Job:
        return self.debug_info.untuned or self.job

    @property
    def reason_span(self) -> Span | None:
        return self.spans[self._stop_span] if self._stop_span >= 0 else None

    @property
    def native_calls(self) -> int:
        return super().native_calls - self._aborts

    @property
    def side_exits(self) -> Sequence[tuple[Reason, Span]]:
        exits = (stop for stop in self.host.stops if stop.is_side_exit)
        return [(s.reason, self.spans[s.span]) for s in exits if isinstance(s.reason, Reason)]

    def source(self, kind: str) -> str:
        from autopar.compiler import driver

        return driver.source_text(self.job, kind)

    def is_worth_compiling(self, inputs: Sequence[Any]) -> bool:
        """By the estimated work of a call with these inputs, and of those before it."""
        plain_nanoseconds = self._plain_time(*inputs)
        self.estimated_nanoseconds = max(plain_nanoseconds, _WORTH_COMPILING)
        self._is_worth_slicing = self._is_guess or plain_nanoseconds > _WORTH_COMPILING
        gain = self.site.nanoseconds_to_gain + plain_nanoseconds - self.entry_cost(inputs)
        is_hopeful = self._is_guess and not self.site.has_compiled_in_vain
        return not self._counts_cost or is_hopeful or gain > _WORTH_COMPILING

    def would_run(self, inputs: Sequence[Any]) -> bool:
        """Whether the work is short enough to be one transaction."""
        if self._runner is None or self.site.start.is_head or self.host.runs_whole_off_loop:
            return True
        return self._runner.slicer.whole(inputs, is_contended=contention.survey()[1]) is not None

    def load(self, compiled: Compiled) -> None:
        self.compiled, self.kernel, self.allocations = (
            compiled,
            compiled.kernel,
            compiled.allocations,
        )
        self.site.nanoseconds_to_gain = min(self.site.nanoseconds_to_gain, 0)
        self._namespace["run"] = compiled.kernel.run
        if self._runner:
            self._runner.load(compiled)

    def run_through(self, run: Callable[..., Any]) -> None:
        """Replaces the kernel's entry point with `run`, for example to record its calls."""
        assert self.kernel
        if self._namespace["run"] is self.kernel.run:
            self._namespace["run"] = run
        self.kernel.run = run

    def entry_cost(self, inputs: Sequence[Any]) -> float:
        """The estimated nanoseconds for the guards and for unboxing these inputs."""
        cost = _ENTRY + _CONVERSION_STEP * self.host.conversions
        if self._tables or self._records:
            cost += sum(inputs[k].size * each for k, each in self._tables.items())
            cost += sum(inputs[k].nanoseconds_to_lend for k in self._records)
        return float(cost)

    def _note_waste(self, nanoseconds: float) -> None:
        """Accounts for lost time without retiring the site: a later gain may make up for it."""
        self.site.nanoseconds_to_gain -= nanoseconds * self._counts_cost

    def _note_loss(self, nanoseconds: float) -> None:
        self.reason = Code.CONVERSION("passing it its inputs would take longer than its work")
        self.site.spend(nanoseconds)

    @property
    def is_in_use(self) -> bool:
        return not self._has_given_up

    def pays_to_enter(self, inputs: Sequence[Any], overhead: float) -> bool:
        """True if the work exceeds a transaction's measured `overhead`, in nanoseconds."""
        if not (overhead and self._counts_cost) or self._is_guess:
            return True
        if self._plain_time(*inputs) > overhead:
            return True
        self.python_calls += 1
        self._note_loss(2 * _ENTRY)
        return False

    def pays_to_run(self, inputs: Sequence[Any]) -> bool:
        """True if the kernel should run. With none, tiers up once CPython has cost a compile."""
        if self.kernel and not (self._has_given_up or (self._counts_cost and not self._is_guess)):
            return True
        site, cost = self.site, self.entry_cost(inputs)
        gain = self._plain_time(*inputs) - cost
        if self._has_given_up:
            site.spend(cost * bool(self._tables) * self._counts_cost)
        elif self.kernel and gain >= -_ENTRY:
            return True
        elif gain < 0 and self._counts_cost:
            self._note_loss(cost)
        elif site.nanoseconds_to_gain + gain > _WORTH_COMPILING or not self._counts_cost:
            # The next one is specialised for these inputs, which may differ much from the first.
            self._bypass()
            return False
        else:
            site.nanoseconds_to_gain += gain
            self.reason = Code.COLD("it has had too little work so far to be worth compiling")
        self.python_calls += 1
        return False

    def _run_if_it_pays(self, control: object, *inputs: Any) -> tuple[None] | None:
        """Stands in for a directly called kernel that is not compiled, or has been given up."""
        self.pays_to_run(inputs)
        return None if self.is_bypassed else _NOT_RUN

    def note_commit(self, inputs: Sequence[Any], nanoseconds: float, overhead: float) -> float:
        """Accounts for a committed run, and returns the nanoseconds CPython would have taken."""
        plain = self._typical_gain * max(nanoseconds - _KERNEL_CALL, 0)
        is_measured = self._is_guess and (self._tables or self.site.start.is_head)
        if not is_measured and (self._counts_cost or self.site.start.is_head):
            plain = max(plain * self._is_guess, self._plain_time(*inputs))
        if self._counts_cost:
            gain = plain - self.entry_cost(inputs) - (0 if self._tables else overhead / 2)
            self.site.nanoseconds_to_gain += max(gain, 0)
            if gain < 0:
                self._note_loss(-gain)
        self._is_worth_slicing |= plain > _WORTH_COMPILING
        return float(plain)

    def _bypass(self) -> None:
        """Makes `enter` pass every call down the chain, without converting its inputs first."""
        host_code.define("def enter(*inputs): return following(*inputs)", self._namespace)
        self.enter.__code__, self.is_bypassed = self._namespace["enter"].__code__, True

    def pass_on(self, arguments: Sequence[Any]) -> Any:
        """Leaves the call to the specialisations after this one, as if a guard had failed."""
        return self._namespace["following"](*arguments)

    def fall_back(self, fallback: Fallback, arguments: Sequence[Any]) -> Any:
        """Like `pass_on`, but a new specialisation is compiled with `fallback`."""
        self.site.fallback = fallback
        try:
            return self.pass_on(arguments)
        finally:
            self.site.fallback = Fallback()

    def note_abort(self) -> None:
        """Counts a run that was rolled back, and whose work goes to another kernel."""
        self._aborts += 1

    def note_conflict(self) -> None:
        self._note_replay(_CONFLICTS, -1)

    def note_too_large(self) -> None:
        self.reason = Code.TOO_LARGE("what it overwrites is too much to keep for a rollback")
        self.python_calls += 1

    def is_a_warning(self, code: int | None) -> bool:
        is_failure = code is not None and code <= abi.FIRST_FAILURE
        return is_failure and bool(self.host.stops[abi.FIRST_FAILURE - (code or 0)].warning)

    def stopped(self, result: Sequence[Any], hosts: Sequence[Any], arguments: Sequence[Any]) -> Any:
        """Deoptimises after a rollback: raises the kernel's error, or returns what `enter` must."""
        code, iteration, span = result[0], -1, -1
        if code is None:
            return None
        if code == abi.FP_FLAGS_RAISED:
            return self._after_fp_flags(arguments)
        loops: Sequence[Any] = self.host.effects.loops
        is_side_exit = False
        if code > abi.FIRST_FAILURE:
            reason = _STOPS.get(code, _CONFLICTS)
        else:
            failure = self.host.stops[abi.FIRST_FAILURE - code]
            reason, span, loops = failure.reason or _RAISES, failure.span, [failure.loop]
            is_side_exit = failure.is_side_exit
            if failure.action:
                names = self._namespace | dict(
                    zip(self._namespace["host_names"], hosts, strict=True)
                )
                perform_at(
                    self.spans[span],
                    partial(failure.action, *failure.operands(result[1], names)),
                )
                raise CompilerFault(
                    f"compiled code stopped for no error, at `{self.spans[span].text}`"
                )
            if len(result[1]) >= 8 * (abi.FAILED_ITERATION + 1):
                iteration = memoryview(result[1]).cast("q")[abi.FAILED_ITERATION]
        retry = None
        if self.site.start.is_head:
            retry = arguments[-1].fail(arguments[-2], iteration)
        elif reason != TOO_DEEP and (self._is_worth_slicing or not self._counts_cost):
            self.site.rewritten.unit.slice(loops)
        if retry and iteration < 0:  # it is still looking for the iteration
            self.note_abort()
        else:
            self._note_replay(reason, span)
        if is_side_exit and self._has_given_up and all(loops):
            # The statements before that loop get a kernel of their own.
            self.site.rewritten.unit.slice(loops)
            self._bypass()
        return retry

    def _after_fp_flags(self, arguments: Sequence[Any]) -> Any:
        """Retries with a kernel that checks each operation, as NumPy may have had a warning."""
        assert self.kernel
        self._flagged += 1
        if self._flagged > 1 and _RARELY * self._flagged > self.kernel.calls:
            self._bypass()
        elif self._counts_cost and not self._is_worth_slicing:
            self._note_replay(WARNS, -1)
            return None
        self.note_abort()
        return self.fall_back(Fallback(True, self.host.is_journaled), arguments)

    def _note_replay(self, reason: str, span: int) -> None:
        assert self.kernel
        self.reason = reason if isinstance(reason, Reason) else Code.REPLAYED(reason)
        self._stop_span = span
        self._replays += 1
        self.python_calls += 1
        if reason == TOO_DEEP:
            self.site.rewritten.leave_recursion_to_cpython(self.reason_span)
        is_often = self._replays >= _REPLAYS_TOLERATED and self._replays > self.native_calls
        if is_often and not self.site.start.is_head:
            self._has_given_up, self._namespace["run"] = True, self._run_if_it_pays
