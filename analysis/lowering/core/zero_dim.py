"""0-d arrays, such as `np.asarray` makes of a number. They can be read, but not changed or kept."""

from __future__ import annotations

from typing import TYPE_CHECKING

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import cast, is_nan
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.values import (
    Compound,
    Constant,
    Scalar,
    TupleValue,
    Value,
    known,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.builder import Builder


@dataclass(frozen=True)
class ZeroDim(Compound):
    """Its one part is its element, as a NumPy scalar."""

    kind: ScalarType

    @classmethod
    def of(cls, number: Scalar) -> ZeroDim:
        if number.expr.kind.is_complex:
            raise NumpyForm("it makes a 0-d array of a complex number")
        return cls((number,), number.expr.kind)

    @property
    def number(self) -> Scalar:
        assert isinstance(self.parts[0], Scalar)
        return self.parts[0]

    def describe(self) -> str:
        return f"a 0-d array of {self.kind.value}"

    def is_like_nan(self) -> Expr:
        return is_nan(self.number.expr)

    def truth(self, b: Builder) -> Expr:
        return b.let(cast(self.number.expr, ScalarType.BOOL))

    def get_item(self, b: Builder, key: Value) -> Value:
        return self.number if key == TupleValue(()) else super().get_item(b, key)

    def attribute(self, b: Builder, name: str) -> Value:
        if name == "dtype":
            return Constant(self.kind.dtype)
        facts = {"ndim": 0, "size": 1, "shape": ()}
        return known(facts[name]) if name in facts else super().attribute(b, name)


def opened(value: Value) -> Value:
    """For a use to which a 0-d array is the same as its element."""
    return value.number if isinstance(value, ZeroDim) else value
