"""Scalar replacement of inputs' attributes and constant-key items, and their write-back.

Each is a variable of the region. One that was read first, and held a number, is written back if
it has changed; any other has a flag that tells whether it was assigned.
"""

from __future__ import annotations

import operator
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import class_guards, write_back
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, ONE, TRUE, ZERO, plus, select
from autopar.analysis.lowering.core import control, scalars, variables
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import MixedTypes
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    ConflictingValue,
    Key,
    OptionalValue,
    PyObjectValue,
    Scalar,
    Value,
    known,
    python_int,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer


@dataclass(frozen=True)
class _Destination:
    owner: PyObjectValue
    place: str  # as source
    is_new: bool
    is_compared: bool


def _beside(key: Key, role: str) -> Key:
    return key[0], f"{key[1]} ({role})"


def assigned_value(b: Builder, key: Key) -> Value | None:
    """What the region has put in an attribute or item, if anything."""
    value = b.env.get(key)
    if isinstance(value, ConflictingValue):
        raise MixedTypes(f"`{key[1]}` has no one type: {value.reason}")
    if isinstance(value, OptionalValue) and value.absent is UNBOUND:
        b.replay_unless(value.present, f"`{key[1]}` has no value")
        return value.value
    return value


@dataclass
class Assignments:
    b: Builder
    _scopes: dict[tuple[str, bool], InlinedScope] = field(default_factory=dict)
    _targets: dict[Key, _Destination] = field(default_factory=dict)
    _read: set[Key] = field(default_factory=set)
    # Pairs of new attributes, of which the first may be made while the second is not there; and
    # pairs of which the first may be made while the second is.
    _before: set[tuple[Key, Key]] = field(default_factory=set)
    _after: set[tuple[Key, Key]] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self._targets)

    def variable(self, pyobject: PyObjectValue, name: str, *, is_item: bool = False) -> Key:
        b = self.b
        if (pyobject.path, is_item) not in self._scopes:
            scope = InlinedScope(b.scope.source, b.scope.function, frozenset(), None, None)
            scope.is_shared, scope.serial = True, -1
            self._scopes[pyobject.path, is_item] = scope
        return self._scopes[pyobject.path, is_item], name

    def note_read(self, key: Key) -> Key:
        self._read.add(key)
        return key

    def was_read(self, key: Key) -> bool:
        return key in self._read

    def assign(
        self, owner: PyObjectValue, key: Key, place: str, initial: Value, value: Value
    ) -> None:
        b = self.b
        is_compared = key in self._read and (initial is NONE or isinstance(initial, Scalar))
        target = self._targets.setdefault(
            key, _Destination(owner, place, initial is UNBOUND, is_compared)
        )
        b.initial[key], value = initial, variables.storable(b, value, key[1])
        if target.is_new:
            self._note_making(owner, key)
        elif not target.is_compared:
            self._set(_beside(key, "assigned"), known(False), known(True))
        b.env[key] = value

    def _set(self, key: Key, initial: Value, value: Value) -> None:
        self.b.initial[key], self.b.env[key] = initial, value

    def _presence(self, key: Key) -> Expr:
        value = self.b.env.get(key, UNBOUND)
        if isinstance(value, OptionalValue) and value.absent is UNBOUND:
            return value.present
        return FALSE if value is UNBOUND else TRUE

    def _number(self, key: Key) -> Expr:
        self.b.initial[key] = known(0)
        return scalars.as_index(self.b, control.value_of(self.b, self.b.env, key))

    def _is_ranked(self, owner: PyObjectValue) -> bool:
        return ("ranks attributes", id(owner.sample)) in self.b.inference.facts

    def _note_making(self, owner: PyObjectValue, key: Key) -> None:
        """New attributes are made in the order of the text, unless another is possible."""
        b, is_there = self.b, self._presence(key)
        if is_there == TRUE:
            return
        if self._is_ranked(owner):
            counter, rank = (key[0], "(attributes made)"), _beside(key, "rank")
            count = b.read(plus(self._number(counter), select(is_there, ZERO, ONE)))
            b.env[rank] = python_int(b.read(select(is_there, self._number(rank), count)))
            b.env[counter] = python_int(count)
            return
        made = [k for k, target in self._targets.items() if k[0] is key[0] and target.is_new]
        position = made.index(key)
        self._before |= {(key, k) for k in made[:position] if self._presence(k) != TRUE}
        self._after |= {(key, k) for k in made[position + 1 :] if self._presence(k) != FALSE}
        if any((second, first) in self._before for first, second in self._after):
            b.refine_and_restart(("ranks attributes", id(owner.sample)))

    def last_writes(self, boxer: Boxer) -> list[str]:
        b, lines, ranked = self.b, [], dict[str, str]()
        for key, target in self._targets.items():
            value, place, owner = b.env.get(key, UNBOUND), target.place, target.owner.path
            if value is UNBOUND:
                continue
            old = "" if target.is_new else b.inputs.fetched[place]
            is_item, was_read = self._scopes.get((owner, True)) is key[0], key in self._read
            name = key[1] if is_item else repr(key[1])
            if was_read:
                has_it = boxer.call(
                    operator.contains if is_item else class_guards.has_own, owner, name
                )
                boxer.validations.append(f"not {has_it}" if target.is_new else f"{place} is {old}")
            call = boxer.call(write_back.assign, owner, "{}", "{}", str(is_item), str(was_read))
            line = partial(call.format, name)
            if target.is_new and self._is_ranked(target.owner):
                if owner not in ranked:
                    ranked[owner] = boxer.define("[]")
                rank = boxer.word(self._number(_beside(key, "rank")))
                entry = f"{ranked[owner]}.append(({rank}, {{}}, {{}}, {is_item}, {was_read}))"
                line = partial(entry.format, name)
            if isinstance(value, OptionalValue) and value.absent is UNBOUND:
                lines.append(boxer.if_bound(value, key[1], line))
            elif target.is_compared:
                new = boxer.define(boxer.source(value))
                lines.append(f"if not {boxer.call(write_back.is_same, new, old)}: {line(new)}")
            else:
                flag = scalars.as_scalar(b, b.env.get(_beside(key, "assigned"), known(True))).expr
                test = "" if flag == TRUE else f"if {boxer.word(flag)}: "
                lines.append(test + line(boxer.source(value)))
        for owner, made in ranked.items():
            lines.append(boxer.call(write_back.make_attributes, owner, made))
        return lines
