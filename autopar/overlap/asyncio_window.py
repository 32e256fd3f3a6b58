"""A look-ahead window for awaited calls, each of which runs in an asyncio task."""

from __future__ import annotations

import asyncio
import heapq
import inspect
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.concurrency.task_graph import TaskPlan
from autopar.analysis.source.marks import is_marked
from autopar.overlap.lookahead import JobState, StepJob, settings_made
from autopar.overlap.pool_window import PooledWindow
from autopar.overlap.results import Result, failure

if TYPE_CHECKING:
    from autopar.overlap.sites import OverlapSite


class _ConcurrencyLimit:
    """A semaphore for the awaits in flight besides the first. Nested windows share one."""

    def __init__(self, concurrency: int) -> None:
        self.spare = concurrency - 1


_limits: dict[asyncio.Task[Any] | None, _ConcurrencyLimit] = {}


class TaskWindow(PooledWindow):
    def __init__(self, site: OverlapSite, plan: TaskPlan, variables: dict[str, object]) -> None:
        super().__init__(site, plan, variables)
        self._loop = asyncio.get_running_loop()
        self._limit = site.rewritten.options.concurrency
        self._parent_task = asyncio.current_task()
        self._is_outermost = self._parent_task not in _limits
        self._shared_limit = _limits.setdefault(self._parent_task, _ConcurrencyLimit(self._limit))
        self._borrowed = 0
        self._ready: list[tuple[int, int, int, StepJob]] = []
        self._tasks: dict[StepJob, asyncio.Task[None]] = {}
        self._wanted: StepJob | None = None
        self._wake_up: asyncio.Future[None] | None = None

    def capacity(self) -> int:
        if not self.site.task_region.repeats:
            return 1
        # Only while the function waits for a slow call, and only to keep the others busy.
        is_starved = self._is_blocked() and not self._ready and len(self._tasks) < self._limit
        return self._limit * (2 if is_starved else 1) - (self.iteration is not None)

    def _is_blocked(self) -> bool:
        return self._wanted is not None and self._wanted.state <= JobState.RUNNING

    def start(self, job: StepJob) -> None:
        if job.step.task_node.is_awaited:
            place = job.iteration.index, job.step.color, job.step.task_node.number
            heapq.heappush(self._ready, (*place, job))
        elif job.step.follows_await:
            self.submit(job)
        else:  # the function gets there with no await in between, so it could not wait for it
            self.call_here(job)

    def declined(self, job: StepJob) -> None:
        self.call_here(job)

    def notify(self) -> None:
        with suppress(RuntimeError):  # the loop has been closed
            self._loop.call_soon_threadsafe(self._on_result, context=self.context.copy())

    def _on_result(self) -> None:
        self.collect()
        self.pump()
        if self._wake_up and not self._wake_up.done() and not self._must_wait():
            self._wake_up.set_result(None)

    def pump(self) -> None:
        self._launch()
        while self.may_begin() and self.begin_next():
            self._launch()

    def _launch(self) -> None:
        # The function's own await is in flight too, unless it is one of these.
        own = self._is_blocked() or not self.plan.has_ordered_await
        needed = max(len(self._tasks) - own, 0)
        if needed < self._borrowed:
            self._shared_limit.spare += self._borrowed - needed
            self._borrowed = needed
        while self._ready:
            job = self._ready[0][-1]
            if job.state is not JobState.WAITING:
                heapq.heappop(self._ready)
                continue
            if self.failed_at and job.place > self.failed_at:
                if job.iteration.index > self.failed_at[0]:
                    return
                heapq.heappop(self._ready)
                self.settle(job, JobState.LEFT)
                continue
            if len(self._tasks) + 1 - own > self._borrowed:
                if self._shared_limit.spare <= 0:
                    return
                self._shared_limit.spare -= 1
                self._borrowed += 1
            heapq.heappop(self._ready)
            self._create_task(job)

    def _create_task(self, job: StepJob) -> None:
        job.state, context = JobState.RUNNING, self.context.copy()
        outcome: list[Result | None] = []
        task = self._loop.create_task(self._await(job, outcome), context=context)
        self._tasks[job], _limits[task] = task, self._shared_limit
        task.add_done_callback(partial(self._on_done, job, outcome, context))
        if len(self._tasks) > 1 or self.plan.has_ordered_await:
            self.site.note_overlap("asyncio")

    async def _await(self, job: StepJob, outcome: list[Result | None]) -> None:
        try:
            call = self.call_of(job)
        except Exception:
            return outcome.append(None)
        try:
            if self._is_remote(call):
                return outcome.append(await self._await_remotely(job, call))
            callee = self.site.follow(job.step, call.callee)
            outcome.append(Result(await callee(*call.arguments, **call.keywords)))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            outcome.append(failure(error))

    def _is_remote(self, call: Any) -> bool:
        is_cluster = self.site.rewritten.options.traits.is_distributed and is_marked(call.callee)
        return is_cluster and inspect.iscoroutinefunction(call.callee)

    async def _await_remotely(self, job: StepJob, call: Any) -> Result:
        future: asyncio.Future[Result | None] = self._loop.create_future()

        def settle(result: Result | None) -> None:
            if not future.done():
                future.set_result(result)

        def deliver(result: Result | None) -> None:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(settle, result)

        self.dispatcher_of(job).submit(call, deliver)
        return await future or Result(await call.callee(*call.arguments, **call.keywords))

    def _on_done(
        self, job: StepJob, outcome: list[Result | None], context: Context, task: asyncio.Task[None]
    ) -> None:
        del self._tasks[job], _limits[task]
        if not task.cancelled():
            task.exception()  # Ctrl-C, which has stopped the loop already
        result = outcome.pop() if outcome else Result(error=asyncio.CancelledError())
        if job.state is JobState.RUNNING:
            if result is None:
                self.give_back(job)
            else:
                result.held = [*result.held, *settings_made(self.context, context)]
                self.finish(job, result)
        self._on_result()

    def drop(self, job: StepJob) -> None:
        super().drop(job)
        if task := self._tasks.get(job):
            task.cancel()

    def _must_wait(self) -> bool:
        job = self._wanted
        if job is None or job.state <= JobState.RUNNING:
            return job is not None
        # The calls that follow with no await of their own are waited for here.
        others = job.iteration.jobs.values() if job.state is JobState.DONE else ()
        return any(j.state is JobState.RUNNING and not j.step.task_node.is_awaited for j in others)

    async def wait(self, number: int) -> bool:
        """Waits for a step. Returns True if the function is to take its result."""
        job = self._wanted = self.job(number)
        if job is None:
            return False
        try:
            self.pump()
            if not self._must_wait() and job.state is JobState.DONE:
                await asyncio.sleep(0)  # or a run of finished calls would starve the loop
            while self._must_wait():
                self._wake_up = self._loop.create_future()
                await self._wake_up
        except BaseException:
            # A handler in the loop may catch this. It must not find the call still running.
            self.drop_with_dependents(job)
            raise
        finally:
            self._wanted = self._wake_up = None
        return job.state in (JobState.DONE, JobState.FAILED)

    def has(self, number: int) -> bool:
        job = self.job(number)
        if job and job.state is JobState.RUNNING and not job.step.task_node.is_awaited:
            return super().has(number)  # it blocks, as the plain call would
        if job and job.state <= JobState.RUNNING:
            self.drop(job)
            self.settle(job, JobState.LEFT)
        return job is not None and job.state in (JobState.DONE, JobState.FAILED)

    def abandon(self) -> None:
        """Cancels everything, and waits for nothing."""
        with suppress(RuntimeError):  # the loop has been closed
            self.leave_all()
        self.stop_dispatchers()
        if self._is_outermost:
            _limits.pop(self._parent_task, None)
        self._shared_limit.spare += self._borrowed
        self._borrowed = 0

    async def aclose(self) -> None:
        """Cancels everything, and returns once it has all stopped, even if cancelled itself."""
        self.abandon()
        busy = [asyncio.wrap_future(future) for future in self.unfinished()]
        pending: set[asyncio.Future[Any]] = {*self._tasks.values(), *busy}
        cancellation = None
        while pending:
            try:
                pending = (await asyncio.wait(pending))[1]
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation:
            raise cancellation
