"""The target table: each target's name, its module, and the properties that other code asks for.

To add a target, write a module that defines `TARGET` (see `compiler.target`) and give it a row.
The table is apart from the modules so that options can be checked without loading a compiler.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

TargetName: TypeAlias = Literal["auto", "cpu", "cuda", "cluster"]
"""For type checkers only. At run time the names come from `TARGETS`."""


class TargetTraits(NamedTuple):
    module: str
    is_exact_by_default: bool = True  # floats keep CPython's bits unless `exact=False`
    is_automatic: bool = False  # target="auto" may choose it over the CPU
    uses_gpu: bool = False  # it takes CuPy arrays, and its tuned schedules depend on the card
    is_distributed: bool = False  # loops and `@independent` calls go to other machines

    @property
    def is_remote(self) -> bool:
        """True if its work is out of reach of this process's undo journal and FP flags."""
        return self.uses_gpu or self.is_distributed


AUTO, CPU = "auto", "cpu"

TARGETS = {
    CPU: TargetTraits("autopar.targets.cpu"),
    "cuda": TargetTraits(
        "autopar.targets.cuda", is_exact_by_default=False, is_automatic=True, uses_gpu=True
    ),
    "cluster": TargetTraits("autopar.targets.cluster.target", is_distributed=True),
}

TARGET_NAMES = (AUTO, *TARGETS)
