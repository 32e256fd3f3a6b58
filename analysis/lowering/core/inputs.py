"""Input specialisation and guards: reads live objects, and records how to fetch and check them.

The record is Python source: each step is a line that fetches a value or tests one.
"""

from __future__ import annotations

import inspect
import itertools
import random
import types
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from types import NoneType
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common import device_arrays
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.static_attrs import class_attribute, static_attribute
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.host import class_guards, mappings
from autopar.analysis.ir import Array, ArrayInput, Expr, ScalarInput, Var
from autopar.analysis.ir.algebra import (
    ZERO,
    all_of,
    constant,
    dense_strides,
    integer,
    minus,
    op,
    plus,
    times,
)
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType, kind_of_dtype
from autopar.analysis.lowering.core import rng_inputs
from autopar.analysis.lowering.core.array_values import Axis, View
from autopar.analysis.lowering.core.refusals import PythonObject, VariableUse
from autopar.analysis.lowering.core.values import (
    NONE,
    UNBOUND,
    Bound,
    Constant,
    Origin,
    PyObjectValue,
    RangeValue,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    known,
)
from autopar.analysis.source.functions import plain_code
from autopar.analysis.source.regions import UNBOUND as UNBOUND_ARGUMENT

MAX_TUPLE_LENGTH = 32
MAX_DIMENSIONS = 8
TABLE_SLOWNESS = 30  # of a loop that has pandas pick rows or cells; see `Inputs.slowness`
# Products of two such numbers need no overflow check. Larger inputs get their own kernel.
_SMALL = (1 << 31) - 1
_ADDRESSES = 1 << 47
# Many rows this short are points or pixels, whose length is as good as part of their type.
_THIN, _MANY = 4, 512
# A string this short is taken for an option, and compiled in, until it is used as data.
_LONGEST_OPTION = 40
_SAME_AT_EVERY_CALL = (type, types.ModuleType, np.ufunc, type(np.sum), types.EllipsisType)
_FIRST_PROMISE = 1_000_000  # above the number of any step
_PLAIN_DESCRIPTORS = ("member_descriptor", "_tuplegetter")
# Written in Python, yet lowered by handlers that know only their original methods.
_LIBRARY_CLASSES = (Counter, random.Random)


@dataclass(frozen=True)
class GuardStep:
    """Fetches `source` into the name `target` or, with no target, tests it."""

    source: str
    target: str | None = None
    is_conversion: bool = (
        False  # it takes time in proportion to a container, or needs one that does
    )


class Path(str):
    """The name of a fetched object, as against a string that stands for itself."""

    __slots__ = ()


# Each gives the value of an input whose type has been guarded, or None if it is not of its sort.
ADOPTERS: list[Callable[[Inputs, Path, Any], Value | None]] = []


class Inputs:
    def __init__(
        self,
        arguments: Sequence[Any],
        facts: Collection[Hashable] = (),
        conversions: dict[Hashable, Any] | None = None,
    ) -> None:
        """Attempts at one region share `conversions`, so that each is done once."""
        self._conversions = {} if conversions is None else conversions
        self.assumptions = Assumptions()
        self.steps: list[GuardStep] = []
        self.constants: dict[str, Any] = {}
        self.native: dict[str, ScalarInput | ArrayInput] = {}  # by path, in calling order
        # By the path of its record: each random generator or list of them, and its value.
        self.rng_records: dict[str, tuple[PyObjectValue, Value]] = {}
        self.fetched: dict[str, str] = {}  # the path of each attribute and item, by its source
        self.tables: dict[str, float] = {}  # the nanoseconds to convert an element, by path
        self.slowness = 1.0  # of the plain code, against what its statements would suggest
        self.hashes = False  # whether it looks things up, at which CPython is quick
        self.rests_on_a_flag = False  # whether a refusal may be due to a value, and not to a type
        self.options: dict[int, str] = {}  # by id: the paths of the strings taken as constants
        self.unaliased: dict[Expr, Expr] = {}  # by owner: that no two elements share a byte
        self.shared_reads = 0  # of data that other code can rebind, as against functions
        # A module whose variables the region assigns. They keep their old values until it ends.
        self.rebound_globals: tuple[dict[str, Any], frozenset[str]] = {}, frozenset()
        # Whether CuPy's arrays count as arrays, and whether any has been met.
        self.takes_device_arrays = self.has_device_arrays = False
        # The owners of the inputs that are passed at their addresses in another input's mapping.
        self.remapped: set[Expr] = set()
        self.allocated: set[Expr] = set()  # the owners of the arrays that are known to be no inputs
        # Gives the value of an input that is a row of a table, and otherwise None.
        self.adopt_object: Callable[[Path, Any], Value | None] | None = None
        self._promises = itertools.count(_FIRST_PROMISE)
        self._watched: set[int] = set()
        self._arguments = arguments
        self._samples: dict[str, Any] = {}
        self._facts = facts
        self._equal_constants: dict[Any, Any] = {}
        self._derived: dict[str, Path] = {}
        self._values: dict[str, Value] = {}

    def constant(self, thing: Any) -> str:
        """A name by which generated source can refer to the object."""
        for name, other in self.constants.items():
            if other is thing:
                return name
        self.constants[f"k{len(self.constants)}"] = thing
        return f"k{len(self.constants) - 1}"

    def release(self) -> None:
        """Lets go of the call's objects, which a lowering's cycles would keep until collected."""
        for value in self._values.values():
            if isinstance(value, PyObjectValue):
                vars(value)["sample"] = None
        self._arguments, self.adopt_object = (), None
        self._samples.clear()
        self._conversions = {}

    def sample_at(self, path: str) -> Any:
        return self._samples[path]

    def guard(self, source: str) -> None:
        if GuardStep(source) not in self.steps:
            self.steps.append(GuardStep(source))

    def watch(self, kind: type) -> None:
        """Guards all that the class and its bases define, or do not, except plain data."""
        if class_guards.can_change(kind) and id(kind) not in self._watched:
            self._watched.add(id(kind))
            guard = class_guards.ClassGuard(kind)
            name, tag = self.constant(guard), self.constant(guard.tag)
            self.guard(f"{tag}.value == {name}.seen or {name}.holds()")
            if kind in _LIBRARY_CLASSES and class_guards.is_patched(kind):
                raise PythonObject(f"a method of `{kind.__name__}` has been replaced")

    def guard_signature(self, function: types.FunctionType) -> None:
        """For a function that is not inlined, but whose parameters and defaults are used."""
        name, defaults = self.constant(function), function.__kwdefaults__ or {}
        code = self.constant(plain_code(function.__code__))
        self.guard(f"{self.constant(plain_code)}({name}.__code__) is {code}")
        for field in ("__defaults__", "__kwdefaults__"):
            self.guard(f"{name}.{field} is {self.constant(getattr(function, field))}")
        for key, default in defaults.items():
            self.guard(f"{name}.__kwdefaults__[{key!r}] is {self.constant(default)}")

    def argument(self, position: int, name: str) -> Value:
        path = f"a{position}"
        if path not in self._values:
            self._values[path] = self._adopt(path, self._arguments[position], name)
        return self._values[path]

    def argument_that_is(self, identity: int) -> PyObjectValue | None:
        positions = [k for k, given in enumerate(self._arguments) if id(given) == identity]
        found = self.argument(positions[0], "input") if positions else None
        return found if isinstance(found, PyObjectValue) else None

    def fetch(self, source: str, sample: Any, name: str, *, is_fixed: bool = False) -> Value:
        """The value of a Python expression. A fixed one is compiled in as a constant."""
        if source not in self._values:
            path = self.fetched[source] = f"v{len(self.steps)}"
            self.steps.append(GuardStep(source, path))
            if is_fixed:
                self.guard(f"{path} is {self.constant(sample)}")
                if isinstance(sample, type):
                    self.watch(sample)
            value = known(sample) if is_fixed else self._adopt(path, sample, name)
            self._values[source] = _with_origin(value, path, sample) if is_fixed else value
        is_data = type(sample) in (NoneType, str, *SCALAR_KINDS) or issubclass(type(sample), Enum)
        self.shared_reads += is_data and not is_fixed
        return self._values[source]

    def global_name(self, function: PyObjectValue, name: str) -> Value:
        namespace = self.constant(function.sample.__globals__)
        if name in function.sample.__globals__:
            return self.fetch(f"{namespace}[{name!r}]", function.sample.__globals__[name], name)
        self.guard(f"{name!r} not in {namespace}")
        builtins = function.sample.__builtins__
        if name not in builtins:
            raise VariableUse(f"the name `{name}` is not defined")
        return self.fetch(f"{self.constant(builtins)}[{name!r}]", builtins[name], name)

    def cell(self, function: PyObjectValue, name: str) -> Value:
        position = function.sample.__code__.co_freevars.index(name)
        try:
            sample = function.sample.__closure__[position].cell_contents
        except ValueError:
            raise VariableUse(f"`{name}` has no value yet") from None
        return self.fetch(f"{function.path}.__closure__[{position}].cell_contents", sample, name)

    def module_attribute(self, module: types.ModuleType, name: str) -> Value:
        if name not in vars(module):
            raise VariableUse(f"`{module.__name__}.{name}` is not a plain attribute")
        is_library = module.__name__.partition(".")[0] in ("math", "cmath", "numpy")
        is_library &= not rng_inputs.is_method_of_generator(vars(module)[name])
        source = f"{self.constant(vars(module))}[{name!r}]"
        return self.fetch(source, vars(module)[name], name, is_fixed=is_library)

    def attribute(self, owner: PyObjectValue, name: str) -> tuple[Value, bool]:
        """The attribute's value, or the getter to call if it is a property; and which it is."""
        kind = type(owner.sample)
        hook = inspect.getattr_static(kind, "__getattribute__")
        found = static_attribute(owner.sample, name, UNBOUND)
        if found is UNBOUND or not isinstance(hook, types.WrapperDescriptorType):
            raise PythonObject(f"`.{name}` of {owner.describe()} is computed by its class")
        if type(found) is property:
            return self.fetch(f"type({owner.path}).{name}.fget", found.fget, name), True
        is_plain = type(found).__name__ in _PLAIN_DESCRIPTORS or not hasattr(found, "__get__")
        is_plain |= rng_inputs.has_random_methods(owner.sample) and callable(found)
        function = found.__func__ if type(found) is classmethod else found
        if not (is_plain or isinstance(function, types.FunctionType | staticmethod)):
            raise PythonObject(f"`.{name}` of {owner.describe()} is not compiled")
        try:
            sample = hook(owner.sample, name)
        except AttributeError:
            raise VariableUse(f"`.{name}` has no value yet") from None
        # For an instance that lacks it, the guard must fail, and not run the class's code.
        source, in_class = f"{owner.path}.{name}", class_attribute(kind, name, None)
        if found is not in_class and hasattr(type(in_class), "__get__"):
            source = f"{owner.path}.__dict__[{name!r}]"
        elif class_attribute(kind, "__getattr__", None):
            source = f"{self.constant(hook)}({owner.path}, {name!r})"
        value = self.fetch(source, sample, name)
        self.fetched[f"{owner.path}.{name}"] = self.fetched[source]
        return value, False

    def constant_object(self, thing: Any) -> PyObjectValue:
        self._samples[self.constant(thing)] = thing
        return PyObjectValue(self.constant(thing), thing)

    def inspect(self, conversion: Callable[..., Any], *operands: Any) -> Any:
        """What a conversion gives in this call. A Path among the operands stands for its object."""
        given = [self._samples[o] if type(o) is Path else o for o in operands]
        pairs = zip(operands, given, strict=True)
        key = (
            conversion,
            *(id(x) if type(o) is Path and type(x) is not int else (x,) for o, x in pairs),
        )
        if key not in self._conversions:
            try:
                self._conversions[key] = conversion(*given), given
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise PythonObject(
                    f"the items of a container cannot be compiled: {error}"
                ) from None
        return self._conversions[key][0]

    def derive(
        self, conversion: Callable[..., Any], *operands: Any, is_quick: bool = False
    ) -> Path:
        """Converts some inputs at each call. If that raises, a guard has failed."""
        source = self.call_source(conversion, *operands)
        if source not in self._derived:
            sample = self.inspect(conversion, *operands)
            path = self._derived[source] = Path(f"v{len(self.steps)}")
            self.steps.append(GuardStep(source, path, is_conversion=not is_quick))
            self._samples[path] = sample
        return self._derived[source]

    def promise(self, stand_in: Any) -> Path:
        """The path of an object whose step is added later, by `fulfil`."""
        path = Path(f"v{next(self._promises)}")
        self._samples[path] = stand_in
        return path

    def fulfil(self, path: Path, source: str, sample: Any, *, is_conversion: bool = False) -> None:
        self.steps.append(GuardStep(source, path, is_conversion))
        self._samples[path] = sample

    def call_source(self, function: Callable[..., Any], *operands: Any) -> str:
        def source(operand: Any) -> str:
            if type(operand) in (Path, str, int, bool):
                return operand if type(operand) is Path else repr(operand)
            return self.constant(self._equal_constants.setdefault(operand, operand))

        return f"{self.constant(function)}({', '.join(map(source, operands))})"

    def converted(self, path: Path, nanoseconds: float, name: str = "items") -> Value:
        """A derived array or number, as an input of the kernel."""
        if path not in self._values:
            sample = self._samples[path]
            if isinstance(sample, np.ndarray):
                self.tables[path] = nanoseconds
            adopt = self._array if isinstance(sample, np.ndarray) else self._scalar
            self._values[path] = adopt(path, sample, name)
        return self._values[path]

    def made_array(self, source: str, sample: np.ndarray[Any, Any], name: str) -> tuple[str, View]:
        """The path and value of an array that each entry makes afresh."""
        path = f"v{len(self.steps)}"
        self.steps.append(GuardStep(source, path))
        return path, self._array(path, sample, name)

    def _adopt(self, path: str, sample: Any, name: str) -> Value:
        if sample is self.rebound_globals[0]:
            raise VariableUse("it reads the dict of the module whose variables it assigns")
        kind, self._samples[path] = type(sample), sample
        is_builtin = kind is types.BuiltinFunctionType and inspect.ismodule(sample.__self__)
        if sample is None or sample is UNBOUND_ARGUMENT:
            self.guard(f"{path} is {self.constant(sample)}")
            return NONE if sample is None else UNBOUND
        if rng_inputs.is_method_of_generator(sample):
            return rng_inputs.adopt_method(self, path, sample)
        if is_builtin or isinstance(sample, _SAME_AT_EVERY_CALL):
            self.guard(f"{path} is {self.constant(sample)}")
            if isinstance(sample, type):
                self.watch(sample)
            return Constant(sample)
        self.guard(f"type({path}) is {self.constant(kind)}")
        self.watch(kind)
        is_option = kind is str and len(sample) <= _LONGEST_OPTION
        if (is_option and ("text", id(sample)) not in self._facts) or isinstance(sample, np.dtype):
            self.options[id(sample)] = path
            self.guard(f"{path} == {self.constant(sample)}")
            return Constant(sample)
        if kind in SCALAR_KINDS:
            return _with_origin(self._scalar(path, sample, name), path, sample)
        if kind is np.ndarray:
            return self._any_array(path, sample, name)
        if self.takes_device_arrays and device_arrays.is_on_device(sample):
            value = self._any_array(path, sample, name)
            self.has_device_arrays |= isinstance(value, View)
            return value
        if kind is tuple and len(sample) <= MAX_TUPLE_LENGTH:
            self.guard(f"len({path}) == {len(sample)}")
            items = (self.fetch(f"{path}[{k}]", item, name) for k, item in enumerate(sample))
            return TupleValue(tuple(items), origin=Origin.of_input(path, sample))
        if kind in (range, slice):
            fields = ("start", "stop", "step")
            parts = [self.fetch(f"{path}.{f}", getattr(sample, f), f) for f in fields]
            numbers = [part.expr for part in parts if isinstance(part, Scalar)]
            if kind is slice or len(numbers) == len(fields):
                return SliceValue(*parts) if kind is slice else RangeValue(*numbers)
        if kind is types.MethodType:
            function = self.fetch(f"{path}.__func__", sample.__func__, name)
            return Bound(function, self.fetch(f"{path}.__self__", sample.__self__, "self"))
        if self.adopt_object and (row := self.adopt_object(Path(path), sample)):
            return row
        adopted = (adopt(self, Path(path), sample) for adopt in ADOPTERS)
        return next(filter(None, adopted), None) or PyObjectValue(path, sample)

    def _input(
        self, name: str, kind: ScalarType, sample: Any, limits: tuple[int, int] | None = None
    ) -> Var:
        variable = Var(name, kind, "input", limits)
        self.assumptions.samples[variable] = constant(kind, sample)
        return variable

    def _scalar(self, path: str, sample: Any, name: str) -> Value:
        kind = SCALAR_KINDS[type(sample)]
        if type(sample) is int and not kind.least <= sample <= kind.most:
            self.guard(f"not {kind.least} <= {path} <= {kind.most}")
            return PyObjectValue(path, sample)
        is_small = kind is ScalarType.I64 and -_SMALL <= sample <= _SMALL
        variable = self._input(name, kind, sample, (-_SMALL, _SMALL) if is_small else None)
        self.native[path] = ScalarInput(variable, type(sample))
        return Scalar(variable, (type(sample),))

    def _any_array(self, path: str, sample: np.ndarray[Any, Any], name: str) -> Value:
        dtype = self.constant(sample.dtype)
        # int64 and longlong compare equal, but their elements are of different types.
        is_alike = f"{path}.dtype == {dtype} and {path}.dtype.type is {dtype}.type"
        self.guard(f"{path}.dtype is {dtype} or {is_alike}")
        self.guard(f"{path}.ndim == {sample.ndim}")
        if not (kind_of_dtype(sample.dtype) and 1 <= sample.ndim <= MAX_DIMENSIONS):
            return PyObjectValue(path, sample)
        if remapped := self._in_one_mapping(path, sample):
            view = self._array(remapped, self._samples[remapped], name)
            self.remapped.add(view.base.owner)
            return view
        return self._array(path, sample, name)

    def _in_one_mapping(self, path: str, sample: np.ndarray[Any, Any]) -> Path | None:
        """Moves an array into another's mapping of the same file, so that addresses tell again."""
        homes = {other: self._samples.get(other) for other in self.native}
        if not getattr(sample.flags, "writeable", True):  # a later input may be the one written
            homes |= {f"a{k}": a for k, a in enumerate(self._arguments) if _is_writeable(a)}
        for other, home in homes.items():
            if type(home) is np.ndarray and mappings.are_mirrors(sample, home):
                self._samples[other] = home
                with suppress(PythonObject):
                    return self.derive(
                        mappings.seen_through, Path(path), Path(other), is_quick=True
                    )
        return None

    def _array(self, path: str, sample: np.ndarray[Any, Any], name: str) -> View:
        kind = kind_of_dtype(sample.dtype)
        assert kind
        longest = _SMALL if max(sample.shape) <= _SMALL else _ADDRESSES
        given = Array(
            name,
            kind,
            self._input(name, ScalarType.POINTER, id(sample)),
            self._input(f"{name}_data", ScalarType.POINTER, device_arrays.address_of(sample)),
            tuple(
                self._input(f"{name}_len", ScalarType.I64, n, (0, longest)) for n in sample.shape
            ),
            tuple(
                self._input(f"{name}_stride", ScalarType.I64, stride, (-_ADDRESSES, _ADDRESSES))
                for stride in sample.strides
            ),
        )
        overlaps = tuple(
            earlier.array.owner
            for other, earlier in self.native.items()
            if isinstance(earlier, ArrayInput)
            and (
                sample is self._samples[other]
                or device_arrays.may_overlap(sample, self._samples[other])
            )
        )
        writeable = self._input(
            "writeable", ScalarType.BOOL, getattr(sample.flags, "writeable", True)
        )
        self.native[path], self._samples[path] = ir.ArrayInput(given, writeable, overlaps), sample
        if sample.ndim > 1 and sample.shape[-1] <= _THIN and sample.size >= _MANY:
            self.assumptions.equate(given.shape[-1], integer(sample.shape[-1]))
        strides, ranks = self._assume_layout(given, sample)
        array = Array(name, kind, given.owner, given.data, given.shape, strides)
        return View(array, tuple(Axis(ZERO, k) for k in range(sample.ndim)), given.shape, ranks)

    def _assume_layout(
        self, array: Array, sample: np.ndarray[Any, Any]
    ) -> tuple[tuple[Expr, ...], tuple[int | None, ...]]:
        """The strides, simplified by assuming the sample's memory order; and the axes' ranks."""
        axes = range(sample.ndim)
        is_dense = sample.flags.c_contiguous or sample.flags.f_contiguous
        if is_dense:
            order = list(axes if sample.flags.c_contiguous else reversed(axes))
            strides = list(dense_strides(array.kind, array.shape, order))
        else:
            moving = (k for k in axes if sample.strides[k] and sample.shape[k] > 1)
            order = sorted(moving, key=lambda k: -abs(sample.strides[k]))
            strides = [array.strides[k] if k in order else ZERO for k in axes]
            if order and sample.strides[order[-1]] == sample.itemsize:
                strides[order[-1]] = integer(sample.itemsize)
            for slower, faster in itertools.pairwise(order):
                self.assumptions.assume(
                    op("le", op("abs", strides[faster]), op("abs", strides[slower]))
                )
        is_empty = op("eq", _least(array.shape), 0)
        for length, actual, stride in zip(array.shape, array.strides, strides, strict=True):
            is_moot = op("or", op("le", length, 1), is_empty)
            self.assumptions.assume(op("or", op("eq", actual, stride), is_moot))
        apart, extent = [], plus(array.kind.size)
        for k in [] if is_dense else [*reversed(order), *(k for k in axes if k not in order)]:
            step = op("abs", strides[k])
            apart.append(op("or", op("le", array.shape[k], 1), op("le", extent, step)))
            extent = plus(extent, times(step, minus(array.shape[k], 1)))
        self.unaliased[array.owner] = all_of(apart)
        return tuple(strides), tuple(order.index(k) if k in order else None for k in axes)


def _is_writeable(thing: object) -> bool:
    return type(thing) is np.ndarray and thing.flags.writeable


def _with_origin(value: Value, path: str, sample: Any) -> Value:
    """Of numbers, only a NaN can be told from an equal one by a container."""
    if not (isinstance(value, Scalar) and value.expr.kind.is_inexact):
        return value
    if sample != sample:
        return replace(value, origin=Origin.of_input(path, sample))
    return value if isinstance(value.expr, ir.Const) else replace(value, origin=Origin(id(sample)))


def _least(lengths: Sequence[Expr]) -> Expr:
    return lengths[0] if len(lengths) == 1 else op("min", lengths[0], _least(lengths[1:]))
