"""Hash table with open addressing and insertion order, for dicts and sets."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import write_back
from autopar.analysis.host.write_back import ASSIGNED, HASH
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import TRUE, ZERO, cast, constant, integer, minus, op, plus, times
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import (
    classes,
    enums,
    long_tuples,
    prelude,
    set_order,
    strings,
)
from autopar.analysis.lowering.containers.prelude import EMPTY, run
from autopar.analysis.lowering.core import boxing, control, lists, registry, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.refusals import ContainerUse, NeededLater
from autopar.analysis.lowering.core.values import (
    NONE,
    Compound,
    Constant,
    Indexed,
    IteratorValue,
    Key,
    TupleValue,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.python import iteration

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_GOLDEN = constant(ScalarType.I64, 0x9E37_79B9_7F4A_7C15)
_HASHES = HASH >> 1  # so that none is that of a removed entry
_SLACK = 8
# Facts for the inference state, about the sets made at a place.
FROZEN, UNORDERED, LOGGED = "frozen", "unordered", "logged"
_LONGEST_LOG = 1 << 23
_IN_PLACE = {
    operator.or_: operator.ior,
    operator.and_: operator.iand,
    operator.sub: operator.isub,
    operator.xor: operator.ixor,
}


def as_key(b: Builder, value: Value) -> tuple[Value, Expr]:
    """The key as it is kept, and a number that equal keys share."""
    key = b.input_objects.unboxed(value)
    if strings.is_text(key):
        return key, strings.hashed(b, key)
    if isinstance(key, TupleValue):
        parts = [as_key(b, item) for item in key.items]
        code: Expr = ZERO
        for _, part in parts:
            code = b.op("xor", _scrambled(b, code), part)
        return replace(key, items=tuple(item for item, _ in parts)), code
    if long_tuples.is_long(b, key):
        return key, long_tuples.folded(
            b, key, ZERO, lambda code, item: b.op("xor", _scrambled(b, code), as_key(b, item)[1])
        )
    if key is NONE:
        return key, ZERO
    if isinstance(key, enums.Member):
        return key, scalars.as_index(b, key.as_number(b) or key.parts[0])
    if classes.hashes_by_identity(b, key):
        return key, b.heap.hash_of(key)
    number = scalars.as_scalar(b, key)
    if number.expr.kind.is_complex:
        raise ContainerUse("a key is a complex number")
    whole = b.read(cast(number.expr, ScalarType.I64))
    if not number.expr.kind.is_float:
        return key, whole
    real = cast(number.expr, ScalarType.F64)
    fraction = b.op("mul", b.op("sub", real, b.op("trunc", real)), 2.0**62)
    return key, b.op("xor", whole, b.read(cast(fraction, ScalarType.I64)))


def hashed(b: Builder, value: Value) -> tuple[Value, Expr]:
    """The key as it is kept, and 31 well-mixed bits."""
    key, mixed = as_key(b, value)
    return key, b.op("and", _scrambled(b, mixed), _HASHES)


def _scrambled(b: Builder, code: Expr) -> Expr:
    spread = b.op("mul", code, _GOLDEN)
    return b.op("and", b.op("xor", spread, b.op("shr", spread, 32)), ScalarType.I64.most)


def _raise_key_error(key: object) -> None:
    raise KeyError(key)


@dataclass(frozen=True)
class Probe:
    key: Value
    code: Expr
    entry: Expr

    @property
    def is_found(self) -> Expr:
        return op("ne", self.entry, EMPTY)


@dataclass(frozen=True)
class HashTable(Compound):
    """The parts are five lists; the length of the last counts the entries that were removed.

    A set has two more: whether it is the copy of an input, and how many items that had. If it is
    handed back after removals, its values are a log of each member added or removed. The host does
    the same to the real set, which is the only way to leave that in CPython's order.
    """

    kind: type
    factory: Value = NONE  # of a defaultdict
    changes_in_place: ClassVar[bool] = True

    def describe(self) -> str:
        return f"a {self.kind.__name__}"

    @property
    def lists(self) -> tuple[ListValue, ...]:
        """The slots, codes, keys, values and the count."""
        return tuple(part for part in self.parts if isinstance(part, ListValue))

    def length(self, b: Builder) -> Expr:
        return minus(lists.length(b, self.lists[1]), lists.length(b, self.lists[4]))

    def absent(self, b: Builder, value: Value) -> Probe:
        """A key that is known to have no entry."""
        return Probe(*hashed(b, value), integer(EMPTY))

    def seek(self, b: Builder, value: Value) -> Probe:
        new = self.absent(b, value)
        entry = run(b, prelude.find, *self.parts[:3], new.key, python_int(new.code))
        return Probe(new.key, new.code, scalars.as_index(b, entry))

    def require(self, b: Builder, probe: Probe) -> None:
        if boxing.can_report([probe.key]):
            b.require(probe.is_found, _raise_key_error, probe.key, raises=KeyError)
        else:
            b.replay_unless(probe.is_found, "a key is missing", raises=KeyError)

    def value_at(self, b: Builder, entry: Expr) -> Value:
        return lists.item(b, self.lists[3], entry)

    def add(self, b: Builder, probe: Probe, value: Value | None, *, is_given: bool = False) -> Expr:
        """Makes an entry for a key that has none, and gives its number."""
        slots, codes, keys, values, _ = self.lists
        entry = lists.length(b, codes)
        if value:
            lists.append(b, values, value)
        if self.is_marked(b, LOGGED) and not is_given:
            self._log(b, probe.key, is_added=True)
        lists.append(b, keys, probe.key)
        lists.append(b, codes, python_int(probe.code))
        run(b, prelude.index_entries, slots, codes, python_int(entry))
        return entry

    def _log(self, b: Builder, member: Value, *, is_added: bool) -> None:
        is_short = op("lt", lists.length(b, self.lists[3]), _LONGEST_LOG)
        b.replay_unless(is_short, "a set that it hands back is changed millions of times")
        lists.append(b, self.lists[3], TupleValue((member, known(is_added))))

    def assign(self, b: Builder, entry: Expr, value: Value) -> None:
        _, codes, _, values, _ = self.lists
        lists.put(b, values, entry, value)
        if b.input_objects.may_be_copied_in(codes):
            code = scalars.as_index(b, lists.item(b, codes, entry))
            lists.put(b, codes, entry, python_int(b.op("or", code, ASSIGNED)))

    def value_or_add(self, b: Builder, key: Value, make: Callable[[], Value]) -> Value:
        probe = self.seek(b, key)
        entry = control.branch(
            b,
            probe.is_found,
            lambda: python_int(probe.entry),
            lambda: python_int(self.add(b, probe, make())),
        )
        return self.value_at(b, scalars.as_index(b, entry))

    def remove(self, b: Builder, entry: Expr) -> None:
        slots, codes, keys, values, removed = self.lists
        is_given = self.kind is set and self.integer(5) == TRUE
        self.mark_from_the_start(b, "removes", *[LOGGED] * is_given)
        if self.is_marked(b, LOGGED):
            self._log(b, lists.item(b, keys, entry), is_added=False)
        lists.put(b, codes, entry, known(EMPTY))
        count = plus(lists.length(b, removed), 1)
        lists.shorten(b, removed, count)

        def close_up() -> None:
            for items in (keys, *[values] * (self.kind is not set), codes):
                run(b, prelude.drop_removed, items, codes)
            lists.shorten(b, removed, ZERO)
            run(b, prelude.index_entries, slots, codes, known(0))

        is_sparse = op("lt", plus(lists.length(b, codes), _SLACK), times(count, 2))
        control.branch(b, is_sparse, close_up, lambda: None)

    def clear(self, b: Builder) -> None:
        for items in self.lists[1:]:
            lists.shorten(b, items, ZERO)
        run(b, prelude.index_entries, *self.parts[:2], known(0))

    def mark(self, b: Builder, fact: str) -> None:
        """For a table that nothing has used yet."""
        b.inference.facts.update((fact, place) for place in self.lists[1].items.places)

    def mark_from_the_start(self, b: Builder, *facts: str) -> None:
        places = self.lists[1].items.places
        b.refine_and_restart(*((fact, place) for fact in facts for place in places))

    def lose_order(self, b: Builder) -> None:
        """For a change to a set, after which CPython's order is not known."""
        if not b.loop_depth:
            raise ContainerUse(
                "outside a loop, CPython changes a set by another, and keeps the order"
            )
        if b.input_objects.may_be_copied_in(self.lists[1]):
            raise ContainerUse("it changes an input set by another set, which loses its order")
        self.mark_from_the_start(b, UNORDERED)

    def is_marked(self, b: Builder, fact: str) -> bool:
        return any((fact, place) in b.inference.facts for place in self.lists[1].items.places)

    def has_removals(self, b: Builder) -> bool:
        return self.is_marked(b, "removes")

    def require_order(self, b: Builder) -> None:
        """For a set that is handed back."""
        if self.is_marked(b, UNORDERED):
            raise NeededLater("a result of set algebra is needed after the compiled code")
        if self.has_removals(b):
            self.mark_from_the_start(b, LOGGED)

    def contains(self, b: Builder, item: Value) -> Expr:
        return self.seek(b, item).is_found

    def get_item(self, b: Builder, key: Value) -> Value:
        if self.kind is set:
            return super().get_item(b, key)
        if self.factory is not NONE:
            return self.value_or_add(b, key, lambda: self._made_by_the_factory(b))
        probe = self.seek(b, key)
        if self.kind is Counter:
            return control.branch(
                b, probe.is_found, lambda: self.value_at(b, probe.entry), lambda: known(0)
            )
        self.require(b, probe)
        return self.value_at(b, probe.entry)

    def _made_by_the_factory(self, b: Builder) -> Value:
        if isinstance(self.factory, Constant) and self.factory.object in (
            int,
            float,
            bool,
            complex,
        ):
            return known(self.factory.object())
        changed = len(b.changed)
        value = b.call(self.factory, [], {})
        if any(items.places & self.lists[1].items.places for items in b.changed[changed:]):
            raise ContainerUse("the factory of a defaultdict changes the dict")
        return value

    def set_item(self, b: Builder, key: Value, value: Value) -> None:
        if self.kind is set:
            super().set_item(b, key, value)
        probe = self.seek(b, key)
        # Either way the value goes in at the end, so that a list in it is moved just once.
        values, count = self.lists[3], lists.length(b, self.lists[3])
        holds_list = boxing.holds_list(value) or values.data or getattr(value, "is_mutable", False)
        if holds_list:
            lists.append(b, values, value)

        def overwrite() -> None:
            self.assign(b, probe.entry, lists.item(b, values, count) if holds_list else value)
            if holds_list:
                lists.shorten(b, values, count)

        def add() -> None:
            self.add(b, probe, None if holds_list else value)

        control.branch(b, probe.is_found, overwrite, add)

    def delete_item(self, b: Builder, key: Value) -> None:
        if self.kind in (set, Counter):
            super().delete_item(b, key)
        probe = self.seek(b, key)
        self.require(b, probe)
        self.remove(b, probe.entry)

    def entries(
        self, b: Builder, item: Callable[[Expr], Value], order: ListValue | None = None
    ) -> IteratorValue:
        _, codes, _, _, removed = self.lists

        def run_over(visit: Callable[[Value], None], carried: Sequence[Key]) -> None:
            counts = [lists.length(b, items) for items in (codes, removed)]
            if order:
                b.replay_unless(op("eq", counts[0], lists.length(b, order)), "a set has grown")

            def step(entry: Expr) -> None:
                code = (
                    scalars.as_index(b, lists.item(b, codes, entry))
                    if self.has_removals(b)
                    else ZERO
                )
                control.branch(b, op("ne", code, EMPTY), lambda: visit(item(entry)), lambda: None)
                for items, count in zip((codes, removed), counts, strict=True):
                    is_steady = op("eq", lists.length(b, items), count)
                    b.replay_unless(is_steady, "a dict changes its size while a loop runs over it")

            control.loop(b, counts[0], carried, step)

        return IteratorValue(run_over)

    def keys(self, b: Builder) -> IteratorValue:
        return self.entries(b, lambda entry: lists.item(b, self.lists[2], entry))

    def iterator(self, b: Builder) -> Value:
        if self.kind is not set:
            return self.keys(b)
        if self.has_removals(b):
            raise ContainerUse("it relies on the order of a set from which it removes items")
        if self.is_marked(b, UNORDERED):
            raise ContainerUse("it relies on the order of a result of set algebra")
        keys, is_given, order = self.lists[2], self.integer(5), lists.new(b, "order")

        def as_given() -> None:
            count = lists.length(b, keys)
            b.replay_unless(op("eq", count, self.integer(6)), "an input set has grown")
            iteration.extend(b, order, Indexed(count, python_int))

        if is_given == TRUE:
            as_given()
            return self.keys(b)
        control.branch(b, is_given, as_given, lambda: set_order.arrange(b, keys, order))
        return self.entries(
            b, lambda k: lists.item(b, keys, scalars.as_index(b, lists.item(b, order, k))), order
        )

    def updated(self, b: Builder, action: Callable[..., Any], operand: Value) -> bool:
        unboxed = b.input_objects.unboxed(operand)
        if not (self.kind is set and isinstance(unboxed, Compound) and unboxed.changes_in_place):
            return False
        rules = (rule(b, _IN_PLACE[action], self, unboxed) for rule in registry.OPERATORS)
        return action in _IN_PLACE and any(rules)

    def in_any_order(self, b: Builder) -> Value | None:
        return self.keys(b)

    def contents_source(self, boxer: Boxer) -> str:
        """An iterable from which the container can be filled."""
        b, (_, codes, keys, _, _) = boxer.b, self.lists
        if self.kind is set:
            return boxer.source(keys)
        pairs = f"zip({boxer.source(keys)}, {boxer.source(self.lists[3])})"
        if not self.has_removals(b):
            return pairs
        return f"{b.inputs.constant(write_back.still_there)}({pairs}, {boxer.source(codes)})"

    def source(self, boxer: Boxer, number: Number) -> str:
        if self.kind is set:
            self.require_order(boxer.b)
        if self.is_marked(boxer.b, LOGGED):
            made = boxer.call(write_back.set_from_log, boxer.source(self.lists[3]))
            return boxer.once(self.lists[0].owner, made)
        constant_of, contents = boxer.b.inputs.constant, self.contents_source(boxer)
        arguments = contents if self.kind in (dict, set) else f"dict({contents})"
        if self.kind is defaultdict:
            arguments = f"{boxer.source(self.factory)}, {arguments}"
        return boxer.once(self.lists[0].owner, f"{constant_of(self.kind)}({arguments})")


def new(
    b: Builder,
    kind: type,
    factory: Value = NONE,
    make: Callable[[str], ListValue] | None = None,
    given: Expr | None = None,
) -> HashTable:
    """For the copy of an input, `make` makes each list, and `given` is its length."""
    b.inputs.hashes = True
    roles = ("slots", "codes", "keys", "values", "removed")
    parts = tuple(make(role) if make else lists.new(b, role) for role in roles)
    origin = (known(bool(given)), python_int(given or ZERO)) if kind is set else ()
    made = HashTable((*parts, *origin), kind, factory)
    slots, codes = made.lists[:2]
    # With its type settled, a search of a table that is still empty needs no second attempt.
    lists.append(b, codes, python_int(b.read(integer(0))))
    lists.shorten(b, codes, ZERO)
    with b.overhead_loops():
        control.loop(
            b,
            integer(_SLACK),
            [],
            lambda _: lists.append(b, slots, python_int(b.read(integer(EMPTY)))),
            from_numpy=True,
        )
    return made
