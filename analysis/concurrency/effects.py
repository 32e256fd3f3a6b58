"""Interprocedural effect analysis, by abstract interpretation of source over live values."""

from __future__ import annotations

import ast
import builtins
import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from autopar.analysis.concurrency import pure_library, reachability
from autopar.analysis.concurrency.lazy_numpy import np
from autopar.analysis.concurrency.name_uses import Path, Usage, arguments_of
from autopar.analysis.concurrency.reachability import Reach, Slot
from autopar.analysis.source.functions import FunctionSource, original_of, source_of
from autopar.analysis.source.marks import is_marked
from autopar.analysis.source.scopes import (
    UNKNOWN,
    Comprehension,
    Names,
    assigned_names,
    declared_names,
)

_DEEPEST = 8
_DISPLAYS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp, ast.Compare)


class Order(enum.IntEnum):
    """How strictly some code must keep its place in program order."""

    FREE = 0  # nothing could tell when it ran, marked calls aside
    TRACKED = 1  # it prints, or writes where `EffectAnalysis.writes` says
    OPAQUE = 2


@dataclass(frozen=True)
class AbstractValue:
    """What an expression may stand for."""

    exact: object = UNKNOWN
    roots: tuple[object, ...] = ()  # shared objects that it may be a part of, or hold
    own: Names = frozenset()  # and variables of the iteration at hand
    is_new: bool = False  # made by this very code, so that changing it changes nothing else

    @classmethod
    def of(cls, thing: object) -> AbstractValue:
        return cls(thing, () if thing is UNKNOWN or pure_library.is_value(thing) else (thing,))

    @classmethod
    def holding(cls, parts: Sequence[AbstractValue], *, is_new: bool = False) -> AbstractValue:
        roots = {id(root): root for part in parts for root in part.roots}
        own = frozenset().union(*(part.own for part in parts))
        return cls(UNKNOWN, tuple(roots.values()), own, is_new)


@dataclass
class EffectAnalysis:
    """The effects found so far: the slots read and written, and the marked calls made.

    "Own" sets name variables of the iteration at hand. A marked call is one of a function under
    `@independent`.
    """

    order: Order = Order.FREE
    cause: str = ""  # the first thing that is as ordered as that
    reads: set[Slot] = field(default_factory=set)
    writes: set[Slot] = field(default_factory=set)
    suspected: set[Slot] = field(default_factory=set)  # handed to code that cannot be seen
    own_operands: set[str] = field(default_factory=set)
    own_writes: set[str] = field(default_factory=set)
    own_suspected: set[str] = field(default_factory=set)
    # Each marked callee with what it is given, and what it is seen to do.
    marked: list[tuple[object, list[AbstractValue], EffectAnalysis]] = field(default_factory=list)
    calls_helper: bool = False
    draws: bool = False  # from a random stream that it did not make

    def note(self, order: Order, cause: ast.AST | str) -> None:
        if order > self.order:
            self.order, self.cause = order, cause if isinstance(cause, str) else _quoted(cause)


def _quoted(node: ast.AST) -> str:
    shown = node.func if isinstance(node, ast.Call) else node
    return f"`{ast.unparse(shown).splitlines()[0].rstrip(':')}`"


class AbstractFrame:
    """The variables of one function. Those that its code assigns are known by what it assigns."""

    def __init__(
        self,
        function: FunctionType,
        given: Mapping[str, AbstractValue],
        sources: Mapping[str, Sequence[ast.expr]],
        variables: Names,
        outer: Mapping[str, Slot],
        callers: tuple[object, ...] = (),
    ) -> None:
        self.function, self.callers = function, callers
        self._given, self._sources, self._variables = given, sources, variables
        self._outer = outer  # where the variables live that other functions can see
        self._known: dict[str, AbstractValue] = {}
        self._open: set[str] = set()

    def value(self, node: ast.expr) -> AbstractValue:
        match node:
            case ast.Constant(constant):
                return AbstractValue(constant, is_new=True)
            case ast.Name(name):
                return self._variable(name)
            case ast.Attribute(base, name):
                return self._attribute(self.value(base), name)
            case ast.Subscript(base) | ast.Starred(base):
                return AbstractValue.holding([self.value(base)])
            case ast.Await() | ast.JoinedStr():
                return AbstractValue(is_new=isinstance(node, ast.JoinedStr))
            case ast.Call():
                return self._result(node)
        inner = [c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)]
        is_new = isinstance(node, (*_DISPLAYS, Comprehension))
        return AbstractValue.holding([self.value(child) for child in inner], is_new=is_new)

    def _attribute(self, base: AbstractValue, name: str) -> AbstractValue:
        found = UNKNOWN if base.exact is UNKNOWN else reachability.attribute(base.exact, name)
        return AbstractValue.holding([base]) if found is UNKNOWN else AbstractValue.of(found)

    def _result(self, call: ast.Call) -> AbstractValue:
        callee = self.value(call.func).exact
        if is_marked(callee):
            return AbstractValue()
        parts = [self.value(argument) for argument in arguments_of(call)]
        is_new = pure_library.is_pure(callee) and pure_library.makes_its_result(callee)
        if isinstance(call.func, ast.Attribute):
            receiver = self.value(call.func.value)
            if not isinstance(receiver.exact, ModuleType):
                parts.append(receiver)
                is_new = call.func.attr in pure_library.MAKING_METHODS
        if type(callee) is FunctionType and reachability.is_users(callee):
            parts.append(AbstractValue.of(callee))  # it may return one of its globals
        return AbstractValue.holding(parts, is_new=is_new)

    def _variable(self, name: str) -> AbstractValue:
        if name in self._known:
            return self._known[name]
        if name in self._open:
            return AbstractValue(is_new=True)
        if name not in self._variables and name not in self._sources:
            namespace = self.function.__globals__
            return AbstractValue.of(namespace.get(name, vars(builtins).get(name, UNKNOWN)))
        self._open.add(name)
        options = [self.value(source) for source in self._sources.get(name, ())]
        self._open.discard(name)
        options += [self._given[name]] if name in self._given else []
        if name not in self._variables and name in self.function.__globals__:
            options.append(AbstractValue.of(self.function.__globals__[name]))
        is_new = bool(options) and all(option.is_new for option in options)
        value = options[0] if len(options) == 1 else AbstractValue.holding(options, is_new=is_new)
        if not self._open:
            self._known[name] = value
        return value

    def effects(self, usage: Usage, found: EffectAnalysis | None = None) -> EffectAnalysis:
        found = found or EffectAnalysis()
        if usage.obstacle:
            found.note(Order.OPAQUE, usage.obstacle)
        for path in usage.operands | usage.passed:
            self._look_up(path, found, is_operand=path in usage.operands)
        for target in usage.stores:
            self._store(target, found)
        for update in usage.updates:
            self._update(update, found)
        for name in usage.sources.keys() - usage.inner_names:
            if slot := self.slot_of(name):
                found.writes.add(slot)
                if self.callers:
                    found.note(Order.TRACKED, f"assigning `{name}`")
        for call in usage.calls:
            self._call(call, found)
        return found

    def slot_of(self, name: str) -> Slot | None:
        """Where a variable lives, unless it is this function's alone."""
        if name in self._variables or name in self._outer:
            return self._outer.get(name)
        return id(self.function.__globals__), name

    def _look_up(self, path: Path, found: EffectAnalysis, *, is_operand: bool) -> None:
        value = self._variable(path[0])
        is_assigned_here = not self.callers and path[0] in self._sources
        if not is_assigned_here and (slot := self.slot_of(path[0])):
            found.reads.add(slot)
        for name in path[1:]:
            owner = value.exact
            if owner is UNKNOWN:
                self._operate(value, found, path)
                return
            value = self._attribute(value, name)
            if value.exact is UNKNOWN:
                getter = reachability.attribute(type(owner), name)
                getter = getattr(type(owner), name, None) if getter is UNKNOWN else getter
                if isinstance(getter, property) and type(getter.fget) is FunctionType:
                    self._enter(
                        getter.fget, [AbstractValue.of(owner)], {}, found, f"`{'.'.join(path)}`"
                    )
                else:
                    found.note(Order.OPAQUE, f"`{'.'.join(path)}`")
            elif not (pure_library.is_value(owner) or pure_library.is_pure(owner)):
                slots = reachability.attribute_slots(owner, name)
                found.reads |= {slot for slot in slots if slot[1] != reachability.ANY_ATTRIBUTE}
        if is_operand:
            self._operate(value, found, path)

    def _operate(self, value: AbstractValue, found: EffectAnalysis, cause: Path | ast.AST) -> None:
        """Notes a use of a value as an operand, which only reads it if it is plain data."""
        found.own_operands |= value.own
        if value.roots:
            found.reads |= Reach(value.roots).slots
        if not self._is_data(value):
            found.suspected |= _changeable(value.roots)
            found.note(Order.OPAQUE, f"`{'.'.join(cause)}`" if isinstance(cause, tuple) else cause)

    def _is_data(self, value: AbstractValue) -> bool:
        if value.own and not self.callers:
            return True  # each iteration looks at its own
        is_result = value.exact is UNKNOWN  # which has its function among its roots
        return all(
            (is_result and type(root) is FunctionType) or reachability.is_plain(root)
            for root in value.roots
        )

    def _store(self, target: ast.Attribute | ast.Subscript, found: EffectAnalysis) -> None:
        owner = self.value(target.value)
        if isinstance(target, ast.Attribute) and owner.exact is not UNKNOWN:
            found.writes |= reachability.attribute_slots(owner.exact, target.attr)
            found.note(Order.TRACKED, target)
            if isinstance(getattr(type(owner.exact), target.attr, None), property):
                self._write(replace(owner, exact=UNKNOWN), found, target)
        else:
            self._write(owner, found, target)

    def _update(self, update: ast.AugAssign, found: EffectAnalysis) -> None:
        value = self.value(update.target)
        is_variable = isinstance(update.target, ast.Name)
        if not is_variable or any(map(reachability.is_container, value.roots)) or value.own:
            if is_variable and not self.callers and not value.roots:
                found.own_writes |= value.own  # a number, or else the run finds out
            else:
                self._write(value, found, update)

    def _write(self, value: AbstractValue, found: EffectAnalysis, cause: ast.AST) -> None:
        if not self.callers or not value.is_new:
            found.own_writes |= value.own
            if value.exact is UNKNOWN or not pure_library.is_value(value.exact):
                found.note(Order.TRACKED, cause)
        if reachability.is_container(value.exact):
            found.writes.add(reachability.items_slot(value.exact))
        elif not value.is_new:
            found.writes |= Reach(value.roots).slots

    def _call(self, call: ast.Call, found: EffectAnalysis) -> None:
        callee = self.value(call.func).exact
        arguments = [self._handed(argument) for argument in call.args]
        keywords = {keyword.arg or "": self._handed(keyword.value) for keyword in call.keywords}
        if any(isinstance(argument, ast.Starred) for argument in call.args) or "" in keywords:
            arguments, keywords = [], {"": AbstractValue.holding([*arguments, *keywords.values()])}
        given = [*arguments, *keywords.values()]
        if pure_library.runs_on_thread(callee) and arguments and is_marked(arguments[0].exact):
            callee, arguments = arguments[0].exact, arguments[1:]
        if is_marked(callee):
            found.marked.append((callee, given, self.inside(callee, arguments, keywords)))
        elif pure_library.only_awaits(callee):
            awaited = call.args[: 1 if pure_library.name_of(callee).endswith("wait_for") else None]
            made = (a.value if isinstance(a, ast.Starred) else a for a in awaited)
            if not all(isinstance(part, ast.Call | Comprehension) for part in made):
                found.note(Order.OPAQUE, call)
        elif pure_library.only_reports(callee):
            found.note(Order.TRACKED, call)
        elif pure_library.is_pure(callee):
            self._compute(call, callee, given, found)
        elif not self._follow(callee, arguments, keywords, found, _quoted(call)):
            self._call_unseen(call, given, found)

    def _handed(self, argument: ast.expr) -> AbstractValue:
        """An argument's value. One in the task region's variables is not new: changes show."""
        value = self.value(argument)
        is_kept = not self.callers and isinstance(argument, ast.Name)
        return replace(value, is_new=False) if is_kept else value

    def inside(
        self,
        callee: object,
        arguments: Sequence[AbstractValue],
        keywords: Mapping[str, AbstractValue],
    ) -> EffectAnalysis:
        """What a callee is seen to do, whether it is marked or not."""
        inside = EffectAnalysis()
        self._follow(callee, arguments, keywords, inside, "")
        for _, _, deeper in inside.marked:
            inside.draws |= deeper.draws
            inside.writes |= deeper.writes
            inside.own_suspected |= deeper.own_suspected
            inside.own_writes |= deeper.own_writes
        return inside

    def _compute(
        self, call: ast.Call, callee: Any, given: list[AbstractValue], found: EffectAnalysis
    ) -> None:
        outputs = [self.value(keyword.value) for keyword in call.keywords if keyword.arg == "out"]
        if type(callee) is np.ufunc:
            outputs += map(self.value, call.args[callee.nin :])
        for output in outputs:
            self._write(output, found, call)
        for value in given:
            if not self._follow(value.exact, [], {"": AbstractValue.holding(given[1:])}, found, ""):
                self._operate(value, found, call)

    def _call_unseen(
        self, call: ast.Call, given: list[AbstractValue], found: EffectAnalysis
    ) -> None:
        bound_to = getattr(self.value(call.func).exact, "__self__", UNKNOWN)
        if isinstance(call.func, ast.Attribute):
            receiver, name = self.value(call.func.value), call.func.attr
        else:
            receiver = AbstractValue.of(bound_to)
            name = getattr(self.value(call.func).exact, "__name__", "")
        thing = receiver.exact
        found.draws |= pure_library.draws_globally(self.value(call.func).exact)
        is_data = (
            thing is UNKNOWN or reachability.is_container(thing) or pure_library.is_value(thing)
        )
        is_path = pure_library.is_a(thing, "pathlib", "PurePath") and name == "replace"
        if name in pure_library.READING_METHODS and (is_data or pure_library.is_pure(thing)):
            self._operate(receiver, found, call)
            self._compute(call, None, given, found)
            if is_path:
                found.note(Order.OPAQUE, call)
        elif name in pure_library.WRITING_METHODS and is_data:
            self._write(receiver, found, call)
        elif pure_library.method_only_reports(thing, name):
            found.note(Order.TRACKED, call)
        else:
            found.note(Order.OPAQUE, call)
            for value in (receiver, *given):
                found.own_suspected |= value.own
                if value.exact is not UNKNOWN and not isinstance(value.exact, ModuleType):
                    found.suspected |= _changeable([value.exact])
                elif not value.own:
                    # It is a part of its roots, or holds them.
                    data = [root for root in value.roots if type(root) is not FunctionType]
                    whole = set() if value.is_new else set(map(reachability.items_slot, data))
                    found.suspected |= _changeable(data) - whole
            called = receiver if isinstance(call.func, ast.Attribute) else self.value(call.func)
            if (called.exact is UNKNOWN and not called.is_new) or called is not receiver:
                found.suspected |= _changeable(called.roots)

    def _follow(
        self,
        callee: Any,
        arguments: Sequence[AbstractValue],
        keywords: Mapping[str, AbstractValue],
        found: EffectAnalysis,
        name: str,
    ) -> bool:
        """Adds the effects of the user's function or class. False if it is neither."""
        if type(callee) is MethodType:
            arguments = [AbstractValue.of(callee.__self__), *arguments]
            return self._follow(callee.__func__, arguments, keywords, found, name)
        if type(callee) is partial:
            arguments = [*map(AbstractValue.of, callee.args), *arguments]
            keywords = {**{k: AbstractValue.of(v) for k, v in callee.keywords.items()}, **keywords}
            return self._follow(callee.func, arguments, keywords, found, name)
        if type(callee) is type and reachability.is_users(callee):
            if not (issubclass(callee, BaseException) or reachability.is_record_class(callee)):
                return False
            for method in ("__new__", "__init__", "__post_init__"):
                if reachability.is_written_out(function := getattr(callee, method, None)):
                    made = AbstractValue.holding([*arguments, *keywords.values()], is_new=True)
                    self._follow(function, [made, *arguments], keywords, found, name)
            return True
        if type(callee) is not FunctionType or not reachability.is_users(callee):
            return False
        found.calls_helper = True
        return self._enter(callee, arguments, keywords, found, name)

    def _enter(
        self,
        function: FunctionType,
        arguments: Sequence[AbstractValue],
        keywords: Mapping[str, AbstractValue],
        found: EffectAnalysis,
        name: str,
    ) -> bool:
        function = original_of(function)
        code = function.__code__
        if code in self.callers:
            return True
        source = source_of(function)
        if source is None or len(self.callers) > _DEEPEST or not reachability.is_users(function):
            found.note(Order.OPAQUE, name)
            return False
        usage, variables = _usage_of(source)
        given = _bound(function, source.node.args, arguments, keywords)
        outer = {}
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            outer[variable] = reachability.cell_slot(variable)
            given[variable] = AbstractValue.of(_content(cell))
        everything = variables | frozenset(given)
        callers = (*self.callers, code)
        AbstractFrame(function, given, usage.sources, everything, outer, callers).effects(
            usage, found
        )
        return True


def _changeable(roots: Iterable[object]) -> set[Slot]:
    """The slots that unseen code could change from these roots, less a library's own objects."""
    reach = Reach(roots)
    return reach.slots - reach.foreign


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return UNKNOWN


@functools.lru_cache(maxsize=512)
def _usage_of(source: FunctionSource) -> tuple[Usage, Names]:
    body = source.node.body
    usage = Usage(body)
    variables = assigned_names(body) - declared_names(body, ast.Global)
    return usage, variables | usage.inner_names


def _bound(
    function: FunctionType,
    parameters: ast.arguments,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> dict[str, AbstractValue]:
    """Binds arguments to parameters. The keyword "" stands for unpacked ones, which fit any."""
    positional = [parameter.arg for parameter in (*parameters.posonlyargs, *parameters.args)]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    given = {**keywords, **dict(zip(positional, arguments, strict=False))}
    bound = {}
    for name in (*positional, *(parameter.arg for parameter in parameters.kwonlyargs)):
        options: Iterable[AbstractValue] = (
            [AbstractValue.of(defaults[name])] if name in defaults else []
        )
        possible = [*options, *([keywords[""]] if "" in keywords else [])]
        bound[name] = given.get(name) or (
            possible[0] if len(possible) == 1 else AbstractValue.holding(possible)
        )
    rest = AbstractValue.holding([*arguments, *keywords.values()], is_new=True)
    return bound | {p.arg: rest for p in (parameters.vararg, parameters.kwarg) if p}
