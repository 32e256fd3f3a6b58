"""Host-device coherence: each buffer of a call moves only when the other side needs it."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from autopar.analysis.common.device_arrays import address_of, byte_range, is_on_device
from autopar.backends.cpu.runtime import abi
from autopar.backends.cuda import protocol
from autopar.backends.cuda.protocol import Residence
from autopar.backends.cuda.streams import LaunchQueue

# Both copies start equally far past a multiple of this, so what is aligned in one is in the other.
_ALIGNMENT = 16
_WORD = 8


class DeviceBuffer(ABC):
    is_resident = False  # its device memory is the caller's own

    def __init__(self, queue: LaunchQueue) -> None:
        self._queue, self._capacity = queue, 0
        self.memory: Any = None
        self.address = 0  # on the device
        self._small_uses = 0  # since the last launch that was worth making

    @property
    @abstractmethod
    def host(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def place(self) -> int: ...

    @abstractmethod
    def move(self, place: Residence) -> None: ...

    def is_worth_leaving(self) -> bool:
        """Counts a small use of the device's copy. Enough of them cost as much as moving it."""
        self._small_uses += 1
        return self._small_uses * protocol.SMALL_BYTES < self.size

    def note_large_use(self) -> None:
        self._small_uses = 0

    def reserve(self) -> None:
        """Raises MemoryError, having changed nothing that matters."""
        if self.is_resident or self.place in (Residence.BOTH, Residence.DEVICE):
            return
        needed = self.size + _ALIGNMENT
        if not needed <= self._capacity <= 2 * needed + protocol.SMALL_BYTES:
            self.release()
            self.memory, self._capacity = self._queue.allocate(needed), needed
        self.address = self.memory.ptr + self.host % _ALIGNMENT

    def release(self) -> None:
        if self.memory is not None:
            self._queue.flush()
        self.memory, self._capacity = None, 0

    def to_device(self, *, writes: bool) -> None:
        """Must follow `reserve`."""
        place = self.place
        if place == Residence.HOST:
            self.upload()
        elif place == Residence.ZEROED:
            self._queue.zero(self.address, self.size)
        self.move(Residence.BOTH if place <= Residence.BOTH and not writes else Residence.DEVICE)

    def to_host(self, *, writes: bool) -> None:
        place = self.place
        if place == Residence.DEVICE:
            self.download()
        elif place == Residence.ZEROED:
            ctypes.memset(self.host, 0, self.size)
        self.move(
            Residence.BOTH
            if place in (Residence.BOTH, Residence.DEVICE) and not writes
            else Residence.HOST
        )

    def upload(self) -> None:
        self._queue.upload(self.address, self.host, self.size)

    def download(self) -> None:
        self._queue.download(self.host, self.address, self.size)


class Allocation(DeviceBuffer):
    """A buffer of the region's arena. Its record says where it is, and is reused with it."""

    def __init__(self, queue: LaunchQueue, owner: int) -> None:
        super().__init__(queue)
        self.owner = owner
        self._record = (ctypes.c_int64 * (abi.BUFFER_BYTES // _WORD)).from_address(owner)

    @property
    def host(self) -> int:
        return int(self._record[abi.DATA.offset // _WORD])

    @property
    def size(self) -> int:
        return int(self._record[abi.CAPACITY.offset // _WORD])

    @property
    def place(self) -> int:
        return int(self._record[abi.PLACE.offset // _WORD])

    def move(self, place: Residence) -> None:
        self._record[abi.PLACE.offset // _WORD] = place

    @property
    def length(self) -> int:
        return int(self._record[abi.LENGTH.offset // _WORD])

    def set_length(self, length: int) -> None:
        self._record[abi.LENGTH.offset // _WORD] = length


class Given(DeviceBuffer):
    """The bytes that some overlapping inputs span. For CuPy arrays, the host's are made up."""

    def __init__(
        self, queue: LaunchQueue, table: Any, arrays: dict[int, Any], written: set[int]
    ) -> None:
        super().__init__(queue)
        self._table, self._positions = table, [protocol.FIRST_INPUT_PLACE + k for k in arrays]
        ranges = list(map(byte_range, arrays.values()))
        self._host = min(low for low, _ in ranges)
        self._size = max(high for _, high in ranges) - self._host
        self.is_resident = is_on_device(next(iter(arrays.values())))
        self.arrays = arrays  # as the host code is to see them
        if self.is_resident:
            self.address = self._host
            shadow, self._host = _blank(self._size, self.address)
            self.arrays = {k: _within(shadow, self.address, a) for k, a in arrays.items()}
            self.move(Residence.DEVICE)
        self.written = [array for k, array in self.arrays.items() if k in written]

    @property
    def host(self) -> int:
        return self._host

    @property
    def size(self) -> int:
        return self._size

    @property
    def place(self) -> int:
        return int(self._table[self._positions[0]])

    def move(self, place: Residence) -> None:
        for position in self._positions:
            self._table[position] = place

    def upload(self) -> None:
        super().upload()
        # The caller's memory may be pinned, and then the copy has only begun.
        self._queue.wait()

    def download(self) -> None:
        if self.is_resident:
            super().download()
            return
        for array in self.written:
            low, high = byte_range(array)
            source = self.address + low - self._host
            if array.flags.forc:
                self._queue.download(low, source, high - low)
                continue
            # The bytes between its elements are not the region's to write.
            staging, start = _blank(high - low, low)
            self._queue.download(start, source, high - low)
            np.copyto(array, _within(staging, low, array))


def _blank(size: int, like: int) -> tuple[np.ndarray[Any, Any], int]:
    """Untouched bytes that are aligned as another address is, and their own address."""
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = (like - memory.ctypes.data) % _ALIGNMENT
    return memory[start:], memory.ctypes.data + start


def _within(memory: np.ndarray[Any, Any], origin: int, array: Any) -> np.ndarray[Any, Any]:
    offset = address_of(array) - origin if array.size else 0
    return np.ndarray(array.shape, array.dtype, memory.data, offset, array.strides)


def overlapping(arrays: dict[int, Any]) -> Sequence[dict[int, Any]]:
    """Sorts arrays into groups whose ranges of bytes do not meet."""
    groups: list[dict[int, Any]] = []
    reach = (False, 0)
    ranges = {k: (is_on_device(array), *byte_range(array)) for k, array in arrays.items()}
    for k in sorted(arrays, key=ranges.__getitem__):
        side, low, high = ranges[k]
        if low == high:
            groups.insert(0, {k: arrays[k]})
            continue
        if (side, low) >= reach:
            groups.append({})
        groups[-1][k], reach = arrays[k], max(reach, (side, high))
    return groups
