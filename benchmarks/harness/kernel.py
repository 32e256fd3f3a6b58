"""What a benchmark suite is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kernel:
    """One problem: its plain source, an expert's port of it, and its inputs."""

    plain: Callable[..., Any]
    by_hand: Callable[..., Any]
    make: Callable[[int], tuple[Any, ...]]  # seeded arguments of a given size
    size: int
    small_size: int  # one that CPython finishes in a fraction of a second
    work: Callable[[int], float] = float  # how the operation count grows with the size
    compute_bound: bool = False  # judged from the operations a byte, never from a timing
    helpers: tuple[Callable[..., Any], ...] = ()  # the functions that `plain` calls

    @property
    def name(self) -> str:
        return self.plain.__name__

    @property
    def scale(self) -> float:
        """How many times more work the full input is than the small one."""
        return self.work(self.size) / self.work(self.small_size)


@dataclass(frozen=True)
class ArrayKernel:
    """One problem in plain NumPy. Each peer's port has the same name, in a module of its own."""

    plain: Callable[..., Any]
    make: Callable[..., tuple[Any, ...]]  # arguments, from a random generator and a size's numbers
    full: tuple[int, ...]
    small: tuple[int, ...]  # a hundredth of the work
    # Of a size's numbers. A division, a root or an exponential counts as one operation.
    flops: Callable[..., float]
    touched: float = 1.0  # the share of the arguments' bytes that the problem needs

    @property
    def name(self) -> str:
        return self.plain.__name__
