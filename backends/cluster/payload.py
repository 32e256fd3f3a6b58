"""Data distribution: the memory broadcast to all tasks, and each task's slices of the rest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.cluster.extents import Extent, Extents
from autopar.backends.cluster.manifest import RemoteLoop
from autopar.backends.cluster.memory import Box, Span, Zones, coalesced
from autopar.backends.cpu.runtime import abi

# Slices are sent only if together they are less than this many times the whole.
_OVERLAP_TOLERATED = 2
_SMALLEST_SHARED = 1 << 14  # bytes; less goes with each task, sooner than in a message of its own


@dataclass(frozen=True)
class Needs:
    """Those of one task."""

    inputs: list[Box]
    shared: list[Box]
    overwritten: list[Box]  # all of which it sends back
    updated: list[Box]  # of which it sends back what has changed
    links: list[int]  # the addresses of the pointers among its inputs


class PayloadBuilder:
    """For one launch. The iterations are given as pairs of a start and a stop."""

    def __init__(self, launch: RemoteLoop, shared: int, spans: Iterable[Span], whole: Span) -> None:
        self._launch, self._shared = launch, shared
        self._record = Box.between(shared, shared + launch.record_bytes)
        self._zones = Zones([*spans, (shared, self._record.end)])
        everything = Extents(launch, shared, self._zones, *whole)
        self._whole = [everything.of(access) for access in launch.accesses]
        found = (self._zones.around(shared), *map(everything.zone_of, launch.accesses))
        self.zones = sorted({zone for zone in found if zone})

    @property
    def total_bytes(self) -> int:
        return _bytes_in(extent.box for extent in self._whole if extent)

    def sliced_bytes(self, iterations: Span) -> int:
        """What these iterations access of the memory that is distributed in slices."""
        pairs = zip(self._extents(iterations), self._whole, strict=True)
        return _bytes_in(
            part.box for part, whole in pairs if part and whole and part.box != whole.box
        )

    def needs(self, tasks: Sequence[Span]) -> list[Needs]:
        extents = [self._extents(iterations) for iterations in tasks]
        common: dict[int, Box] = {}
        for k, (access, whole) in enumerate(zip(self._launch.accesses, self._whole, strict=True)):
            sent = sum(e.box.nbytes for row in extents if (e := row[k]) and not e.is_covered)
            is_large = whole and _SMALLEST_SHARED <= whole.box.nbytes <= sent / _OVERLAP_TOLERATED
            if whole and is_large and access.use != "rng":
                common[k] = whole.box
        shared = coalesced(common.values())
        return [self._needs(row, common, shared, row is extents[-1]) for row in extents]

    def _extents(self, iterations: Span) -> list[Extent | None]:
        extents = Extents(self._launch, self._shared, self._zones, *iterations)
        return [extents.of(access) for access in self._launch.accesses]

    def _needs(
        self, extents: list[Extent | None], common: dict[int, Box], shared: list[Box], is_last: bool
    ) -> Needs:
        inputs, updated = [self._record], []
        links = {self._shared + offset for offset in self._launch.pointers}
        overwritten = sorted({extent.box for extent in extents if extent and extent.is_covered})
        for k, (access, extent) in enumerate(zip(self._launch.accesses, extents, strict=True)):
            if extent is None:
                continue
            box, use = extent.box, access.use
            if use == "write" and any(other.holds(box) for other in overwritten):
                continue
            # The host moves a generator past the draws of every task but the last.
            if use in ("write", "update") or (use == "rng" and is_last):
                updated.append(box)
            if use == "head":
                links.add(box.address + abi.DATA.offset)
            if k not in common and (use != "read" or not any(s.holds(box) for s in shared)):
                inputs.append(box)
        return Needs(coalesced(inputs), shared, overwritten, coalesced(updated), sorted(links))


def _bytes_in(boxes: Iterable[Box]) -> int:
    return sum(box.nbytes for box in coalesced(boxes))
