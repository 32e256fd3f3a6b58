"""Work-sharing thread pool with work stealing: `autopar_launch` schedules a loop's chunks on it.

Each thread has a worker slot; the caller's is the first. The caller fills in a launch record on its
stack and offers it to some slots with a release store. A worker accepts by a compare-and-swap
that acquires, and only then may access the record. It leaves with a release store, which the
caller acquires: that makes the chunks' writes visible and lets the record go. The caller
withdraws an offer by a compare-and-swap too, so it waits only for workers that accepted.

Those two edges order all data, so the counters that schedule chunks can be relaxed.
"""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from autopar.backends.cpu.runtime import abi, arena, thread_throttle
from autopar.backends.cpu.runtime.abi import LOWEST_STOP, Atomic
from autopar.backends.llvm.builder import (
    GLUE,
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Field,
    Function,
    Module,
    SsaValue,
)

MOST_THREADS = 512
_STACK_BYTES = 32 << 20
_SPIN_NANOSECONDS = 300_000  # how long a worker looks for work before it sleeps
_CHUNK_COST = 64  # charged to the budget, so that even a launch of empty chunks polls
_OPAQUE = "[32 x i64]"  # roomier than any platform's pthread_attr_t or sigset_t
# Left unblocked in workers, so that faulthandler can report a crash there.
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)

# The pool. Whoever sets TAKEN owns the worker slots.
_TAKEN = Atomic(0)
_WORKERS = Field(8, I64)
_WORKER_SLOTS = 128
_WORKER_SLOT_BYTES = 256
_POOL_BYTES = _WORKER_SLOTS + MOST_THREADS * _WORKER_SLOT_BYTES

# A worker slot, with its share of the chunks. Claiming one takes a ticket. The owner then counts up
# from FRONT and thieves count down from BACK; as there is one ticket a chunk, they never cross.
_IDLE, _OFFERED, _WORKING = range(3)
_STATE = Atomic(0)
_ASLEEP = Atomic(8)
_OFFER = Field(16, PTR)
_TICKETS = Atomic(24)
_FRONT = Field(32, I64)
_BACK = Atomic(40)
_MUTEX, _CONDITION = 128, 192

# A launch, after the head that abi.py lays out.
_BODY = Field(24, PTR)
_ENV = Field(32, PTR)
_ROOT = Field(40, PTR)
_TEAM = Field(48, I64)  # how many threads were offered chunks
_FLOAT_STATE = Field(56, I64)
_IS_IN_ORDER = Field(64, I64)
_PARENT = Field(72, PTR)
_STOP_LOCKED = Atomic(80)
_STOP_STATUS = Field(88, I32)
_FLOAT_FLAGS = Atomic(96)
_NEXT_CHUNK = Atomic(192)  # much written, so on a cache line of its own
_LAUNCH_BYTES = 256


def define(module: Module) -> None:
    module.define_global("pool", f"internal global [{_POOL_BYTES} x i8] zeroinitializer, align 128")
    _define_stop(module)
    _define_run_chunk(module)
    _define_take_part(module)
    _define_sleep(module)
    _define_wake(module)
    _define_worker(module)
    _define_spawn_workers(module)
    _define_offer(module)
    _define_join(module)
    _define_launch(module)


def recover_from_fork(f: Function) -> None:
    """A child has no workers. Spawning one initialises its slot afresh, whatever its state."""
    _TAKEN.store(f.symbol("pool"), 0)
    _WORKERS(f.symbol("pool")).set(0)


@contextmanager
def waiting(f: Function) -> Iterator[tuple[str, SsaValue]]:
    """Repeats the body, ever more slowly. Yields the loop's exit, and the nanoseconds so far."""
    rounds, waited, start = f.variable(I64, 0), f.variable(I64, 0), f.variable(I64, 0)
    with f.forever() as end:
        yield end, waited.get()
        waited.set(f.call("back_off", I64, rounds.get(), start.address))
        rounds.set(rounds.get() + 1)


def _worker_slot(f: Function, number: SsaValue) -> SsaValue:
    return f.symbol("pool") + _WORKER_SLOTS + number * _WORKER_SLOT_BYTES


def _define_stop(module: Module) -> None:
    """Records that a chunk gave a status other than OK, unless a lower one has."""
    with module.function("stop", VOID, [PTR, I32], attributes=GLUE) as f:
        task, status = f.arguments
        launch = abi.LAUNCH(task).get()
        stops_all = status.eq(abi.INTERRUPTED) | status.eq(abi.CANCELLED)
        rank = stops_all.select(f.constant(I64, -1), abi.CHUNK(task).get())
        with waiting(f) as (locked, _):
            with f.when(rank >= LOWEST_STOP.load(launch)):
                f.ret()
            f.jump_if(_STOP_LOCKED.replace(launch, 0, 1), locked)
        with f.when(rank < LOWEST_STOP.load(launch)):
            LOWEST_STOP.store(launch, rank, "release")
            _STOP_STATUS(launch).set(status)
            # Copied now, as this thread may go on to run lower chunks with the same task.
            site = abi.FAILURE_SITE.offset
            f.call("memcpy", PTR, _PARENT(launch).get() + site, task + site, abi.FAILURE_BYTES)
        _STOP_LOCKED.store(launch, 0, "release")


def _define_run_chunk(module: Module) -> None:
    """Runs a chunk and returns true, unless it is past the end or above one that stopped."""
    with module.function("run_chunk", I1, [PTR, I64], attributes="noinline") as f:
        task, chunk = f.arguments
        launch, budget = abi.LAUNCH(task).get(), abi.BUDGET(task)
        with f.when(chunk >= LOWEST_STOP.load(launch)):
            f.ret(0)
        abi.CHUNK(task).set(chunk)
        budget.set(budget.get() - _CHUNK_COST)
        status = f.variable(I32, abi.OK)
        # A team's chunks may be long and never poll.
        with f.when((budget.get() < 0) | (_TEAM(launch).get() > 1)):
            status.set(f.call("autopar_poll", I32, task))
        with f.when(status.get().eq(abi.OK)):
            status.set(f.call(_BODY(launch).get(), I32, task, _ENV(launch).get(), chunk))
        with f.when(status.get().ne(abi.OK), rare=True):
            f.call("stop", VOID, task, status.get())
        f.ret(1)


def _define_take_part(module: Module) -> None:
    """Runs chunks with a child task until none is left, and returns the remaining budget."""
    with module.function(
        "take_part", I64, [PTR, I64, I64, I64], attributes="optsize noinline"
    ) as f:
        launch, number, on_caller, budget = f.arguments
        task, team = f.reserve(f"[{abi.TASK_BYTES} x i8]"), _TEAM(launch).get()
        abi.BUDGET(task).set(budget)
        abi.ROOT(task).set(_ROOT(launch).get())
        abi.LAUNCH(task).set(launch)
        abi.ON_CALLER(task).set(on_caller)
        abi.ARENA(task).set(0)
        with f.block() as done:
            with f.when(team.eq(1)):
                with f.count(0, LOWEST_STOP.load(launch)) as chunk:
                    f.jump_if(~f.call("run_chunk", I1, task, chunk), done)
                f.jump(done)
            with f.when(_IS_IN_ORDER(launch).get().ne(0)), f.forever():
                f.jump_if(
                    ~f.call("run_chunk", I1, task, _NEXT_CHUNK.update(launch, "add", 1)), done
                )
            with f.count(0, team) as distance:
                ahead = number + distance
                slot = _worker_slot(f, (ahead < team).select(ahead, ahead - team))
                _drain_share(f, task, slot, is_own=distance.eq(0))
        arena.release(f, task)
        f.ret(abi.BUDGET(task).get())


def _drain_share(f: Function, task: SsaValue, slot: SsaValue, is_own: SsaValue) -> None:
    """Runs chunks of one share until its tickets run out or a chunk lies above a stop.

    Leaving early drops nothing that must run. The unclaimed chunks are contiguous, and a stopped
    chunk is a claimed one, so they lie all above it or all below it. If below, the thief that
    made the lowest claim is not above it either, and carries on.
    """
    front = f.variable(I64, _FRONT(slot).get())
    with f.forever() as drained:
        # Looking first keeps the cache line of an empty share shared.
        f.jump_if(_TICKETS.load(slot) <= 0, drained)
        f.jump_if(_TICKETS.update(slot, "sub", 1) <= 0, drained)
        chunk = f.variable(I64, front.get())
        front.set(front.get() + 1)
        with f.when(~is_own):
            chunk.set(_BACK.update(slot, "sub", 1) - 1)
        f.jump_if(~f.call("run_chunk", I1, task, chunk.get()), drained)


def _define_sleep(module: Module) -> None:
    """Sleeps until there is an offer.

    The worker writes ASLEEP and reads STATE; the caller writes STATE and reads ASLEEP. Each has a
    full fence in between, so one sees the other's write. The mutex then keeps the caller's signal
    from falling between the worker's look and its wait.
    """
    with module.function("sleep_until_offer", VOID, [PTR], attributes=GLUE) as f:
        (slot,) = f.arguments
        f.call("pthread_mutex_lock", I32, slot + _MUTEX)
        with f.forever() as offered:
            _ASLEEP.store(slot, 1)
            f.do("fence seq_cst")
            f.jump_if(_STATE.load(slot).eq(_OFFERED), offered)
            f.call("pthread_cond_wait", I32, slot + _CONDITION, slot + _MUTEX)
            # The offer may be gone already, but more are likely to follow.
            f.jump_if(_ASLEEP.load(slot).eq(0), offered)
        _ASLEEP.store(slot, 0)
        f.call("pthread_mutex_unlock", I32, slot + _MUTEX)


def _define_wake(module: Module) -> None:
    with module.function("wake", VOID, [PTR], attributes=GLUE) as f:
        (slot,) = f.arguments
        f.call("pthread_mutex_lock", I32, slot + _MUTEX)
        _ASLEEP.store(slot, 0)
        f.call("pthread_mutex_unlock", I32, slot + _MUTEX)
        f.call("pthread_cond_signal", I32, slot + _CONDITION)


def _define_worker(module: Module) -> None:
    with module.function("worker", PTR, [PTR], attributes="optsize") as f:
        number = f.arguments[0].convert("ptrtoint", I64)
        slot = _worker_slot(f, number)
        with f.forever(), f.block() as again:
            with waiting(f) as (accepted, waited):
                with f.when(_STATE.load(slot).eq(_OFFERED)):
                    f.jump_if(_STATE.replace(slot, _OFFERED, _WORKING), accepted)
                with f.when(waited > _SPIN_NANOSECONDS):
                    f.call("sleep_until_offer", VOID, slot)
                    f.jump(again)
            launch = _OFFER(slot).get()
            float_state = _FLOAT_STATE(launch).get()
            with f.when(f.call("float_state", I64).ne(float_state)):
                f.call("set_float_state", VOID, float_state)
            f.call("take_part", I64, launch, number, 0, abi.FULL_BUDGET)
            raised = f.call("float_state", I64) & ~float_state
            with f.when(raised.ne(0)):
                _FLOAT_FLAGS.update(launch, "or", raised)
            _STATE.store(slot, _IDLE, "release")


def _define_spawn_workers(module: Module) -> None:
    """Starts workers until there are as many as wanted, or the system refuses."""
    with module.function("spawn_workers", VOID, [I64], attributes=GLUE) as f:
        (wanted,) = f.arguments
        workers, null = _WORKERS(f.symbol("pool")), f.constant(PTR, 0)
        attributes, blocked, previous = (f.reserve(_OPAQUE) for _ in range(3))
        thread, set_mask = f.variable(I64), f.constant(I32, signal.SIG_SETMASK)
        f.call("pthread_attr_init", I32, attributes)
        f.call("pthread_attr_setstacksize", I32, attributes, _STACK_BYTES)
        f.call("sigfillset", I32, blocked)
        for fault in _FAULTS:
            f.call("sigdelset", I32, blocked, f.constant(I32, fault))
        f.call("pthread_sigmask", I32, set_mask, blocked, previous)  # a new thread inherits it
        with f.block() as refused, f.count(workers.get() + 1, wanted + 1) as number:
            slot, argument = _worker_slot(f, number), number.convert("inttoptr", PTR)
            _STATE.store(slot, _IDLE)
            _ASLEEP.store(slot, 0)
            f.call("pthread_mutex_init", I32, slot + _MUTEX, null)
            f.call("pthread_cond_init", I32, slot + _CONDITION, null)
            start = f.symbol("worker")
            error = f.call("pthread_create", I32, thread.address, attributes, start, argument)
            f.jump_if(error.ne(0), refused)
            f.call("pthread_detach", I32, thread.get())
            workers.set(number)
        f.call("pthread_sigmask", I32, set_mask, previous, null)
        f.call("pthread_attr_destroy", I32, attributes)


def _define_offer(module: Module) -> None:
    with module.function("offer", VOID, [PTR, I64], attributes="optsize") as f:
        launch, chunks = f.arguments
        team = _TEAM(launch).get()
        _FLOAT_STATE(launch).set(f.call("float_state", I64))
        size, extra = chunks / team, chunks.binary("srem", team)
        # Every share is ready before the first offer, as a worker may steal from any.
        with f.count(0, team) as number:
            slot, tickets = _worker_slot(f, number), size + (number < extra).convert("zext", I64)
            front = number * size + f.intrinsic("smin", number, extra)
            _OFFER(slot).set(launch)
            _FRONT(slot).set(front)
            _BACK.store(slot, front + tickets)
            _TICKETS.store(slot, tickets)
        with f.count(1, team) as number:
            _STATE.store(_worker_slot(f, number), _OFFERED, "release")
        f.do("fence seq_cst")
        with f.count(1, team) as number, f.when(_ASLEEP.load(_worker_slot(f, number)).ne(0)):
            f.call("wake", VOID, _worker_slot(f, number))


def _define_join(module: Module) -> None:
    """Withdraws the offers that nobody accepted, and waits for the other workers to leave."""
    with module.function("join", VOID, [PTR], attributes="optsize") as f:
        (launch,) = f.arguments
        team = _TEAM(launch).get()
        with f.count(1, team) as number, f.when(_STATE.load(_worker_slot(f, number)).eq(_OFFERED)):
            _STATE.replace(_worker_slot(f, number), _OFFERED, _IDLE)
        with f.count(1, team) as number, waiting(f) as (left, waited):
            f.jump_if(_STATE.load(_worker_slot(f, number), "acquire").eq(_IDLE), left)
            with f.when(waited > 0):
                # Only for the signals: workers see for themselves whatever a poll finds.
                f.call("autopar_poll", I32, _PARENT(launch).get())
        with f.when(_FLOAT_FLAGS.load(launch).ne(0)):
            f.call("set_float_state", VOID, f.call("float_state", I64) | _FLOAT_FLAGS.load(launch))


def _define_launch(module: Module) -> None:
    parameters = [PTR, PTR, PTR, I64, I64, I64, PTR]
    with module.function(
        "autopar_launch", I32, parameters, exported=True, attributes="optsize"
    ) as f:
        task, body, env, chunks, flags, threaded_bit, stopped_at = f.arguments
        pool, root = f.symbol("pool"), abi.ROOT(task).get()
        launch = f.reserve(f"[{_LAUNCH_BYTES} x i8]")
        LOWEST_STOP.store(launch, f.intrinsic("smax", chunks, 0))
        abi.OUTER_LAUNCH(launch).set(abi.LAUNCH(task).get())
        abi.OUTER_CHUNK(launch).set(abi.CHUNK(task).get())
        _BODY(launch).set(body)
        _ENV(launch).set(env)
        _ROOT(launch).set(root)
        _PARENT(launch).set(task)
        _TEAM(launch).set(1)
        _IS_IN_ORDER(launch).set(flags & abi.IN_ORDER)
        _STOP_STATUS(launch).set(abi.OK)
        for counter in (_STOP_LOCKED, _FLOAT_FLAGS, _NEXT_CHUNK):
            counter.store(launch, 0)

        wanted = f.intrinsic("smin", chunks, abi.THREADS(root).get())
        most = flags >> abi.MOST_THREADS_SHIFT
        wanted = most.eq(0).select(wanted, f.intrinsic("smin", wanted, most))
        with f.block() as formed:
            f.jump_if((wanted <= 1) | (flags & abi.SERIAL).ne(0), formed)
            f.jump_if(_TAKEN.load(pool).ne(0), formed)
            with f.when((flags & abi.REPEATED).ne(0)):
                f.jump_if(~thread_throttle.wants_threads(f, root, chunks), formed)
            f.jump_if(~_TAKEN.replace(pool, 0, 1), formed)
            with f.when(_WORKERS(pool).get() < wanted - 1, rare=True):
                f.call("spawn_workers", VOID, wanted - 1)
            _TEAM(launch).set(f.intrinsic("smin", wanted, _WORKERS(pool).get() + 1))
            with f.when(_TEAM(launch).get().eq(1), rare=True):
                _TAKEN.store(pool, 0, "release")

        has_workers = _TEAM(launch).get() > 1
        with f.when(has_workers):
            abi.THREADED(root).set(abi.THREADED(root).get() | threaded_bit)
            f.call("release_gil", VOID, root)
            f.call("offer", VOID, launch, chunks)
        # The child spends this task's budget, so that a long run of short launches still polls.
        on_caller, budget = abi.ON_CALLER(task).get(), abi.BUDGET(task)
        budget.set(f.call("take_part", I64, launch, 0, on_caller, budget.get()))
        with f.when(has_workers):
            f.call("join", VOID, launch)
            _TAKEN.store(pool, 0, "release")

        # A handler may have raised while the last chunks ran to their ends.
        with f.when(abi.WAS_INTERRUPTED.load(root).ne(0), rare=True):
            stopped_at.store(f.constant(I64, 0))
            f.ret(abi.INTERRUPTED)
        stopped_at.store(f.intrinsic("smax", LOWEST_STOP.load(launch), 0))
        f.ret(_STOP_STATUS(launch).get())
