"""Guarded specialisations: what a site does for one combination of input types.

A kernel that cannot finish is replayed: its writes are rolled back, and CPython runs the statements
again. That is deoptimisation with rollback.
"""

from __future__ import annotations

import ast
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.dataflow.cost import plain_time
from autopar.analysis.ir import Span
from autopar.analysis.lowering.core.fp_checks import WARNS
from autopar.analysis.lowering.core.inputs import Inputs
from autopar.analysis.lowering.python.recursion import TOO_DEEP
from autopar.analysis.lowering.python.region import Lowered
from autopar.analysis.source.scopes import Comprehension
from autopar.backends.cpu.kernel import Kernel
from autopar.backends.cpu.runtime import abi
from autopar.backends.schedule.options import Schedule
from autopar.base.errors import CompilerFault, NotCompiledError
from autopar.compiler import driver, guard_codegen
from autopar.compiler.target import Job
from autopar.compiler.tracebacks import hide_own_frames, perform_at
from autopar.jit.fallback import Fallback
from autopar.jit.transactions import contention
from autopar.jit.transactions.runner import TransactionRunner

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite

MOST_SPECIALISATIONS = 16
_CALLS_BEFORE_RETIRING = 1000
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


class Observer(Protocol):
    """Is told of each new compiled specialisation. The tuner records kernels' inputs this way."""

    def insists_on(self, site: RegionSite) -> bool:
        """True if the site's kernels must be compiled however little work they have."""

    def watch(self, site: RegionSite, specialisation: CompiledSpecialisation, /) -> None: ...


observers: list[Observer] = []


class Specialisation:
    """A guarded specialisation. The base class has no kernel and falls back to CPython."""

    kernel: Kernel | None = None

    def __init__(
        self, site: RegionSite, inputs: Inputs, reason: Reason, span: Span | None = None
    ) -> None:
        self.count = self.python_calls = self._replays = 0
        self.may_have_loops = True  # until its statements have been lowered and shown none
        self.reason, self.reason_span = reason, span
        self.spans: Sequence[Span] = ()
        self.temporaries: Mapping[int, int] = {}  # see `Builder`
        self.allocations: Sequence[int] = ()  # see `Compiled`
        self.schedule, self.is_tuned = Schedule(1), False
        self.plain_seconds = 0.0  # a guess at one run of its first statement in CPython
        self.site = site
        self._namespace = {**inputs.constants, "specialisation": self, "interpret": self._interpret}
        self._define(inputs)
        self.enter: Callable[..., Any] = self._namespace["enter"]

    def _define(self, inputs: Inputs) -> None:
        steps = guard_codegen.without_conversions(inputs.steps)
        source = guard_codegen.guarded_source(
            len(self.site.start.inputs), steps, ["return interpret()"]
        )
        guard_codegen.define(source, self._namespace)

    @property
    def native_calls(self) -> int:
        """The calls that a kernel saw through, with no replay in CPython."""
        return self.kernel.calls - self._replays if self.kernel else 0

    def chain_to(self, following: Callable[..., Any]) -> None:
        """Sets what `enter` calls when a guard fails."""
        self._namespace["following"] = following

    def source(self, kind: str) -> str:
        return ""

    def _interpret(self) -> None:
        site, statement = self.site, self.site.start.statements[0]
        self.python_calls += 1
        if (
            site.rewritten.options.strict
            and not site.start.is_head
            and self.may_have_loops
            and _is_loop(statement)
            and not site.rewritten.overlaps_calls_in(statement)
        ):
            line = self.reason_span.line if self.reason_span else statement.lineno
            raise NotCompiledError(
                f"the loop on line {statement.lineno} of {site.start.source.code.co_filename} "
                f"stays in CPython, because of line {line}: {self.reason}"
            )
        site.spend(0)
        if self.python_calls % _CALLS_BEFORE_RETIRING == 0 and self._is_site_useless():
            site.retire()

    def _is_site_useless(self) -> bool:
        """True if nothing at the site compiles, or this catch-all takes nearly all its calls."""
        specialisations = self.site.specialisations
        is_swamped = self.python_calls > _CALLS_BEFORE_RETIRING * sum(
            v.native_calls for v in specialisations
        )
        return not any(v.count for v in specialisations) or (
            len(specialisations) > MOST_SPECIALISATIONS and is_swamped
        )


class SlicedSpecialisation(Specialisation):
    """A specialisation that leaves its loop to on-stack replacement (see `loop_heads`)."""

    def _interpret(self) -> None:
        pass


class CompiledSpecialisation(Specialisation):
    """A specialisation that can be compiled. It has a kernel once that is likely to pay."""

    def __init__(self, site: RegionSite, lowered: Lowered, job: Job, fallback: Fallback) -> None:
        inputs, effects, self.fallback = lowered.inputs, lowered.effects, fallback
        self._lowered: Lowered | None = lowered  # large, so kept only until `enter` is defined
        self._job = self.untuned = job
        has_warnings = any(failure.warning for failure, _ in lowered.failures)
        needs_host = (
            inputs.tables or inputs.rng_records or lowered.may_leave_loop or site.start.is_head
        )
        self._is_direct = effects.is_pure and not (needs_host or effects.polls or has_warnings)
        super().__init__(site, inputs, NO_REASON)
        self._lowered, self._loops = None, effects.loops
        self.count, self.spans = lowered.count, lowered.spans
        self.temporaries, self.schedule = lowered.temporaries, job.schedule
        self._failures = [(replace(f, operands=()), recipe) for f, recipe in lowered.failures]
        self._tables = {
            k: inputs.tables[p] for k, p in enumerate(inputs.native) if p in inputs.tables
        }
        self._typical_gain = _GAIN_IN_HASHING if inputs.hashes else _TYPICAL_GAIN
        self._conversions = sum(step.is_conversion for step in inputs.steps)
        self._records = [list(inputs.native).index(path) for path in inputs.rng_records]
        work = plain_time(job.program.body, inputs.slowness)
        self._plain_time, self._is_guess = guard_codegen.estimator(work, job.program)
        options = site.rewritten.options
        self._counts_cost = options.parallel != "always" and not options.strict
        self._counts_cost &= not job.has_device_arrays  # with which CPython is far slower
        self._counts_cost &= not site.start.is_head  # which keeps its own account
        self._aborts = self._flagged = 0
        self._has_given_up = self.is_bypassed = False
        self._runner = None if self._is_direct else TransactionRunner(self, lowered, job)
        self.conclude: Any = self._namespace.get("conclude")  # see `running_source`
        self.is_valid: Any = self._namespace.get("is_valid")
        self._namespace.update(
            run=self._run_if_it_pays, transact=self._runner, stopped=self.stopped
        )
        self._namespace["tidy"] = partial(hide_own_frames, site.start.statements[0].lineno)
        self._namespace.update(clock=time.thread_time_ns, wasted=self._note_waste)

    def _define(self, inputs: Inputs) -> None:
        assert self._lowered
        count = len(self.site.start.inputs)
        source = guard_codegen.running_source(
            self._lowered, count, self._namespace, is_direct=self._is_direct
        )
        guard_codegen.define(source, self._namespace)

    @property
    def native_calls(self) -> int:
        return super().native_calls - self._aborts

    def source(self, kind: str) -> str:
        return driver.source_text(self._job, kind)

    def prepare(self, inputs: Sequence[Any], compiled: driver.Compiled | None = None) -> None:
        """Loads the kernel if it is cached, and compiles it if that is likely to pay."""
        plain_nanoseconds = self._plain_time(*inputs)
        self._is_worth_slicing = self._is_guess or plain_nanoseconds > _WORTH_COMPILING
        gain = self.site.nanoseconds_to_gain + plain_nanoseconds - self.entry_cost(inputs)
        compiled = compiled or driver.find(self._job)
        is_hopeful = self._is_guess and not self.site.has_compiled_in_vain
        is_wanted = not self._counts_cost or is_hopeful or gain > _WORTH_COMPILING
        if compiled is None and is_wanted and self._would_run(inputs):
            compiled = driver.build(self._job)
        if compiled:
            self.kernel, self.allocations = compiled.kernel, compiled.allocations
            self.site.nanoseconds_to_gain = min(self.site.nanoseconds_to_gain, 0)
            self._namespace["run"] = compiled.kernel.run
            if self._runner:
                self._runner.load(compiled)

    def _would_run(self, inputs: Sequence[Any]) -> bool:
        """Whether the work is short enough to be one transaction."""
        if self._runner is None or self.site.start.is_head or self._runner.runs_whole_off_loop:
            return True
        return self._runner.slicer.whole(inputs, is_contended=contention.survey()[1]) is not None

    def run_through(self, run: Callable[..., Any]) -> None:
        """Replaces the kernel's entry point with `run`, for example to record its calls."""
        assert self.kernel
        if self._namespace["run"] is self.kernel.run:
            self._namespace["run"] = run
        self.kernel.run = run

    def entry_cost(self, inputs: Sequence[Any]) -> float:
        """The estimated nanoseconds for the guards and for unboxing these inputs."""
        cost = _ENTRY + _CONVERSION_STEP * self._conversions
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
        source = guard_codegen.guarded_source(len(self.site.start.inputs), [], ["break"])
        guard_codegen.define(source, self._namespace)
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
        self._note_replay(_CONFLICTS, None)

    def note_too_large(self) -> None:
        self.reason = Code.TOO_LARGE("what it overwrites is too much to keep for a rollback")
        self.python_calls += 1

    def is_a_warning(self, code: int | None) -> bool:
        is_failure = code is not None and code <= abi.FIRST_FAILURE
        return is_failure and bool(self._failures[abi.FIRST_FAILURE - (code or 0)][0].warning)

    def stopped(self, result: Sequence[Any], hosts: Sequence[Any], arguments: Sequence[Any]) -> Any:
        """Deoptimises after a rollback: raises the kernel's error, or returns what `enter` must."""
        code, iteration, span = result[0], -1, None
        if code is None:
            return None
        if code == abi.FP_FLAGS_RAISED:
            return self._after_fp_flags(arguments)
        loops: Sequence[Any] = self._loops
        if code > abi.FIRST_FAILURE:
            reason = _STOPS.get(code, _CONFLICTS)
        else:
            failure, recipe = self._failures[abi.FIRST_FAILURE - code]
            reason, span, loops = failure.reason or _RAISES, failure.span, [failure.loop]
            if failure.action:
                names = self._namespace | dict(
                    zip(self._namespace["host_names"], hosts, strict=True)
                )
                perform_at(
                    span,
                    partial(failure.action, *guard_codegen.operands_of(recipe, result[1], names)),
                )
                raise CompilerFault(f"compiled code stopped for no error, at `{span.text}`")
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
        return retry

    def _after_fp_flags(self, arguments: Sequence[Any]) -> Any:
        """Retries with a kernel that checks each operation, as NumPy may have had a warning."""
        assert self.kernel
        self._flagged += 1
        if self._flagged > 1 and _RARELY * self._flagged > self.kernel.calls:
            self._bypass()
        elif self._counts_cost and not self._is_worth_slicing:
            self._note_replay(WARNS, None)
            return None
        self.note_abort()
        return self.fall_back(replace(self.fallback, checks_each=True), arguments)

    def _note_replay(self, reason: str, span: Span | None) -> None:
        assert self.kernel
        self.reason = reason if isinstance(reason, Reason) else Code.REPLAYED(reason)
        self.reason_span = span
        self._replays += 1
        self.python_calls += 1
        if reason == TOO_DEEP:
            self.site.rewritten.leave_recursion_to_cpython(span)
        is_often = self._replays >= _REPLAYS_TOLERATED and 2 * self._replays > self.kernel.calls
        if is_often and not self.site.start.is_head:
            self._has_given_up, self._namespace["run"] = True, self._run_if_it_pays


def _is_loop(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    parts = value.args if isinstance(value, ast.Call) else []
    is_comprehension = isinstance(value, Comprehension) or any(
        isinstance(p, ast.GeneratorExp) for p in parts
    )
    return isinstance(statement, ast.For | ast.While) or is_comprehension
