"""Unboxing, copy-in and write-back of a region's input containers and objects: the bookkeeping.

A kernel works on copies of them, which the host writes back when it ends. That is sound only if
nothing that it changes can be reached by two routes, and a guard makes sure of it. What can be
gets a row in a table instead; see `heap`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, MutableMapping, MutableSequence, MutableSet
from dataclasses import field
from functools import lru_cache
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import commits
from autopar.analysis.lowering.containers.alias_guards import AliasGuards, Holder
from autopar.analysis.lowering.containers.assignments import Assignments
from autopar.analysis.lowering.containers.global_variables import GlobalVariables
from autopar.analysis.lowering.core import mapped_memory, scalars
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.identities import Identities
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.layouts import holds_boxed
from autopar.analysis.lowering.core.list_values import AnyList, ItemType, ListValue
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.values import (
    MAKES_TEXT,
    Choice,
    Compound,
    Constant,
    Formatted,
    PyObjectValue,
    Record,
    Value,
    parts_in,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer

# What stands for the items of a container, where an attribute has its name.
ITEMS = "[]"
# And for the order of an object's attributes, which making a new one changes.
ORDER = "[order]"


@dataclass(frozen=True)
class CopiedInput:
    """An input container, copied into one of the region's own."""

    value: Value
    lists: tuple[ListValue, ...]
    holders: tuple[
        tuple[Path, bool], ...
    ]  # the objects that it stands for; see `InputObjects.touch`
    # Has the boxer take the input for the copy, having first updated it if the flag is set.
    hand_back: Callable[[Boxer, bool], None]


# Each gives the value through which to use an input, or None if the input is not of its sort.
UNBOXERS: list[Callable[[Builder, PyObjectValue], Value | None]] = []
COPIERS: dict[type, Callable[[Builder, PyObjectValue], CopiedInput]] = {}


@dataclass
class InputObjects:
    b: Builder
    pyobjects: dict[int, PyObjectValue] = field(default_factory=dict)  # by the id of the object
    extensions: dict[str, ListValue] = field(default_factory=dict)  # to add to lists, by path
    # Called when the region's body is complete. Each gives lines for the host to run at the end.
    finalisers: dict[Hashable, Callable[[ir.Program], list[str]]] = field(default_factory=dict)
    reads: int = 0  # of lists, dicts and the like
    stores: int = 0  # into the items of input lists
    loads: dict[Hashable, set[Hashable]] = field(default_factory=dict)  # of numbers, by column
    inspected: set[Hashable] = field(default_factory=set)  # the places of the deques looked into
    texts: dict[Path, None] = field(
        default_factory=dict
    )  # the strings that its characters are from
    indexes: dict[Hashable, View] = field(default_factory=dict)  # see `inner_index`
    columns: dict[Path, Hashable] = field(default_factory=dict)  # of the holders that are many
    classes: dict[Path, type] = field(default_factory=dict)  # of those that may be none at all
    _copies: dict[int, CopiedInput] = field(default_factory=dict)
    _holders: dict[str, dict[tuple[Path, bool], bool]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    _boxers: list[Boxer] = field(default_factory=list)  # of the region's outcomes
    _originals: dict[int, Record] = field(default_factory=dict)
    _closes_with_writes: bool = False

    def __post_init__(self) -> None:
        self.assignments = Assignments(self.b)
        self.globals = GlobalVariables(self.b)
        self.identities = Identities(self.b)

    def canonical(self, pyobject: PyObjectValue) -> PyObjectValue:
        """The one value that stands for an input object, by whichever path it was reached."""
        first = self.pyobjects.setdefault(id(pyobject.sample), pyobject)
        if first.path != pyobject.path:
            self.b.inputs.guard(f"{pyobject.path} is {first.path}")
        return first

    def recalled(self, identity: int) -> PyObjectValue | None:
        """An argument or a constant that an earlier attempt met, and this one has not yet."""
        if identity in self.b.inference.texts:
            return self.b.inputs.constant_object(self.b.inference.texts[identity])
        return self.b.inputs.argument_that_is(identity)

    def unboxed(self, value: Value) -> Value:
        """The value in a form whose items and attributes compiled code can reach."""
        value = scalars.present(self.b, value)
        self.reads += _may_change_size(value)
        value = self.copy_if_any(value)
        if isinstance(value, Compound):
            return value.unboxed(self.b)
        if isinstance(value, PyObjectValue):
            return next(filter(None, (unboxer(self.b, value) for unboxer in UNBOXERS)), value)
        return value

    def polled(self, value: Value) -> Value:
        """Unboxes for a test of size or membership, by which a container can serve as a flag."""
        self.b.inputs.shared_reads += _may_change_size(value)
        return self.unboxed(value)

    def copy_if_any(self, value: Value) -> Value:
        """The region's own copy of an input, if it has one; and otherwise the value."""
        if isinstance(value, Formatted) and value.can_be_made:
            self.b.refine_and_restart(MAKES_TEXT)  # it is needed before the kernel ends
        if not isinstance(value, PyObjectValue) or not self.is_copied_in(id(value.sample)):
            return value
        pyobject = self.canonical(value)
        if id(pyobject.sample) not in self._copies:
            with self.b.at_entry(), self.b.overhead_loops():
                self._copies[id(pyobject.sample)] = COPIERS[type(pyobject.sample)](self.b, pyobject)
        return self._copies[id(pyobject.sample)].value

    def as_data(self, text: Constant | Choice) -> Compound:
        """A constant string as characters in memory. If an input, it stops being constant."""
        if isinstance(text, Choice):
            chosen = self.as_data(Constant(end_to_end(text.options))).converted(self.b, text)
            assert chosen
            return chosen
        if id(text.object) in self.b.inputs.options:
            self.b.refine_and_restart(("text", id(text.object)))
        self.b.inference.texts[id(text.object)] = text.object
        characters = self.unboxed(self.b.inputs.constant_object(text.object))
        assert isinstance(characters, Compound)
        return characters

    def text_source(self, text: str) -> str:
        """A string that was compiled in: this call's own object, if it is an input."""
        return self.b.inputs.options.get(id(text)) or self.b.inputs.constant(text)

    def is_copied_in(self, identity: int) -> bool:
        return ("copied in", identity) in self.b.inference.facts

    def may_be_copied_in(self, items: ListValue) -> bool:
        """Whether the list may be part of an input's copy."""
        return any(
            not items.items.places.isdisjoint(own.items.places)
            for copied in self._copies.values()
            for own in copied.lists
        )

    @property
    def has_assignments(self) -> bool:
        return bool(self.assignments)

    @property
    def writes_back(self) -> bool:
        """Whether the host will change some input container or object. Final after `close`."""
        writes = (flag for holders in self._holders.values() for flag in holders.values())
        is_changed = any(map(self._is_changed, self._copies.values()))
        is_changed |= self.b.heap.writes_back
        return bool(self.extensions) or self._closes_with_writes or is_changed or any(writes)

    def copy_in(self, pyobject: PyObjectValue) -> None:
        """Restarts lowering with a copy of the input, if it is a container that has none yet."""
        if type(pyobject.sample) in COPIERS and not self.is_copied_in(id(pyobject.sample)):
            # Containers that held its objects by position will now hold their copies.
            layouts = self.b.inference.item_layouts
            for place in [place for place, layout in layouts.items() if holds_boxed(layout)]:
                del layouts[place]
            self.b.refine_and_restart(("copied in", id(pyobject.sample)))

    def touch(self, slot: str, path: str, *, is_many: bool = False, writes: bool = False) -> None:
        """Notes a use of an attribute, or of the items, of one object or of a list of them."""
        holders, holder = self._holders[slot], (Path(path), is_many)
        holders[holder] = writes or holders.get(holder, False)

    def is_touched(self, slot: str, path: str) -> bool:
        return (path, False) in self._holders[slot]

    def is_written(self, pyobject: PyObjectValue) -> bool:
        """Whether the items of an input may change. Final once the region's body is complete."""
        is_assigned = self._holders[ITEMS].get((Path(pyobject.path), False), False)
        return is_assigned or self.is_copied_in(id(pyobject.sample))

    def validate(self, source: str) -> None:
        """Adds a test that must hold at commit, at every exit of the region. For finalisers."""
        for boxer in self._boxers:
            boxer.validations.append(source)

    def unless_unchanged(self, items: AnyList, fact: Hashable) -> None:
        """Restarts lowering with the fact, if it turns out to change such a list."""
        # A recursive call may make the changes that come earlier in its text.
        b, is_recursive = self.b, bool(self.b.activations)
        since = 0 if is_recursive else len(b.changed)
        held = [part.items for part in parts_in(items) if isinstance(part, ListValue)]
        stores = 0 if is_recursive else self.stores

        def verify(_: ir.Program) -> list[str]:
            places = {place for kind in held for place in kind.places}
            if any(places & kind.places for kind in b.changed[since:]) or (
                not held and self.stores > stores
            ):
                b.refine_and_restart(fact)
            return []

        self.finalisers[fact] = verify

    def note_made(self, record: Record) -> Record:
        self._originals[id(record)] = record
        self.b.fresh.add(id(record))
        return record

    def is_original(self, record: Record) -> bool:
        """Whether a record has neither crossed a join point nor been put in a container."""
        return id(record) in self._originals

    def claim(self, record: Record) -> bool:
        """Notes that a record goes into a container. Tells whether that surely happens once."""
        return bool(self._originals.pop(id(record), None)) and id(record) in self.b.fresh

    def _is_changed(self, copied: CopiedInput) -> bool:
        return any(
            not changed.places.isdisjoint(items.places)
            for changed in self.b.changed
            for items in _item_types(copied)
        )

    def write_back_copies(self, boxer: Boxer) -> None:
        self._boxers.append(boxer)
        boxer.keeps_identities = True
        # Those with inner lists come first, as the others may have been given some of them.
        for copied in sorted(self._copies.values(), key=lambda copied: -len(copied.holders)):
            copied.hand_back(boxer, self._is_changed(copied))

    def last_writes(self, boxer: Boxer) -> list[str]:
        """The lines by which the host assigns attributes and items, and extends lists."""
        lines = self.assignments.last_writes(boxer)
        for path, items in self.extensions.items():
            lines.append(boxer.call(commits.write, f"{path}.extend", boxer.source(items)))
        lines += self.b.heap.last_writes(boxer)
        if self.b.deferred_calls:
            lines.append(boxer.call(commits.finish))
        return lines

    def close(self, program: ir.Program) -> list[str]:
        lines = [line for finaliser in self.finalisers.values() for line in finaliser(program)]
        self._closes_with_writes = bool(lines)
        mapped_memory.require_none(self.b.inputs, program)
        for copied in self._copies.values():
            for path, is_many in copied.holders:
                self.touch(ITEMS, path, is_many=is_many, writes=self._is_changed(copied))
        for extended in self.extensions:
            self.touch(ITEMS, extended, writes=True)
        self._keep_apart()
        return lines

    def _keep_apart(self) -> None:
        inputs, objects = self.b.inputs, dict[Holder, bool]()
        samples = {pyobject.path: pyobject.sample for pyobject in self.pyobjects.values()}
        apart = AliasGuards(inputs, samples, self.classes)
        for slot, holders in self._holders.items():
            try:
                apart.objects(holders, by_namespace=slot != ITEMS)
            except ContainerUse:
                self.b.heap.wish_to_share(holders)
                raise
            for holder, writes in holders.items() if slot != ITEMS else ():
                objects[holder] = writes or objects.get(holder, False)
        modules = [
            thing
            for name, thing in inputs.constants.items()
            if type(thing) is dict and any(s.source.startswith(f"{name}[") for s in inputs.steps)
        ]
        apart.dicts(self._holders[ITEMS], objects, modules, self.globals.namespaces.values())


@lru_cache(maxsize=256)
def end_to_end(options: tuple[str, ...]) -> str:
    """One object for every attempt at lowering, since a column is known by its id."""
    return "".join(options)


def _may_change_size(value: Value) -> bool:
    kinds = (MutableSequence, MutableSet, MutableMapping)
    return isinstance(value, PyObjectValue) and issubclass(type(value.sample), kinds)


def _item_types(copied: CopiedInput) -> list[ItemType]:
    return [kind for items in copied.lists for kind in (items.items, items.items.inner) if kind]
