"""Fork-join code generation: a recursive function that shares its calls among threads.

One launch gives each thread a chunk. The first makes the first call, and the others take *jobs*,
the calls that spawn slices have noted, from a queue. A job lies in the frame of the run that
noted it, which does it too unless another thread was first. Any failure stops the whole team.

A job carries credit, which it divides among its own jobs. With none left, it notes no more. A job
that another thread takes gets fresh credit, so that work is split further where threads are idle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from autopar.analysis import ir
from autopar.analysis.ir import Expr, Stmt
from autopar.analysis.ir.traversal import assigned, in_order, open_exits, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen.functions import (
    FLOOR,
    TEAM,
    Callee,
    FunctionWriter,
    adopt,
    read_cells,
    types_of,
    write_cells,
)
from autopar.backends.cpu.codegen.root_table import RootTable
from autopar.backends.cpu.codegen.statements import StatementWriter
from autopar.backends.cpu.runtime import abi
from autopar.backends.cpu.runtime.abi import Atomic
from autopar.backends.llvm.builder import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Field,
    Function,
    Module,
    SsaValue,
)
from autopar.backends.parallel.fork_join import Fork, Forks, Separation

_CREDIT_A_THREAD, _FRESH_CREDIT = 64, 16
_MOST_JOBS = 128  # of one run whose calls are in a loop
_SPINS, _YIELDS, _NAP_MICROSECONDS = 200, 2000, 100

# The queue is a ring through the jobs and the team's own record.
_NEXT, _PREVIOUS = Atomic(0), Field(8, PTR)
_LOCKED, _HAS_FAILED, _HAS_STRAYED, _IS_TOO_DEEP = (Atomic(WORD * k) for k in range(2, 6))
_RECORD, _FIRST_JOB = Field(48, PTR), 128

# A job. Its arguments, its results and the addresses that it may access follow.
_STAGE, _QUEUED, _TAKEN, _DONE = Atomic(16), 0, 1, 2
_CREDIT, _LOW, _HIGH, _BUFFERS = Field(24, I64), Field(32, I64), Field(40, I64), Field(48, PTR)
_ARGUMENTS = 56


class Team:
    def __init__(self, callee: Callee, module: Module) -> None:
        function = callee.function
        self.callee, self.name = callee, f"{callee.name}.team"
        assert isinstance(function.plan, Forks)
        self.plan = function.plan
        self.argument_types = types_of(function.parameters)
        calls = [
            s for s in walk(function.body) if isinstance(s, ir.Call) and s.name == function.name
        ]
        compares = self.plan.sharing is Separation.ARGUMENTS
        self.extent_count = max(len(call.extents) for call in calls) // 2 if compares else 0
        self.results = _ARGUMENTS + WORD * len(self.argument_types)
        self.extents = self.results + WORD * (len(callee.result_types) - 1)
        self.job_bytes = self.extents + 2 * WORD * self.extent_count
        forks = (s for s in walk(function.body) if isinstance(s, Fork))
        has_loop = any(isinstance(s, ir.While) for fork in forks for s in walk(fork.spawn_slice))
        self.most_jobs = _MOST_JOBS if has_loop else len(calls)
        parameters = [PTR, PTR, I64, *self.argument_types, I64, I64, I64]
        with module.function(self.name, callee.result_type, parameters, attributes="noinline") as f:
            _ForkingWriter(f, self).write(looks_around=True)
        self._define_do(module)
        self._define_finish(module)
        self._define_chunk(module)

    def run(
        self, caller: StatementWriter, record: SsaValue, arguments: Sequence[SsaValue]
    ) -> SsaValue:
        """Gives whether all went well, and if so the results are in their cells."""
        f, threads = caller.f, abi.THREADS(caller.task).get()
        team = self._team = f.reserve(f"[{_FIRST_JOB + self.job_bytes} x i8]")
        job = team + _FIRST_JOB
        _NEXT.store(team, team.convert("ptrtoint", I64))
        _PREVIOUS(team).set(team)
        for flag in (_LOCKED, _HAS_FAILED, _HAS_STRAYED, _IS_TOO_DEEP):
            flag.store(team, 0)
        _RECORD(team).set(record)
        TEAM(record).set(team)
        self.describe(job, arguments, f.constant(I64, ScalarType.I64.least), ScalarType.I64.most)
        _CREDIT(job).set(threads * _CREDIT_A_THREAD)
        stopped_at, chunk = f.variable(I64), f.symbol(f"{self.name}.chunk")
        flags, threaded_bit = abi.IN_ORDER, 1 << self.plan.threaded_bit
        status = f.call(
            "autopar_launch",
            I32,
            caller.task,
            chunk,
            team,
            threads,
            flags,
            threaded_bit,
            stopped_at.address,
        )
        adopt(f, caller.task, _BUFFERS(job).get())
        caller.stop_unless_ok(status)
        write_cells(caller, self.callee.function.results, self.results_of(job))
        return _HAS_FAILED.load(team).eq(0)

    def has_strayed(self) -> SsaValue:
        """After `run`: one if a call reached outside its window."""
        return _HAS_STRAYED.load(self._team)

    def failure(self) -> SsaValue:
        """After `run` has failed: the failure that replays the region."""
        function, is_too_deep = self.callee.function, _IS_TOO_DEEP.load(self._team)
        return is_too_deep.ne(0).select(is_too_deep.like(function.too_deep), function.undo)

    def describe(
        self, job: SsaValue, arguments: Sequence[SsaValue], low: SsaValue, high: SsaValue | int
    ) -> None:
        _STAGE.store(job, _QUEUED)
        _LOW(job).set(low)
        _HIGH(job).set(high)
        _BUFFERS(job).set(0)
        for k, argument in enumerate(arguments):
            (job + (_ARGUMENTS + k * WORD)).store(argument)

    def results_of(self, job: SsaValue) -> list[SsaValue]:
        types = enumerate(self.callee.result_types[1:])
        return [(job + (self.results + k * WORD)).load(type) for k, type in types]

    def _define_do(self, module: Module) -> None:
        with module.function(f"{self.name}.do", VOID, [PTR] * 3, attributes="noinline") as f:
            task, record, job = f.arguments
            types = enumerate(self.argument_types)
            arguments = [(job + (_ARGUMENTS + k * WORD)).load(type) for k, type in types]
            given = [task, record, abi.BUDGET(task).get(), *arguments]
            own_buffers, code = abi.ARENA(task).get(), f.variable(I64, -abi.ABANDONED)
            abi.ARENA(task).set(0)

            def invoke(name: str, *extra: SsaValue) -> None:
                left, *results = self.callee.invoke(f, name, *given, *extra)
                code.set(left)
                for k, result in enumerate(results):
                    (job + (self.results + k * WORD)).store(result)

            with f.block() as called:
                f.jump_if(_HAS_FAILED.load(TEAM(record).get()).ne(0), called)
                if self.plan.sharing is not Separation.WINDOWS:
                    with f.when(_CREDIT(job).get() <= 1):
                        invoke(self.callee.name)
                        f.jump(called)
                invoke(self.name, _CREDIT(job).get(), _LOW(job).get(), _HIGH(job).get())
            with f.when(code.get() < 0):
                _stop_team(task, record)
            with (
                f.when(code.get().eq(-abi.FAILED)),
                f.when(abi.FAILURE_SITE(task).get().eq(self.callee.function.too_deep)),
            ):
                _IS_TOO_DEEP.store(TEAM(record).get(), 1)
            abi.BUDGET(task).set(f.intrinsic("smax", code.get(), 0))
            _BUFFERS(job).set(abi.ARENA(task).get())
            abi.ARENA(task).set(own_buffers)
            _STAGE.store(job, _DONE, "release")

    def _define_finish(self, module: Module) -> None:
        """Returns when a job is done, and does that one or others meanwhile."""
        with module.function(f"{self.name}.finish", VOID, [PTR] * 3, attributes="noinline") as f:
            task, record, wanted = f.arguments
            team, rounds = TEAM(record).get(), f.variable(I64, 0)
            with f.forever() as done, f.block() as again:
                stage = _STAGE.load(wanted, "acquire")
                f.jump_if(stage.eq(_DONE), done)
                with f.when(_following(team).ne(team)):
                    taken = f.variable(PTR)
                    with _locked(f, team):
                        job = _STAGE.load(wanted).eq(_QUEUED).select(wanted, _following(team))
                        taken.set(job)
                        with f.when(job.ne(team)):
                            _NEXT.store(_PREVIOUS(job).get(), _NEXT.load(job))
                            _PREVIOUS(_following(job)).set(_PREVIOUS(job).get())
                            _STAGE.store(job, _TAKEN)
                    f.jump_if(taken.get().eq(team), again)
                    with f.when(job.ne(wanted)):
                        _CREDIT(job).set(f.intrinsic("smax", _CREDIT(job).get(), _FRESH_CREDIT))
                    f.call(f"{self.name}.do", VOID, task, record, job)
                    rounds.set(0)
                    f.jump(again)
                rounds.set(rounds.get() + 1)
                f.jump_if(rounds.get() < _SPINS, again)
                f.call("autopar_poll", I32, task)  # only for the signals
                f.call("sched_yield", I32)
                with f.when(rounds.get() > _YIELDS):
                    f.call("usleep", I32, f.constant(I32, _NAP_MICROSECONDS))

    def _define_chunk(self, module: Module) -> None:
        with module.function(f"{self.name}.chunk", I32, [PTR, PTR, I64]) as f:
            task, team, _ = f.arguments
            record, job = f.reserve(f"[{self.callee.size} x i8]"), team + _FIRST_JOB
            f.call("memcpy", PTR, record, _RECORD(team).get(), self.callee.size)
            FLOOR(record).set(f.call("autopar_stack_floor", PTR))
            # Whichever chunk comes first makes the first call, so that none waits for it in vain.
            with f.when(_STAGE.replace(job, _QUEUED, _TAKEN)):
                f.call(f"{self.name}.do", VOID, task, record, job)
            f.call(f"{self.name}.finish", VOID, task, record, job)
            f.ret(abi.OK)


def _following(member: SsaValue) -> SsaValue:
    return _NEXT.load(member).convert("inttoptr", PTR)


@contextmanager
def _locked(f: Function, team: SsaValue) -> Iterator[None]:
    with f.forever() as locked:
        f.jump_if(_LOCKED.replace(team, 0, 1), locked)
        f.call("sched_yield", I32)
    yield
    _LOCKED.store(team, 0, "release")


def _stop_team(task: SsaValue, record: SsaValue) -> None:
    """Every poll in the launch then finds its chunk pointless."""
    _HAS_FAILED.store(TEAM(record).get(), 1)
    abi.LOWEST_STOP.store(abi.LAUNCH(task).get(), -1, "release")


class _ForkingWriter(FunctionWriter):
    def __init__(self, f: Function, team: Team) -> None:
        super().__init__(f, team.callee, team.name)
        self._team, self._plan = team, team.plan
        self._credit, self._low, self._high = f.arguments[-3:]
        self._jobs = f.reserve(f"[{team.most_jobs * team.job_bytes} x i8]")
        self._count, self._finished = f.zeroed_variable(I64), f.zeroed_variable(I64)
        self._copies = f.zeroed_variable(PTR)  # what the spawn slice allocated
        self._slice_end: str | None = None

    def _job(self, number: SsaValue) -> SsaValue:
        return self._jobs + number * self._team.job_bytes

    def address(self, array: ir.Array, indices: tuple[Expr, ...]) -> SsaValue:
        if array.owner in self._plan.windowed:
            offset, width = self.value(indices[0]) - self._low, self._high - self._low
            with self.f.when(offset.compare("uge", width), rare=True):
                _HAS_STRAYED.store(TEAM(self.record).get(), 1)
                self.stop(abi.ABANDONED)
        return super().address(array, indices)

    def recursive(self, statement: Stmt) -> None:
        f = self.f
        if isinstance(statement, Fork):
            with f.when((self._credit > 1) & self._count.get().eq(0)), self.scope():
                self._spawn_slice(statement.spawn_slice)
                self._publish()
        elif not isinstance(statement, ir.Call):
            super().recursive(statement)
        elif self._slice_end:
            self._note(statement)
        else:
            with f.block() as called:
                with f.when(self._finished.get() < self._count.get()):
                    results = self._team.results_of(self._finish_next())
                    with f.when(_HAS_FAILED.load(TEAM(self.record).get()).ne(0)):
                        self.stop(abi.ABANDONED)
                    write_cells(self, statement.results, results)
                    f.jump(called)
                if self._plan.sharing is not Separation.WINDOWS:
                    with f.when(self._credit <= 1):
                        self.call(self.callee, self.callee.name)
                        f.jump(called)
                self.call(self.callee, self._team.name, self._credit >> 1, self._low, self._high)

    def _spawn_slice(self, spawn_slice: ir.Body) -> None:
        """A check that fails only ends it, as the real code will come to that too."""
        f, cells = self.f, [v for v in in_order(assigned(spawn_slice)) if v.is_cell]
        saved, labels, exit = read_cells(self, cells), dict(self._labels), self.exit
        own_buffers = abi.ARENA(self.task).get()
        with f.block() as self._slice_end, self.scope():
            self.exit = self._slice_end
            self._labels.update(dict.fromkeys(open_exits(spawn_slice), self._slice_end))
            self.each(spawn_slice)
        abi.ARENA(self.task).set(own_buffers)
        self._labels.clear()
        self._labels.update(labels)
        self.exit, self._slice_end = exit, None
        write_cells(self, cells, saved)

    def _allocate(self, s: ir.Allocate, table: RootTable) -> None:
        if self._slice_end:
            abi.ARENA(self.task).set(0)
        super()._allocate(s, table)
        if self._slice_end:
            abi.NEXT_BUFFER(self.value(s.owner)).set(self._copies.get())
            self._copies.set(self.value(s.owner))

    def _note(self, call: ir.Call) -> None:
        team, job = self._team, self._job(self._count.get())
        start = self.value(self._plan.start) if self._plan.start else self._low
        team.describe(job, read_cells(self, call.parameters), start, self._high)
        for k in range(2 * team.extent_count):
            end = self.value(call.extents[k]) if k < len(call.extents) else start.like(0)
            (job + (team.extents + k * WORD)).store(end)
        self._count.set(self._count.get() + 1)
        assert self._slice_end
        self.f.jump_if(self._count.get().eq(team.most_jobs), self._slice_end)

    def _publish(self) -> None:
        f, team, count = self.f, TEAM(self.record).get(), self._count.get()
        is_shared = f.variable(I1, count > 1)
        if self._plan.sharing is not Separation.NOTHING:
            with f.count(0, count) as k, f.count(0, k) as earlier:
                is_apart = self._separate(self._job(k), self._job(earlier))
                is_shared.set(is_shared.get() & is_apart)
        self._count.set(is_shared.get().select(count, 0))
        with f.when(is_shared.get()), _locked(f, team), f.count(0, count) as k:
            job, last = self._job(k), _PREVIOUS(team).get()
            _LOW(job).set(f.intrinsic("smax", _LOW(job).get(), self._low))
            _HIGH(job).set(f.intrinsic("smax", _LOW(job).get(), _HIGH(job).get()))
            _CREDIT(job).set(self._credit / count)
            _NEXT.store(job, team.convert("ptrtoint", I64))
            _PREVIOUS(job).set(last)
            _NEXT.store(last, job.convert("ptrtoint", I64))
            _PREVIOUS(team).set(job)

    def _separate(self, one: SsaValue, other: SsaValue) -> SsaValue:
        """Whether two jobs keep apart. The lower one's window is cut where the other begins."""
        f, team = self.f, self._team
        if self._plan.sharing is Separation.WINDOWS:
            starts = _LOW(one).get(), _LOW(other).get()
            lower = _HIGH((starts[0] < starts[1]).select(one, other))
            lower.set(f.intrinsic("smin", lower.get(), f.intrinsic("smax", *starts)))
            return starts[0].ne(starts[1])

        def extents(job: SsaValue) -> list[tuple[SsaValue, SsaValue]]:
            places = (job + (team.extents + 2 * k * WORD) for k in range(team.extent_count))
            return [(place.load(I64), (place + WORD).load(I64)) for place in places]

        is_apart = f.constant(I1, 1)
        for first, end in extents(one):
            for other_first, other_end in extents(other):
                is_apart &= (end <= other_first) | (other_end <= first)
        return is_apart

    def _finish_next(self) -> SsaValue:
        f, job = self.f, self._job(self._finished.get())
        abi.BUDGET(self.task).set(self.budget.get())
        f.call(f"{self._team.name}.finish", VOID, self.task, self.record, job)
        self.budget.set(abi.BUDGET(self.task).get())
        adopt(f, self.task, _BUFFERS(job).get())
        self._finished.set(self._finished.get() + 1)
        return job

    def wind_up(self, *, has_failed: bool) -> None:
        """The jobs lie in this frame and use its memory, so none may outlast it."""
        f = self.f
        if has_failed:
            _stop_team(self.task, self.record)
        with f.forever() as finished:
            f.jump_if(self._finished.get() >= self._count.get(), finished)
            self._finish_next()
        with f.when(self._copies.get().ne(0)):
            adopt(f, self.task, self._copies.get())
