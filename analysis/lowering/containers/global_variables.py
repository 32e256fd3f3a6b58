"""Assignment to globals. Each is a variable of the region, which the host writes back."""

from __future__ import annotations

from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.lowering.containers.assignments import assigned_value
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import VariableUse
from autopar.analysis.lowering.core.values import DEAD, UNBOUND, ConflictingValue, Key, Value
from autopar.analysis.source.scopes import Names

# What stands for them in `InputObjects.touch`.
_SLOT = "[globals]"
_ASSIGNS = "assigns global"


@dataclass
class GlobalVariables:
    b: Builder

    def __post_init__(self) -> None:
        self.namespaces: dict[int, dict[str, Any]] = {}  # those that are written, by id

    @property
    def names(self) -> Names:
        """Those that are assigned anywhere in the region, in whichever module."""
        facts = (fact for fact in self.b.inference.facts if isinstance(fact, tuple))
        return frozenset(fact[1] for fact in facts if fact[0] == _ASSIGNS)

    def _key(self, namespace: dict[str, Any], name: str) -> Key:
        owner = self.b.inputs.constant_object(namespace)
        return self.b.input_objects.assignments.variable(owner, repr(name), is_item=True)

    def assigned(self, namespace: dict[str, Any], name: str) -> Value | None:
        """What the region has put in a global by now, if anything."""
        if (_ASSIGNS, name) not in self.b.inference.facts:
            return None
        key = self.b.input_objects.assignments.note_read(self._key(namespace, name))
        value = assigned_value(self.b, key)
        self.b.inputs.shared_reads += value is not None
        return value

    def assign(self, namespace: dict[str, Any], name: str, value: Value) -> None:
        b, inputs = self.b, self.b.inputs
        if value is DEAD or isinstance(value, ConflictingValue):
            raise VariableUse(f"it deletes the global `{name}`")
        if namespace is inputs.rebound_globals[0] and name in b.root.names:
            raise VariableUse(f"a function assigns the global `{name}`, and so does the loop")
        b.refine_and_restart((_ASSIGNS, name))
        owner, key = inputs.constant_object(namespace), self._key(namespace, name)
        place = f"{owner.path}[{name!r}]"
        if name in namespace:
            initial = inputs.fetch(place, namespace[name], name)
        else:
            inputs.guard(f"{name!r} not in {owner.path}")
            initial = UNBOUND
        assignments = b.input_objects.assignments
        # As after `field *= 2` on an array, which leaves nothing to write back.
        if assignments.was_read(key) and value is b.env.get(key, initial):
            return
        self.namespaces[id(namespace)] = namespace
        b.input_objects.touch(_SLOT, owner.path, writes=True)
        assignments.assign(owner, key, place, initial, value)
