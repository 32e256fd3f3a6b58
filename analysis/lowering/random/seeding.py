"""Seeding of generators inside a region, as in `default_rng(seed + i)` for each iteration."""

from __future__ import annotations

import ast
import random
from functools import partial

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr, rng_ops
from autopar.analysis.ir.algebra import between, cast, integer, op
from autopar.analysis.ir.rng_ops import RngEngine
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, registry, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import LeftToLibrary, RandomForm
from autopar.analysis.lowering.core.rng_inputs import (
    NumpyGenerator,
    NumpyRandomState,
    RngValue,
    StdlibRandom,
    is_seed_sequence,
    require_known,
    source_of,
)
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Method,
    PyObjectValue,
    Scalar,
    TupleValue,
    Value,
)
from autopar.analysis.lowering.random.emit import draw, method, needs

POOL_WORDS = 4
_WORD_BITS = 32


@dataclass(frozen=True)
class Seed(Value):
    """A SeedSequence. Its numbers are unsigned."""

    entropy: tuple[Expr, ...]
    spawn_key: tuple[Expr, ...]
    made_by: ast.AST | None = None  # the call of its constructor

    def describe(self) -> str:
        return "a seed sequence"


@dataclass(frozen=True)
class EntropyPool(Value):
    """An input SeedSequence, which has mixed its entropy already."""

    words: tuple[Expr, ...]

    def describe(self) -> str:
        return "a seed sequence"


class BitGenerator(RngValue):
    pass


def numbers_of(b: Builder, seed: Value) -> tuple[Expr, ...]:
    """Machine integers that give SeedSequence the same 32-bit words as the seed does."""
    match scalars.present(b, seed):
        case TupleValue(items):
            return tuple(number for item in items for number in numbers_of(b, item))
        case Scalar(expr) as number if scalars.is_integer(number):
            if expr.kind is ScalarType.U64:
                return (cast(expr, ScalarType.I64),)
            index = scalars.as_index(b, number)
            needs(b, op("le", 0, index))
            return (index,)
        case Constant(int(vast)) if vast > 0:
            shifts = range(0, vast.bit_length(), _WORD_BITS)
            return tuple(integer(vast >> shift & 0xFFFF_FFFF) for shift in shifts)
        case PyObjectValue(path, int(vast)) if type(vast) is int and vast > 0:
            count = -(-vast.bit_length() // _WORD_BITS)
            b.inputs.guard(f"{path} > 0 and -(-{path}.bit_length() // {_WORD_BITS}) == {count}")
            words = (
                b.inputs.fetch(f"{path} >> {k} & 0xFFFFFFFF", vast >> k & 0xFFFF_FFFF, "seed")
                for k in range(0, count * _WORD_BITS, _WORD_BITS)
            )
            return tuple(scalars.as_index(b, word) for word in words)
    raise RandomForm(f"it seeds a generator with {seed.describe()}")


def _require_inner(b: Builder) -> None:
    """What is made at the top of a function mostly outlives the region, and costs little."""
    if not (b.loop_depth or b.scope.caller):
        raise LeftToLibrary("outside a loop, generators are made and seeded in CPython")


def _new(b: Builder, kind: type[RngValue], engine: RngEngine) -> RngValue:
    _require_inner(b)
    record = arrays.allocate(
        b, ScalarType.U64, [integer(engine.words)], zeroed=True, name="generator"
    )
    return kind((record,), engine)


@registry.function(np.random.SeedSequence)
@registry.takes_sequences
def _seed_sequence(b: Builder, entropy: Value, *, spawn_key: Value = TupleValue(())) -> Seed:
    if not isinstance(spawn_key, TupleValue):
        raise RandomForm(f"a spawn key is {spawn_key.describe()}")
    return Seed(numbers_of(b, entropy), numbers_of(b, spawn_key), b.span.node)


def _seeded(kind: type[RngValue], engine: RngEngine, b: Builder, seed: Value) -> RngValue:
    source = _new(b, kind, engine)
    sow(b, source, seed)
    return source


def require_usual_pool(b: Builder, sequence: PyObjectValue) -> None:
    b.inputs.guard(f"{sequence.path}.pool_size == {sequence.sample.pool_size}")
    if sequence.sample.pool_size != POOL_WORDS:
        raise RandomForm("a seed sequence has a pool of an unusual size")


def sow(b: Builder, source: RngValue, seed: Value) -> None:
    """Seeds a record that is all zeros, as the constructor of a bit generator would."""
    require_known(np.random.Generator, source.engine.name)
    if isinstance(seed, PyObjectValue) and is_seed_sequence(seed.sample):
        require_usual_pool(b, seed)
        pool = b.inputs.fetch(
            f"tuple({seed.path}.pool.tolist())", tuple(seed.sample.pool.tolist()), "pool"
        )
        assert isinstance(pool, TupleValue)
        seed = EntropyPool(tuple(scalars.as_index(b, word) for word in pool.items))
    if isinstance(seed, EntropyPool):
        draw(b, source, "seed_pool", *(cast(word, ScalarType.I64) for word in seed.words))
        return
    sequence = seed if isinstance(seed, Seed) else _seed_sequence(b, seed)
    draw(b, source, "seed_sequence", len(sequence.entropy), *sequence.entropy, *sequence.spawn_key)


for _engine in rng_ops.ENGINES.values():
    _handler = registry.takes_sequences(partial(_seeded, BitGenerator, _engine))
    registry.FUNCTIONS[getattr(np.random, _engine.name)] = _handler


@registry.function(np.random.Generator)
def _generator(b: Builder, bit_generator: Value) -> Value:
    if not isinstance(bit_generator, BitGenerator):
        raise RandomForm(f"it makes a generator from {bit_generator.describe()}")
    return NumpyGenerator(bit_generator.parts, bit_generator.engine)


@registry.function(np.random.default_rng)
@registry.takes_sequences
def _default_rng(b: Builder, seed: Value) -> Value:
    require_known(np.random.Generator, "default_rng")
    if isinstance(seed, BitGenerator):
        return _generator(b, seed)
    is_given = isinstance(seed, PyObjectValue) and type(seed.sample) is np.random.Generator
    return (
        seed
        if is_given or isinstance(seed, NumpyGenerator)
        else _seeded(NumpyGenerator, rng_ops.PCG64, b, seed)
    )


@method(NumpyRandomState, "seed")
def _reseed_legacy(b: Builder, source: RngValue, /, seed: Value) -> Value:
    _require_inner(b)
    if source.engine is not rng_ops.MT19937 or not scalars.is_integer(seed):
        raise RandomForm(f"it seeds a generator with {seed.describe()}")
    number = scalars.as_index(b, seed)
    needs(b, between(0, number, 0xFFFF_FFFF))
    draw(b, source, "seed_word", number)
    return NONE


@registry.function(np.random.seed)
def _reseed_global(b: Builder, seed: Value) -> Value:
    _require_inner(b)
    module = np.random.mtrand
    shared = b.inputs.fetch(f"{b.inputs.constant(module)}._rand", module._rand, "generator")
    assert isinstance(shared, PyObjectValue)
    return b.call(Method(source_of(b.inputs, shared), "seed"), [seed], {})


@registry.function(np.random.RandomState)
def _random_state(b: Builder, seed: Value) -> Value:
    source = _new(b, NumpyRandomState, rng_ops.MT19937)
    b.call(Method(source, "seed"), [seed], {})
    return source


@method(StdlibRandom, "seed")
def _reseed_standard(b: Builder, source: RngValue, /, a: Value) -> Value:
    _require_inner(b)
    if not (isinstance(a, Scalar) and a.types == (int,)):
        raise RandomForm(f"it seeds a generator with {a.describe()}")
    # The least integer is its own negation, and right if it is read as unsigned.
    draw(b, source, "seed_words", op("abs", scalars.as_index(b, a)))
    return NONE


@registry.function(random.Random)
def _python_random(b: Builder, x: Value) -> Value:
    source = _new(b, StdlibRandom, rng_ops.MT19937)
    b.call(Method(source, "seed"), [x], {})
    return source
