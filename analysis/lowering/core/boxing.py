"""Boxing of results: the words that a kernel returns, and Python source that rebuilds objects.

The source reads the kernel's scalars as `w[0]`, `w[1]`, ... and its arrays as `r[2]`, `r[3]`, ...
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from autopar.analysis.host import bulk, texts
from autopar.analysis.host.marshal import all_with_types, with_type
from autopar.analysis.host.pools import PLACE_MASK, POOL_SHIFT, Serials, gathered, restored
from autopar.analysis.ir import Array, Expr, ReturnedArray, Var
from autopar.analysis.ir.algebra import FALSE, cast, parts_of
from autopar.analysis.ir.types import PYTHON_KINDS, SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.core import (
    list_storage,
    nested_lists,
    text_storage,
    views,
)
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.layouts import NO_STORE, ScalarLayout
from autopar.analysis.lowering.core.list_values import ItemType, ListValue, Nesting
from autopar.analysis.lowering.core.refusals import MixedTypes, NeededLater
from autopar.analysis.lowering.core.values import (
    Characters,
    Choice,
    Compound,
    ConflictingValue,
    Constant,
    Formatted,
    OptionalValue,
    Origin,
    PyObjectValue,
    RangeValue,
    Record,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    origin_of,
    parts_in,
)

Number: TypeAlias = Callable[[Expr], str]

MAX_FAILURE_WORDS = 12
FIRST_ARRAY = 2
_CONVERSIONS = {-1: "", ord("r"): "repr", ord("s"): "str", ord("a"): "ascii"}


def _word_kind(kind: ScalarType) -> ScalarType:
    return ScalarType.F64 if kind.is_float else kind if kind is ScalarType.U64 else ScalarType.I64


def can_report(operands: Sequence[Value]) -> bool:
    """Whether a failing kernel has room to hand these values to the host."""

    def words(value: Value) -> int:
        match value:
            case Scalar():
                return len(parts_of(value.expr)) + (value.tag is not None)
            case Constant() | PyObjectValue():
                return 0
            case TupleValue():
                return sum(map(words, value.items))
            case Formatted():
                return sum(words(part) for part, _, _ in value.parts)
        return MAX_FAILURE_WORDS + 1

    return sum(map(words, operands)) <= MAX_FAILURE_WORDS


def holds_list(value: Value) -> bool:
    return any(isinstance(part, ListValue) for part in parts_in(value))


class Boxer:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.scalars: list[Expr] = []
        self.arrays: list[ReturnedArray] = []
        # Objects that must be built once, however many names they have: lines of source.
        self.definitions: list[str] = []
        # Source that must be true before any of those lines runs: that no other thread has changed
        # what they would overwrite. If not, the kernel's work is rolled back.
        self.validations: list[str] = []
        self._shared: dict[int, tuple[Value, str]] = {}
        self.keeps_identities = False  # of tuples and the like, which printing has no need to
        self._makers: set[Hashable] = set()  # of those handed out so far
        self._container: ItemType | None = None  # whose items are being handed out
        self._containers: set[Hashable] = set()  # the places of those that have been
        self.names: dict[str, str] = {}  # of the functions that build objects, by their source
        self._row_template = ""
        self.rows_built: set[Expr] = set()  # the extents of the ragged lists whose rows have been
        self._records: dict[Record, bool] = {}  # by form: whether each one so far is unique

    @property
    def format(self) -> str:
        """The layout of the scalars, for `struct`."""
        return "".join(
            {ScalarType.F64: "d", ScalarType.U64: "Q", ScalarType.I64: "q"}[s.kind]
            for s in self.scalars
        )

    def word(self, expr: Expr) -> str:
        if expr.kind.is_complex:
            return f"complex({', '.join(map(self.word, parts_of(expr)))})"
        self.scalars.append(cast(expr, _word_kind(expr.kind)))
        return f"w[{len(self.scalars) - 1}]"

    def source(self, value: Value, number: Number | None = None) -> str:
        number, origin = number or self.word, origin_of(value)
        # Rows that lie end to end are read from a stream, so each must be built.
        has_rows = any(isinstance(part, nested_lists.InnerListRef) for part in parts_in(value))
        is_ragged = self._container and self._container.nesting is Nesting.RAGGED
        is_streamed = has_rows and not is_ragged
        is_mutable = isinstance(value, Record) and value.is_mutable
        if origin and is_streamed and is_mutable and self._is_numbered(origin):
            raise NeededLater(f"{value.describe()} that it made may be in several places")
        if origin is None or is_streamed or not self._is_numbered(origin):
            return self._copy_source(value, number)
        assert origin.number
        n = number(origin.number)
        if origin.pool:
            return f"{origin.pool}[{n}]"
        copy = self._copy_source(value, number)
        if self.b.input_objects.identities.has_serials(origin):
            copy = f"{self.serials()}.table().setdefault({n} or object(), {copy})"
        given = f"{self.pools()}[{n} >> {POOL_SHIFT}][{n} & {PLACE_MASK}]"
        return f"({given} if {n} > 0 else {copy})"

    def _is_numbered(self, origin: Origin) -> bool:
        """Notes that it is handed out, and tells whether to look for the very object."""
        tracker, container = self.b.input_objects.identities, self._container
        if self.keeps_identities and not (container and container.places in self._containers):
            tracker.hand_out(origin, self._makers, in_container=container is not None)
        return self.keeps_identities and origin.number is not None

    def hand_out_in_container(self, origin: Origin) -> None:
        self.b.input_objects.identities.hand_out(origin, self._makers, in_container=True)

    def first(self, name: str, source: str) -> str:
        """Defines a name ahead of all other lines, in the place of any earlier definition."""
        others = [line for line in self.definitions if not line.startswith(f"{name} = ")]
        self.definitions[:] = [f"{name} = {source}", *others]
        return name

    def pools(self) -> str:
        return self.first("pools", self.b.input_objects.identities.pools_source)

    def serials(self) -> str:
        return self.first("serials", self.call(Serials))

    def _copy_source(self, value: Value, number: Number) -> str:
        constant = self.b.inputs.constant
        match value:
            case Scalar(expr, _, Expr() as tag):
                return f"{constant(with_type)}({number(expr)}, {number(tag)})"
            case Scalar(expr):
                is_ready = (
                    value.type in (int, float, complex) and expr.kind is PYTHON_KINDS[value.type]
                )
                if expr.kind.is_complex and not SCALAR_KINDS[value.type].is_complex:
                    expr = cast(expr, SCALAR_KINDS[value.type])
                return number(expr) if is_ready else f"{constant(value.type)}({number(expr)})"
            case Constant(str(text)):
                return self.b.input_objects.text_source(text)
            case Constant(thing) if type(thing) is not tuple:
                return constant(thing)
            case PyObjectValue(path):
                return path
            case Choice(options, index):
                listed = "".join(f"{self.b.input_objects.text_source(text)}, " for text in options)
                return f"({listed})[{number(index)}]"
            case Characters():
                # In a container, the strings have taken the place of their starts.
                return number(value.start) if value.owner == NO_STORE else self._decoded(value)
            case OptionalValue(present, inner, Constant()) if not holds_list(inner):
                # An absent record's fields are arbitrary, so it is built only if it is there.
                for part in parts_in(inner) if number == self.word else ():
                    if isinstance(part, Record):
                        self._note_record(part, is_unique=False)
                in_place = partial(number)
                return f"({self.source(inner, in_place)} if {number(present)} else None)"
            case TupleValue(items, kind):
                plain = f"({''.join(self.source(item, number) + ', ' for item in items)})"
                return plain if kind is tuple else f"tuple.__new__({constant(kind)}, {plain})"
            case RangeValue(start, stop, step):
                return f"range({number(start)}, {number(stop)}, {number(step)})"
            case SliceValue(lower, upper, stride):
                return f"slice{self.source(TupleValue((lower, upper, stride)), number)}"
            case Formatted(parts):
                pieces = (
                    f"format({_CONVERSIONS[c]}({self.source(v)}), {spec!r})" for v, c, spec in parts
                )
                return f"''.join([{', '.join(pieces)}])"
            case View() | ListValue() | Record() if number == self.word or not isinstance(
                value, Record
            ):
                return self.shared(value, partial(self._build, value))
            case Compound():
                return value.source(self, number)
            case ConflictingValue(reason):
                raise MixedTypes(f"a variable that is needed afterwards has no one type: {reason}")
        raise NeededLater(f"{value.describe()} is needed after the compiled code")

    def _decoded(self, run: Characters) -> str:
        """It is copied, as it may be a small part of its buffer, or absent and have none."""
        b, copy = self.b, text_storage.new(self.b)
        text_storage.extend(b, copy, run)
        return self.call(texts.decoded, self._codes_source(copy))

    def _codes_source(self, owner: Expr) -> str:
        codes = text_storage.array(self.b, owner, text_storage.size(self.b, owner))
        return self._escape(ReturnedArray(codes, FALSE))

    def _put_strings(
        self, items: ListValue, columns: list[str], fields: Sequence[tuple[int, int]]
    ) -> None:
        """Replaces each column of starts by its strings. `fields` has it, and that of lengths."""
        assert items.characters
        codes = self._codes_source(items.characters)
        lengths = f"[{', '.join(columns[length] for _, length in fields)}]"
        is_addressed = text_storage.has_addresses(self.b, items.items)
        for k, (start, length) in enumerate(fields):
            counted = self.call(texts.starts_end_to_end, lengths, str(k))
            starts = columns[start] if is_addressed else counted
            columns[start] = self.call(texts.strings_at, codes, starts, columns[length])

    def shared(self, value: Value, build: Callable[[], str]) -> str:
        """A name for an object that is built once, however many variables hold the value."""
        if id(value) not in self._shared:
            self._shared[id(value)] = value, self.define(build())
        return self._shared[id(value)][1]

    def if_bound(self, value: OptionalValue, name: str, line: Callable[[str], str]) -> str:
        """A line that uses a variable's value, and runs only if it has one."""
        if any(isinstance(part, ListValue | Record) for part in parts_in(value)):
            self.b.replay_unless(value.present, f"`{name}` is left without a value")
        return f"if {self.word(value.present)}: {line(self.source(value.value))}"

    def define(self, source: str) -> str:
        self.definitions.append(f"o{len(self.definitions)} = {source}")
        return f"o{len(self.definitions) - 1}"

    def call(self, function: Callable[..., Any], *operands: str) -> str:
        return f"{self.b.inputs.constant(function)}({', '.join(operands)})"

    def fields_source(
        self, owner: Expr, kinds: Sequence[ScalarType], first: int | None = None
    ) -> str:
        """A tuple of arrays: the fields of a buffer's records, or the first few of them."""
        fields = list_storage.arrays_in(self.b, owner, kinds, list_storage.count_in(self.b, owner))[
            :first
        ]
        return f"({''.join(self._escape(ReturnedArray(field, FALSE)) + ', ' for field in fields)})"

    def stands_for(self, items: ListValue, path: str) -> None:
        """From here on, whatever holds this list gets the input that it is a copy of."""
        address = self._address(items.owner)
        self.definitions.append(f"made[{address}] = {path}")
        self._shared[id(items)] = items, path

    def array_source(self, array: Array) -> str:
        return self._escape(ReturnedArray(array, FALSE))

    def _escape(self, escape: ReturnedArray) -> str:
        self.arrays.append(escape)
        return f"r[{FIRST_ARRAY + len(self.arrays) - 1}]"

    def _build(self, value: View | ListValue | Record) -> str:
        if isinstance(value, View):
            return self._escape(ReturnedArray(views.flattened(value), value.whole, is_users=True))
        if isinstance(value, Record):
            self._note_record(value, is_unique=self.b.input_objects.is_original(value))
            return value.source(self, self.word)
        return self.once(value.owner, self.items_source(value))

    def once(self, owner: Expr, source: str) -> str:
        """Two variables may turn out to hold one container, which its address reveals."""
        address = self._address(owner)
        return f"(made[{address}] if {address} in made else made.setdefault({address}, {source}))"

    def _address(self, owner: Expr) -> str:
        self.first("made", "{}")
        return self.word(owner)

    def _note_record(self, record: Record, *, is_unique: bool) -> None:
        """A record with no origin is rebuilt from its fields, so two names would give two."""
        if record.origin:
            return
        form = replace(record, parts=())
        if record.is_mutable and form in self._records and not (is_unique and self._records[form]):
            raise NeededLater(f"{record.describe()} that it made may have two names afterwards")
        self._records[form] = is_unique

    def rows_source(self, items: ListValue) -> str:
        """The inner lists, by their numbers."""
        assert items.extents and items.data
        if items.items.nesting is not Nesting.RAGGED:
            # An input may not have been given its new rows yet, but its copy has them.
            return self.once(items.extents, self.source(items))
        self.rows_built.add(items.extents)
        count = list_storage.count_in(self.b, items.extents)
        extents = list_storage.arrays_in(self.b, items.extents, nested_lists.EXTENT, count)
        starts, lengths = (self._escape(ReturnedArray(field, FALSE)) for field in extents[:2])
        rows = self.call(bulk.rows_at, self._data_source(items.data), starts, lengths)
        return self.define(self.once(items.extents, rows))

    def _data_source(self, data: ListValue) -> str:
        """The items of some rows. Plain numbers stay in an array, of which NumPy makes lists."""
        layout = data.items.layout
        if (
            isinstance(layout, ScalarLayout)
            and not layout.origin.is_known
            and layout.kinds() == [PYTHON_KINDS.get(layout.types[0])]
        ):
            return self._escape(ReturnedArray(list_storage.columns(self.b, data)[0], FALSE))
        return self.source(data)

    def row_source(self, handle: str) -> str:
        return self._row_template.format(handle)

    def items_source(self, items: ListValue, positions: str = "") -> str:
        """A new list of the items. If it holds no lists, an array of positions can pick some."""
        outer, template, self._container = self._container, self._row_template, items.items
        try:
            return self._items_source(items, positions)
        finally:
            self._container, self._row_template = outer, template
            self._containers |= {items.items.places} if self.keeps_identities else set()

    def copies_source(self, items: ListValue, positions: str) -> str:
        """Like `items_source`, but of equal objects, for a validation: it defines nothing."""
        outer, self.keeps_identities = self.keeps_identities, False
        try:
            return self.items_source(items, positions)
        finally:
            self.keeps_identities = outer

    def _items_source(self, items: ListValue, positions: str) -> str:
        b, layout = self.b, items.items.layout
        items.items.was_read = True
        if layout is None:
            return "[]"
        fields = list_storage.columns(b, items)
        names: list[Expr] = [Var("field", field.kind) for field in fields]
        record = layout.rebuild(iter(names))
        self._note_records_in(items, record)
        if not fields:
            each = positions or f"range({self.word(list_storage.count_in(b, items.owner))})"
            return f"[{self.source(record, str)} for _ in {each}]"
        chosen = f"[{positions}]" if positions else ""
        columns = [self._escape(ReturnedArray(field, FALSE)) + chosen for field in fields]
        if runs := [part for part in parts_in(record) if isinstance(part, Characters)]:
            if positions:
                text_storage.require_addresses(b, items.items)
            places = [(names.index(run.start), names.index(run.length)) for run in runs]
            self._put_strings(items, columns, places)
        if isinstance(record, Scalar) and (numbers := self._numbers_source(record, columns)):
            if record.origin and self._is_numbered(record.origin):
                return self.call(restored, numbers, columns[-1], self.pools(), self.serials())
            return numbers
        if isinstance(record, nested_lists.InnerListRef) and items.data and not record.is_array:
            if items.items.nesting is Nesting.RAGGED:
                return self.call(bulk.picked, self.rows_source(items), *columns)
            return self.call(bulk.rows_end_to_end, self._data_source(items.data), *columns)
        self._row_template = self._template_for_rows(items, record) if items.data else ""

        def field(expr: Expr) -> str:
            return f"f[{names.index(expr)}]"

        origin = origin_of(record)
        if items.data or origin is None:
            return _for_each(self.source(record, field), columns)
        if not self._is_numbered(origin):
            copy = self._copy_source(record, field)
            if copy == f"({''.join(f'{field(name)}, ' for name in names)})":
                return self.call(bulk.tuples_of, *(f"{column}.tolist()" for column in columns))
            return _for_each(copy, columns)
        picked = [f"{column}[at]" for column in columns[:-1] or columns]
        copies = f"lambda at: {_for_each(self._copy_source(record, field), picked)}"
        return self.call(gathered, copies, columns[-1], self.pools(), self.serials())

    def _numbers_source(self, number: Scalar, columns: Sequence[str]) -> str | None:
        """A list of them all in one step, if there is a way."""
        if number.tag is not None:
            return self.call(all_with_types, *columns[:2])
        if number.expr.kind is not SCALAR_KINDS[number.type]:
            return None
        return f"{columns[0]}.tolist()" if number.type in PYTHON_KINDS else f"list({columns[0]})"

    def _note_records_in(self, items: ListValue, record: Value) -> None:
        may_repeat = any(("repeats", p) in self.b.inference.facts for p in items.items.places)
        for part in parts_in(record):
            if isinstance(part, Record):
                if may_repeat and part.is_mutable and not part.origin:
                    raise NeededLater(f"{part.describe()} that it made may be in several places")
                self._note_record(part, is_unique=True)

    def _template_for_rows(self, items: ListValue, record: Value) -> str:
        assert items.data
        b, data = self.b, items.data
        if items.items.nesting is Nesting.RAGGED:
            return f"{self.rows_source(items)}[{{}}]"
        are_arrays = {
            part.is_array
            for part in parts_in(record)
            if isinstance(part, nested_lists.InnerListRef)
        }
        if True not in are_arrays:
            stream = self.define(f"iter({self.source(data)})")
            return f"[*{b.inputs.constant(islice)}({stream}, {{}})]"
        elements, *tags = list_storage.columns(b, data)
        if tags or False in are_arrays:
            raise MixedTypes("a list holds arrays beside lists, or arrays of several dtypes")
        whole = self._escape(ReturnedArray(elements, FALSE))
        return self.define(f"{b.inputs.constant(bulk.Pieces)}({whole}).take") + "({})"


def _for_each(item: str, columns: Sequence[str]) -> str:
    return f"[{item} for f in zip({', '.join(f'{column}.tolist()' for column in columns)})]"
