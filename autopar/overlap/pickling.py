"""Pickling by value of the user's code, with persistent ids for objects that both sides have."""

from __future__ import annotations

import ast
import functools
import io
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType, TracebackType
from typing import Any, TypeAlias

import cloudpickle

from autopar.analysis.common.lock import ProcessLock
from autopar.analysis.concurrency import reachability
from autopar.analysis.concurrency.lazy_numpy import np
from autopar.analysis.source.functions import put_on_line

Objects: TypeAlias = dict[int, Any]
"""The objects in a pickle, by numbers that are the same for the sender and the receiver."""

_CACHED_FUNCTION = type(functools.cache(len))
_CHAIN = ("__cause__", "__context__", "__suppress_context__")

_registering = ProcessLock()


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's modules by value: an import would run them again, and miss changes."""

    def __init__(self, file: io.BytesIO, numbers: Mapping[int, int]) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        if numbers:
            self.persistent_id = lambda thing: numbers.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is CodeType:  # some versions of cloudpickle leave its file out
            return _code_in, (thing.co_filename, *self.dispatch_table[CodeType](thing))
        if type(thing) is _CACHED_FUNCTION and reachability.is_users(thing.__wrapped__):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        if isinstance(thing, FunctionType | type | ModuleType) and reachability.is_users(thing):
            module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
            is_python = str(getattr(module, "__file__", "")).endswith(".py")
            taken = cloudpickle.list_registry_pickle_by_value()
            if module and is_python and module.__name__ not in taken:
                with suppress(ValueError):  # it is not imported under its own name
                    cloudpickle.register_pickle_by_value(module)
                    self.registered.append(module)
        return super().reducer_override(thing)

    def finish(self, thing: object) -> None:
        with _registering():
            try:
                self.dump(thing)
            finally:
                for module in self.registered:
                    cloudpickle.unregister_pickle_by_value(module)


class _Returning(_ByValue):
    """For what a worker sends back: errors arrive whole, and views as views."""

    def __init__(self, file: io.BytesIO, known: Objects) -> None:
        super().__init__(file, numbers_of(known))
        arrays = (x for x in known.values() if type(x) is np.ndarray and x.flags.forc)
        self._arrays = {reachability.items_slot(x): x for x in arrays if not x.dtype.hasobject}
        self._known = known

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, BaseException):
            return self._reduce_error(thing)
        if type(thing) is np.ndarray and thing.size:
            whole = self._arrays.get(reachability.items_slot(thing))
            if whole is not None:
                offset = thing.ctypes.data - whole.ctypes.data
                order = "C" if whole.flags.c_contiguous else "F"
                return _view, (whole, order, thing.shape, thing.dtype, offset, thing.strides)
        return super().reducer_override(thing)

    def _reduce_error(self, error: BaseException) -> Any:
        """Reduces an error without calling its class, whose `__init__` may not accept `args`."""
        kind = type(error)
        base: Any = next(c for c in kind.__mro__ if c.__module__ == "builtins")
        fields = {name: getattr(error, name) for name in _CHAIN} | vars(error)
        for name, member in (item for c in kind.__mro__ for item in vars(c).items()):
            # To an OSError, a file name of None is not the same as none.
            if type(member) is MemberDescriptorType and getattr(error, name, None) is not None:
                fields[name] = getattr(error, name)
        fields = {name: self._portable(value) for name, value in fields.items()}
        fields["args"] = tuple(map(self._portable, error.args))
        places = traceback.walk_tb(error.__traceback__)
        frames = [(f.f_code.co_filename, line, f.f_code.co_name) for f, line in places]
        made: Any = _blank_error, (kind, base, *map(self._portable, base.__reduce__(error)[1]))
        if kind.__reduce__ is not base.__reduce__:
            with suppress(Exception):
                own = error.__reduce__()[:2]
                made = own if self._portable(own) is own else made
        return *made, (fields, frames), None, None, _fill_error

    def _portable(self, thing: object) -> object:
        """The object, or its repr if it does not survive pickling."""
        parts = thing if type(thing) is list or type(thing) is tuple else [thing]
        if all(isinstance(part, BaseException | str | int | None) for part in parts):
            return thing
        try:
            load(dump(thing, numbers_of(self._known))[0], self._known)
        except Exception:
            return repr(thing)
        return thing


def _code_in(filename: str, make: Callable[..., CodeType], parts: tuple[Any, ...]) -> CodeType:
    return make(*parts).replace(co_filename=filename)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return cached


def _view(whole: Any, order: str, shape: Any, dtype: Any, offset: int, strides: Any) -> object:
    return np.ndarray(shape, dtype, whole.ravel(order), offset, strides)


def _blank_error(kind: type, base: Any, *arguments: object) -> object:
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def _fill_error(error: BaseException, state: tuple[dict[str, object], list[Any]]) -> None:
    fields, frames = state
    for name, value in fields.items():
        with suppress(AttributeError):  # it is read-only, and was set from the arguments
            object.__setattr__(error, name, value)
    BaseException.with_traceback(error, _traceback(frames))


def _traceback(frames: list[tuple[str, int, str]]) -> TracebackType | None:
    """Frames that show the lines which the worker was at."""
    trace = None
    for filename, line, name in reversed(frames):
        tree = ast.parse("frame()", mode="eval")
        put_on_line(tree, line)
        code = compile(tree, filename, "eval").replace(co_name=name, co_qualname=name)
        trace = TracebackType(trace, eval(code, {"frame": sys._getframe}), -1, line)
    return trace


def dump(thing: object, numbers: Mapping[int, int]) -> tuple[bytes, Objects]:
    """A pickle and the objects in it. Those whose ids are in `numbers` are only referred to."""
    file = io.BytesIO()
    pickler = _ByValue(file, numbers)
    pickler.finish(thing)
    return file.getvalue(), dict(pickler.memo.copy().values())


def dump_reply(thing: object, known: Objects) -> bytes:
    file = io.BytesIO()
    _Returning(file, known).finish(thing)
    return file.getvalue()


def load(data: bytes, known: Objects) -> tuple[Any, Objects]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return known[number]

    unpickler = Unpickler(io.BytesIO(data))
    return unpickler.load(), dict(unpickler.memo.copy())


def numbers_of(known: Objects) -> dict[int, int]:
    return {id(thing): number for number, thing in known.items()}


def joined(shared: Objects, own: Objects) -> Objects:
    """The objects of two pickles under one numbering."""
    return shared | {~number: thing for number, thing in own.items()}
