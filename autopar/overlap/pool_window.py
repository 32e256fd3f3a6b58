"""A look-ahead window for blocking calls, which run on a thread pool or a process pool."""

from __future__ import annotations

import queue
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import TYPE_CHECKING

from autopar.analysis.concurrency.task_graph import StepKind, TaskPlan, TaskStep
from autopar.analysis.source.marks import is_marked
from autopar.base.errors import NotAhead
from autopar.base.signal_handlers import reraise_if_from_handler
from autopar.overlap.dispatcher import Dispatcher
from autopar.overlap.lookahead import JobState, StepJob, Window
from autopar.overlap.results import Result, failure
from autopar.overlap.steps import PreparedCall

if TYPE_CHECKING:
    from autopar.overlap.sites import OverlapSite

# Once its calls have been too quick to hand out, an iteration this long is worth a new look.
_SLOW_SECONDS = 0.005


class PooledWindow(Window):
    def __init__(self, site: OverlapSite, plan: TaskPlan, variables: dict[str, object]) -> None:
        super().__init__(site, plan, variables)
        self._dispatchers: dict[TaskStep, Dispatcher] = {}
        self._calls: dict[StepJob, PreparedCall] = {}
        self._results: queue.SimpleQueue[tuple[StepJob, Result | None]] = queue.SimpleQueue()
        self._is_paused = False
        self.has_paid = False

    def capacity(self) -> int:
        depths = [d.queue_depth for d in self._dispatchers.values() if not d.has_given_up]
        self._is_paused = bool(self._dispatchers) and not depths
        return 0 if self._is_paused else max(depths, default=2)

    def items(self) -> Iterator[object]:
        clock = time.perf_counter
        while self.advance():
            assert self.iteration
            yield self.iteration.item
            if self._is_paused and not self.ahead and not self.carried and self.is_looking_ahead:
                self.leave_iteration()
                may_resume = all(d.was_too_quick for d in self._dispatchers.values())
                for item in self.unread:
                    started = clock()
                    yield item
                    if may_resume and clock() - started > _SLOW_SECONDS:
                        self.stop_dispatchers()
                        self._dispatchers = {}
                        break

    def start(self, job: StepJob) -> None:
        if job.step.kind is StepKind.MARKED:
            self.submit(job)
        else:
            self.call_here(job)

    def call_of(self, job: StepJob) -> PreparedCall:
        call: PreparedCall = self._calls.pop(job) if job in self._calls else self.evaluate(job)
        if job.step.is_sampled and not is_marked(call.callee):
            raise NotAhead
        return call

    def call_here(self, job: StepJob) -> None:
        try:
            call = self.call_of(job)
        except Exception:
            reraise_if_from_handler()
            return self.give_back(job)
        try:
            callee = self.site.follow(job.step, call.callee)
            result = Result(callee(*call.arguments, **call.keywords))
        except Exception as error:
            result = failure(error)
        return self.finish(job, result)

    def submit(self, job: StepJob) -> None:
        dispatcher = self.dispatcher_of(job)
        if self.failed_at and job.place > self.failed_at:
            return self.settle(job, JobState.LEFT)
        if dispatcher.has_given_up:
            return self.declined(job)
        try:
            call = self._calls[job] = self.call_of(job)
        except Exception:
            reraise_if_from_handler()
            return self.give_back(job)
        job.state = JobState.RUNNING
        return dispatcher.submit(call, partial(self._post, job))

    def dispatcher_of(self, job: StepJob) -> Dispatcher:
        if job.step not in self._dispatchers:
            self._dispatchers[job.step] = Dispatcher(self.site, job.step, self.context)
        return self._dispatchers[job.step]

    def _post(self, job: StepJob, result: Result | None) -> None:
        """Queues a call's result. Any thread may call this."""
        self._results.put((job, result))
        self.notify()

    def notify(self) -> None:
        pass

    def declined(self, job: StepJob) -> None:
        self.settle(job, JobState.LEFT)

    def collect(self) -> None:
        while not self._results.empty():
            self._receive(*self._results.get())

    def _receive(self, job: StepJob, result: Result | None) -> None:
        if job.state is JobState.RUNNING:
            if result is None:
                self.declined(job)
            else:
                self.finish(job, result)
        self._calls.pop(job, None)

    def has(self, number: int) -> bool:
        """Waits for a step. Returns True if the function is to take its result."""
        job = self.job(number)
        if job is None:
            return False
        try:
            while job.state <= JobState.RUNNING:
                self._receive(*self._results.get())
                self.collect()
                self.pump()
        except BaseException:  # from a signal, and a handler in the loop may catch it
            self.drop_with_dependents(job)
            self.drop_waiting()
            raise
        return job.state in (JobState.DONE, JobState.FAILED)

    def stop_dispatchers(self) -> None:
        for dispatcher in self._dispatchers.values():
            dispatcher.stop()
            self.has_paid |= not dispatcher.was_too_quick

    def unfinished(self) -> list[Future[None]]:
        """Futures that are all done once no call is running."""
        return [d.ended for d in self._dispatchers.values() if d.is_busy]

    def close(self, *, waits: bool) -> None:
        self.leave_all()
        self.stop_dispatchers()
        if waits:
            wait(self.unfinished())
