"""The look-ahead window: runs steps of later iterations early, and retires them in order.

The function itself still runs every statement in the source's order. Where a step has been run for
it, it takes the result instead. So its variables, handlers and ordered effects need no care here.
"""

from __future__ import annotations

import ast
import enum
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.concurrency import pure_library
from autopar.analysis.concurrency.lazy_numpy import np
from autopar.analysis.concurrency.reachability import Reach, Slot, items_slot
from autopar.analysis.concurrency.task_graph import TaskPlan, TaskStep
from autopar.analysis.concurrency.task_regions import Role, result_name
from autopar.analysis.source.scopes import assigned_names, walk_scope
from autopar.base.errors import NotAhead
from autopar.base.signal_handlers import reraise_if_from_handler
from autopar.overlap import steps
from autopar.overlap.results import Result

if TYPE_CHECKING:
    from autopar.overlap.sites import OverlapSite

_NO_VALUE = object()


class JobState(enum.IntEnum):
    WAITING = 0
    RUNNING = 1
    DONE = 2
    SKIPPED = 3  # the iteration does not reach it
    FAILED = 4
    LEFT = 5  # to the function itself


class StepJob:
    """One step of one iteration."""

    __slots__ = (
        "blockers",
        "dependents",
        "inputs",
        "iteration",
        "result",
        "state",
        "step",
        "values",
    )

    def __init__(self, step: TaskStep, iteration: Iteration) -> None:
        self.step, self.iteration, self.state = step, iteration, JobState.WAITING
        self.blockers = len(step.predecessors)
        self.dependents: list[StepJob] = []
        self.inputs: dict[str, object] = {}
        self.values: dict[str, object] = {}
        self.result = Result()

    @property
    def place(self) -> tuple[int, int]:
        return self.iteration.index, self.step.task_node.number


class Iteration:
    """An iteration that has been begun: its item, its variables and a job for each step."""

    __slots__ = ("index", "item", "jobs", "slots", "variables")

    def __init__(self, index: int, item: object) -> None:
        self.index, self.item = index, item
        self.variables: dict[str, object] = {}
        self.jobs: dict[int, StepJob] = {}
        self.slots: set[Slot] = set()  # of its item, if the loop may write to those


class Window:
    """The iterations begun ahead of the function. Subclasses start calls and wait for them."""

    def __init__(self, site: OverlapSite, plan: TaskPlan, variables: dict[str, object]) -> None:
        self.site, self.plan = site, plan
        self.iteration: Iteration | None = None  # the one that the function is in
        self.ahead: deque[Iteration] = deque()
        self.context = copy_context()
        self.is_looking_ahead = True
        self.failed_at: tuple[int, int] | None = None  # nothing after it is started
        self._variables = variables
        self.carried = {name for step in plan.steps for name in step.carried}
        self.unread: Iterator[object] = iter(())
        self._error: Exception | None = None  # from the items, for when the loop gets that far
        self._count = 0
        handlers = [u.form for u in site.task_region.task_nodes if u.role is Role.HANDLER]
        self._handled = assigned_names(handlers)  # the variables that a failure may change
        exits = (ast.Break, ast.Return, ast.Raise)
        self._handlers_go_on = not any(isinstance(node, exits) for node in walk_scope(handlers))

    def start(self, job: StepJob) -> None:
        raise NotImplementedError

    def drop(self, job: StepJob) -> None:
        """Gives up a job whose result the function will not take."""
        job.state = JobState.LEFT

    def drop_with_dependents(self, job: StepJob) -> None:
        """Drops a job that the function goes on without, and what used its value.

        A call that has begun with other values stands, or the function would make it again.
        """
        doubtful = {job.step}
        for other in job.iteration.jobs.values():  # in the source's order
            step = other.step
            if other is job or not doubtful.isdisjoint(step.predecessors):
                has_begun = other.state in (JobState.RUNNING, JobState.DONE, JobState.FAILED)
                is_void = any(not doubtful.isdisjoint(found) for found in step.inputs.values())
                if other is job or is_void or self._handled & step.task_node.reads or not has_begun:
                    self.drop(other)
                doubtful.add(step)

    def drop_waiting(self) -> None:
        """Drops the jobs not yet started, as an interrupt may have come while one was starting."""
        for iteration in (*filter(None, [self.iteration]), *self.ahead):
            for job in iteration.jobs.values():
                if job.state is JobState.WAITING:
                    self.drop(job)

    def capacity(self) -> int:
        """How many iterations may be ahead at this moment."""
        raise NotImplementedError

    def pump(self) -> None:
        """Begins iterations, as far as there is room."""
        while self.may_begin() and self.begin_next():
            pass

    def may_begin(self) -> bool:
        return self.is_looking_ahead and not self.failed_at and len(self.ahead) < self.capacity()

    def items(self) -> Iterator[object]:
        while self.advance():
            assert self.iteration
            yield self.iteration.item

    def advance(self) -> bool:
        """Moves the function on to its next iteration. False if there is none."""
        self.leave_iteration()
        self.pump()
        if not self.ahead:
            if error := self._error:
                self._error = None
                raise error
            item = next(self.unread, _NO_VALUE)
            if item is _NO_VALUE:
                return False
            self.is_looking_ahead &= not self.carried  # it has missed this iteration's updates
            self.ahead.append(Iteration(self._count, item))
            self._count += 1
        self.iteration = self.ahead.popleft()
        return True

    def leave_iteration(self) -> None:
        iteration, self.iteration = self.iteration, None
        if iteration is None:
            return
        for job in iteration.jobs.values():
            if job.state <= JobState.RUNNING:
                self.drop(job)
            job.dependents = []
        iteration.jobs = {}  # a cycle would keep results alive until the next collection
        if self.failed_at and self.failed_at[0] <= iteration.index:
            self.failed_at = None

    def leave_all(self) -> None:
        self.is_looking_ahead = False
        self.leave_iteration()
        while self.ahead:
            self.iteration = self.ahead.popleft()
            self.leave_iteration()

    def job(self, number: int) -> StepJob | None:
        return self.iteration.jobs.get(number) if self.iteration else None

    def take(self, number: int) -> Any:
        """Returns the result of a step of the current iteration, or raises its error."""
        assert self.iteration
        job = self.iteration.jobs[number]
        self._show_earlier(job)
        if job.state is JobState.FAILED and not self.site.task_region.repeats:
            self.leave_all()
        return job.result.deliver()

    def _show_earlier(self, job: StepJob) -> None:
        """Delivers the effects of the calls inside a step's expression, which nobody takes."""
        for step in job.step.predecessors:
            earlier = job.iteration.jobs[step.task_node.number]
            if (
                earlier.state is JobState.DONE
                and step.task_node.statement is job.step.task_node.statement
            ):
                self._show_earlier(earlier)
                earlier.result.deliver()

    def begin_next(self) -> bool:
        try:
            item = next(self.unread, _NO_VALUE)
        except Exception as error:
            reraise_if_from_handler()
            self._error, self.is_looking_ahead = error, False
            return False
        if item is _NO_VALUE:
            return False
        iteration = Iteration(self._count, item)
        self._count += 1
        try:
            steps.bind(self.site.task_region.target, item, iteration.variables)
            if self.plan.writes_items and self._is_in_use(iteration):
                raise NotAhead
            self._add_jobs(iteration)
        except NotAhead:
            self.is_looking_ahead &= not (self.carried or any(map(_is_stop, self.plan.steps)))
        except BaseException:  # from a signal, and a handler in the loop may catch it
            self.is_looking_ahead = False
            raise
        finally:
            self.ahead.append(iteration)
        return True

    def _is_in_use(self, iteration: Iteration) -> bool:
        """True if an earlier iteration may still change this one's item, or a part of it."""
        if self.plan.writes_into_items:
            reach = Reach(iteration.variables.values())
            # Views of one array need not meet, so their bytes decide.
            arrays = {
                items_slot(x) for x in iteration.variables.values() if isinstance(x, np.ndarray)
            }
            iteration.slots = reach.slots - reach.foreign - arrays
        mine = [value for value in iteration.variables.values() if not pure_library.is_value(value)]
        for other in (*self.ahead, *filter(None, [self.iteration])) if mine else ():
            if not iteration.slots.isdisjoint(other.slots):
                return True
            for theirs in other.variables.values():
                if any(value is theirs or _share_memory(value, theirs) for value in mine):
                    return True
        return False

    def _add_jobs(self, iteration: Iteration) -> None:
        for name in self.carried.intersection(self._variables):
            iteration.variables.setdefault(name, self._variables[name])
        jobs = iteration.jobs = {
            step.task_node.number: StepJob(step, iteration) for step in self.plan.steps
        }
        for job in jobs.values():
            for step in job.step.predecessors:
                jobs[step.task_node.number].dependents.append(job)
        for job in [job for job in jobs.values() if not job.blockers]:
            self._make_ready(job)
        for job in jobs.values():
            if _is_stop(job.step):
                self.is_looking_ahead &= job.state is JobState.SKIPPED
            for name in self.carried & job.step.task_node.defines:
                if name in job.values:
                    self._variables[name] = job.values[name]
                elif job.state is not JobState.SKIPPED:
                    self.is_looking_ahead = False

    def _make_ready(self, job: StepJob) -> None:
        jobs, step = job.iteration.jobs, job.step
        for number, answer in step.conditions:
            test = jobs[number]
            if test.state <= JobState.SKIPPED and bool(test.result.value) != answer:
                return self.settle(job, JobState.SKIPPED)
        if any(
            jobs[other.task_node.number].state >= JobState.FAILED for other in step.predecessors
        ):
            return self.settle(job, JobState.LEFT)
        try:
            job.inputs = {name: self._input(job, name) for name in self.site.inputs_of(step)}
            steps.check_inputs(step, job.inputs)
        except NotAhead:
            return self.settle(job, JobState.LEFT)
        if step.is_call:
            return self.start(job)
        try:
            value = self.evaluate(job)
        except Exception:
            reraise_if_from_handler()
            return self.give_back(job)
        self.finish(job, Result(value))
        if step.task_node.role is Role.RAISE:
            self._note_failure(job)
        return None

    def _input(self, job: StepJob, name: str) -> object:
        iteration = job.iteration
        for producer in job.step.inputs.get(name, ()):
            source = iteration.jobs[producer.task_node.number]
            if source.state is not JobState.SKIPPED:
                if name not in source.values:
                    raise NotAhead
                return source.values[name]
        if name in iteration.variables:
            return iteration.variables[name]
        if name.startswith("<"):
            return None  # the branch of a conditional expression that is not taken
        is_stale = self.site.task_region.repeats and name in job.step.inputs
        if is_stale or name not in self._variables:
            raise NotAhead
        return self._variables[name]

    def evaluate(self, job: StepJob) -> Any:
        inputs, job.inputs = job.inputs, {}
        return self.site.evaluator_of(job.step)(*inputs.values())

    def give_back(self, job: StepJob) -> None:
        """Leaves a step that raised with no effect to the function, which will raise the same."""
        self._note_failure(job)
        self.settle(job, JobState.LEFT)

    def finish(self, job: StepJob, result: Result) -> None:
        if job.state > JobState.RUNNING:
            return
        job.result, task_node = result, job.step.task_node
        if result.error is not None:
            self._note_failure(job)
            return self.settle(job, JobState.FAILED)
        job.values = {result_name(task_node.number): result.value}
        target = (
            task_node.form.target if isinstance(task_node.form, ast.AugAssign) else task_node.target
        )
        try:
            steps.bind(target, result.value, job.values)
        except NotAhead:
            job.values = {result_name(task_node.number): result.value}
        return self.settle(job, JobState.DONE)

    def settle(self, job: StepJob, state: JobState) -> None:
        """Sets a job's final state, and starts the dependents that waited only for it."""
        job.state = state
        for dependent in job.dependents:
            dependent.blockers -= 1
            if not dependent.blockers and dependent.state is JobState.WAITING:
                self._make_ready(dependent)

    def _note_failure(self, job: StepJob) -> None:
        if not (job.step.task_node.attempts and self._handlers_go_on):
            self.failed_at = min(self.failed_at or job.place, job.place)


def settings_made(before: Context, after: Context) -> list[Callable[[], object]]:
    """What a call has set in its copy of the context, for its caller to see as well."""
    return [
        partial(variable.set, value)
        for variable, value in after.items()
        if before.get(variable, _NO_VALUE) is not value
    ]


def _is_stop(step: TaskStep) -> bool:
    return step.task_node.role is Role.STOP


def _share_memory(one: object, other: object) -> bool:
    are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return are_arrays and bool(np.may_share_memory(one, other))
