"""Adaptive dispatch: profiles a step's calls, then batches them to threads or processes.

The first calls run on one thread while this one keeps asking for the GIL. Calls that turn out too
quick are given back. Those that keep it waiting may go to processes, and the rest to threads.

A call is given back only if it is certain not to have begun, or is proved to leave no trace.
"""

from __future__ import annotations

import math
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextvars import Context
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.concurrency.purity import Proof, Unproved
from autopar.analysis.concurrency.task_graph import StepKind, TaskStep
from autopar.analysis.source.marks import allows_processes, is_marked
from autopar.base.errors import NotAhead
from autopar.base.options import default_threads
from autopar.overlap import executors, process_state, thread_settings
from autopar.overlap.executors import Pool
from autopar.overlap.lookahead import settings_made
from autopar.overlap.results import Result, failure
from autopar.overlap.steps import PreparedCall

if TYPE_CHECKING:
    from autopar.overlap.remote_calls import RemoteCaller
    from autopar.overlap.sites import OverlapSite

Request: TypeAlias = tuple[PreparedCall, Callable[[Result | None], None]]
"""A call, and who gets its result. None tells the function to make the call itself."""

# In seconds.
_TOO_QUICK = 100e-6
_BATCH = 0.02
_PROBE = 0.03
_SAMPLE = 0.001
_WORTH_PROCESSES = 0.3

_CALLS_TO_JUDGE = 4
_LARGEST_BATCH = 256


@dataclass(eq=False)
class _Batch:
    requests: list[Request]
    is_remote: bool = False
    is_alone: bool = True
    began: float = field(default_factory=time.perf_counter)
    seconds: float = 0.0
    processor_seconds: float = 0.0
    pickled: Any = None
    future: Future[Any] | None = None
    claim: threading.Lock = field(default_factory=threading.Lock)  # taken by whoever makes them


class Dispatcher:
    """Dispatches one step's calls, on a thread of its own.

    Other threads use only `submit`, `stop` and the attributes.
    """

    def __init__(self, site: OverlapSite, step: TaskStep, context: Context) -> None:
        options = site.rewritten.options
        self._site, self._step, self._context, self._options = site, step, context, options
        self._cores = options.threads or default_threads()
        self.queue_depth = 2 * self._cores
        self.has_given_up = options.parallel == "never"
        self.was_too_quick = False
        self.ended: Future[None] = Future()
        self._is_forced = options.parallel == "always"
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pending: deque[Request] = deque()
        self._running: set[_Batch] = set()
        self._is_stopped = self._is_started = self._is_measured = False
        self._threads = executors.pool_for(replace(options, target="cpu"), holds_gil=False)
        self._thread_count = 1
        self._remote: Pool | None = None
        self._remote_caller: RemoteCaller | None = None
        self._is_warm = self._wants_processes = False
        self._may_send = step.kind is StepKind.MARKED
        self._calls, self._busy, self._processor, self._per_call = 0, 0.0, 0.0, math.inf
        self._watched = self._held = self._shared_busy = self._shared_processor = 0.0
        self._remote_busy = self._packing = 0.0
        self._submitted = self._answered = self._quick_calls = 0
        self._counting = threading.Lock()
        self._began = time.perf_counter()
        self._streams: tuple[object, object] | None = process_state.random_streams()
        self._has_drawn = False
        self._callees = [callee for callee, _, _ in step.effects.marked]
        self._thread_settings = thread_settings.of_this_thread(self._callees)
        self._proof, self._review_due = Proof(), 0.0
        self._latest: PreparedCall | None = None
        if self._thread_settings is None:
            self._give_up(Code.NO_WORKERS("it uses thread-local objects of the caller's thread"))

    @property
    def is_busy(self) -> bool:
        return self._answered < self._submitted

    def submit(self, call: PreparedCall, deliver: Callable[[Result | None], None]) -> None:
        self._submitted += 1
        self._events.put((call, deliver))
        if not self._is_started:
            self._is_started = True
            threading.Thread(target=self._serve, name="autopar", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        self._events.put(None)

    def _serve(self) -> None:
        try:
            if self._options.traits.is_distributed and self._may_send:
                self._go_remote(is_forced=False)
            if self._step.task_node.is_awaited and not self._remote:
                self._give_up(Code.NOT_ON_CLUSTER("there is no cluster to use"))
        except Exception as error:
            self._refuse_all(error)
        while not self._is_stopped or self._running:
            try:
                self._handle(self._next_event())
                while not self._events.empty():
                    self._handle(self._events.get())
                self._review_copies()
                self._decide()
                self._hand_out()
            except Exception as error:  # a pool that has been shut down, as Python is ending
                self._give_up(Code.NO_WORKERS(f"its calls could not be handed out: {error!r}"))
                self._hand_out()
        self.ended.set_result(None)

    def _refuse_all(self, error: Exception) -> None:
        while (event := self._events.get()) is not None:
            self._answer(event, Result(error=error))

    def _next_event(self) -> Any:
        if self._is_measured or not self._running:
            is_unsure = (self._wants_processes or self._remote_caller) and self._running
            try:
                return self._events.get(timeout=_PROBE if is_unsure else None)
            except queue.Empty:
                return None
        before, used = time.perf_counter(), time.process_time()
        time.sleep(_SAMPLE)
        passed = time.perf_counter() - before
        # On a loaded machine it may be late for want of a core, while this process does nothing.
        is_late = passed > 0.8 * sys.getswitchinterval() and time.process_time() - used > _SAMPLE
        # A compile holds the GIL, though the kernel will not.
        if compiler_lock.acquire(blocking=False):
            compiler_lock.release()
            self._watched += passed
            self._held += passed if is_late else 0.0
        return None

    def _handle(self, event: Any) -> None:
        if isinstance(event, Future):
            self._is_warm = True
        elif event is not None and isinstance(event[0], PreparedCall):
            self._pending.append(event)
            self._latest = event[0]
        elif event is not None:
            batch, future = event
            self._running.discard(batch)
            if batch.is_remote:
                self._unpack(batch, future)
            else:
                self._note_local(batch)

    def _note_local(self, batch: _Batch) -> None:
        self._calls += len(batch.requests)
        self._per_call = batch.seconds / len(batch.requests)
        is_quick = self._per_call < _TOO_QUICK
        self._quick_calls = self._quick_calls + len(batch.requests) if is_quick else 0
        if batch.is_alone:
            self._busy += batch.seconds
            self._processor += batch.processor_seconds
        else:
            self._shared_busy += batch.seconds
            self._shared_processor += batch.processor_seconds

    def _decide(self) -> None:
        if not self._is_measured and self._watched >= _PROBE:
            self._watch_streams()
        if self._has_drawn:
            return self._give_up(Code.SHARED_GENERATOR("its calls draw from one random stream"))
        is_all_quick = self._busy + self._shared_busy < _PROBE + _TOO_QUICK * self._calls
        if self._quick_calls >= _CALLS_TO_JUDGE and is_all_quick and not self._is_forced:
            self.was_too_quick = True
            return self._give_up(Code.SMALL_WORK("its calls are too quick to be worth handing out"))
        if not self._is_measured:
            if self._watched < _PROBE and not (self._is_forced and self._per_call < _SAMPLE):
                return None
            self._is_measured = True
            # Calls that mostly sleep are not what kept it waiting, on a loaded machine.
            is_idle = self._calls > 0 and self._processor < self._busy / 10
            self._wants_processes = self._held > self._watched / 2 and not is_idle
            self._thread_count = 1 if self._wants_processes else self._cores
        if self._thread_count > 1 and not self._remote:
            self._review_threads()
        if self._wants_processes and not self._remote:
            self._consider_processes()
        return None

    def _watch_streams(self) -> None:
        """Notes if the first call drew from a global RNG, which its source may not show."""
        if (streams := self._streams) and process_state.has_drawn(streams):
            self._has_drawn = True

    def _review_threads(self) -> None:
        """Adds threads if the calls wait for I/O, and asks for processes if they contend."""
        busy = self._busy or self._shared_busy
        if not busy:
            return
        share_alone = (self._processor if self._busy else self._shared_processor) / busy
        if share_alone < 0.2 and not self._options.threads:
            self._thread_count = self._options.concurrency
        elif self._shared_busy > 10 * _PROBE and self._may_send and not self._wants_processes:
            share = self._shared_processor / self._shared_busy
            self._wants_processes = share_alone > 0.8 and share < 0.6

    def _consider_processes(self) -> None:
        if not self._may_send or self._cores == 1:
            self._wants_processes = False
            return
        if any(inside.writes or inside.own_writes for _, _, inside in self._step.effects.marked):
            return self._stay_here(
                "it changes objects that another process would only have copies of"
            )
        # What has been spent so far is a guess at how much is to come.
        spent = time.perf_counter() - self._began
        to_come = self._site.expected_calls * min(self._per_call, spent) - spent
        assert self._latest
        is_pure = not self._has_permission([self._latest])
        is_open = executors.has_processes(self._options, is_pure=is_pure)
        if self._is_forced or is_open or max(spent, to_come) > _WORTH_PROCESSES:
            try:
                self._admit([self._latest], is_pure=is_pure)
            except Unproved as obstacle:
                return self._suggest_processes(obstacle)
            self._go_remote(is_forced=self._is_forced, is_pure=is_pure)
        return None

    def _has_permission(self, calls: list[PreparedCall]) -> bool:
        callees = (*self._callees, *filter(is_marked, (call.callee for call in calls)))
        return all(map(allows_processes, callees))

    def _admit(self, calls: list[PreparedCall], *, is_pure: bool) -> None:
        """Raises Unproved unless the calls may go to a pool with this purity."""
        if is_pure:
            self._proof.check(calls[0].shared_parts(self._step), are_shared=True)
            self._proof.check([tuple(call) for call in calls])
        elif not self._has_permission(calls):
            raise Unproved("is marked otherwise than the calls before it")

    def _review_copies(self) -> None:
        """Takes pure calls back if their shared data changed, as one may be polling a flag."""
        caller, began = self._remote_caller, time.perf_counter()
        if not (caller and caller.pool.is_pure) or began < self._review_due:
            return
        if self._proof.is_outdated() or caller.is_outdated():
            self._review_due = math.inf
            self._stay_here("what it reads was changed while its calls ran")
            executors.discard(caller.pool, kills=True)
        else:
            self._review_due = began + max(_PROBE, 10 * (time.perf_counter() - began))

    def _suggest_processes(self, obstacle: Unproved) -> None:
        words = f"processes=True would pay; it is not proved pure, as it {obstacle}"
        self._stay_here(words, Code.NEEDS_PROCESSES)

    def _go_remote(self, *, is_forced: bool, is_pure: bool = False) -> None:
        with compiler_lock:  # or a child that is forked meanwhile gets half-imported modules
            import loky  # noqa: F401

            from autopar.overlap.remote_calls import RemoteCaller
            from autopar.overlap.worker import ready

        is_cluster = self._options.traits.is_distributed and not self._is_measured
        options = self._options if is_cluster else replace(self._options, target="cpu")
        if not process_state.hash_seed() and process_state.calls_hash(self._callees):
            reason = "it calls `hash`, which gives other numbers in another process"
            if is_cluster:
                self._give_up(Code.NOT_ON_CLUSTER(reason))
            else:
                self._stay_here(reason)
            return
        pool = executors.pool_for(options, holds_gil=not is_cluster, is_pure=is_pure)
        if pool.where == "threads":  # there is no cluster to use
            return
        compiles = is_cluster or self._site.reaches_kernels(self._step)
        decorator = self._site.rewritten.decorator if compiles else None
        self._remote_caller = RemoteCaller(
            self._step, pool, self._options, self._context, decorator
        )
        self._remote, self._is_measured, self._is_warm = pool, True, is_forced or is_cluster
        if not self._is_warm:
            pool.executor.submit(ready).add_done_callback(self._events.put)

    def _stay_here(self, reason: str, code: Code = Code.NO_WORKERS) -> None:
        self._may_send = self._wants_processes = self._is_warm = False
        self._remote, self._is_measured = None, True
        if self._thread_count == 1:
            self._give_up(code(f"it holds the GIL, and {reason}"))
        elif code is Code.NEEDS_PROCESSES:
            self._site.notes = [*self._site.notes, f"its threads wait for the GIL, and {reason}"]

    def _give_up(self, reason: Reason) -> None:
        self.has_given_up = self._is_measured = True
        self._wants_processes = False
        if not self._site.task_region.is_awaited:
            self._site.reason, self._site.cause = reason, self._step.task_node

    def _hand_out(self) -> None:
        while self._pending and (self.has_given_up or self._is_stopped):
            self._answer(self._pending.popleft(), None)
        remote = self._remote if self._is_warm else None
        if self._is_stopped and remote and remote.where == "cluster":
            for sent in filter(None, (batch.future for batch in self._running)):
                sent.cancel()
        workers = remote.workers if remote else self._thread_count
        size = max(1, min(int(_BATCH / max(self._per_call, 1e-6)), _LARGEST_BATCH))
        size = 1 if self._step.task_node.is_awaited else size if self._calls > 1 or remote else 1
        # A worker must find its next batch waiting, unless that could keep it from an idle one.
        most_batches = 2 * workers if remote and self._per_call < 5 * _BATCH else workers
        self.queue_depth = max(2 * most_batches * size, 4 * self._cores)
        while (
            self._pending and sum(b.is_remote == bool(remote) for b in self._running) < most_batches
        ):
            count = min(size, math.ceil(len(self._pending) / workers))
            batch = _Batch([self._pending.popleft() for _ in range(count)], bool(remote))
            try:
                future = self._send(batch, remote) if remote else self._run_here(batch)
            except BaseException:
                # A pool that fails to start a thread has queued the batch all the same.
                if batch.claim.acquire(blocking=False):
                    self._pending.extendleft(reversed(batch.requests))
                raise
            if future is None:
                return self._hand_out()
            self._watch(batch, future)
            if len(self._running) > 1 or (remote and remote.where == "cluster"):
                self._site.note_overlap(remote.where if remote else "threads")
        return None

    def _watch(self, batch: _Batch, future: Future[Any]) -> None:
        batch.future = future
        self._running.add(batch)
        for other in self._running if len(self._running) > 1 else ():
            other.is_alone = False
        future.add_done_callback(lambda done: self._events.put((batch, done)))

    def _answer(self, request: Request, result: Result | None) -> None:
        with self._counting:
            self._answered += 1
        request[1](result)

    def _run_here(self, batch: _Batch) -> Future[None]:
        return self._threads.executor.submit(self._call_all, batch)

    def _call_all(self, batch: _Batch) -> None:
        if not batch.claim.acquire(blocking=False):
            return
        executors.note_in_pool(True)
        results: list[Result | None] = []
        with thread_settings.applied(self._thread_settings or []):
            for call, _ in batch.requests:
                results.append(None if self._is_stopped else self._call(call, batch))
        self._watch_streams()
        self._streams = None
        for request, result in zip(batch.requests, results, strict=True):
            self._answer(request, result)

    def _call(self, call: PreparedCall, batch: _Batch) -> Result | None:
        context, callee = self._context.copy(), self._site.follow(self._step, call.callee)
        began, used = time.perf_counter(), time.thread_time()
        try:
            result = Result(context.run(callee, *call.arguments, **call.keywords))
        except BaseException as error:
            result = failure(error)
        batch.seconds += time.perf_counter() - began
        batch.processor_seconds += time.thread_time() - used
        result.held = settings_made(self._context, context)
        return result

    def _send(self, batch: _Batch, pool: Pool) -> Future[Any] | None:
        assert self._remote_caller
        began = time.thread_time()
        calls = [call for call, _ in batch.requests]
        try:
            if pool.where != "cluster":  # naming a cluster is permission to use its processes
                self._admit(calls, is_pure=pool.is_pure)
            batch.pickled = self._remote_caller.pack(calls)
        except Unproved as obstacle:
            self._pending.extendleft(reversed(batch.requests))
            self._suggest_processes(obstacle)
            return None
        except Exception as error:
            if pool.where == "cluster":
                refusal = self._remote_caller.refusal(batch.requests[0][0], error)
                for request in batch.requests:
                    self._answer(request, Result(error=refusal))
                return None
            self._pending.extendleft(reversed(batch.requests))
            self._stay_here(f"its call cannot be pickled ({error})")
            return None
        self._packing += time.thread_time() - began
        return self._post(batch)

    def _post(self, batch: _Batch, *, with_shared: bool = False) -> Future[Any]:
        assert self._remote_caller
        try:
            return self._remote_caller.send(batch.pickled, with_shared=with_shared)
        except Exception as error:
            executors.discard(self._remote_caller.pool, kills=self._remote_caller.pool.is_pure)
            failed: Future[Any] = Future()
            # A pool that fails to start a process has queued the batch all the same.
            failed.set_exception(error if isinstance(error, OSError) else NotAhead(repr(error)))
            return failed

    def _unpack(self, batch: _Batch, future: Future[Any]) -> None:
        caller, began = self._remote_caller, time.thread_time()
        assert caller
        is_cluster = caller.pool.where == "cluster"
        try:
            reply = future.result()
            if reply is None:  # that worker has not been sent what the calls share
                return self._watch(batch, self._post(batch, with_shared=True))
            results = caller.unpack(batch.pickled, reply)
        except Exception as error:
            if isinstance(error, BrokenExecutor):
                executors.discard(caller.pool, kills=caller.pool.is_pure)
            is_given_back = caller.pool.is_pure or isinstance(error, NotAhead)
            for request in batch.requests:
                self._answer(request, None if is_given_back else Result(error=error))
            if is_cluster and not is_given_back:
                return None
            return self._stay_here(f"the workers failed: {error!r}")
        for request, result in zip(batch.requests, results, strict=True):
            self._answer(request, result)
        self._calls += len(batch.requests)
        self._per_call = reply.seconds / len(batch.requests)
        self._remote_busy += reply.seconds
        self._packing += time.thread_time() - began + reply.overhead
        is_wasteful = self._packing > max(self._remote_busy, _WORTH_PROCESSES)
        if reply.objection:
            self._stay_here(reply.objection)
        elif is_wasteful and not (is_cluster or self._is_forced):
            self._stay_here("copying its arguments and results takes longer than its work")
        return None
