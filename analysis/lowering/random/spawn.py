"""Independent random streams: lists of generators or of seed sequences, and `spawn`."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, ZERO, between, cast, integer, op, plus, times
from autopar.analysis.ir.rng_ops import RngEngine
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import input_objects
from autopar.analysis.lowering.core import arrays, registry, rng_inputs, scalars, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.list_values import ListView
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.rng_inputs import NumpyGenerator, RngValue, Spawner
from autopar.analysis.lowering.core.values import PyObjectValue, Value, python_int
from autopar.analysis.lowering.random import seeding, shuffle
from autopar.analysis.lowering.random.emit import needs
from autopar.analysis.lowering.random.seeding import POOL_WORDS, EntropyPool, Seed

_NANOSECONDS_A_POOL = 150
_MOST_CHILDREN = (1 << 32) - 1  # NumPy counts them in 32 bits


@dataclass(frozen=True)
class _TableList(ListView):
    """An input list, with a row of a table for each item. The table is the only part."""

    container: type

    @property
    def table(self) -> View:
        assert isinstance(self.parts[0], View)
        return self.parts[0]

    def python_type(self, b: Builder) -> type:
        return self.container

    def length(self, b: Builder) -> Expr:
        return self.table.shape[0]


@dataclass(frozen=True)
class _Pools(_TableList):
    def item(self, b: Builder, index: Expr) -> Value:
        words = (views.element(b, self.table, (index, integer(k))) for k in range(POOL_WORDS))
        return EntropyPool(tuple(words))


@dataclass(frozen=True)
class _Generators(_TableList):
    kind: type[RngValue]
    engine: RngEngine

    def item(self, b: Builder, index: Expr) -> RngValue:
        records, words = self.table.base, self.engine.words
        data = op("offset", records.data, times(index, words * ScalarType.U64.size))
        row = replace(records, data=data, shape=(integer(words),), strides=records.strides[1:])
        return self.kind((views.view_of(row, (0,), FALSE),), self.engine)


@dataclass(frozen=True)
class _Children(ListView):
    """The parts are the first child's number, their count, the entropy and the parent's key."""

    entropy_count: int

    def length(self, b: Builder) -> Expr:
        return self.integer(1)

    def item(self, b: Builder, index: Expr) -> Seed:
        first, _, *numbers = map(self.integer, range(len(self.parts)))
        entropy, key = numbers[: self.entropy_count], numbers[self.entropy_count :]
        return Seed(tuple(entropy), (*key, plus(first, index)))


def _pools_of(sequences: Any) -> np.ndarray[Any, Any]:
    if any(type(s) is not np.random.SeedSequence or s.pool_size != POOL_WORDS for s in sequences):
        raise TypeError("a list holds seed sequences and other things")
    return np.array([sequence.pool for sequence in sequences]).reshape(len(sequences), POOL_WORDS)


def _unbox(b: Builder, given: PyObjectValue) -> Value | None:
    items, inputs = given.sample, b.inputs
    first = items[0] if type(items) in (list, tuple) and items else None
    if not (type(first) is np.random.SeedSequence or rng_inputs.is_generator(first)):
        return None
    b.input_objects.touch(input_objects.ITEMS, given.path)
    if rng_inputs.is_generator(first):
        table, kind, engine = rng_inputs.table_of(inputs, b.input_objects.canonical(given))
        return _Generators((table,), type(items), kind, engine)
    pools = inputs.derive(_pools_of, Path(given.path))
    return _Pools(
        (inputs.converted(pools, _NANOSECONDS_A_POOL / POOL_WORDS, "pools"),), type(items)
    )


input_objects.UNBOXERS.insert(0, _unbox)


def _children(b: Builder, parent: Seed, first: Expr, count: Expr) -> _Children:
    rng_inputs.require_known(np.random.Generator, "spawn")
    needs(b, between(0, count, _MOST_CHILDREN), op("le", op("add", first, count), _MOST_CHILDREN))
    numbers = (first, count, *parent.entropy, *parent.spawn_key)
    return _Children(tuple(map(python_int, numbers)), len(parent.entropy))


@registry.method(Seed, "spawn")
def _spawn_from_new(b: Builder, parent: Seed, /, n_children: Value) -> Value:
    match b.span.node:
        case ast.Call(ast.Attribute(making, "spawn")) if parent.made_by is making:
            return _children(b, parent, ZERO, scalars.as_index(b, n_children))
    raise RandomForm("it spawns from a seed sequence that the same code made and kept")


@registry.method(Spawner, "spawn")
def _spawn_from_input(b: Builder, spawner: Spawner, /, n_children: Value) -> _Children:
    """The host has the sequence itself spawn as many, once the kernel has ended."""
    inputs, path, sample = b.inputs, spawner.sequence.path, spawner.sequence.sample
    seeding.require_usual_pool(b, spawner.sequence)
    entropy, key = (
        seeding.numbers_of(b, inputs.fetch(f"{path}.{name}", getattr(sample, name), name))
        for name in ("entropy", "spawn_key")
    )
    counter, count = (
        rng_inputs.counter_of(inputs, spawner.sequence),
        scalars.as_index(b, n_children),
    )
    first = b.let(cast(views.element(b, counter, [ZERO]), ScalarType.I64))
    children = _children(b, Seed(entropy, key), first, count)
    arrays.store(b, counter, [ZERO], cast(op("add", first, count), ScalarType.U64))
    return children


@registry.method(NumpyGenerator, "spawn")
def _spawn_generators(b: Builder, parent: RngValue, /, n_children: Value) -> Value:
    inputs, engine = b.inputs, parent.engine
    given = next(
        (pyobject for pyobject, value in inputs.rng_records.values() if value == parent), None
    )
    if given is None:
        raise RandomForm("it spawns from a generator that is not an input")
    sample = given.sample.bit_generator.seed_seq
    sequence = inputs.fetch(f"{given.path}.bit_generator.seed_seq", sample, "seeds")
    if not (isinstance(sequence, PyObjectValue) and type(sample) is np.random.SeedSequence):
        raise RandomForm("the generator has no plain seed sequence")
    seeds = _spawn_from_input(b, Spawner(sequence), n_children)
    shape = seeds.length(b), integer(engine.words)
    records = arrays.allocate(b, ScalarType.U64, shape, zeroed=True, name="generators")
    children = _Generators((records,), list, NumpyGenerator, engine)
    shuffle.repeat(b, shape[0], lambda k: seeding.sow(b, children.item(b, k), seeds.item(b, k)))
    return children
