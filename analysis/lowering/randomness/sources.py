"""A generator as a value of the lowering, and how one from outside becomes an input."""

from __future__ import annotations

import random
import types
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from autopar.analysis import distributions, generator_states, known_draws
from autopar.analysis.draws import Engine
from autopar.analysis.ir import Expr
from autopar.analysis.lowering.values import Host, Method, Unsupported, Value

if TYPE_CHECKING:
    from autopar.analysis.lowering.inputs import Inputs


@dataclass(frozen=True)
class Source(Value):
    """A generator, whose record is at `state`, inside `owner`."""

    engine: Engine
    owner: Expr
    state: Expr
    library: ClassVar[type]

    def describe(self) -> str:
        return "a random generator"


class Modern(Source):
    library = np.random.Generator


class Legacy(Source):
    library = np.random.RandomState


class Standard(Source):
    library = random.Random


_SOURCES: dict[type, type[Source]] = {kind.library: kind for kind in (Modern, Legacy, Standard)}
_BOUND = (types.MethodType, types.BuiltinMethodType)


def is_generator(thing: object) -> bool:
    return type(thing) in _SOURCES


def is_method_of_generator(thing: Any) -> bool:
    return type(thing) in _BOUND and is_generator(thing.__self__)


def require_known(library: type, name: str) -> None:
    if library is not random.Random and not distributions.addresses():
        raise Unsupported("this build of NumPy does not export its random routines")
    if not known_draws.is_as_known(library, name):
        raise Unsupported(f"`{name}` does not draw here as it does in the versions that are known")


def adopt_method(inputs: Inputs, path: str, method: Any) -> Value:
    """A method that is bound to a generator, as `rng.normal` and `random.gauss` both are."""
    name, library = method.__name__, type(method.__self__)
    inputs.guard(f"type({path}) is {inputs.constant(type(method))}")
    if type(method) is types.MethodType:
        inputs.guard(f"{path}.__func__ is {inputs.constant(method.__func__)}")
        is_own = library is not random.Random or method.__func__.__module__ == "random"
        if not is_own or method.__func__ is not getattr(library, name, None):
            raise Unsupported(f"`{name}` is not the generator's own method")
    else:
        inputs.guard(f"{path}.__name__ == {name!r}")
    generator = inputs.fetch(f"{path}.__self__", method.__self__, "generator")
    assert isinstance(generator, Host)
    return Method(source_of(inputs, generator), name)


def source_of(inputs: Inputs, generator: Host) -> Source:
    """Generators that share one stream share one record."""
    path, sample = generator.path, generator.sample
    engine, kind = generator_states.engine_of(sample), _SOURCES[type(sample)]
    inputs.guard(
        f"{inputs.constant(generator_states.engine_of)}({path}) is {inputs.constant(engine)}"
    )
    if engine is None:
        raise Unsupported("its kind of bit generator is not compiled")
    if kind is Standard:
        is_plain = _is_plain(sample)
        inputs.guard(f"{inputs.constant(_is_plain)}({path}) is {is_plain}")
        if not is_plain:
            raise Unsupported("the generator's own methods have been replaced")
    require_known(np.random.Generator if kind is not Standard else kind.library, engine.name)
    bits_of = inputs.constant(generator_states.bits_of)
    for record, (other_path, other) in inputs.generators.items():
        earlier = inputs.sample_at(record).generator
        is_shared = generator_states.bits_of(earlier) is generator_states.bits_of(sample)
        inputs.guard(f"({bits_of}({other_path}) is {bits_of}({path})) is {is_shared}")
        if is_shared and not (kind is type(other) is Modern):
            inputs.guard(f"({other_path} is {path}) is {earlier is sample}")
            if earlier is not sample:
                raise Unsupported("a RandomState shares its bit generator with another generator")
        if is_shared:
            return other
    making = f"{inputs.constant(generator_states.record_for)}({path}, {engine.words})"
    record, view = inputs.made_array(
        making, generator_states.record_for(sample, engine.words), "generator"
    )
    source = kind(engine, view.base.owner, view.base.data)
    inputs.generators[record] = path, source
    return source


def _is_plain(generator: random.Random) -> bool:
    """Its methods call one another, so that replacing one changes the rest."""
    own, shared = vars(generator), vars(random.Random)
    is_patched = len(own) != 1 or "random" in shared or "getrandbits" in shared
    return not is_patched and type(own.get("gauss_next", 0)) in (float, types.NoneType)
