"""Abstract values for arrays: strided views, lazy arrays and selections by mask."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Array, Expr
from autopar.analysis.ir.algebra import ONE, TRUE
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.values import Value

if TYPE_CHECKING:
    pass


Indices: TypeAlias = Sequence[Expr]


class ArrayValue(Value):
    """`ranks` orders the axes by stride, greatest first; an axis without a stride has None."""

    kind: ScalarType
    shape: tuple[Expr, ...]
    ranks: tuple[int | None, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def describe(self) -> str:
        return f"a {self.ndim}-d array of {self.kind.value}"


@dataclass(frozen=True)
class Axis:
    """An index into memory: `offset`, plus `step` times the view's index on `source`."""

    offset: Expr
    source: int | None = None
    step: Expr = ONE


@dataclass(frozen=True)
class View(ArrayValue):
    """An array in memory. Where `whole` holds, it is the very object that owns `base`."""

    base: Array
    axes: tuple[Axis, ...]
    shape: tuple[Expr, ...]
    ranks: tuple[int | None, ...]
    whole: Expr = TRUE
    kind: ScalarType = field(init=False)

    def __post_init__(self) -> None:
        self.__dict__.update(kind=self.base.kind)


@dataclass(frozen=True, eq=False)
class LazyArray(ArrayValue):
    """An array that has not been computed: `at` emits the code for one element.

    It is right only until the next write to memory, which `epoch` serves to notice.
    """

    kind: ScalarType
    shape: tuple[Expr, ...]
    ranks: tuple[int | None, ...]
    at: Callable[[Indices], Expr]
    epoch: int
    is_part: bool = False  # NumPy would have a view with gaps or reversed axes here
    is_view: bool = False  # or any view at all
    is_magnitude: bool = False  # it holds absolute values, and so no -0.0
    may_be_reversed: bool = False  # it is a part, with an axis that may run backwards
    recipe: Hashable = None  # if not None, arrays with equal recipes have the same elements


def recipe_of(value: Value) -> Hashable:
    return value.recipe if isinstance(value, LazyArray) and value.recipe else value


@dataclass(frozen=True)
class Masked(Value):
    """`source[mask]`, not yet gathered, so that its length is not yet known."""

    source: ArrayValue
    mask: ArrayValue

    def describe(self) -> str:
        return "a selection by mask"
