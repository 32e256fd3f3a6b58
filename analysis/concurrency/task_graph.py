"""The graph of a stretch's units for the values at hand, its coloring, and the plan from that.

A unit is *free* if it can be evaluated before the code ahead of it has run. Its color is the number
of calls on the longest chain that it waits for, so calls of one color can be in flight together.
Everything else is ordered, and is left to the function itself.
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
    INLINE = enum.auto()  # a quick expression
    HELPER = enum.auto()  # a call of the user's function that only computes
    MARKED = enum.auto()  # a marked call, or one whose only effects are marked calls


@dataclass(eq=False)
class TaskStep:
    unit: TaskNode
    effects: EffectAnalysis
    kind: StepKind
    own: Names  # the iteration's variables whose objects it may touch
    hold: str = ""  # why it is not free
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
    steps: list[TaskStep]  # the free units that are worth running ahead; none if nothing overlaps
    reason: Reason = NO_REASON  # why nothing does
    notes: list[str] = field(default_factory=list)  # why the other marked calls keep their turn
    cause: TaskNode | None = None
    has_marks: bool = False
    has_ordered_await: bool = False
    writes: set[Slot] = field(default_factory=set)  # by the ordered units
    writes_items: bool = False
    writes_into_items: bool = False  # the same, less what the mark vouches for in ordered awaits
    reads: set[Slot] = field(default_factory=set)  # by the steps
    marked_writes: set[Slot] = field(default_factory=set)


def plan_stretch(
    stretch: TaskRegion,
    scope: Scope,
    variables: Mapping[str, object],
    first: int = 0,
    sample: Mapping[str, object] | None = None,
) -> TaskPlan:
    """Plans from unit `first` on. `sample` has the loop's first item, to tell what is called."""
    return _Graph(stretch, scope, variables, first, sample or {}).plan()


def _excludes(one: TaskNode, other: TaskNode) -> bool:
    return any((test, not answer) in other.guards for test, answer in one.guards)


class _Graph:
    def __init__(
        self,
        stretch: TaskRegion,
        scope: Scope,
        variables: Mapping[str, object],
        first: int,
        sample: Mapping[str, object],
    ) -> None:
        self._stretch, self._first, self._sample = stretch, first, sample
        self._targets = target_names(stretch.target)
        self._sources = stretch.sources_from(first)
        units = [u for u in stretch.units[first:] if not _excludes(u, stretch.units[first])]
        given = {name: AbstractValue.of(value) for name, value in variables.items()}
        for name in self._sources:
            own = AbstractValue(own=frozenset([name]), is_new=True)
            user = next((u for u in units if name in u.reads | u.defines), None)
            is_kept = name in given and user and name in user.reads
            given[name] = AbstractValue.holding([own, given[name]]) if is_kept else own
        given |= {name: AbstractValue(own=frozenset([name])) for name in self._targets}
        names = scope.variables - (scope.free if scope.source.is_module_level else frozenset())
        cells = {name: reachability.cell_slot(name) for name in scope.captured() & names}
        is_private = isinstance(stretch.node, Comprehension)
        if is_private:
            cells = {name: slot for name, slot in cells.items() if name not in self._targets}
        names |= {name for name in self._sources if name.startswith("<")}
        names |= self._targets if is_private else frozenset()
        self._frame = AbstractFrame(scope.function, given, self._sources, names, cells)
        sampled = given | {name: AbstractValue.of(item) for name, item in sample.items()}
        self._sampled = AbstractFrame(scope.function, sampled, self._sources, names, cells)
        self._nodes = [self._node(unit) for unit in units]

    def _node(self, unit: TaskNode) -> TaskStep:
        effects = self._frame.effects(unit.usage)
        is_call = unit.role is Role.CALL
        is_sampled = (
            is_call
            and (path_of(unit.call.func) or ("",))[0] in self._sample
            and is_marked(self._sampled.value(unit.call.func).exact)
        )
        if is_sampled:
            effects = self._sampled.effects(unit.usage)
            effects.own_operands |= self._targets
        effects.writes.update(filter(None, map(self._frame.slot_of, unit.defines)))
        kind = StepKind.INLINE
        if is_call and (effects.marked or effects.calls_helper or unit.is_awaited):
            kind = StepKind.MARKED if effects.marked else StepKind.HELPER
        values = [self._frame.value(ast.Name(name, ast.Load())) for name in unit.reads]
        return TaskStep(
            unit, effects, kind, AbstractValue.holding(values).own, is_sampled=is_sampled
        )

    def plan(self) -> TaskPlan:
        nodes = self._nodes
        marked = [node for node in nodes if node.effects.marked]
        plan = TaskPlan([], has_marks=bool(marked))
        if not marked:
            plan.cause = next((n.unit for n in nodes if self._would_gain_by_a_mark(n)), None)
            plan.reason = hint_for(plan.cause) if plan.cause else NO_REASON
            return plan
        plan.writes = _writes_of(nodes)
        for _, _, inside in (call for node in marked for call in node.effects.marked):
            plan.marked_writes |= inside.writes | inside.suspected
        plan.writes.update(filter(None, map(self._frame.slot_of, self._targets)))
        self._color(plan)
        if self._stretch.repeats and (obstacle := self._obstacle_to_loop(plan)):
            plan.cause, plan.reason = obstacle
            return plan
        steps = self._needed()
        held = [node for node in marked if node.hold]
        plan.notes = [f"{_label(node.unit)} keeps its turn: {node.hold}" for node in held]
        if not self._overlaps(steps):
            if held:
                code = Code.SHARED_GENERATOR if held[0].hold == _ONE_STREAM else Code.CALL_ORDER
                plan.cause, plan.reason = held[0].unit, code(plan.notes[0])
            else:
                plan.reason = Code.CALL_ORDER("each of its calls needs the one before it")
            return plan
        plan.steps = steps
        for node in nodes:
            effects = node.effects
            if node in steps:
                plan.reads |= effects.reads | self._given_to_marked(node)
            else:
                plan.has_ordered_await |= node.unit.usage.suspends
                suspected = set() if node.unit.is_awaited else effects.own_suspected
                plan.writes_into_items |= bool(self._targets & (effects.own_writes | suspected))
                plan.writes_items |= bool(
                    self._targets & (effects.own_writes | effects.own_suspected)
                )
        return plan

    def _would_gain_by_a_mark(self, node: TaskStep) -> bool:
        if not (node.unit.role is Role.CALL and node.unit.is_awaited):
            return False
        callee = self._frame.value(node.unit.call.func).exact
        return node.effects.order > Order.FREE and not pure_library.sleeps(callee)

    def _color(self, plan: TaskPlan) -> None:
        """Takes each carried variable to be known early, until that has turned out wrong."""
        late: set[str] = set()
        while True:
            for position, node in enumerate(self._nodes):
                node.inputs, node.carried, node.predecessors = {}, set(), []
                earlier = [
                    other
                    for other in self._nodes[:position]
                    if not _excludes(other.unit, node.unit) and other.unit.role is not Role.HANDLER
                ]
                reasons = (*self._link(node, earlier, late), *self._objections(node, earlier, plan))
                node.hold = next(iter(reasons), "")
                node.color = max((p.color + p.is_call for p in node.predecessors), default=0)
                node.follows_await = any(
                    p.follows_await or p.unit.is_awaited for p in node.predecessors
                )
            carried = {name for node in self._nodes for name in node.carried}
            found = {
                name
                for node in self._nodes
                if node.hold or node.color or node.is_call or self._may_be_cut_off(node.unit)
                for name in carried & node.unit.defines
            }
            if found <= late:
                return
            late |= found

    def _may_be_cut_off(self, unit: TaskNode) -> bool:
        """Whether an earlier failure in its `try` could skip it, while the loop goes on."""
        earlier = self._stretch.units[: unit.number]
        return any(not set(other.attempts).isdisjoint(unit.attempts) for other in earlier)

    def _link(self, node: TaskStep, earlier: list[TaskStep], late: set[str]) -> Iterator[str]:
        unit = node.unit
        waits_for: list[tuple[TaskStep, str]] = []
        for name in sorted(unit.reads & self._sources.keys()):
            producers = node.inputs[name] = []
            for other in reversed(earlier):
                if name in other.unit.defines:
                    producers.append(other)
                    if set(other.unit.guards) <= set(unit.guards):
                        break
            waits_for += [(other, "it needs the result of") for other in producers]
            if not producers and self._stretch.repeats and name not in self._targets:
                node.carried.add(name)
                if name in late:
                    yield f"it needs the `{name}` that the iteration before it left"
        node.conditions = [guard for guard in unit.guards if guard[0] >= self._first]
        tests = dict(node.conditions)
        for other in earlier:
            if other.unit.role in _EXITS:
                node.conditions.append((other.unit.number, False))
            if (
                other.unit.number in tests
                or other.unit.role in _EXITS
                or _leaves(other.unit)
                or set(other.unit.attempts) - set(unit.attempts)
            ):
                waits_for.append((other, "whether it is reached depends on"))
            elif self._shares_an_object(other, node):
                waits_for.append((other, "it shares an object with"))
            elif node.is_call and other.effects.order is Order.OPAQUE:
                waits_for.append((other, "it comes after"))
            elif node.kind is StepKind.MARKED and _is_check(other):
                waits_for.append((other, "it comes after the check in"))
        for other, words in waits_for:
            if other not in node.predecessors:
                node.predecessors.append(other)
            if other.hold:
                yield f"{words} line {other.unit.node.lineno}, which runs in order"

    def _shares_an_object(self, earlier: TaskStep, later: TaskStep) -> bool:
        if _marked_own_writes(earlier, suspected=True) & later.effects.own_operands:
            return True
        if earlier.effects.marked and later.effects.marked:
            return False  # the mark speaks for the calls, if not for making their arguments
        if not earlier.hold and _marked_own_writes(later, suspected=True) & earlier.own:
            return True
        written = earlier.effects.own_writes | _marked_own_writes(earlier)
        return bool(written & later.own or _marked_own_writes(later) & earlier.own)

    def _objections(self, node: TaskStep, earlier: list[TaskStep], plan: TaskPlan) -> Iterator[str]:
        unit, effects = node.unit, node.effects
        # In straight-line code, a step has been taken by the time that later code runs.
        rivals = self._nodes if self._stretch.repeats else earlier
        writes, marked_writes = plan.writes, plan.marked_writes
        if not self._stretch.repeats:
            writes = _writes_of(earlier)
        if unit.role in (Role.REST, Role.HANDLER) or self._is_out_of_reach(node):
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
            # What a marked function itself writes is a tally that the user has vouched for.
            tallies = {owner for owner, name in inside.writes if owner}
            at_risk = {slot for slot in writes - inside.writes if slot[0] not in tallies}
            if at_risk & self._given_to_marked(node):
                yield f"{changed} is given"
            # An ordered await is what the mark lets it overtake.
            for other in rivals:
                own_names = set(filter(None, map(self._frame.slot_of, other.unit.defines)))
                if other.unit.is_awaited:
                    at_risk -= (other.effects.writes | other.effects.suspected) - own_names
            if at_risk and at_risk & Reach([callee]).slots:
                yield f"{changed} reads"
            if not unit.is_awaited and _draws_from_shared_stream(callee, node):
                yield _ONE_STREAM

    def _is_out_of_reach(self, node: TaskStep) -> bool:
        unit = node.unit
        if any(isinstance(part, ast.NamedExpr | ast.Lambda) for part in ast.walk(unit.form)):
            return True
        if unit.role is not Role.CALL:
            return unit.usage.suspends or bool(node.effects.marked)
        if unit.is_awaited:
            return len(unit.usage.awaited) > 1
        callee = self._frame.value(unit.call.func).exact
        runs_later = (inspect.iscoroutinefunction, inspect.isgeneratorfunction)
        return unit.usage.suspends or (node.is_call and any(test(callee) for test in runs_later))

    def _given_to_marked(self, node: TaskStep) -> set[Slot]:
        given = (value for _, values, _ in node.effects.marked for value in values)
        return Reach(root for value in given for root in value.roots).slots

    def _obstacle_to_loop(self, plan: TaskPlan) -> tuple[TaskNode, Reason] | None:
        for node in self._nodes:
            unit, line = node.unit, node.unit.node.lineno
            is_late = node.hold or node.color
            if (unit.role is Role.STOP and is_late) or (unit.role is Role.REST and _stops(unit)):
                return unit, Code.CALL_ORDER(
                    f"line {line} may end or suspend the loop, so no call starts early"
                )
            if any(map(self._paces, unit.usage.calls)):
                return unit, Code.CALL_ORDER(f"the sleep on line {line} sets the pace of its calls")
        items = self._stretch.items
        if isinstance(self._stretch.node, Comprehension) and len(self._stretch.node.generators) > 1:
            assert items
            effects = self._frame.effects(Usage([items]))
            if effects.order > Order.FREE or effects.marked or effects.reads & plan.writes:
                return self._nodes[0].unit, Code.READ_AHEAD(
                    "its `for` clauses cannot be read ahead"
                )
        return None

    def _paces(self, call: ast.Call) -> bool:
        only_yields = bool(call.args) and getattr(call.args[0], "value", None) == 0
        return pure_library.sleeps(self._frame.value(call.func).exact) and not only_yields

    def _needed(self) -> list[TaskStep]:
        """The free calls and what they wait for. A loop's exits tell how far to run ahead."""
        free = [node for node in self._nodes if not node.hold]
        pending = [
            node
            for node in free
            if node.kind is StepKind.MARKED
            or (self._stretch.repeats and node.kind is StepKind.HELPER and node.follows_await)
            or (self._stretch.repeats and node.unit.role in _EXITS and not node.color)
        ]
        needed: set[TaskStep] = set()
        while pending:
            node = pending.pop()
            if node not in needed:
                needed.add(node)
                pending += node.predecessors
                pending += [other for other in free if other.unit.defines & node.carried]
        return [node for node in free if node in needed]

    def _overlaps(self, steps: list[TaskStep]) -> bool:
        is_awaited = self._stretch.is_awaited
        calls = [n for n in steps if n.kind is StepKind.MARKED and n.unit.is_awaited == is_awaited]
        widths = Counter(node.color for node in calls)
        return max(widths.values(), default=0) > (0 if self._stretch.repeats else 1)


def _label(unit: TaskNode) -> str:
    if unit.role is Role.CALL:
        return f"`{ast.unparse(unit.call.func)}`"
    return f"the call on line {unit.node.lineno}"


def _writes_of(nodes: list[TaskStep]) -> set[Slot]:
    return set().union(*(node.effects.writes | node.effects.suspected for node in nodes))


def _marked_own_writes(node: TaskStep, *, suspected: bool = False) -> set[str]:
    insides = [inside for _, _, inside in node.effects.marked]
    return set().union(
        *(i.own_writes | i.own_suspected if suspected else i.own_writes for i in insides)
    )


def _is_check(node: TaskStep) -> bool:
    """Whether it has no effect and no result, so that it can only be there to raise."""
    unit = node.unit
    is_dropped = isinstance(unit.statement, ast.Expr) and unit.statement.value is unit.node
    return is_dropped and node.effects.order is Order.FREE and not node.effects.marked


def _leaves(unit: TaskNode) -> bool:
    if unit.role is not Role.REST or not hasattr(unit.form, "body"):
        return _stops(unit) and unit.role is Role.REST
    assert isinstance(unit.form, ast.stmt)
    raises = any(isinstance(node, ast.Raise | ast.Assert) for node in walk_scope([unit.form]))
    return raises or bool(NameFlows(read_names).of(unit.form).exits) or _stops(unit)


def _stops(unit: TaskNode) -> bool:
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in walk_scope([unit.form])):
        return True
    if unit.form is not unit.node or not isinstance(unit.form, ast.stmt):
        return False
    return bool(NameFlows(read_names).of(unit.form).exits - {ast.Continue})


def _draws_from_shared_stream(callee: object, node: TaskStep) -> bool:
    given = (root for _, values, _ in node.effects.marked for v in values for root in v.roots)
    reach = Reach([callee, *given])
    if any(map(pure_library.is_generator_of_numbers, reach.objects.values())):
        return True
    if any(
        pure_library.draws_globally(f) and not pure_library.is_pure(f) for f in reach.globals_used()
    ):
        return True
    return any(inside.draws for _, _, inside in node.effects.marked)
