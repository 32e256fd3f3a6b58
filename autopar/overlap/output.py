"""Output capture: records what a worker's call prints, logs and warns of, to show in order."""

from __future__ import annotations

import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from autopar.analysis.common.lock import ProcessLock

Output: TypeAlias = list[tuple[str, Any]]
"""Warnings, log records, and for each standard stream its text, its bytes, or None for a flush."""

_STREAMS = ("stdout", "stderr")

_diverting = ProcessLock()
_recorders: dict[int, dict[str, _TextRecorder]] = {}  # by thread
# Kept for good, as a `print` on another thread holds no reference to its stream.
_diverters: dict[tuple[str, int], _Diverter] = {}
_warned: dict[str, dict[Any, Any]] = {}


@dataclass
class StreamInfo:
    """What a call can find out about one of the caller's standard streams."""

    name: str
    encoding: str | None
    errors: str | None
    has_buffer: bool
    is_terminal: bool = False
    descriptor: int | None = None


def streams() -> list[StreamInfo]:
    found = []
    for name in _STREAMS:
        real = getattr(sys, name)
        codec = getattr(real, "encoding", None), getattr(real, "errors", None)
        found.append(stream := StreamInfo(name, *codec, hasattr(real, "buffer")))
        with suppress(AttributeError, OSError, ValueError):
            stream.is_terminal = real.isatty()
            # A worker inherits no other descriptor.
            stream.descriptor = real.fileno() if real.fileno() in (1, 2) else None
    return found


def show(kind: str, content: Any) -> None:
    if kind == "warning":
        message, category, filename, line = content
        registry = _warned.setdefault(filename, {})
        warnings.warn_explicit(message, category, filename, line, registry=registry)
    elif kind == "log":
        if (logger := logging.getLogger(content["name"])).isEnabledFor(content["levelno"]):
            logger.handle(logging.makeLogRecord(content))
    elif (stream := getattr(sys, kind.removesuffix(".buffer"))) is not None:
        stream = stream.buffer if kind.endswith(".buffer") else stream
        stream.flush() if content is None else stream.write(content)


class _OutputRecorder(io.IOBase):
    def __init__(self, kind: str, stream: StreamInfo, output: Output) -> None:
        self._kind, self._stream, self._output = kind, stream, output

    def __del__(self) -> None:
        """The base class would record a flush."""

    def writable(self) -> bool:
        return True

    def flush(self) -> None:
        self._output.append((self._kind, None))

    def isatty(self) -> bool:
        return self._stream.is_terminal

    def fileno(self) -> int:
        return self._stream.descriptor or super().fileno()


class _Bytes(_OutputRecorder):
    def write(self, data: Any) -> int:
        content = bytes(memoryview(data))
        self._output.append((self._kind, content))
        return len(content)


class _TextRecorder(_OutputRecorder):
    def __init__(self, stream: StreamInfo, output: Output) -> None:
        super().__init__(stream.name, stream, output)
        self.encoding, self.errors = stream.encoding, stream.errors
        if stream.has_buffer:
            self.buffer = _Bytes(f"{stream.name}.buffer", stream, output)

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if self.encoding:  # so that the call itself meets the error
            text.encode(self.encoding, self.errors or "strict")
        self._output.append((self._kind, str(text)))
        return len(text)


class _Diverter:
    """Stands for a standard stream: a recorded call gets its recorder, and others the stream."""

    def __init__(self, name: str) -> None:
        self._name, self.stream = name, getattr(sys, name)

    def __getattr__(self, attribute: str) -> object:
        own = _recorders.get(threading.get_ident(), {})
        return getattr(own.get(self._name, self.stream), attribute)


@contextmanager
def recording_this_thread(output: Output, like: list[StreamInfo]) -> Iterator[None]:
    """Holds what this thread prints, in a process whose other threads are not ours."""
    with _diverting():
        for name in _STREAMS:
            if not isinstance(real := getattr(sys, name), _Diverter | None):
                setattr(sys, name, _diverters.setdefault((name, id(real)), _Diverter(name)))
        _recorders[threading.get_ident()] = {s.name: _TextRecorder(s, output) for s in like}
    try:
        yield
    finally:
        with _diverting():
            del _recorders[threading.get_ident()]
            for name in () if _recorders else _STREAMS:
                if isinstance(diverter := getattr(sys, name), _Diverter):
                    setattr(sys, name, diverter.stream)


class _LogRecorder(logging.Handler):
    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        self.format(record)  # which puts any traceback into words
        flat = {"msg": record.getMessage(), "args": None, "exc_info": None}
        self._output.append(("log", vars(record) | flat))


@contextmanager
def recording(
    output: Output, like: list[StreamInfo], filters: list[tuple[Any, ...]]
) -> Iterator[None]:
    """Holds what a call prints, logs and warns of, for the caller to show in its turn."""
    stdout: Any = _TextRecorder(like[0], output)
    stderr: Any = _TextRecorder(like[1], output)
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
