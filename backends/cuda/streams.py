"""CUDA streams and graphs: orders one call's work, and replays repeated runs as graphs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from autopar.backends.cpu.runtime import abi
from autopar.backends.cuda import device

# A kernel with its grid, block, arguments and shared bytes; or None, an address and a size to zero.
Command: TypeAlias = tuple[Any, ...]
Graphs: TypeAlias = dict[tuple[Command, ...], Any]

_LONGEST_PERIOD = 64
_BATCH = 3 * _LONGEST_PERIOD
_MOST_GRAPHS = 8
_NOT_READY = 600  # cudaErrorNotReady
_SPIN_SECONDS, _LONGEST_NAP = 2e-3, 5e-3


class Cancelled(Exception):
    pass


class LaunchQueue:
    """Small launches are held back for a while, to see whether they repeat."""

    def __init__(self, graphs: Graphs, control: np.ndarray[Any, Any] | None) -> None:
        self._cuda = device.cupy().cuda
        self._runtime, self._stream = self._cuda.runtime, self._cuda.get_current_stream()
        self._graphs, self._control = graphs, control
        self._held: list[Command] = []

    def allocate(self, size: int) -> Any:
        """CuPy's pool gives freed memory only to later work on the same stream."""
        return self._cuda.alloc(size)

    def add(self, command: Command, *, is_small: bool) -> None:
        self._held.append(command)
        if not is_small:
            self.flush()
        elif len(self._held) >= _BATCH and not self._replay():
            self._record()

    def zero(self, address: int, size: int) -> None:
        self.add((None, address, size), is_small=True)

    def flush(self) -> None:
        """Must come before any memory is freed."""
        self._replay()
        held, self._held = self._held, []
        self._submit(held, self._stream)

    def drop(self) -> None:
        self._held.clear()

    def _submit(self, commands: Sequence[Command], stream: Any) -> None:
        for function, *rest in commands:
            if function is None:
                self._runtime.memsetAsync(rest[0], 0, rest[1], stream.ptr)
            else:
                function(*rest, stream)

    def _replay(self) -> bool:
        """A graph holds addresses and numbers alone, so it stands for any equal commands."""
        for commands, graph in list(self._graphs.items()) if self._held else ():
            if commands[0] == self._held[0] and tuple(self._held[: len(commands)]) == commands:
                graph.launch(self._stream)
                del self._held[: len(commands)]
                return True
        return False

    def _record(self) -> None:
        tail = self._held[-2 * _LONGEST_PERIOD :]
        periods = (p for p in range(1, _LONGEST_PERIOD + 1) if tail[p:] == tail[:-p])
        if (period := next(periods, None)) is None:
            self.flush()
            return
        commands = tuple(tail[len(tail) % period :])
        if commands not in self._graphs:
            # The caller's stream may be the default one, which cannot be captured.
            recorder = self._cuda.Stream(non_blocking=True)
            recorder.begin_capture()
            try:
                self._submit(commands, recorder)
            finally:
                graph = recorder.end_capture()
            if len(self._graphs) >= _MOST_GRAPHS:
                self._graphs.clear()
            self._graphs[commands] = graph
        self._submit(self._held[: -len(commands)], self._stream)
        self._held = list(commands)
        self.flush()

    def wait(self) -> None:
        """Polls, so that Ctrl-C and cancellation are seen meanwhile."""
        self.flush()
        began = time.perf_counter()
        while self._runtime.streamQuery(self._stream.ptr) == _NOT_READY:
            if abi.is_cancelled(self._control):
                raise Cancelled
            if (waited := time.perf_counter() - began) > _SPIN_SECONDS:
                time.sleep(min(waited / 32, _LONGEST_NAP))
        self._stream.synchronize()  # which raises any error of the device's

    def upload(self, target: int, source: int, size: int) -> None:
        """CUDA has read pageable memory by the time that this returns."""
        if size:
            self.flush()
            runtime = self._runtime
            runtime.memcpyAsync(target, source, size, runtime.memcpyHostToDevice, self._stream.ptr)

    def download(self, target: int, source: int, size: int) -> None:
        if size:
            self.wait()
            runtime = self._runtime
            runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToHost, self._stream.ptr)
            self._stream.synchronize()

    def read(self, source: int, words: int) -> np.ndarray[Any, Any]:
        target = np.empty(words, np.int64)
        self.download(target.ctypes.data, source, target.nbytes)
        return target

    def interrupt(self, flag: int) -> None:
        """Sets a word past the kernels that are running, and waits for those that look at it."""
        aside, one = self._cuda.Stream(non_blocking=True), np.ones(1, np.int64)
        runtime = self._runtime
        while True:
            # Again and again, as the stream may have yet to zero it. It is a copy, since a
            # memset may be a kernel, which would wait for the room that the others never give up.
            runtime.memcpyAsync(flag, one.ctypes.data, 8, runtime.memcpyHostToDevice, aside.ptr)
            aside.synchronize()
            if runtime.streamQuery(self._stream.ptr) != _NOT_READY:
                return
            time.sleep(_LONGEST_NAP)
