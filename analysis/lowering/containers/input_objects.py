"""Keeps track of the containers and objects that a region is given.

A kernel works on copies of them, which the host writes back when it ends. That is sound only if
nothing that it changes can be reached by two routes, and a guard makes sure of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, MutableMapping, MutableSequence, MutableSet
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.host import commits
from autopar.analysis.lowering.containers.alias_guards import AliasGuards, Holder
from autopar.analysis.lowering.containers.assignments import Assignments
from autopar.analysis.lowering.core import mapped_memory, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.identities import Identities
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.list_values import AnyList, ItemType, ListValue
from autopar.analysis.lowering.core.values import (
    Compound,
    Constant,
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
class UnboxedInput:
    """An input container, copied into one of the region's own."""

    value: Value
    lists: tuple[ListValue, ...]
    holders: tuple[
        tuple[Path, bool], ...
    ]  # the objects that it stands for; see `InputObjects.touch`
    # Has the packer take the input for the copy, having first updated it if the flag is set.
    hand_back: Callable[[Boxer, bool], None]


# Each gives the value through which to use an input, or None if the input is not of its sort.
OPENERS: list[Callable[[Builder, PyObjectValue], Value | None]] = []
RESIDENTS: dict[type, Callable[[Builder, PyObjectValue], UnboxedInput]] = {}


@dataclass
class InputObjects:
    b: Builder
    hosts: dict[int, PyObjectValue] = field(default_factory=dict)  # by the id of the object
    extensions: dict[str, ListValue] = field(default_factory=dict)  # to add to lists, by path
    # Called when the region's body is complete. Each gives lines for the host to run at the end.
    closings: dict[Hashable, Callable[[ir.Program], list[str]]] = field(default_factory=dict)
    reads: int = 0  # of lists, dicts and the like
    stores: int = 0  # into the items of input lists
    loads: dict[Hashable, set[Hashable]] = field(default_factory=dict)  # of numbers, by column
    inspected: set[Hashable] = field(default_factory=set)  # the places of the deques looked into
    _residents: dict[int, UnboxedInput] = field(default_factory=dict)
    _holders: dict[str, dict[tuple[Path, bool], bool]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    _packers: list[Boxer] = field(default_factory=list)  # of the region's outcomes
    _originals: dict[int, Record] = field(default_factory=dict)
    _closes_with_writes: bool = False

    def __post_init__(self) -> None:
        self.assignments = Assignments(self.b)
        self.identities = Identities(self.b)

    def canonical(self, host: PyObjectValue) -> PyObjectValue:
        """One host for each object, however it was reached."""
        first = self.hosts.setdefault(id(host.sample), host)
        if first.path != host.path:
            self.b.inputs.guard(f"{host.path} is {first.path}")
        return first

    def recalled(self, identity: int) -> PyObjectValue | None:
        """An argument or a constant that an earlier attempt met, and this one has not yet."""
        if identity in self.b.lessons.texts:
            return self.b.inputs.constant_host(self.b.lessons.texts[identity])
        return self.b.inputs.argument_that_is(identity)

    def opened(self, value: Value) -> Value:
        """The value, for a use that looks inside it."""
        value = scalars.present(self.b, value)
        self.reads += _may_change_size(value)
        value = self.residence(value)
        if isinstance(value, Compound):
            return value.opened(self.b)
        if isinstance(value, PyObjectValue):
            return next(filter(None, (opener(self.b, value) for opener in OPENERS)), value)
        return value

    def polled(self, value: Value) -> Value:
        """The same, for a test of its size or its members, by which a container can be a flag."""
        self.b.inputs.shared_reads += _may_change_size(value)
        return self.opened(value)

    def residence(self, value: Value) -> Value:
        """The region's own copy of an input, if it has one; and otherwise the value."""
        if not isinstance(value, PyObjectValue) or not self.is_resident(id(value.sample)):
            return value
        host = self.canonical(value)
        if id(host.sample) not in self._residents:
            with self.b.at_entry(), self.b.chores():
                self._residents[id(host.sample)] = RESIDENTS[type(host.sample)](self.b, host)
        return self._residents[id(host.sample)].value

    def as_data(self, text: Constant) -> Compound:
        """A constant string as letters in memory. One that was an input stops being a constant."""
        if id(text.object) in self.b.inputs.options:
            self.b.learn(("text", id(text.object)))
        self.b.lessons.texts[id(text.object)] = text.object
        letters = self.opened(self.b.inputs.constant_host(text.object))
        assert isinstance(letters, Compound)
        return letters

    def text_source(self, text: str) -> str:
        """A string that was compiled in: this call's own object, if it is an input."""
        return self.b.inputs.options.get(id(text)) or self.b.inputs.constant(text)

    def is_resident(self, identity: int) -> bool:
        return ("resident", identity) in self.b.lessons.facts

    def may_be_resident(self, items: ListValue) -> bool:
        """Whether the list may be part of an input's copy."""
        return any(
            not items.items.places.isdisjoint(own.items.places)
            for resident in self._residents.values()
            for own in resident.lists
        )

    @property
    def has_assignments(self) -> bool:
        return bool(self.assignments)

    @property
    def is_untouched(self) -> bool:
        """Whether the code so far surely leaves the host nothing to write back."""
        writes = (flag for holders in self._holders.values() for flag in holders.values())
        kept = (self.assignments, self._residents, self.extensions, self.closings)
        return not (any(kept) or any(writes) or self.stores)

    @property
    def writes_back(self) -> bool:
        """Whether the host will change some input container or object. Final after `close`."""
        writes = (flag for holders in self._holders.values() for flag in holders.values())
        is_changed = any(map(self._is_changed, self._residents.values()))
        return bool(self.extensions) or self._closes_with_writes or is_changed or any(writes)

    def move_in(self, host: PyObjectValue) -> None:
        """Starts over with a copy of the input, if it is a container that has none yet."""
        if type(host.sample) in RESIDENTS:
            self.b.learn(("resident", id(host.sample)))

    def touch(self, slot: str, path: str, *, is_many: bool = False, writes: bool = False) -> None:
        """Notes a use of an attribute, or of the items, of one object or of a list of them."""
        holders, holder = self._holders[slot], (Path(path), is_many)
        holders[holder] = writes or holders.get(holder, False)

    def is_touched(self, slot: str, path: str) -> bool:
        return (path, False) in self._holders[slot]

    def validate(self, source: str) -> None:
        """For a closing: adds to the validations of every outcome."""
        for packer in self._packers:
            packer.validations.append(source)

    def unless_unchanged(self, items: AnyList, fact: Hashable) -> None:
        """Has the region start over with the fact, if it turns out to change such a list."""
        b, since = self.b, len(self.b.changed)
        held = [part.items for part in parts_in(items) if isinstance(part, ListValue)]
        stores = self.stores

        def verify(_: ir.Program) -> list[str]:
            places = {place for kind in held for place in kind.places}
            if any(places & kind.places for kind in b.changed[since:]) or (
                not held and self.stores > stores
            ):
                b.learn(fact)
            return []

        self.closings[fact] = verify

    def note_made(self, record: Record) -> Record:
        self._originals[id(record)] = record
        self.b.fresh.add(id(record))
        return record

    def is_original(self, record: Record) -> bool:
        """Whether it has been neither copied from path to path nor put in a container."""
        return id(record) in self._originals

    def claim(self, record: Record) -> bool:
        """Notes that it goes into a container. Tells whether that surely happens only once."""
        return bool(self._originals.pop(id(record), None)) and id(record) in self.b.fresh

    def _is_changed(self, resident: UnboxedInput) -> bool:
        return any(
            not changed.places.isdisjoint(items.places)
            for changed in self.b.changed
            for items in _item_types(resident)
        )

    def hand_back_residents(self, packer: Boxer) -> None:
        self._packers.append(packer)
        packer.keeps_identities = True
        for resident in self._residents.values():
            resident.hand_back(packer, self._is_changed(resident))

    def last_writes(self, packer: Boxer) -> list[str]:
        """The lines by which the host assigns attributes and items, and extends lists."""
        lines = self.assignments.last_writes(packer)
        for path, items in self.extensions.items():
            lines.append(packer.call(commits.write, f"{path}.extend", packer.source(items)))
        if self.b.held:
            lines.append(packer.call(commits.finish))
        return lines

    def close(self, program: ir.Program) -> list[str]:
        lines = [line for closing in self.closings.values() for line in closing(program)]
        self._closes_with_writes = bool(lines)
        mapped_memory.require_none(self.b.inputs, program)
        for resident in self._residents.values():
            for path, is_many in resident.holders:
                self.touch(ITEMS, path, is_many=is_many, writes=self._is_changed(resident))
        for extended in self.extensions:
            self.touch(ITEMS, extended, writes=True)
        self._keep_apart()
        return lines

    def _keep_apart(self) -> None:
        inputs, objects = self.b.inputs, dict[Holder, bool]()
        apart = AliasGuards(inputs, {host.path: host.sample for host in self.hosts.values()})
        for slot, holders in self._holders.items():
            apart.objects(holders, by_namespace=slot != ITEMS)
            for holder, writes in holders.items() if slot != ITEMS else ():
                objects[holder] = writes or objects.get(holder, False)
        modules = [
            thing
            for name, thing in inputs.constants.items()
            if type(thing) is dict and any(s.source.startswith(f"{name}[") for s in inputs.steps)
        ]
        apart.dicts(self._holders[ITEMS], objects, modules)


def _may_change_size(value: Value) -> bool:
    kinds = (MutableSequence, MutableSet, MutableMapping)
    return isinstance(value, PyObjectValue) and issubclass(type(value.sample), kinds)


def _item_types(resident: UnboxedInput) -> list[ItemType]:
    return [kind for items in resident.lists for kind in (items.items, items.items.inner) if kind]
