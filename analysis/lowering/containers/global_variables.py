"""Assignment to globals. Each is a variable of the region, which the host writes back.

In a module's top-level loop, the globals that it assigns are its own variables already. Its helpers
use those, as inner functions use cells.
"""

from __future__ import annotations

from typing import Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.lowering.containers.assignments import assigned_value
from autopar.analysis.lowering.core import control, variables
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import VariableUse
from autopar.analysis.lowering.core.values import (
    DEAD,
    UNBOUND,
    ConflictingValue,
    Key,
    OptionalValue,
    Value,
)
from autopar.analysis.source.scopes import Names

# What stands for them in `InputObjects.touch`.
_SLOT = "[globals]"
_ASSIGNS, _READS_EARLY = "assigns global", "reads global early"


@dataclass
class GlobalVariables:
    b: Builder

    def __post_init__(self) -> None:
        self.namespaces: dict[int, dict[str, Any]] = {}  # those that are written, by id
        self._assignable: Names = frozenset()

    @property
    def names(self) -> Names:
        """Those that are assigned anywhere in the region, in whichever module."""
        facts = (fact for fact in self.b.inference.facts if isinstance(fact, tuple))
        return frozenset(fact[1] for fact in facts if fact[0] == _ASSIGNS)

    def _key(self, namespace: dict[str, Any], name: str) -> Key:
        owner = self.b.inputs.constant_object(namespace)
        return self.b.input_objects.assignments.variable(owner, repr(name), is_item=True)

    def _is_rebound(self, namespace: dict[str, Any], name: str) -> bool:
        module, names = self.b.inputs.rebound_globals
        return namespace is module and name in names

    def open(self, *, is_one_statement: bool) -> None:
        """Prepares the variables of a top-level region for what its helpers do to them."""
        b, (module, names) = self.b, self.b.inputs.rebound_globals
        for name in sorted(names & module.keys()):
            if (_READS_EARLY, name) in b.inference.facts and (b.root, name) not in b.env:
                place = f"{b.inputs.constant(module)}[{name!r}]"
                b.env[b.root, name] = b.inputs.fetch(place, module[name], name)
        # The rewritten code takes back a variable only at a statement that assigns it by name.
        self._assignable = names if is_one_statement else frozenset()
        b.root.nonlocals |= self.names & self._assignable

    def _loops_own(self, name: str) -> Value:
        b = self.b
        value = control.value_of(b, b.env, (b.root, name))
        if value is UNBOUND or (isinstance(value, OptionalValue) and value.absent is UNBOUND):
            b.refine_and_restart((_READS_EARLY, name))
        b.inputs.shared_reads += 1
        return variables.load_from(b, b.root, name)

    def assigned(self, namespace: dict[str, Any], name: str) -> Value | None:
        """What the region has put in a global by now, if anything."""
        if self.b.njit:  # Numba keeps the value that it compiled in
            return None
        if self._is_rebound(namespace, name):
            return self._loops_own(name)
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
        is_loops_own = namespace is inputs.rebound_globals[0] and name in b.root.names
        if is_loops_own and name not in self._assignable:
            raise VariableUse(f"a function assigns the global `{name}`, and so does the loop")
        b.refine_and_restart((_ASSIGNS, name))
        if is_loops_own:
            b.env[b.root, name] = variables.storable(b, value, name)
            return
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
