"""The table of live buffers that the allocations in one list of statements pass to the arena."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.backends.cpu.codegen.expressions import ExpressionWriter
from autopar.backends.llvm.builder import WORD, SsaValue


class RootTable:
    """Each allocation writes only what differs from the last, or the code would be quadratic."""

    def __init__(self, values: ExpressionWriter, body: ir.Body) -> None:
        self._values = values
        self._size = max((len(s.roots) for s in body if isinstance(s, ir.Allocate)), default=0)
        self._memory: SsaValue | None = None
        self._held: list[ir.Expr] = []

    def holding(self, roots: tuple[ir.Expr, ...]) -> SsaValue:
        """Its address, once it begins with these roots, in any order."""
        if self._memory is None:
            self._memory = self._values.f.reserve(f"[{max(self._size, 1)} x i64]")
        wanted = list(roots)
        kept = {}
        for place, root in enumerate(self._held[: len(roots)]):
            if root in wanted and not any(variable.is_cell for variable in root.variables):
                kept[place] = root
                wanted.remove(root)
        self._held = [kept.get(place) or wanted.pop(0) for place in range(len(roots))]
        for place, root in enumerate(self._held):
            if place not in kept:
                (self._memory + place * WORD).store(self._values.value(root))
        return self._memory
