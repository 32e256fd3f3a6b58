"""The pretended GPU: its memory, its streams and its kernels, with CUDA's rules enforced.

Work is queued, and runs only when something waits for it. So a missing wait shows stale data, and
memory that is freed too soon shows as an illegal address.
"""

import bisect
import collections
import ctypes
import threading

import numpy as np

from tests.support.stand_in import compiler

DEVICE_BIT = 1 << 62
NOT_READY = 600
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
_POOL_UNIT = 512
_MOST_GRID, _MOST_THREADS, _MOST_SHARED, _MOST_PARAMETERS = (2**31 - 1, 65535), 1024, 48 << 10, 512
_UNWRITTEN = 0xA5


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Card:
    def __init__(self):
        self.capacity = 1 << 33
        self.used = self.peak = 0
        self.counts = collections.Counter()  # of launches, graphs, bytes copied and so on
        self.launched = []  # each kernel's name, with its block and the stream that ran it
        self.sources = []
        self.running = None  # the stream
        self.lock = threading.RLock()
        self._limits = []  # of the allocations that queued work may use, in order
        self._blocks = {}
        self._pool = collections.defaultdict(list)
        self._freed = collections.deque()
        self._local = threading.local()
        self.default_stream = Stream(self, 0)
        self.streams = {0: self.default_stream}

    @property
    def stream_stack(self):
        return vars(self._local).setdefault("stack", [self.default_stream])

    def allocate(self, size):
        """Like CuPy's pool, it gives freed memory only to the same stream."""
        with self.lock:
            stream, rounded = self.stream_stack[-1], -(-max(size, 1) // _POOL_UNIT) * _POOL_UNIT
            self.collect()
            if self.used + rounded > self.capacity:
                raise OutOfMemoryError(f"Out of memory allocating {rounded:,} bytes")
            self.used += rounded
            self.peak = max(self.peak, self.used)
            if free := self._pool[stream, rounded]:
                address = free.pop()
            else:
                block = np.empty(rounded + _POOL_UNIT, np.uint8)
                address = block.ctypes.data + -block.ctypes.data % _POOL_UNIT | DEVICE_BIT
                self._blocks[address] = block
            stream.queue.append(lambda: self._open(address, size))
            return Memory(self, stream, address, rounded)

    def _open(self, address, size):
        ctypes.memset(address ^ DEVICE_BIT, _UNWRITTEN, size)
        # An atomic on a narrow element takes the whole word around it.
        bisect.insort(self._limits, (address, address + -size % 4 + size))

    def free(self, stream, address, size):
        self._freed.append((stream, address, size))  # the collector may call this at any time

    def collect(self):
        while self._freed:
            stream, address, size = self._freed.popleft()
            self.used -= size
            self._pool[stream, size].append(address)
            stream.queue.append(
                lambda a=address: self._limits.pop(bisect.bisect_left(self._limits, (a, 0)))
            )

    def behind(self, address, size):
        """The host address of device memory."""
        at = bisect.bisect_right(self._limits, (address, 1 << 64))
        if not at or address + size > self._limits[at - 1][1]:
            raise CUDARuntimeError(f"cudaErrorInvalidValue: {size} bytes at {address:#x}")
        return address ^ DEVICE_BIT

    def copy(self, target, source, size, kind, stream):
        stream = self.streams[stream]
        assert not stream.capture_is_on, "pageable memory cannot be copied in a capture"
        assert bool(target & DEVICE_BIT) == (kind == HOST_TO_DEVICE) != bool(source & DEVICE_BIT)
        self.counts["uploaded" if kind == HOST_TO_DEVICE else "downloaded"] += size
        if kind == HOST_TO_DEVICE:
            staged = ctypes.string_at(source, size)
            stream.add(lambda: ctypes.memmove(self.behind(target, size), staged, size))
        else:
            stream.add(lambda: ctypes.memmove(target, self.behind(source, size), size))

    def fill(self, address, value, size, stream):
        self.streams[stream].add(lambda: ctypes.memset(self.behind(address, size), value, size))

    def launch(self, name, kernel, grid, block, arguments, shared, stream):
        function, parameters, most_threads = kernel
        assert type(grid) is type(block) is tuple and len(grid) <= 2 and len(block) <= 2
        sizes = [*(*grid, 1)[:2], *(*block, 1)[:2]]
        assert all(type(n) is int for n in (*sizes, shared, *arguments)), "ints are 8 bytes each"
        assert len(arguments) == parameters <= _MOST_PARAMETERS, f"{name} takes {parameters}"
        is_allowed = all(0 < n <= most for n, most in zip(sizes, _MOST_GRID, strict=False))
        is_allowed &= 0 < sizes[2] * sizes[3] <= min(most_threads, _MOST_THREADS)
        if not is_allowed or shared > _MOST_SHARED:
            raise CUDARuntimeError(
                f"CUDA_ERROR_INVALID_VALUE: {name}<<<{grid}, {block}, {shared}>>>"
            )
        words, sizes = np.array(arguments, np.int64), np.array(sizes, np.uint32)

        def run():
            limits = np.array(self._limits, np.uint64)
            self.launched.append((name, block, self.running))
            fault = compiler.scheduler().stand_in_launch(
                function,
                words.ctypes.data,
                sizes.ctypes.data,
                shared,
                limits.ctypes.data,
                len(limits),
            )
            if fault:
                raise CUDARuntimeError(f"cudaErrorLaunchFailure: {name}: {fault.decode()}")

        self.counts["launches"] += not stream.capture_is_on
        stream.add(run)


class Memory:
    def __init__(self, card, stream, address, size):
        self.ptr, self._free = address, lambda: card.free(stream, address, size)

    def __del__(self):
        self._free()


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class Stream:
    def __init__(self, card, ptr):
        self._card, self.ptr, self.queue, self._captured = card, ptr, collections.deque(), None

    @property
    def capture_is_on(self):
        return self._captured is not None

    def __enter__(self):
        self._card.stream_stack.append(self)
        return self

    def __exit__(self, *_):
        self._card.stream_stack.pop()

    def add(self, work):
        with self._card.lock:
            self._card.collect()
            (self._captured if self.capture_is_on else self.queue).append(work)

    def _refuse_in_capture(self):
        if self.capture_is_on:
            raise CUDARuntimeError("cudaErrorStreamCaptureUnsupported")

    def query(self):
        """Gets on with the work, but tells of that only the next time."""
        self._refuse_in_capture()
        was_busy = bool(self.queue)
        self._drain()
        return NOT_READY * was_busy

    def synchronize(self):
        self._refuse_in_capture()
        self._card.counts["waits"] += 1
        self._drain()

    def _drain(self):
        with self._card.lock:
            self._card.running = self
            while self.queue:
                self.queue.popleft()()

    def begin_capture(self):
        self._refuse_in_capture()
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured = []

    def end_capture(self):
        assert self.capture_is_on
        graph, self._captured = Graph(self._card, self._captured), None
        return graph


class Graph:
    def __init__(self, card, nodes):
        self._card, self._nodes = card, nodes
        card.counts["graphs"] += 1

    def launch(self, stream=None):
        self._card.counts["replays"] += 1
        for node in self._nodes:
            (stream or self._card.stream_stack[-1]).add(node)
