"""A stateless task: some chunks of a loop, copies of what they read, and what they leave behind."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.cluster.entry_points import Served, Steps
from autopar.backends.cluster.memory import Array, Box, Replica, Replicas, Span
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import WORD


class MemoryCopy:
    """A copy of a box of the host's memory. `data` is None if that is all zeros."""

    def __init__(self, box: Box, data: Array | None) -> None:
        self.box, self.data = box, data
        self.replica: Replica | None = None  # kept for the next task, if nothing writes to it

    @classmethod
    def of(cls, box: Box) -> MemoryCopy:
        view = box.view()
        return cls(box, view.copy() if view.any() else None)

    def is_current(self) -> bool:
        view = self.box.view()
        return not view.any() if self.data is None else np.array_equal(view, self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryCopy, (self.box, self.data)

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + (0 if self.data is None else self.data.nbytes)


@dataclass(frozen=True)
class Change:
    box: Box
    mask: Array | None  # a bit for each unit, if only some have changed
    values: Array

    def apply(self) -> None:
        view = self.box.view()
        if self.mask is None:
            view[...] = self.values
        else:
            view[np.unpackbits(self.mask, count=view.size).view(bool).reshape(view.shape)] = (
                self.values
            )


@dataclass(frozen=True)
class TaskResult:
    served: Served
    changes: list[Change]
    seconds: float  # in the kernel


@dataclass(frozen=True)
class Task:
    launch: int
    chunks: range
    shared: int  # the address of the launch's record
    zones: list[Span]
    links: list[int]
    copies: list[MemoryCopy]
    overwritten: list[Box]
    updated: list[Box]

    def run(self, steps: Steps, further: Sequence[MemoryCopy], control: Array | None) -> TaskResult:
        replicas = Replicas(list(self._replicas([*further, *self.copies])))
        for link in self.links:
            pointer = replicas.view(Box(link, WORD, ()))
            pointer[0] = replicas.translate(int(pointer[0]))
        before = [replicas.view(box).copy() for box in self.updated]
        started, record = time.perf_counter(), replicas.translate(self.shared)
        served = steps.serve("run", self.launch, record, self.chunks, control=control)
        seconds = time.perf_counter() - started
        if served.status != abi.OK:  # after which a box that is to be overwritten has gaps
            return TaskResult(served, [], seconds)
        changes = [Change(box, None, replicas.view(box).copy()) for box in self.overwritten]
        for box, old in zip(self.updated, before, strict=True):
            new = replicas.view(box)
            differs = new != old
            if differs.all():
                changes.append(Change(box, None, new.copy()))
            elif differs.any():
                changes.append(Change(box, np.packbits(differs), new[differs]))
        return TaskResult(served, changes, seconds)

    def _replicas(self, copies: Sequence[MemoryCopy]) -> Iterator[Replica]:
        written = [*self.links, *(box.address for box in (*self.overwritten, *self.updated))]
        for zone in self.zones:
            inside = [copy for copy in copies if zone[0] <= copy.box.address < zone[1]]
            stays = len(inside) == 1 and not any(zone[0] <= place < zone[1] for place in written)
            if stays and (kept := inside[0].replica) and kept.zone == zone:
                yield kept
                continue
            replica = Replica(zone)
            for copy in inside:
                if copy.data is not None:
                    copy.box.view(replica.shift)[...] = copy.data
            if stays:
                inside[0].replica = replica
            yield replica
