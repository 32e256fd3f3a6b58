"""Sends calls to other processes, and makes what comes back look as if it had run here.

The user's functions travel by value, with the globals that they have now. A worker compares what
it was given before and after, since a change to a copy would be lost. Whatever of that comes back
in a result is the caller's own object again.
"""

from __future__ import annotations

import ast
import functools
import importlib
import io
import logging
import pickle
import sys
import threading
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any

import cloudpickle

from autopar.analysis.concurrency import harmless, objects
from autopar.analysis.concurrency.numpy_if_loaded import np
from autopar.analysis.concurrency.stages import Node
from autopar.analysis.locking import ProcessLock
from autopar.analysis.source import put_on_line
from autopar.options import Options
from autopar.overlap import surroundings
from autopar.overlap.executors import Pool
from autopar.overlap.results import Result
from autopar.overlap.steps import Call

_SMALL_BYTES = 1 << 16
_SHARED_KEPT = 4
_STREAMS = ("stdout", "stderr")
_CACHED_FUNCTION = type(functools.cache(len))

_registering, _forking = ProcessLock(), ProcessLock()
_outputs: dict[int, list[tuple[str, Any]]] = {}  # by thread
# Kept for good, as a `print` on another thread holds no reference to its stream.
_forks: dict[tuple[str, int], _Fork] = {}
_received: dict[str, tuple[Any, dict[int, object]]] = {}


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    """Importing the user's module in a worker would run it again, and miss later changes to it."""

    def __init__(self, file: io.BytesIO, known: dict[int, object]) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        if known:
            self.persistent_id = lambda thing: known.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is CodeType:  # some versions of cloudpickle leave its file out
            return _code_in, (thing.co_filename, *self.dispatch_table[CodeType](thing))
        if type(thing) is _CACHED_FUNCTION and objects.is_users(thing.__wrapped__):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        if isinstance(thing, FunctionType | type | ModuleType) and objects.is_users(thing):
            module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
            is_python = str(getattr(module, "__file__", "")).endswith(".py")
            taken = cloudpickle.list_registry_pickle_by_value()
            if module and is_python and module.__name__ not in taken:
                with suppress(ValueError):  # it is not imported under its own name
                    cloudpickle.register_pickle_by_value(module)
                    self.registered.append(module)
        return super().reducer_override(thing)


def _code_in(filename: str, make: Callable[..., CodeType], parts: tuple[Any, ...]) -> CodeType:
    return make(*parts).replace(co_filename=filename)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return cached


def _dump(thing: object, known: dict[int, object]) -> tuple[bytes, dict[int, object]]:
    """The bytes, and the objects in them by their numbers. `known` gives names to some, by id."""
    file = io.BytesIO()
    pickler = _ByValue(file, known)
    with _registering():
        try:
            pickler.dump(thing)
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue(), dict(pickler.memo.copy().values())


def _load(data: bytes, known: dict[str, dict[int, object]]) -> tuple[Any, dict[int, object]]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: tuple[str, int]) -> object:
            return known[name[0]][name[1]]

    unpickler = Unpickler(io.BytesIO(data))
    return unpickler.load(), dict(unpickler.memo.copy())


def _names(known: dict[str, dict[int, object]]) -> dict[int, object]:
    return {
        id(thing): (part, number)
        for part, things in known.items()
        for number, thing in things.items()
        if type(thing) not in harmless.ATOMS and type(thing) is not tuple
    }


@dataclass
class Parcel:
    data: bytes
    objects: dict[int, object]
    count: int


@dataclass
class Reply:
    results: list[Result | None]
    seconds: float = 0.0
    overhead: float = 0.0
    objection: str = ""


@dataclass
class _Outcome:
    """One call's, as it travels."""

    value: object = None
    error: BaseException | None = None
    frames: list[tuple[str, int, str]] = field(default_factory=list)
    output: list[tuple[str, Any]] = field(default_factory=list)


class Shipper:
    def __init__(self, step: Node, pool: Pool, options: Options | None, context: Context) -> None:
        self.pool, self._step = pool, step
        self._token, self._sent = uuid.uuid4().hex, 0
        self._shared: bytes | None = None
        self._objects: dict[int, object] = {}
        self._names: dict[int, object] = {}
        self._settings = {
            "options": options,
            "is_awaited": step.unit.is_awaited,
            "has_numpy_stream": "numpy.random" in sys.modules,
            "host": surroundings.of_process() if pool.where != "cluster" else None,
        }
        self._arithmetic = context.copy().run(surroundings.of_arithmetic)
        self._filters = surroundings.warning_filters() if pool.where != "cluster" else []

    def pack(self, calls: Sequence[Call]) -> Parcel:
        if self._shared is None:
            given = (value for _, values, _ in self._step.effects.marked for value in values)
            first = calls[0]
            wanted = {id(v.exact) for v in given}
            common = [a for a in (*first.arguments, *first.keywords.values()) if id(a) in wanted]
            shared = self._arithmetic, self._filters, first.callee, common
            self._shared, self._objects = _dump(shared, {})
            self._names = _names({"shared": self._objects})
        return Parcel(*_dump([tuple(call) for call in calls], self._names), len(calls))

    def refusal(self, call: Call, error: Exception) -> Exception:
        name = getattr(call.callee, "__qualname__", "a function")
        return TypeError(
            f"a call of {name} cannot be sent to the cluster, as one of its arguments or of the "
            f"globals that it uses cannot be pickled: {error}"
        )

    def send(self, parcel: Parcel, *, with_shared: bool = False) -> Future[Any]:
        assert self._shared is not None
        self._sent += 1
        is_sent = with_shared or len(self._shared) < _SMALL_BYTES or self._sent == 1
        header = pickle.dumps((self._token, self._settings))
        return self.pool.executor.submit(work, header, self._shared * is_sent, parcel.data)

    def unpack(self, parcel: Parcel, answer: tuple[Any, ...] | None) -> Reply | None:
        if answer is None:
            return None
        data, seconds, overhead, objection = answer
        reply = Reply([None] * parcel.count, seconds, overhead, objection)
        if data:
            outcomes, _ = _load(data, {"shared": self._objects, "own": parcel.objects})
            reply.results[: len(outcomes)] = map(_result, outcomes)
        return reply


def _awaited(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)


def _result(outcome: _Outcome) -> Result:
    if outcome.error is not None:
        outcome.error.__traceback__ = _traceback(outcome.frames)
    return Result(outcome.value, outcome.error, [partial(_show, *item) for item in outcome.output])


def _show(kind: str, content: Any) -> None:
    if kind == "warning":
        message, category, filename, line = content
        registry = _warned.setdefault(filename, {})
        warnings.warn_explicit(message, category, filename, line, registry=registry)
    elif kind != "log":
        getattr(sys, kind).write(content)
    elif (logger := logging.getLogger(content["name"])).isEnabledFor(content["levelno"]):
        logger.handle(logging.makeLogRecord(content))


_warned: dict[str, dict[Any, Any]] = {}


def _traceback(frames: list[tuple[str, int, str]]) -> TracebackType | None:
    """Frames that show the lines which the worker was at."""
    trace = None
    for filename, line, name in reversed(frames):
        tree = ast.parse("frame()", mode="eval")
        put_on_line(tree, line)
        code = compile(tree, filename, "eval").replace(co_name=name, co_qualname=name)
        trace = TracebackType(trace, eval(code, {"frame": sys._getframe}), -1, line)
    return trace


def ready() -> None:
    """Its answer shows that a worker has started."""


def work(header: bytes, shared: bytes, data: bytes) -> tuple[bytes, float, float, str] | None:
    """Runs in a worker. None asks for the shared part; an objection leaves the calls undone."""
    began = time.perf_counter()
    token, settings = pickle.loads(header)
    if token not in _received and not shared:
        return None
    try:
        if settings["host"]:
            surroundings.adopt(settings["host"])
        entry = _received.get(token) or _received.setdefault(token, _load(shared, {}))
        for old in list(_received)[:-_SHARED_KEPT]:
            _received.pop(old, None)
        calls, own = _load(data, {"shared": entry[1]})
        callees = [_compiled(callee, settings["options"]) for callee, _, _ in calls]
        before = _state(calls)
        if settings["has_numpy_stream"] and "numpy" in sys.modules:
            importlib.import_module("numpy.random")
    except Exception as error:
        return b"", 0.0, 0.0, f"a worker cannot load it ({error!r})"
    settings["arithmetic"], settings["filters"] = entry[0][:2]
    streams, started = surroundings.random_streams(), time.perf_counter()
    outcomes = []
    for callee, (_, arguments, keywords) in zip(callees, calls, strict=True):
        outcomes.append(_call(partial(callee, *arguments, **keywords), settings))
    seconds = time.perf_counter() - started
    names = _names({"shared": entry[1], "own": own})
    try:
        if _state(calls) != before:
            _received.pop(token, None)
            raise ValueError("it changes objects that another process would only have copies of")
        # On a cluster's worker, Dask's own threads draw as well.
        if settings["host"] and surroundings.has_drawn(streams):
            raise ValueError("its calls draw from one random stream")
        reply = _packed(outcomes, names, {"shared": entry[1], "own": own})
    except Exception as error:
        return b"", seconds, 0.0, str(error)
    return reply, seconds, time.perf_counter() - began - seconds, ""


def _state(calls: object) -> bytes:
    state: bytes = cloudpickle.dumps(calls)
    return state


def _packed(
    outcomes: list[_Outcome], names: dict[int, object], known: dict[str, dict[int, object]]
) -> bytes:
    try:
        data, sent = _dump(outcomes, names)
        copies = _load(data, known)[0] if any(o.error is not None for o in outcomes) else outcomes
    except Exception as error:
        raise ValueError(f"its result cannot be pickled ({error})") from None
    if any(str(a.error) != str(b.error) for a, b in zip(outcomes, copies, strict=True)):
        raise ValueError("its exception does not survive pickling")
    given = _memory_of(thing for things in known.values() for thing in things.values())
    if given & _memory_of(sent.values()):
        raise ValueError("it returns a view of an array that it was given")
    return data


def _memory_of(things: Iterable[object]) -> set[objects.Slot]:
    return {objects.items_slot(thing) for thing in things if isinstance(thing, np.ndarray)}


def _compiled(callee: Any, options: Options | None) -> Any:
    if options is None or not isinstance(callee, FunctionType | MethodType):
        return callee
    from autopar.decorator import autopar

    return autopar(callee, parallel="never", exact=options.exact)


def _call(action: Callable[[], Any], settings: dict[str, Any]) -> _Outcome:
    from autopar.overlap.dispatcher import note_in_pool

    outcome = _Outcome()
    with ExitStack() as stack:
        note_in_pool(True)
        stack.callback(note_in_pool, False)
        surroundings.enter(settings["arithmetic"], stack)
        if settings["host"]:
            stack.enter_context(_recording(outcome.output, settings["filters"]))
        else:  # a cluster's worker has other threads, whose output is not ours
            stack.enter_context(_recording_this_thread(outcome.output))
        try:
            value = action()
            outcome.value = _awaited(value) if settings["is_awaited"] else value
        except BaseException as error:
            outcome.error = error
            frames = traceback.walk_tb(error.__traceback__)
            places = [(f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames]
            outcome.frames = places[1:]
    return outcome


class _Recorder(io.TextIOBase):
    def __init__(self, kind: str, output: list[tuple[str, Any]]) -> None:
        self._kind, self._output = kind, output

    def write(self, text: str) -> int:
        self._output.append((self._kind, text))
        return len(text)


class _Fork:
    """Stands for a standard stream, and passes on what is not written by a recorded call."""

    def __init__(self, kind: str) -> None:
        self._kind, self.stream = kind, getattr(sys, kind)

    def write(self, text: str) -> object:
        output = _outputs.get(threading.get_ident())
        return (self.stream if output is None else _Recorder(self._kind, output)).write(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


@contextmanager
def _recording_this_thread(output: list[tuple[str, Any]]) -> Iterator[None]:
    with _forking():
        for kind in _STREAMS:
            if not isinstance(getattr(sys, kind), _Fork | None):
                setattr(sys, kind, _forks.setdefault((kind, id(getattr(sys, kind))), _Fork(kind)))
        _outputs[threading.get_ident()] = output
    try:
        yield
    finally:
        with _forking():
            del _outputs[threading.get_ident()]
            for kind in () if _outputs else _STREAMS:
                if isinstance(fork := getattr(sys, kind), _Fork):
                    setattr(sys, kind, fork.stream)


class _LogRecorder(logging.Handler):
    def __init__(self, output: list[tuple[str, Any]]) -> None:
        super().__init__()
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        self.format(record)  # which puts any traceback into words
        flat = {"msg": record.getMessage(), "args": None, "exc_info": None}
        self._output.append(("log", vars(record) | flat))


@contextmanager
def _recording(output: list[tuple[str, Any]], filters: list[tuple[Any, ...]]) -> Iterator[None]:
    """Holds what a call prints, logs and warns of, for the caller to show in its turn."""
    stdout: Any = _Recorder("stdout", output)
    stderr: Any = _Recorder("stderr", output)
    handler = _LogRecorder(output)
    logging.root.setLevel(logging.NOTSET)
    logging.root.addHandler(handler)
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr), warnings.catch_warnings():
            warnings.simplefilter("default")
            warnings.filters = [*filters, *warnings.filters]
            warnings.showwarning = lambda *seen: output.append(("warning", seen[:4]))
            yield
    finally:
        logging.root.removeHandler(handler)
