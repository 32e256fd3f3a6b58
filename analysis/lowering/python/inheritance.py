"""Lowering of `super`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.lowering.containers import classes
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import NONE, Compound, Constant, Value
from autopar.analysis.lowering.python.callables import Adapter


@dataclass(frozen=True)
class Super(Compound):
    """The part is the instance."""

    after: type

    def describe(self) -> str:
        return "`super()`"

    def attribute(self, b: Builder, name: str) -> Value:
        owners = set()
        for kind in classes.classes_of(b, self.parts[0]):
            later = kind.__mro__[kind.__mro__.index(self.after) + 1 :]
            for base in later:
                b.inputs.watch(base)
            owners.add(next((base for base in later if name in vars(base)), None))
        owner = owners.pop()
        if owner is object and name == "__init__" and not owners:
            return Adapter(_initialise_object)
        if owner is None or owners or classes.is_unbound_method(owner, name):
            return super().attribute(b, name)
        return classes.member(b, owner, self.parts[0], name)


def _initialise_object(
    arguments: Sequence[Value], keywords: Mapping[str, Value], is_awaited: bool
) -> Value:
    if arguments or keywords or is_awaited:
        raise OpaqueCall("`object.__init__` takes no arguments")
    return NONE


@function(super)
def _super(b: Builder, after: Value | None = None, instance: Value | None = None, /) -> Value:
    scope = b.scope
    code = scope.function.sample.__code__
    if after is None and not scope.parent and code.co_argcount and "__class__" in code.co_freevars:
        after, instance = (
            b.inputs.cell(scope.function, "__class__"),
            b.variable(code.co_varnames[0]),
        )
    kinds = classes.classes_of(b, instance) if instance else ()
    if not (
        instance
        and kinds
        and isinstance(after, Constant)
        and all(after.object in kind.__mro__ for kind in kinds)
    ):
        raise OpaqueCall("this form of `super` is not compiled")
    return Super((instance,), after.object)
