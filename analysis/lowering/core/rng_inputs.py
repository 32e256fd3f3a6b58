"""Random generators as abstract values, and copy-in of the state of those that are inputs."""

from __future__ import annotations

import operator
import random
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import numpy_rng_symbols, rng_self_check, rng_state
from autopar.analysis.ir import Array
from autopar.analysis.ir.rng_ops import RngEngine
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.values import Compound, Method, PyObjectValue, Value

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.inputs import Inputs


@dataclass(frozen=True)
class RngValue(Compound):
    """A generator. Its only part is its record."""

    engine: RngEngine
    library: ClassVar[type]

    @property
    def record(self) -> Array:
        assert isinstance(self.parts[0], View)
        return self.parts[0].base

    def describe(self) -> str:
        return "a random generator"


class NumpyGenerator(RngValue):
    library = np.random.Generator


class NumpyRandomState(RngValue):
    library = np.random.RandomState


class StdlibRandom(RngValue):
    library = random.Random


@dataclass(frozen=True)
class Spawner(Value):
    """An input seed sequence, as the receiver of a method."""

    sequence: PyObjectValue

    def describe(self) -> str:
        return "a seed sequence"


_Result = TypeVar("_Result")
_SOURCES: dict[type, type[RngValue]] = {
    kind.library: kind for kind in (NumpyGenerator, NumpyRandomState, StdlibRandom)
}
_BOUND = (types.MethodType, types.BuiltinMethodType)


def is_generator(thing: object) -> bool:
    return type(thing) in _SOURCES


def is_seed_sequence(thing: object) -> bool:
    return type(thing) is np.random.SeedSequence


def has_random_methods(thing: object) -> bool:
    return is_generator(thing) or is_seed_sequence(thing)


def is_method_of_generator(thing: Any) -> bool:
    return type(thing) in _BOUND and has_random_methods(thing.__self__)


def require_known(library: type, name: str) -> None:
    if library is not random.Random and not numpy_rng_symbols.addresses():
        raise RandomForm("this build of NumPy does not export its random routines")
    if not rng_self_check.is_as_known(library, name):
        raise RandomForm(f"`{name}` does not draw here as it does in the versions that are known")


def adopt_method(inputs: Inputs, path: str, method: Any) -> Value:
    """A method that is bound to a generator, as `rng.normal` and `random.gauss` both are."""
    name, library = method.__name__, type(method.__self__)
    inputs.guard(f"type({path}) is {inputs.constant(type(method))}")
    if type(method) is types.MethodType:
        inputs.guard(f"{path}.__func__ is {inputs.constant(method.__func__)}")
        is_own = library is not random.Random or method.__func__.__module__ == "random"
        if not is_own or method.__func__ is not getattr(library, name, None):
            raise RandomForm(f"`{name}` is not the generator's own method")
    else:
        inputs.guard(f"{path}.__name__ == {name!r}")
    generator = inputs.fetch(f"{path}.__self__", method.__self__, "generator")
    assert isinstance(generator, PyObjectValue)
    is_sequence = is_seed_sequence(generator.sample)
    return Method(Spawner(generator) if is_sequence else source_of(inputs, generator), name)


def _form_of(generator: Any) -> tuple[type[RngValue], RngEngine] | None:
    if type(generator) not in _SOURCES or not (engine := rng_state.engine_of(generator)):
        return None
    is_patched = type(generator) is random.Random and not _is_plain(generator)
    return None if is_patched else (_SOURCES[type(generator)], engine)


def _common_form(generators: Sequence[Any]) -> tuple[type[RngValue], RngEngine] | None:
    forms = set(map(_form_of, generators))
    return forms.pop() if len(forms) == 1 else None


def _guarded(inputs: Inputs, test: Callable[..., _Result], *given: PyObjectValue) -> _Result:
    """What a function makes of some inputs, which it must also make of those of later calls."""
    result, paths = test(*(pyobject.sample for pyobject in given)), ", ".join(h.path for h in given)
    inputs.guard(f"{inputs.constant(test)}({paths}) == {inputs.constant(result)}")
    return result


def _require_compiled(
    form: tuple[type[RngValue], RngEngine] | None,
) -> tuple[type[RngValue], RngEngine]:
    if form is None:
        raise RandomForm("a generator is of an unusual kind, or has had its methods replaced")
    require_known(random.Random if form[0] is StdlibRandom else np.random.Generator, form[1].name)
    return form


def _are_apart(*given: Any) -> bool:
    """Whether no two of some generators, or of those in some lists, share a stream."""
    generators = [g for each in given for g in (each if type(each) in (list, tuple) else [each])]
    return len({id(rng_state.bits_of(g)) for g in generators}) == len(generators)


def _are_one(first: Any, second: Any) -> bool:
    """A RandomState keeps a spare gaussian of its own, so it can stand in for no other."""
    are_modern = type(first) is type(second) is np.random.Generator
    return first is second or (are_modern and not _are_apart(first, second))


def _new_record(inputs: Inputs, given: PyObjectValue, words: int) -> tuple[str, View]:
    making = f"{inputs.constant(rng_state.record_for)}({given.path}, {words})"
    return inputs.made_array(making, rng_state.record_for(given.sample, words), "generator")


def _require_apart(inputs: Inputs, given: PyObjectValue) -> None:
    others = [
        pyobject
        for pyobject, _ in inputs.rng_records.values()
        if not is_seed_sequence(pyobject.sample)
    ]
    if (others or not is_generator(given.sample)) and not _guarded(
        inputs, _are_apart, given, *others
    ):
        raise RandomForm("two generators share a stream in a way that is not compiled")


def source_of(inputs: Inputs, generator: PyObjectValue) -> RngValue:
    """Generators that share one stream share one record."""
    kind, engine = _require_compiled(_guarded(inputs, _form_of, generator))
    for other, source in inputs.rng_records.values():
        if isinstance(source, RngValue) and (
            other is generator or _guarded(inputs, _are_one, other, generator)
        ):
            return source
    _require_apart(inputs, generator)
    record, view = _new_record(inputs, generator, engine.words)
    inputs.rng_records[record] = generator, (source := kind((view,), engine))
    return source


def table_of(inputs: Inputs, generators: PyObjectValue) -> tuple[View, type[RngValue], RngEngine]:
    """A table with the record of each generator in a list."""
    kind, engine = _require_compiled(_guarded(inputs, _common_form, generators))
    for other, table in inputs.rng_records.values():
        if other is generators and isinstance(table, View):
            return table, kind, engine
    _require_apart(inputs, generators)
    record, table = _new_record(inputs, generators, engine.words)
    inputs.rng_records[record] = generators, table
    return table, kind, engine


def counter_of(inputs: Inputs, sequence: PyObjectValue) -> View:
    """How many children a seed sequence has spawned."""
    for other, counter in inputs.rng_records.values():
        is_rival = isinstance(counter, View) and is_seed_sequence(other.sample)
        if (
            isinstance(counter, View)
            and is_rival
            and _guarded(inputs, operator.is_, other, sequence)
        ):
            return counter
    record, counter = _new_record(inputs, sequence, 1)
    inputs.rng_records[record] = sequence, counter
    return counter


def _is_plain(generator: random.Random) -> bool:
    """Whether no method is patched. They call one another, so replacing one changes the rest."""
    own, shared = vars(generator), vars(random.Random)
    is_patched = len(own) != 1 or "random" in shared or "getrandbits" in shared
    return not is_patched and type(own.get("gauss_next", 0)) in (float, types.NoneType)
