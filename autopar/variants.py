"""What a site does for inputs of one combination of types: run a kernel, or leave it to CPython."""

from __future__ import annotations

import ast
import inspect
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar import compiling, dispatch, offloading
from autopar.analysis import generator_states
from autopar.analysis.cost import plain_time, work_of
from autopar.analysis.ir import Span
from autopar.analysis.lowering.inputs import Inputs
from autopar.analysis.lowering.recursion import TOO_DEEP
from autopar.analysis.lowering.region import Lowered
from autopar.analysis.names import Comprehension
from autopar.analysis.reasons import NO_REASON, Code, Reason
from autopar.backends.cpu import abi
from autopar.backends.cpu.kernel import Kernel
from autopar.backends.schedule import Schedule
from autopar.backup import Backup
from autopar.faults import CompilerFault, NotCompiledError
from autopar.raising import hide_own_frames, perform_at

if TYPE_CHECKING:
    from autopar.sites import RegionSite

MOST_VARIANTS = 16
_CALLS_BEFORE_RETIRING = 1000
_REPLAYS_TOLERATED = 3

# In nanoseconds.
_WORTH_COMPILING = 50e6
_ENTRY = 1000
_CONVERSION_STEP = 1000
_KERNEL_CALL = 1500
_COPY_BYTE = 0.1
_LONG = 1e6
_INSTRUCTIONS_A_NANOSECOND = 4
_TYPICAL_GAIN, _GAIN_IN_HASHING = 30, 8

# What stands for a kernel's result when it was not run.
_NOT_RUN = (None,)


class Variant:
    """By itself, one that leaves the first statement to CPython."""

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
        self._site = site
        self._namespace = {**inputs.constants, "variant": self, "stay": self._stay}
        self._define(inputs)
        self.enter: Callable[..., Any] = self._namespace["enter"]

    def _define(self, inputs: Inputs) -> None:
        steps = [step for step in inputs.steps if not step.is_conversion]
        source = dispatch.guarded_source(len(self._site.start.inputs), steps, ["return stay()"])
        dispatch.define(source, self._namespace)

    @property
    def native_calls(self) -> int:
        """The calls that a kernel saw through, with no replay in CPython."""
        return self.kernel.calls - self._replays if self.kernel else 0

    def lead_to(self, following: Callable[..., Any]) -> None:
        self._namespace["following"] = following

    def source(self, kind: str) -> str:
        return ""

    def _stay(self) -> None:
        site, statement = self._site, self._site.start.statements[0]
        self.python_calls += 1
        if (
            site.owner.options.strict
            and self.may_have_loops
            and _is_loop(statement)
            and not site.owner.overlaps_calls_in(statement)
        ):
            line = self.reason_span.line if self.reason_span else statement.lineno
            raise NotCompiledError(
                f"the loop on line {statement.lineno} of {site.start.source.code.co_filename} "
                f"stays in CPython, because of line {line}: {self.reason}"
            )
        site.spend(0)
        if self.python_calls % _CALLS_BEFORE_RETIRING == 0 and self._is_all_there_is():
            site.retire()

    def _is_all_there_is(self) -> bool:
        """Whether no variant compiles, or this one takes all new inputs and nearly all calls."""
        variants = self._site.variants
        is_swamped = self.python_calls > _CALLS_BEFORE_RETIRING * sum(
            v.native_calls for v in variants
        )
        return not any(v.count for v in variants) or (len(variants) > MOST_VARIANTS and is_swamped)


class Native(Variant):
    """One whose statements can be compiled, though perhaps that is not yet worth it."""

    def __init__(self, site: RegionSite, lowered: Lowered, job: compiling.Job) -> None:
        self._lowered: Lowered | None = lowered  # large, so kept only until `enter` is defined
        self._job = self.untuned = job
        super().__init__(site, lowered.inputs, NO_REASON)
        self._lowered = None
        self.count, self.spans = lowered.count, lowered.spans
        self.temporaries, self.schedule = lowered.temporaries, job.schedule
        self._failures = [(f.span, f.action, f.reason, recipe) for f, recipe in lowered.failures]
        tables = lowered.inputs.tables
        self._tables = {k: tables[p] for k, p in enumerate(lowered.inputs.native) if p in tables}
        self._typical_gain = _GAIN_IN_HASHING if lowered.inputs.hashes else _TYPICAL_GAIN
        self._conversions = sum(step.is_conversion for step in lowered.inputs.steps)
        paths = list(lowered.inputs.native)
        self._records = [paths.index(path) for path in lowered.inputs.lent]
        work = plain_time(job.program.body, lowered.inputs.slowness)
        self._plain_time, self._is_guess = dispatch.estimator(work, job.program)
        options = site.owner.options
        self._counts_cost = options.parallel != "always" and not options.strict
        self._counts_cost &= not job.has_device_arrays  # with which CPython is far slower
        self._compiled: compiling.Compiled | None = None
        self._has_awaited, self._last_nanoseconds = lowered.has_awaited, _LONG
        self._namespace.update(run=self._weigh, stopped=self._stopped)
        self._namespace["tidy"] = partial(hide_own_frames, site.start.statements[0].lineno)
        self._namespace.update(clock=time.thread_time_ns, wasted=self._note_waste)
        if lowered.has_awaited or job.is_handled:
            self._work = dispatch.estimator(work_of(job.program.body), job.program)[0]
            self._namespace.update(is_long=self._should_leave_loop, run_aside=self._run_aside)

    def _define(self, inputs: Inputs) -> None:
        assert self._lowered
        source = dispatch.running_source(
            self._lowered, len(self._site.start.inputs), self._namespace
        )
        dispatch.define(source, self._namespace)

    def source(self, kind: str) -> str:
        if kind == "plan":
            from autopar.explaining.plans import plan_text

            return plan_text(self.kernel.loops, self.spans, self.schedule) if self.kernel else ""
        return compiling.source_text(self._job, kind)

    def prepare(self, inputs: Sequence[Any], compiled: compiling.Compiled | None = None) -> None:
        """Loads the kernel if it is cached, and compiles it if that is likely to pay."""
        gain = self._site.nanoseconds_to_gain + self._gain(inputs, self._plain_time(*inputs))
        compiled = compiled or compiling.find(self._job)
        is_hopeful = self._is_guess and not self._site.has_compiled_in_vain
        if compiled is None and (not self._counts_cost or is_hopeful or gain > _WORTH_COMPILING):
            compiled = compiling.build(self._job)
        if compiled:
            self._compiled, self.kernel = compiled, compiled.kernel
            self.allocations = compiled.allocations
            self._site.nanoseconds_to_gain = min(self._site.nanoseconds_to_gain, 0)
            is_plain = not (compiled.saved or compiled.written or self._tables or self._has_awaited)
            self._namespace["run"] = compiled.kernel.run if is_plain else self._run_with_care
            if self._records:
                self._namespace["run"] = self._run_with_generators

    def run_through(self, run: Callable[..., Any]) -> None:
        """Puts something else in the place of the kernel's own function."""
        assert self.kernel
        if self._namespace["run"] is self.kernel.run:
            self._namespace["run"] = run
        self.kernel.run = run

    def _gain(self, inputs: Sequence[Any], plain_nanoseconds: float) -> float:
        copied = sum(inputs[k].nbytes for k in self._compiled.saved) if self._compiled else 0
        return float(plain_nanoseconds - self._entry_cost(inputs) - _COPY_BYTE * copied)

    def _entry_cost(self, inputs: Sequence[Any]) -> float:
        converting = (inputs[k].size * cost for k, cost in self._tables.items())
        lending = sum(inputs[k].nanoseconds_to_lend for k in self._records)
        return float(_ENTRY + _CONVERSION_STEP * self._conversions + sum(converting) + lending)

    def _note_waste(self, nanoseconds: float) -> None:
        """The site stays for now, as the next variant may well make up for it."""
        self._site.nanoseconds_to_gain -= nanoseconds * self._counts_cost

    def _give_up(self, cancel_flag: object, *inputs: Any) -> tuple[None]:
        if self._tables and self._counts_cost:
            self._site.spend(self._entry_cost(inputs))
        return _NOT_RUN

    def _note_loss(self, nanoseconds: float) -> None:
        self.reason = Code.CONVERSION("passing it its inputs would take longer than its work")
        self._site.spend(nanoseconds)

    def _weigh(self, cancel_flag: object, *inputs: Any) -> tuple[None] | None:
        """Stands in for the kernel until CPython has spent about as long as a compile takes."""
        gain, site = self._gain(inputs, self._plain_time(*inputs)), self._site
        if gain < 0:
            self._note_loss(self._entry_cost(inputs))
            return _NOT_RUN
        if site.nanoseconds_to_gain + gain > _WORTH_COMPILING:
            # The next variant is made for these inputs, which may differ much from the first ones.
            self._step_aside()
            return None
        site.nanoseconds_to_gain += gain
        self.reason = Code.COLD("it has had too little work so far to be worth compiling")
        return _NOT_RUN

    def _step_aside(self) -> None:
        """From now on passes every call along the chain, without converting its inputs first."""
        source = dispatch.guarded_source(len(self._site.start.inputs), [], ["break"])
        dispatch.define(source, self._namespace)
        self.enter.__code__ = self._namespace["enter"].__code__

    def _run_with_generators(self, cancel_flag: object, *inputs: Any) -> Any:
        run = partial(self._run_with_care, cancel_flag, *inputs)
        return generator_states.lend([inputs[k] for k in self._records], run, self._is_kept)

    def _is_kept(self, result: Any) -> bool:
        code = result and result[0]
        return code is not None and (code >= 0 or not self._is_undone(code))

    def _run_with_care(
        self, cancel_flag: object, *inputs: Any, backup: Backup | None = None
    ) -> Any:
        """Runs the kernel where entry is costly, or where writes may have to be undone."""
        assert self._compiled
        gain = self._gain(inputs, self._plain_time(*inputs)) if self._counts_cost else 0
        if gain < -_ENTRY and not self._is_guess:
            self._note_loss(self._entry_cost(inputs))
            return _NOT_RUN
        compiled = self._compiled
        # Short work ends before it looks for Ctrl-C, and is never offered for cancelling.
        may_be_interrupted = compiled.written and (backup or self._is_long(*inputs))
        backup = backup or Backup()
        backup.save(inputs[k] for k in (compiled.written if may_be_interrupted else compiled.saved))
        started = time.perf_counter_ns()
        try:
            result = compiled.kernel.run(cancel_flag, *inputs)
        except BaseException:  # from a signal handler
            if may_be_interrupted:
                backup.restore()
            raise
        self._last_nanoseconds = time.perf_counter_ns() - started
        if result is not None and result[0] < 0 and self._is_undone(result[0]):
            backup.restore()
        if self._counts_cost:
            measured = self._typical_gain * max(self._last_nanoseconds - _KERNEL_CALL, 0)
            gain = max(
                -math.inf if self._is_guess and self._tables else gain, self._gain(inputs, measured)
            )
            self._site.nanoseconds_to_gain += max(gain, 0)
            if gain < 0:
                self._note_loss(-gain)
        return result

    def _is_undone(self, code: int) -> bool:
        assert self._compiled
        if code > abi.FIRST_FAILURE:
            return code == abi.OUT_OF_MEMORY and self._compiled.can_retry_allocation
        return self._failures[abi.FIRST_FAILURE - code][1] is None

    def _stopped(self, result: tuple[Any, ...], hosts: dict[str, Any]) -> None:
        """Raises the kernel's error, or returns for CPython to run the region from its start."""
        code = result[0]
        if code == abi.OUT_OF_MEMORY:
            if not self._is_undone(code):
                raise MemoryError("there is not enough memory for an array or a list")
            self._note_replay("memory ran out", None)
        elif code is not None:
            span, action, reason, recipe = self._failures[abi.FIRST_FAILURE - code]
            if not self._is_undone(code):
                assert action
                operands = dispatch.operands_of(recipe, result[1], self._namespace | hosts)
                perform_at(span, partial(action, *operands))
                raise CompilerFault(f"compiled code stopped for no error, at `{span.text}`")
            self._note_replay(reason or "it raises an exception", span)
        self.python_calls += 1

    def _note_replay(self, reason: str, span: Span | None) -> None:
        assert self.kernel
        self.reason = reason if isinstance(reason, Reason) else Code.REPLAYED(reason)
        self.reason_span = span
        self._replays += 1
        if reason == TOO_DEEP:
            self._site.owner.leave_recursion_to_cpython(span)
        if self._replays >= _REPLAYS_TOLERATED and 2 * self._replays > self.kernel.calls:
            self._namespace["run"] = self._give_up

    def _is_long(self, *inputs: Any) -> bool:
        nanoseconds = self._work(*inputs) / _INSTRUCTIONS_A_NANOSECOND
        return nanoseconds >= _LONG or (self._is_guess and self._last_nanoseconds >= _LONG)

    def _should_leave_loop(self, *inputs: Any) -> bool:
        if self._job.has_device_arrays:  # another thread would not use the caller's stream
            return False
        runs_kernel = self._namespace["run"] == self._run_with_care
        if self._job.is_distributed:
            from autopar.cluster.lending import can_be_locked

            if self._namespace["run"] == self._run_with_generators and not self._job.is_handled:
                runs_kernel = can_be_locked([inputs[k] for k in self._records])
            if self._job.schedule.is_eager:  # it waits for the cluster, however short it is
                return runs_kernel and offloading.is_in_task()
        return runs_kernel and self._is_long(*inputs) and offloading.is_in_task()

    async def _run_aside(
        self,
        inputs: Sequence[Any],
        conclude: Callable[..., Any],
        hosts: Sequence[Any],
        arguments: Sequence[Any],
    ) -> Any:
        backup = Backup()
        run: Callable[..., Any] = partial(self._run_with_care, backup=backup)
        if self._records:
            from autopar.cluster.lending import lend_now

            run = lend_now([inputs[k] for k in self._records], run, self._is_kept)
        try:
            result = await offloading.run_aside(run, inputs)
        except BaseException:
            # Even a kernel that finished is undone, since the variables do not get its results.
            if self._job.is_handled:
                backup.restore()
            raise
        if result is not None:
            return conclude(result, *hosts)
        outcome = self._namespace["following"](*arguments)
        return await outcome if inspect.isawaitable(outcome) else outcome


def _is_loop(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    parts = value.args if isinstance(value, ast.Call) else []
    is_comprehension = isinstance(value, Comprehension) or any(
        isinstance(p, ast.GeneratorExp) for p in parts
    )
    return isinstance(statement, ast.For | ast.While) or is_comprehension
