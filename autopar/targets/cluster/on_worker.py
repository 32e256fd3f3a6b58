"""The worker side: compiles a kernel once, runs its tasks, and cancels them when asked."""

from __future__ import annotations

import asyncio
import hashlib
import threading
import zlib
from collections import deque
from dataclasses import dataclass

import numpy as np

from autopar.analysis.common.lock import ProcessLock, compiler_lock
from autopar.backends.cluster.entry_points import Steps
from autopar.backends.cluster.memory import Array, Box
from autopar.backends.cluster.task import MemoryCopy, Task, TaskResult
from autopar.backends.cpu.runtime import native_library
from autopar.backends.llvm import jit
from autopar.base.errors import ClusterError
from autopar.compiler import cache, loader

_SECONDS_BETWEEN_LOOKS = 0.005

_loaded: dict[str, Steps] = {}
_lock = ProcessLock()
_running: dict[int, tuple[str, Array]] = {}  # each thread's launch and cancel flag
_stopped: deque[str] = deque(maxlen=1024)  # launches whose tasks may still be on their way here


@dataclass(frozen=True)
class PortableKernel:
    """A kernel as LLVM IR, since a worker may have another processor than the host."""

    key: str
    packed_text: bytes
    names: list[str]
    fingerprint: str  # of the autopar that wrote it
    numpy_version: str | None  # given if it calls NumPy's routines for random draws

    @classmethod
    def of(cls, text: str, names: list[str]) -> PortableKernel:
        version = np.__version__ if "@random_" in text else None
        key, packed = hashlib.sha256(text.encode()).hexdigest(), zlib.compress(text.encode())
        return cls(key, packed, names, cache.source_digest(), version)


def run(launch: str, code: PortableKernel, task: Task, *further: MemoryCopy) -> TaskResult | None:
    """Runs one task of a launch. Returns None if the launch has been stopped."""
    control, thread = np.zeros(1, np.int64), threading.get_ident()
    with _lock():
        if launch in _stopped:
            return None
        _running[thread] = launch, control
    try:
        return task.run(_steps_of(code), further, control)
    finally:
        with _lock():
            del _running[thread]


async def stop(launch: str) -> None:
    """Ends the launch's tasks in this process. Dask itself cannot end a task that has begun."""
    while True:
        with _lock():
            if launch not in _stopped:
                _stopped.append(launch)
            flags = [flag for its_launch, flag in _running.values() if its_launch == launch]
        if not flags:
            return
        for flag in flags:
            flag[0] = 1
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


def hold(thing: object) -> object:
    """The identity function, as a task that keeps data on the cluster."""
    return thing


def join(box: Box, shape: tuple[int, ...], *pieces: Array) -> MemoryCopy:
    """Reassembles a copy that was too large for one message."""
    return MemoryCopy(box, np.concatenate(pieces).reshape(shape))


def _steps_of(code: PortableKernel) -> Steps:
    if steps := _loaded.get(code.key):
        return steps
    if code.fingerprint != cache.source_digest():
        raise ClusterError("a worker has another version of autopar than this program")
    if code.numpy_version not in (None, np.__version__):
        raise ClusterError(
            f"a worker has NumPy {np.__version__} and this program {code.numpy_version}, "
            "so their random draws could differ"
        )
    with compiler_lock:
        if code.key not in _loaded:
            if not native_library.installed():
                loader.install_runtime()
            _loaded[code.key] = Steps(_object_code(code), code.names)
        return _loaded[code.key]


def _object_code(code: PortableKernel) -> bytes:
    key = hashlib.sha256(f"{code.key} {jit.host_signature()}".encode()).hexdigest()
    entry = cache.load(key)
    if entry is None:
        entry = {}, jit.compile_portable(zlib.decompress(code.packed_text).decode())
        cache.store(key, *entry)
    return entry[1]
