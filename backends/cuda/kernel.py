"""CUDA kernels: a region's host code and CUDA C, and both loaded as a Python callable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from autopar.analysis import ir
from autopar.analysis.common.device_arrays import is_on_device
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.dataflow.rollback_sets import written_inputs
from autopar.analysis.ir.traversal import walk
from autopar.backends.cpu import kernel as cpu
from autopar.backends.cpu.runtime import abi
from autopar.backends.cuda import device
from autopar.backends.cuda.protocol import KernelLaunch
from autopar.backends.cuda.session import DeviceCall, Failed, Loaded, Tally
from autopar.backends.cuda.streams import Cancelled
from autopar.backends.schedule.options import LoopNote, Schedule

_NOT_WORTHWHILE = "its work was too small, or a check made at its entry failed"


@dataclass(frozen=True)
class Translation:
    program: ir.Program  # optimised, with every loop still in it
    placed: ir.Program
    launched: list[ir.For]  # the outermost loops that are launches
    details: dict[str, Any]  # JSON's types


def translate(program: ir.Program, schedule: Schedule) -> Translation:
    # Imported here so that a start from the disk cache never loads ISL.
    from autopar.backends import pipeline
    from autopar.backends.cuda.level_schedule import with_levels
    from autopar.backends.cuda.placement import place

    program = pipeline.optimise(program, schedule, pipeline.CUDA_PASSES, has_runtime_params=False)
    program = with_levels(program, force_parallel=schedule.force_parallel)
    placement = place(program, force_parallel=schedule.force_parallel)
    finishes = (s for s in walk(program.body) if isinstance(s, ir.RegionExit))
    details = {
        "source": "\n".join(placement.kernels),
        "launches": [asdict(launch) for launch in placement.launches],
        "loops": [note.to_json() for note in placement.notes],
        "reasons": list(placement.reasons.items()),
        "written": [program.inputs.index(given) for given in written_inputs(program)],
        "escapes": [(s.outcome, [escape.is_users for escape in s.arrays]) for s in finishes],
    }
    return Translation(program, placement.program, placement.launched, details)


def host_code(translation: Translation, schedule: Schedule) -> tuple[str, list[LoopNote]]:
    from autopar.backends.cuda.host import Driver

    offers = translation.program.decisions.offers
    of_launches = set(offers)
    text, notes = cpu.translate(translation.placed, schedule, Driver)
    # How a launch's loop would run on the host is not worth the tuner's trials.
    spans = {s.span.number for s in walk(translation.launched) if isinstance(s, ir.For)}
    for locus in [locus for locus in offers if locus[0] in spans and locus not in of_launches]:
        del offers[locus]
    return text, notes


class HostKernel(cpu.Kernel):
    """A region that was meant for the GPU, of whose loops some or all run on the CPU."""

    def __init__(
        self, code: bytes, loops: Sequence[LoopNote], schedule: Schedule, details: dict[str, Any]
    ) -> None:
        super().__init__(code, loops, schedule)
        self._reasons: dict[int, str] = dict(details["reasons"])

    def placement(self, loop: LoopNote) -> tuple[Any, Reason]:
        reason = self._reasons.get(loop.span)
        return "cpu", Code.NOT_ON_GPU(f"not on the GPU, as {reason}") if reason else NO_REASON


class DeviceKernel(HostKernel):
    """`image_for` gives the compiled kernels for an architecture."""

    def __init__(
        self,
        code: bytes,
        loops: Sequence[LoopNote],
        schedule: Schedule,
        details: dict[str, Any],
        image_for: Callable[[int], bytes],
    ) -> None:
        super().__init__(code, loops, schedule, details)
        self._host_loops = loops
        self._device_loops = [LoopNote.from_json(fields) for fields in details["loops"]]
        self._launches = [KernelLaunch(**fields) for fields in details["launches"]]
        self.tallies = [Tally() for _ in self._launches]
        self._written, self._escapes = set(details["written"]), dict(details["escapes"])
        self._image_for, self._loaded = image_for, dict[int, Loaded]()
        self._on_current_device()
        self._enter, self.run = self.run, self._run

    def _on_current_device(self) -> Loaded:
        number = device.cupy().cuda.runtime.getDevice()
        if number not in self._loaded:
            image = self._image_for(device.architecture()) if self._launches else None
            module = device.DeviceModule(image)
            loaded = Loaded(module, self._launches, self.tallies, self._written, self._escapes)
            self._loaded[number] = loaded
        return self._loaded[number]

    def _run(self, control: Any, *inputs: Any) -> tuple[Any, ...] | None:
        if device.is_lost_to_a_fork:
            return None  # so the site makes another variant, for the CPU if that is allowed
        cards = {array.device.id for array in inputs if is_on_device(array)}
        if len(cards) > 1:
            return (None,)  # not run: CuPy decides what arrays on several devices mean
        if not cards:
            return self._run_here(control, inputs)
        with device.cupy().cuda.Device(cards.pop()):
            return self._run_here(control, inputs)

    def _run_here(self, control: Any, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
        session = DeviceCall(self._on_current_device(), control, inputs)
        try:
            result = self._enter(control, *session.inputs, session, session.table)
            return result and session.conclude(result)
        except Failed as failure:
            return failure.args
        except Cancelled:
            return abi.WAS_CANCELLED, b""
        finally:
            session.abandon()
            if session.has_made_news:
                self._list_loops()

    def _list_loops(self) -> None:
        """A loop that has run on the device is reported as that alone."""
        launched = [note for note in self._device_loops if self.tallies[~note.nest].calls]
        spans = {note.span for note in launched}
        self.loops = [*launched, *(note for note in self._host_loops if note.span not in spans)]

    def nest_calls(self, nest: int) -> int:
        return self.tallies[~nest].calls if nest < 0 else super().nest_calls(nest)

    def nest_seconds(self, nest: int) -> float:
        return self.tallies[~nest].seconds if nest < 0 else super().nest_seconds(nest)

    def was_threaded(self, loop: LoopNote) -> bool:
        return loop.threaded_bit is not None if loop.nest < 0 else super().was_threaded(loop)

    def placement(self, loop: LoopNote) -> tuple[Any, Reason]:
        if loop.nest < 0:
            return "cuda", NO_REASON
        for note in self._device_loops:
            if note.span == loop.span and note.threaded_bit is not None:
                why = self.tallies[~note.nest].why_declined or _NOT_WORTHWHILE
                return "cpu", Code.NOT_ON_GPU(f"not on the GPU, as {why}")
        return super().placement(loop)
