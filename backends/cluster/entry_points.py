"""Entry points: calls the steps that a cluster kernel exports, on the host or on a worker."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.cluster import manifest
from autopar.backends.cluster.manifest import Step
from autopar.backends.cluster.memory import Array, Box
from autopar.backends.cpu.kernel import link
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm import jit
from autopar.backends.llvm.builder import WORD

# It keeps the GIL, and raises the exception that a signal handler may have left.
_Serve = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)

launch_handler: ContextVar[Callable[[int], None]] = ContextVar("launch_handler")
"""Takes the launch requests of the kernel that this thread is running."""


def _schedule(address: int) -> None:
    launch_handler.get()(address)


jit.provide({manifest.SCHEDULER: id(_schedule)})


@dataclass(frozen=True)
class Served:
    status: int
    finished: int  # how many chunks came before the one that stopped, if any did
    failure: bytes
    mail: Array


class Steps:
    """The runtime must have been installed."""

    def __init__(self, object_code: bytes, names: list[str]) -> None:
        serve, *addresses = link(object_code, manifest.SERVE, *names)
        self._serve, self._addresses = _Serve(serve), dict(zip(names, addresses, strict=True))

    def serve(
        self,
        step: Step,
        number: int,
        shared: int,
        chunks: range,
        *,
        control: Array | None = None,
        cursor: Array | None = None,
        threads: int = 1,
    ) -> Served:
        order = np.zeros(manifest.ORDER_WORDS, np.int64)
        for member, value in (
            (manifest.SHARED, shared),
            (manifest.FIRST, chunks.start),
            (manifest.CHUNKS, len(chunks)),
            (manifest.THREADS, threads),
            (manifest.CONTROL, 0 if control is None else control.ctypes.data),
            (manifest.CURSOR, 0 if cursor is None else cursor.ctypes.data),
        ):
            order[member.offset // WORD] = value

        def read(offset: int) -> int:
            return int(order[offset // WORD])

        try:
            address = self._addresses[manifest.step_name(step, number)]
            status = self._serve(address, order.ctypes.data)
            start, length = (read(manifest.MAIL + part.offset) for part in (abi.DATA, abi.LENGTH))
            mail = Box.between(start, start + length, WORD).view().copy() if length else order[:0]
        finally:
            ctypes.CDLL(None).free(ctypes.c_void_p(read(manifest.MAIL + abi.DATA.offset)))
        failure = order[manifest.FAILURE // WORD :].tobytes()
        return Served(status, read(manifest.STOPPED_AT.offset), failure, mail)
