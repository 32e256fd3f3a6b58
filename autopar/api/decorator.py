"""The `@autopar` decorator, and the lookup of what is known about a decorated function."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.source.functions import FunctionSource, original_of
from autopar.base.options import Options, OptionValues, check_options, is_enabled
from autopar.jit import registry
from autopar.jit.decorated import compilation_units
from autopar.jit.function import CompilationUnit
from autopar.jit.hotness_stub import PickleHook, unit_behind_stub

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite
    from autopar.overlap.sites import OverlapSite

_Decorated = TypeVar("_Decorated", bound="Callable[..., Any] | classmethod[Any, ..., Any]")

_NOT_GIVEN: Any = object()

# Callables other than functions, by id. Each is held here only if it cannot be watched weakly.
_left_alone: dict[int, tuple[Options, object]] = {}


@dataclass(frozen=True)
class DecoratedFunction:
    """A read-only view of a decorated function's JIT state, for reports and the tuner."""

    function: Callable[..., Any]  # the plain one
    options: Options
    source: FunctionSource | None
    sites: list[RegionSite]  # grows as helpers are cloned
    enabled: bool  # False under AUTOPAR_DISABLE
    is_closed: bool = False  # it was evicted from the code cache
    overlaps: Sequence[OverlapSite] = ()
    is_automatic: bool = False  # `autopar run` took it on, with no decorator


@overload
def autopar(function: _Decorated, /, **options: Unpack[OptionValues]) -> _Decorated: ...
@overload
def autopar(**options: Unpack[OptionValues]) -> Callable[[_Decorated], _Decorated]: ...
def autopar(function: Any = _NOT_GIVEN, /, **options: Unpack[OptionValues]) -> Any:
    """Runs a function's loops and array code natively, on several cores, with CPython's answer.

    What cannot be compiled runs in CPython, and `explain` says why.

    Options:
        target: "auto", "cpu", "cuda" for an NVIDIA GPU, or "cluster" for the workers of Dask.
        parallel: "auto" decides by cost, "always" compiles and threads at any size, and "never"
            uses one thread.
        threads: the most threads to use. By default, the cores that this process may use.
        exact: False lets float sums be regrouped, elementary functions be off by 2 ulp, and NumPy's
            floating-point warnings be dropped. By default that is so only with target="cuda".
        strict: raise `NotCompiledError` for a loop left in CPython.
        concurrency: the most awaits in flight, where `@independent` lets them overlap.
    """
    check_options(options)
    if function is _NOT_GIVEN:
        return lambda function: _decorate(function, options)
    return _decorate(function, options)


def program_of(decorated: object) -> DecoratedFunction:
    """The JIT state of a function or method that `autopar` returned. Else raises TypeError."""
    function = decorated
    while isinstance(function, MethodType | staticmethod | classmethod):
        function = function.__func__
    if isinstance(function, FunctionType) and (
        unit := compilation_units.get(function) or unit_behind_stub(function)
    ):
        return _program(original_of(function), unit)
    if not callable(function):
        raise TypeError(f"expected a function decorated with @autopar, not {decorated!r}")
    if id(function) in _left_alone:
        return DecoratedFunction(function, _left_alone[id(function)][0], None, [], is_enabled())
    name = getattr(function, "__qualname__", repr(function))
    wrapped = getattr(function, "__wrapped__", None)
    if isinstance(wrapped, FunctionType) and wrapped in compilation_units:
        raise TypeError(
            f"{name} only wraps a function decorated with @autopar: use its __wrapped__"
        )
    raise TypeError(f"{name} is not decorated with @autopar")


def known_programs(*, with_cold: bool = False) -> list[DecoratedFunction]:
    """Every function decorated so far, even if since collected. Closures of one def count once.

    Of the code that `autopar run` applied itself to, only what became hot is listed by default.
    """
    return [
        _program(unit.root_function, unit)
        for unit in registry.all_units()
        if with_cold
        or not unit.is_automatic
        or any(site.specialisations for site in unit.sites)
        or any(site.is_promising for site in unit.overlaps)
    ]


def _program(function: FunctionType, unit: CompilationUnit) -> DecoratedFunction:
    source = unit.root.source
    return DecoratedFunction(
        function,
        unit.options,
        source,
        unit.sites,
        unit.enabled,
        unit.is_closed,
        unit.overlaps,
        unit.is_automatic,
    )


def _decorate(function: object, given: OptionValues) -> object:
    if isinstance(function, FunctionType):
        return _decorate_function(function, given)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(autopar(function.__func__, **given))
    if isinstance(function, MethodType):
        return MethodType(autopar(function.__func__, **given), function.__self__)
    if not callable(function):
        hint = "; options are given by keyword" if isinstance(function, str | int) else ""
        raise TypeError(f"autopar decorates a function, not {function!r}{hint}")
    if hasattr(type(function), "_numba_type_") and is_enabled():
        from autopar.racing.numba_guard import stand_in_for

        if stand_in := stand_in_for(function, Options(**given)):
            return _decorate_function(stand_in, given)
    _leave_alone(function, Options(**given))
    return function


def _leave_alone(function: object, options: Options) -> None:
    key, forget = id(function), _left_alone.pop
    try:
        _left_alone[key] = options, weakref.ref(function, lambda _: forget(key, None))
    except TypeError:
        _left_alone[key] = options, function


def _decorate_function(function: FunctionType, given: OptionValues) -> FunctionType:
    decorated = registry.decorate(function, **given)
    if decorated is not function:
        PickleHook.attach(decorated, compilation_units[decorated].options)
    return decorated
