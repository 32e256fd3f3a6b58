"""The target interface: what the driver needs from a code generator, and the lookup by name."""

from __future__ import annotations

import importlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.cpu.kernel import Kernel
from autopar.backends.schedule.options import LoopNote, Schedule
from autopar.base.targets import CPU, TARGETS, TargetTraits

if TYPE_CHECKING:
    from autopar.analysis import ir


@dataclass(frozen=True)
class Job:
    """Everything that decides a kernel's machine code."""

    program: ir.Program
    schedule: Schedule
    target: str = CPU
    has_device_arrays: bool = False  # among its inputs

    @property
    def traits(self) -> TargetTraits:
        return TARGETS[self.target]


@dataclass(frozen=True)
class Artifact:
    """What a target builds from a job."""

    program: ir.Program  # after the target's passes
    code: bytes  # the host's object code
    loops: Sequence[LoopNote]
    details: Any = None  # JSON, which is cached with the code and given to `Target.load`
    # The host learns of a failure only after it may have written to any input.
    reports_failures_late: bool = False


class Target(Protocol):
    """A code generator and its loader. A module in `base.targets.TARGETS` has one as `TARGET`."""

    @abstractmethod
    def build(self, job: Job) -> Artifact:
        """Compiles the job. Whatever does not suit the target is compiled for the CPU."""

    @abstractmethod
    def load(
        self, code: bytes, loops: Sequence[LoopNote], schedule: Schedule, details: Any
    ) -> Kernel:
        """Makes a callable kernel from the parts of an artifact, perhaps in a later process."""

    @abstractmethod
    def source(self, job: Job) -> str:
        """The generated code, for reports."""

    def require(self) -> None:
        """Raises, for the user to see, if this machine lacks something that the target needs."""
        return None

    def is_clearly_better(self, job: Job, inputs: Sequence[Any]) -> bool:
        """For target="auto": True if this call would end much sooner here than on the CPU."""
        return False


def target_named(name: str) -> Target:
    """Imports the target's module on first use, so that a program loads only those it runs on."""
    target: Target = importlib.import_module(TARGETS[name].module).TARGET
    return target


def automatic_choice(job: Job, inputs: Sequence[Any]) -> str:
    """The name of the target that target="auto" picks for one call."""
    candidates = (name for name, traits in TARGETS.items() if traits.is_automatic)
    return next((n for n in candidates if target_named(n).is_clearly_better(job, inputs)), CPU)
