"""The CUDA runtime for one call: answers the host code's messages, and returns its results."""

from __future__ import annotations

import ctypes
import math
import struct
import time
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from autopar.analysis.common.device_arrays import address_of, is_on_device
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.cpu.runtime import abi
from autopar.backends.cuda import device, protocol
from autopar.backends.cuda.device_buffers import Allocation, DeviceBuffer, Given, overlapping
from autopar.backends.cuda.launch_config import Geometry, geometry
from autopar.backends.cuda.protocol import SMALL_BYTES, HostRequest, KernelLaunch, Residence
from autopar.backends.cuda.streams import Graphs, LaunchQueue

OUT_OF_MEMORY = "the GPU ran out of memory"
_GAVE_UP = "the parts of its scan could not be joined safely, or one of them fails"
_WORD, _LAST, _MOST_ITEMS = 8, (1 << 63) - 1, 1 << 62
_SMALL_WORK = 2e7  # simple instructions: about as long on a GPU as a launch takes
_LAUNCHES_BETWEEN_CHECKS = 4096
_Grow = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)


class Failed(Exception):
    """A kernel has failed a check. Holds the region's result."""


@dataclass
class Tally:
    """What became of one launch, over all calls."""

    calls: int = 0  # in which it was made
    kernels: int = 0
    seconds: float = 0.0  # with the copies and the waits that follow it
    why_declined: str = ""


@dataclass
class Loaded:
    """A region's kernels on one device."""

    module: device.DeviceModule
    launches: Sequence[KernelLaunch]
    tallies: Sequence[Tally]
    written: set[int]  # the positions of the inputs that the region writes to
    users_arrays: dict[int, list[bool]]  # by outcome: which escapes are not parts of containers
    graphs: Graphs = field(default_factory=dict)


class DeviceCall:
    def __init__(self, loaded: Loaded, control: Any, inputs: Sequence[Any]) -> None:
        self._loaded, self._queue = loaded, LaunchQueue(loaded.graphs, control)
        self.table = np.zeros(protocol.FIRST_INPUT_PLACE + len(inputs), np.int64)
        self.inputs = list(inputs)
        self._device_buffers: dict[int, DeviceBuffer] = {}  # by owner
        self._originals: dict[int, Any] = {}  # the CuPy arrays, by the owners that stand for them
        arrays = {
            k: x for k, x in enumerate(inputs) if isinstance(x, np.ndarray) or is_on_device(x)
        }
        self._given = [
            Given(self._queue, self.table, g, loaded.written) for g in overlapping(arrays)
        ]
        shadows: dict[int, Any] = {}
        for given in self._given:
            for k, array in given.arrays.items():
                self.inputs[k] = array = shadows.setdefault(id(inputs[k]), array)
                self._device_buffers[id(array)] = given
                if given.is_resident:
                    self._originals[id(array)] = inputs[k]
        self._scratch: Any = None
        self._status: Any = None
        self._scratch_bytes = self._parity = self._unchecked = 0
        self._may_fail = any(launch.may_fail for launch in loaded.launches)
        self._made: set[int] = set()
        self.has_made_news = False  # some launch has been made for the first time
        self._out_of_memory: set[int] = set()
        self._latest: Tally | None = None
        # By position in the result: where its device memory starts, and the host address of that.
        self._escapes: dict[int, tuple[Any, int]] = {}

    def __call__(self, message: bytes) -> bytes | None:
        words, began = struct.unpack(f"{len(message) // _WORD}q", message), time.perf_counter()
        reply = None
        match words[0]:
            case HostRequest.LAUNCH:
                reply = self._launch(words, *struct.unpack_from("2d", message, 2 * _WORD))
            case HostRequest.TAKE:
                self._take(self._device_buffer(words[1]), writes=bool(words[2]))
            case HostRequest.READ:
                self._read(self._device_buffer(words[1]), *words[2:])
            case HostRequest.WRITE:
                self._write(
                    self._device_buffer(words[1]), words[2], message[4 * _WORD :][: words[3]]
                )
            case HostRequest.CHECK:
                self.check()
            case HostRequest.FINISH:
                self._finish(words[1], words[2:])
        self._charge(began)
        return reply

    def _charge(self, began: float) -> None:
        if self._latest:
            self._latest.seconds += time.perf_counter() - began

    def _device_buffer(self, owner: int) -> DeviceBuffer:
        if owner not in self._device_buffers:
            self._device_buffers[owner] = Allocation(self._queue, owner)
        return self._device_buffers[owner]

    def check(self) -> None:
        """Must come before the host uses anything that a kernel has made."""
        if not self._unchecked:
            return
        status = self._queue.read(self._status.ptr, protocol.STATUS_WORDS)
        self._unchecked = self.table[protocol.UNCHECKED] = 0
        if status[: protocol.STATUS_LOCK].any():
            code = abi.FIRST_FAILURE - int(status[protocol.STATUS_SITE])
            raise Failed(code, status[protocol.STATUS_OPERANDS :].tobytes())

    def _take(self, device_buffer: DeviceBuffer, *, writes: bool) -> None:
        if device_buffer.place == Residence.DEVICE:
            self.check()
        device_buffer.to_host(writes=writes)

    def _read(self, device_buffer: DeviceBuffer, address: int, size: int) -> None:
        if device_buffer.place == Residence.DEVICE and device_buffer.is_worth_leaving():
            self.check()
            self._queue.download(
                address, device_buffer.address + address - device_buffer.host, size
            )
        else:
            self._take(device_buffer, writes=False)

    def _write(self, device_buffer: DeviceBuffer, address: int, value: bytes) -> None:
        """The host goes on to write its own copy."""
        is_small = device_buffer.size <= SMALL_BYTES
        if (
            device_buffer.place >= Residence.NOWHERE
            and not is_small
            and self._reserve([device_buffer], 0)
        ):
            device_buffer.to_device(writes=True)
        if device_buffer.place == Residence.DEVICE or (
            device_buffer.place == Residence.BOTH and not is_small
        ):
            source = np.frombuffer(value, np.uint8)
            target = device_buffer.address + address - device_buffer.host
            self._queue.upload(target, source.ctypes.data, len(value))
        else:
            self._take(device_buffer, writes=True)

    def _reserve(self, needed: Sequence[DeviceBuffer], scratch: int) -> bool:
        """Whether the device has room, once all that is not needed has gone back to the host."""
        for is_last_try in (False, True):
            try:
                for device_buffer in needed:
                    device_buffer.reserve()
                if self._may_fail and self._status is None:
                    self._status = self._queue.allocate(protocol.STATUS_WORDS * _WORD)
                    self._queue.zero(self._status.ptr, protocol.STATUS_WORDS * _WORD)
                if scratch > self._scratch_bytes:
                    self._queue.flush()
                    self._scratch, self._scratch_bytes = None, 0
                    self._scratch, self._scratch_bytes = self._queue.allocate(scratch), scratch
            except MemoryError:
                for device_buffer in () if is_last_try else self._device_buffers.values():
                    if device_buffer.memory is not None and device_buffer not in needed:
                        self._take(device_buffer, writes=True)
                        device_buffer.release()
            else:
                return True
        return False

    def _launch(self, words: Sequence[int], work: float, shared_length: float) -> bytes | None:
        number, (slab, copied, is_large, grow) = words[1], words[4 : protocol.LAUNCH_HEAD_WORDS]
        launch, tally = self._loaded.launches[number], self._loaded.tallies[number]
        rest = list(words[protocol.LAUNCH_HEAD_WORDS :])
        lengths, owners = rest[: launch.depth], rest[launch.depth :][: len(launch.writes)]
        if launch.is_search:
            lengths[0] = min(lengths[0], _MOST_ITEMS)
        if number in self._out_of_memory or math.prod(lengths) > _MOST_ITEMS:
            return None
        self._latest = tally
        device_buffers = [self._device_buffer(owner) if owner else None for owner in owners]
        lists = [k for k, _ in launch.lists]
        needed = {
            k: device_buffer
            for k, device_buffer in enumerate(device_buffers)
            if device_buffer and k not in lists
        }
        for device_buffer in needed.values() if is_large else ():
            device_buffer.note_large_use()
        if not is_large and not any(
            [device_buffer.is_worth_leaving() for device_buffer in needed.values()]
        ):
            return None
        arguments = rest[launch.depth + len(owners) :]
        job = _SizedLaunch(
            launch, lengths, (shared_length, slab, copied), arguments, work < _SMALL_WORK
        )
        if not self._reserve(list(needed.values()), job.scratch_bytes):
            self._note_lack_of_memory(number)
            return None
        for k, device_buffer in needed.items():
            device_buffer.to_device(writes=launch.writes[k])
        for position, k in launch.pointers:
            if k in needed:
                arguments[position] += needed[k].address - needed[k].host
        head = 0
        if launch.is_search:
            head = self._find(job)
        elif launch.scan_bytes:
            found = self._sum_up(job)
            if found[0]:
                tally.why_declined = _GAVE_UP
                return None
            counts = found[len(found) - len(lists) :]
            if lists and not self._extend(job, device_buffers, counts, _Grow(grow)):
                self._note_lack_of_memory(number)
                return None
        self.has_made_news |= not tally.calls
        tally.calls += number not in self._made
        self._made.add(number)
        return self._run_items(job, head)

    def _note_lack_of_memory(self, number: int) -> None:
        self._out_of_memory.add(number)
        self._loaded.tallies[number].why_declined = OUT_OF_MEMORY

    def _start(
        self, job: _SizedLaunch, suffix: str, *, alone: tuple[int, ...] | None = None
    ) -> None:
        """Launches one kernel, on the job's grid or as one block of the given size."""
        launch, shape = job.launch, job.geometry
        base = self._scratch.ptr if job.scratch_bytes else 0
        self._parity ^= self._may_fail
        arguments = (
            *(self._status.ptr if self._may_fail else 0, self._parity),
            *(base + offset for offset in job.offsets),
            *(job.slab, job.items, shape.run, shape.lanes, shape.grid[0], int(shape.has_copies)),
            *job.arguments,
        )
        function = self._loaded.module.function(launch.name + suffix)
        grid, block = ((1,), alone) if alone else (shape.grid, shape.block)
        self._queue.add(
            (function, grid, block, arguments, shape.shared_bytes), is_small=job.is_small
        )
        assert self._latest
        self._latest.kernels += 1
        if launch.may_fail or self._unchecked:
            self._unchecked += 1
            self.table[protocol.UNCHECKED] = 1
        if self._unchecked >= _LAUNCHES_BETWEEN_CHECKS:
            self.check()

    def _results(self, job: _SizedLaunch) -> np.ndarray[Any, Any]:
        self.check()
        return self._queue.read(self._scratch.ptr, protocol.FIRST_RESULT + job.launch.result_words)

    def _find(self, job: _SizedLaunch) -> int:
        """Leaves the job with the items before the first that may end the loop."""
        self._queue.zero(self._scratch.ptr, _WORD)
        self._start(job, "_find")
        job.items = min(job.items, _LAST - int(self._results(job)[0]))
        job.shorten()
        return job.items

    def _sum_up(self, job: _SizedLaunch) -> Sequence[int]:
        """Gives whether the scan gave up, and then its totals if the host needs them now."""
        launch = job.launch
        self._queue.zero(self._scratch.ptr, _WORD)
        self._start(job, "_sum")
        self._start(
            job, "_carry", alone=(1,) if launch.shape == "linear" else job.geometry.block[:1]
        )
        return self._results(job).tolist() if launch.may_give_up or launch.lists else [0]

    def _extend(
        self,
        job: _SizedLaunch,
        device_buffers: Sequence[DeviceBuffer | None],
        counts: Sequence[int],
        grow: Any,
    ) -> bool:
        """Makes room in the lists. Their lengths change only if there is room in all."""
        growing = []
        for (k, item_size), count in zip(job.launch.lists, counts, strict=True):
            items = device_buffers[k]
            assert isinstance(items, Allocation)
            self._take(items, writes=True)
            if grow(items.owner, (items.length + count) * item_size) != abi.OK:
                return False
            growing.append((k, items, item_size, count))
        if not self._reserve(
            [device_buffer for device_buffer in device_buffers if device_buffer], 0
        ):
            return False
        for k, items, item_size, count in growing:
            self._queue.upload(items.address, items.host, items.length * item_size)
            for position in (position for position, owner in job.launch.pointers if owner == k):
                job.arguments[position] = items.address + items.length * item_size
            items.set_length(items.length + count)
            items.move(Residence.DEVICE)
        return True

    def _run_items(self, job: _SizedLaunch, head: int) -> bytes:
        launch = job.launch
        if launch.state_bytes or not launch.is_search:
            self._start(job, "")
        if launch.state_bytes:
            self._start(job, "_join", alone=job.geometry.block[:1])
        words = launch.result_words - len(launch.lists)
        results = self._results(job)[protocol.FIRST_RESULT :][:words].tobytes() if words else b""
        return struct.pack("q", head) + results

    def _finish(self, outcome: int, owners: Sequence[int]) -> None:
        """With a CuPy array among the inputs, the region's new arrays stay on the device."""
        kinds = self._loaded.users_arrays[outcome]
        for position, (owner, is_users) in enumerate(zip(owners, kinds, strict=True), 2):
            if not owner:
                continue
            device_buffer = self._device_buffer(owner)
            if isinstance(device_buffer, Allocation) and self._originals and is_users:
                device_buffer.reserve()
                device_buffer.to_device(writes=False)
                start = device_buffer.memory + (device_buffer.address - device_buffer.memory.ptr)
                self._escapes[position] = start, device_buffer.host
            elif owner in self._originals and is_users:
                shadow = next(x for x in self.inputs if id(x) == owner)
                self._escapes[position] = self._originals[owner].data, address_of(shadow)
            else:
                self._take(device_buffer, writes=False)

    def conclude(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        """Leaves each input where its owner expects it. The arena's buffers are gone by now."""
        began = time.perf_counter()
        self.check()
        if result[0] >= 0:
            for given in self._given:
                if given.is_resident and given.place == Residence.HOST:
                    given.upload()
                elif not given.is_resident:
                    given.to_host(writes=False)
        self._queue.flush()
        self._charge(began)
        made, items = dict(self._originals), list(result)
        for position, (memory, origin) in self._escapes.items():
            array = result[position]
            if id(array) not in made:
                start = memory + (address_of(array) - origin if array.size else 0)
                made[id(array)] = device.cupy().ndarray(
                    array.shape, array.dtype, start, array.strides
                )
            items[position] = made[id(array)]
        return tuple(items)

    def abandon(self) -> None:
        """Ends the kernels that might otherwise run for ever."""
        self._queue.drop()
        if self._unchecked:
            self._queue.interrupt(self._status.ptr + protocol.STATUS_STOP * _WORD)


class _SizedLaunch:
    """One launch, with its sizes."""

    def __init__(
        self,
        launch: KernelLaunch,
        lengths: list[int],
        sizes: tuple[float, int, int],
        arguments: list[int],
        is_small: bool,
    ) -> None:
        self.launch, self.arguments, self.is_small = launch, arguments, is_small
        self.items, self.slab = math.prod(lengths), sizes[1]
        self.geometry: Geometry = geometry(launch, tuple(lengths), *sizes)
        blocks, threads = self.geometry.grid[0], self.geometry.block[0]
        summaries = launch.scan_bytes * blocks * (threads if launch.shape == "linear" else 1)
        has_results = launch.is_search or launch.result_words
        parts = (
            _WORD * (protocol.FIRST_RESULT + launch.result_words) if has_results else 0,
            max(summaries, launch.state_bytes * blocks),
            summaries,
            self.slab * self.geometry.teams,
        )
        # Those of the results, the partials, the starts and the slabs.
        self.offsets, self.scratch_bytes = [], 0
        for size in parts:
            self.offsets.append(self.scratch_bytes)
            self.scratch_bytes += -size % protocol.SLOT_HEAD_BYTES + size

    def shorten(self) -> None:
        """Spreads fewer items over the same teams."""
        teams = self.geometry.grid[0] * self.geometry.block[0] // self.geometry.lanes
        self.geometry = replace(self.geometry, run=max(-(-self.items // teams), 1))
