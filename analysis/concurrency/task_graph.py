"""Task graph: dependences between the nodes of a task region, their levels, and what may overlap.

A task node is *free* if it can be evaluated before the code ahead of it has run. Its color is its
level: the number of calls on the longest chain that it waits for, so calls of one color can be in
flight together. Every other node is *ordered*, and the function itself runs it.
"""

from __future__ import annotations

import ast
import enum
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.concurrency import pure_library, reachability
from autopar.analysis.concurrency.effects import AbstractFrame, AbstractValue, EffectAnalysis, Order
from autopar.analysis.concurrency.name_uses import Usage, path_of
from autopar.analysis.concurrency.reachability import Reach, Slot
from autopar.analysis.concurrency.task_regions import Guard, Role, TaskNode, TaskRegion, hint_for
from autopar.analysis.source.liveness import NameFlows
from autopar.analysis.source.marks import is_marked
from autopar.analysis.source.scopes import (
    Comprehension,
    Names,
    Scope,
    read_names,
    target_names,
    walk_scope,
)

_ONE_STREAM = "its calls draw from one random stream"
_EXITS = (Role.CONTINUE, Role.STOP, Role.RAISE)


class StepKind(enum.Enum):
    """What evaluating a task node involves, which decides where it may run."""

    INLINE = enum.auto()  # a quick expression
    HELPER = enum.auto()  # a call of the user's function that only computes
    MARKED = enum.auto()  # a marked call, or one whose only effects are marked calls


@dataclass(eq=False)
class TaskStep:
    """A task node with its effects and dependences, for the values of one run."""

    task_node: TaskNode
    effects: EffectAnalysis
    kind: StepKind
    own: Names  # the iteration's variables whose objects it may touch
    why_ordered: str = ""  # empty if it is free
    color: int = 0
    inputs: dict[str, list[TaskStep]] = field(default_factory=dict)  # by name, the latest first
    carried: set[str] = field(default_factory=set)  # the inputs that an earlier iteration left
    conditions: list[Guard] = field(default_factory=list)
    predecessors: list[TaskStep] = field(default_factory=list)
    follows_await: bool = False
    names: tuple[str, ...] | None = None  # of the variables that it is evaluated from
    is_sampled: bool = False  # its callee comes from the item, and the first item's is marked

    @property
    def is_call(self) -> bool:
        return self.kind is not StepKind.INLINE


@dataclass
class TaskPlan:
    """The steps of a task region that run ahead, and the memory that each side touches."""

    steps: list[TaskStep]  # the free steps that are worth running ahead; none if nothing overlaps
    reason: Reason = NO_REASON  # why nothing does
    notes: list[str] = field(default_factory=list)  # why the other marked calls stay in order
    cause: TaskNode | None = None
    has_marks: bool = False
    has_ordered_await: bool = False
    writes: set[Slot] = field(default_factory=set)  # by the ordered steps
    writes_items: bool = False
    writes_into_items: bool = False  # the same, less what `@independent` covers in ordered awaits
    reads: set[Slot] = field(default_factory=set)  # by the steps
    marked_writes: set[Slot] = field(default_factory=set)


def plan_task_region(
    region: TaskRegion,
    scope: Scope,
    variables: Mapping[str, object],
    first: int = 0,
    sample: Mapping[str, object] | None = None,
) -> TaskPlan:
    """Plans which task nodes, from number `first` on, may run ahead.

    `sample` holds the loop's first item, to tell which function is called.
    """
    return _Graph(region, scope, variables, first, sample or {}).plan()


def _excludes(one: TaskNode, other: TaskNode) -> bool:
    """Whether two task nodes lie on opposite branches of one test."""
    return any((test, not answer) in other.guards for test, answer in one.guards)


class _Graph:
    def __init__(
        self,
        region: TaskRegion,
        scope: Scope,
        variables: Mapping[str, object],
        first: int,
        sample: Mapping[str, object],
    ) -> None:
        self._region, self._first, self._sample = region, first, sample
        self._targets = target_names(region.target)
        self._sources = region.sources_from(first)
        task_nodes = [
            u for u in region.task_nodes[first:] if not _excludes(u, region.task_nodes[first])
        ]
        given = {name: AbstractValue.of(value) for name, value in variables.items()}
        for name in self._sources:
            own = AbstractValue(own=frozenset([name]), is_new=True)
            user = next((u for u in task_nodes if name in u.reads | u.defines), None)
            is_kept = name in given and user and name in user.reads
            given[name] = AbstractValue.holding([own, given[name]]) if is_kept else own
        given |= {name: AbstractValue(own=frozenset([name])) for name in self._targets}
        names = scope.variables - (scope.free if scope.source.is_module_level else frozenset())
        cells = {name: reachability.cell_slot(name) for name in scope.captured() & names}
        is_private = isinstance(region.node, Comprehension)
        if is_private:
            cells = {name: slot for name, slot in cells.items() if name not in self._targets}
        names |= {name for name in self._sources if name.startswith("<")}
        names |= self._targets if is_private else frozenset()
        self._frame = AbstractFrame(scope.function, given, self._sources, names, cells)
        sampled = given | {name: AbstractValue.of(item) for name, item in sample.items()}
        self._sampled = AbstractFrame(scope.function, sampled, self._sources, names, cells)
        self._steps = [self._step(task_node) for task_node in task_nodes]

    def _step(self, task_node: TaskNode) -> TaskStep:
        effects = self._frame.effects(task_node.usage)
        is_call = task_node.role is Role.CALL
        is_sampled = (
            is_call
            and (path_of(task_node.call.func) or ("",))[0] in self._sample
            and is_marked(self._sampled.value(task_node.call.func).exact)
        )
        if is_sampled:
            effects = self._sampled.effects(task_node.usage)
            effects.own_operands |= self._targets
        effects.writes.update(filter(None, map(self._frame.slot_of, task_node.defines)))
        kind = StepKind.INLINE
        if is_call and (effects.marked or effects.calls_helper or task_node.is_awaited):
            kind = StepKind.MARKED if effects.marked else StepKind.HELPER
        values = [self._frame.value(ast.Name(name, ast.Load())) for name in task_node.reads]
        return TaskStep(
            task_node, effects, kind, AbstractValue.holding(values).own, is_sampled=is_sampled
        )

    def plan(self) -> TaskPlan:
        steps = self._steps
        marked = [step for step in steps if step.effects.marked]
        plan = TaskPlan([], has_marks=bool(marked))
        if not marked:
            plan.cause = next((n.task_node for n in steps if self._would_gain_by_a_mark(n)), None)
            plan.reason = hint_for(plan.cause) if plan.cause else NO_REASON
            return plan
        plan.writes = _writes_of(steps)
        for _, _, inside in (call for step in marked for call in step.effects.marked):
            plan.marked_writes |= inside.writes | inside.suspected
        plan.writes.update(filter(None, map(self._frame.slot_of, self._targets)))
        self._color(plan)
        if self._region.repeats and (obstacle := self._obstacle_to_loop(plan)):
            plan.cause, plan.reason = obstacle
            return plan
        needed = self._needed()
        ordered = [step for step in marked if step.why_ordered]
        plan.notes = [
            f"{_label(step.task_node)} stays in order: {step.why_ordered}" for step in ordered
        ]
        if not self._overlaps(needed):
            if ordered:
                code = (
                    Code.SHARED_GENERATOR
                    if ordered[0].why_ordered == _ONE_STREAM
                    else Code.CALL_ORDER
                )
                plan.cause, plan.reason = ordered[0].task_node, code(plan.notes[0])
            else:
                plan.reason = Code.CALL_ORDER("each of its calls needs the one before it")
            return plan
        plan.steps = needed
        for step in steps:
            effects = step.effects
            if step in needed:
                plan.reads |= effects.reads | self._given_to_marked(step)
            else:
                plan.has_ordered_await |= step.task_node.usage.suspends
                suspected = set() if step.task_node.is_awaited else effects.own_suspected
                plan.writes_into_items |= bool(self._targets & (effects.own_writes | suspected))
                plan.writes_items |= bool(
                    self._targets & (effects.own_writes | effects.own_suspected)
                )
        return plan

    def _would_gain_by_a_mark(self, step: TaskStep) -> bool:
        if not (step.task_node.role is Role.CALL and step.task_node.is_awaited):
            return False
        callee = self._frame.value(step.task_node.call.func).exact
        return step.effects.order > Order.FREE and not pure_library.sleeps(callee)

    def _color(self, plan: TaskPlan) -> None:
        """Links the steps and gives each its level, iterating to a fixed point.

        Each loop-carried variable is assumed to be known early until that turns out wrong.
        """
        late: set[str] = set()
        while True:
            for position, step in enumerate(self._steps):
                step.inputs, step.carried, step.predecessors = {}, set(), []
                earlier = [
                    other
                    for other in self._steps[:position]
                    if not _excludes(other.task_node, step.task_node)
                    and other.task_node.role is not Role.HANDLER
                ]
                reasons = (*self._link(step, earlier, late), *self._objections(step, earlier, plan))
                step.why_ordered = next(iter(reasons), "")
                step.color = max((p.color + p.is_call for p in step.predecessors), default=0)
                step.follows_await = any(
                    p.follows_await or p.task_node.is_awaited for p in step.predecessors
                )
            carried = {name for step in self._steps for name in step.carried}
            found = {
                name
                for step in self._steps
                if step.why_ordered
                or step.color
                or step.is_call
                or self._may_be_cut_off(step.task_node)
                for name in carried & step.task_node.defines
            }
            if found <= late:
                return
            late |= found

    def _may_be_cut_off(self, task_node: TaskNode) -> bool:
        """Whether an earlier failure in its `try` could skip a node, while the loop goes on."""
        earlier = self._region.task_nodes[: task_node.number]
        return any(not set(other.attempts).isdisjoint(task_node.attempts) for other in earlier)

    def _link(self, step: TaskStep, earlier: list[TaskStep], late: set[str]) -> Iterator[str]:
        """Fills in a step's inputs and predecessors, and yields each reason that orders it."""
        task_node = step.task_node
        waits_for: list[tuple[TaskStep, str]] = []
        for name in sorted(task_node.reads & self._sources.keys()):
            producers = step.inputs[name] = []
            for other in reversed(earlier):
                if name in other.task_node.defines:
                    producers.append(other)
                    if set(other.task_node.guards) <= set(task_node.guards):
                        break
            waits_for += [(other, "it needs the result of") for other in producers]
            if not producers and self._region.repeats and name not in self._targets:
                step.carried.add(name)
                if name in late:
                    yield f"it needs the `{name}` that the iteration before it left"
        step.conditions = [guard for guard in task_node.guards if guard[0] >= self._first]
        tests = dict(step.conditions)
        for other in earlier:
            if other.task_node.role in _EXITS:
                step.conditions.append((other.task_node.number, False))
            if (
                other.task_node.number in tests
                or other.task_node.role in _EXITS
                or _leaves(other.task_node)
                or set(other.task_node.attempts) - set(task_node.attempts)
            ):
                waits_for.append((other, "whether it is reached depends on"))
            elif self._shares_an_object(other, step):
                waits_for.append((other, "it shares an object with"))
            elif step.is_call and other.effects.order is Order.OPAQUE:
                waits_for.append((other, "it comes after"))
            elif step.kind is StepKind.MARKED and _is_check(other):
                waits_for.append((other, "it comes after the check in"))
        for other, words in waits_for:
            if other not in step.predecessors:
                step.predecessors.append(other)
            if other.why_ordered:
                yield f"{words} line {other.task_node.node.lineno}, which runs in order"

    def _shares_an_object(self, earlier: TaskStep, later: TaskStep) -> bool:
        if _marked_own_writes(earlier, suspected=True) & later.effects.own_operands:
            return True
        if earlier.effects.marked and later.effects.marked:
            return False  # `@independent` covers the calls, but not making their arguments
        if not earlier.why_ordered and _marked_own_writes(later, suspected=True) & earlier.own:
            return True
        written = earlier.effects.own_writes | _marked_own_writes(earlier)
        return bool(written & later.own or _marked_own_writes(later) & earlier.own)

    def _objections(self, step: TaskStep, earlier: list[TaskStep], plan: TaskPlan) -> Iterator[str]:
        """Yields each reason for which a step's own effects keep it in order."""
        task_node, effects = step.task_node, step.effects
        # In straight-line code, a step has been taken by the time that later code runs.
        rivals = self._steps if self._region.repeats else earlier
        writes, marked_writes = plan.writes, plan.marked_writes
        if not self._region.repeats:
            writes = _writes_of(earlier)
        if task_node.role in (Role.REST, Role.HANDLER) or self._is_out_of_reach(step):
            yield "it is part of a larger statement or expression"
        if effects.order > Order.FREE:
            yield f"{effects.cause} may have effects that must keep their order"
        changed = "the code around it changes what it"
        if effects.reads & (writes | marked_writes):
            yield f"{changed} reads"
        has_opaque = any(other.effects.order is Order.OPAQUE for other in rivals)
        if has_opaque and effects.calls_helper and any(not name for _, name in effects.reads):
            yield "it is not marked itself, and reads data that an ordered call could change"
        for callee, _, inside in effects.marked:
            # What a marked function itself writes is covered by its `@independent`.
            self_written = {owner for owner, name in inside.writes if owner}
            at_risk = {slot for slot in writes - inside.writes if slot[0] not in self_written}
            if at_risk & self._given_to_marked(step):
                yield f"{changed} is given"
            # An ordered await is what `@independent` lets it overtake.
            for other in rivals:
                own_names = set(filter(None, map(self._frame.slot_of, other.task_node.defines)))
                if other.task_node.is_awaited:
                    at_risk -= (other.effects.writes | other.effects.suspected) - own_names
            if at_risk and at_risk & Reach([callee]).slots:
                yield f"{changed} reads"
            if not task_node.is_awaited and _draws_from_shared_stream(callee, step):
                yield _ONE_STREAM

    def _is_out_of_reach(self, step: TaskStep) -> bool:
        task_node = step.task_node
        if any(isinstance(part, ast.NamedExpr | ast.Lambda) for part in ast.walk(task_node.form)):
            return True
        if task_node.role is not Role.CALL:
            return task_node.usage.suspends or bool(step.effects.marked)
        if task_node.is_awaited:
            return len(task_node.usage.awaited) > 1
        callee = self._frame.value(task_node.call.func).exact
        runs_later = (inspect.iscoroutinefunction, inspect.isgeneratorfunction)
        return task_node.usage.suspends or (
            step.is_call and any(test(callee) for test in runs_later)
        )

    def _given_to_marked(self, step: TaskStep) -> set[Slot]:
        given = (value for _, values, _ in step.effects.marked for value in values)
        return Reach(root for value in given for root in value.roots).slots

    def _obstacle_to_loop(self, plan: TaskPlan) -> tuple[TaskNode, Reason] | None:
        for step in self._steps:
            task_node, line = step.task_node, step.task_node.node.lineno
            is_late = step.why_ordered or step.color
            if (task_node.role is Role.STOP and is_late) or (
                task_node.role is Role.REST and _stops(task_node)
            ):
                return task_node, Code.CALL_ORDER(
                    f"line {line} may end or suspend the loop, so no call starts early"
                )
            if any(map(self._paces, task_node.usage.calls)):
                return task_node, Code.CALL_ORDER(
                    f"the sleep on line {line} sets the pace of its calls"
                )
        items = self._region.items
        if isinstance(self._region.node, Comprehension) and len(self._region.node.generators) > 1:
            assert items
            effects = self._frame.effects(Usage([items]))
            if effects.order > Order.FREE or effects.marked or effects.reads & plan.writes:
                return self._steps[0].task_node, Code.READ_AHEAD(
                    "its `for` clauses cannot be read ahead"
                )
        return None

    def _paces(self, call: ast.Call) -> bool:
        only_yields = bool(call.args) and getattr(call.args[0], "value", None) == 0
        return pure_library.sleeps(self._frame.value(call.func).exact) and not only_yields

    def _needed(self) -> list[TaskStep]:
        """The free calls and what they wait for. A loop's exits tell how far to run ahead."""
        free = [step for step in self._steps if not step.why_ordered]
        pending = [
            step
            for step in free
            if step.kind is StepKind.MARKED
            or (self._region.repeats and step.kind is StepKind.HELPER and step.follows_await)
            or (self._region.repeats and step.task_node.role in _EXITS and not step.color)
        ]
        needed: set[TaskStep] = set()
        while pending:
            step = pending.pop()
            if step not in needed:
                needed.add(step)
                pending += step.predecessors
                pending += [other for other in free if other.task_node.defines & step.carried]
        return [step for step in free if step in needed]

    def _overlaps(self, steps: list[TaskStep]) -> bool:
        is_awaited = self._region.is_awaited
        calls = [
            n for n in steps if n.kind is StepKind.MARKED and n.task_node.is_awaited == is_awaited
        ]
        widths = Counter(step.color for step in calls)
        return max(widths.values(), default=0) > (0 if self._region.repeats else 1)


def _label(task_node: TaskNode) -> str:
    if task_node.role is Role.CALL:
        return f"`{ast.unparse(task_node.call.func)}`"
    return f"the call on line {task_node.node.lineno}"


def _writes_of(steps: list[TaskStep]) -> set[Slot]:
    return set().union(*(step.effects.writes | step.effects.suspected for step in steps))


def _marked_own_writes(step: TaskStep, *, suspected: bool = False) -> set[str]:
    insides = [inside for _, _, inside in step.effects.marked]
    return set().union(
        *(i.own_writes | i.own_suspected if suspected else i.own_writes for i in insides)
    )


def _is_check(step: TaskStep) -> bool:
    """Whether a step has no effect and no result, so that it can only be there to raise."""
    task_node = step.task_node
    is_dropped = (
        isinstance(task_node.statement, ast.Expr) and task_node.statement.value is task_node.node
    )
    return is_dropped and step.effects.order is Order.FREE and not step.effects.marked


def _leaves(task_node: TaskNode) -> bool:
    if task_node.role is not Role.REST or not hasattr(task_node.form, "body"):
        return _stops(task_node) and task_node.role is Role.REST
    assert isinstance(task_node.form, ast.stmt)
    raises = any(isinstance(part, ast.Raise | ast.Assert) for part in walk_scope([task_node.form]))
    return raises or bool(NameFlows(read_names).of(task_node.form).exits) or _stops(task_node)


def _stops(task_node: TaskNode) -> bool:
    if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in walk_scope([task_node.form])):
        return True
    if task_node.form is not task_node.node or not isinstance(task_node.form, ast.stmt):
        return False
    return bool(NameFlows(read_names).of(task_node.form).exits - {ast.Continue})


def _draws_from_shared_stream(callee: object, step: TaskStep) -> bool:
    given = (root for _, values, _ in step.effects.marked for v in values for root in v.roots)
    reach = Reach([callee, *given])
    if any(map(pure_library.is_generator_of_numbers, reach.objects.values())):
        return True
    if any(
        pure_library.draws_globally(f) and not pure_library.is_pure(f) for f in reach.globals_used()
    ):
        return True
    return any(inside.draws for _, _, inside in step.effects.marked)
