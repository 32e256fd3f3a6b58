"""Alias guards: that no container or attribute which a region changes is reached by two routes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from autopar.analysis.host import marshal
from autopar.analysis.lowering.core.inputs import Inputs, Path
from autopar.analysis.lowering.core.refusals import ContainerUse, Unsupported

# An object, or with the flag a list of them; and whether the region writes to it.
Holder: TypeAlias = tuple[Path, bool]
Holders: TypeAlias = Mapping[Holder, bool]

_TWO_ROUTES = "it changes a list or object that it also reaches another way"


class AliasGuards:
    def __init__(
        self, inputs: Inputs, samples: Mapping[str, Any], classes: Mapping[Path, type]
    ) -> None:
        """The samples are those of the single objects, and the classes those of whole tables."""
        self._inputs, self._samples, self._classes = inputs, samples, classes

    def objects(self, holders: Holders, *, by_namespace: bool = False) -> None:
        """Objects that share a `__dict__` count as one where their attributes lie in that."""
        if not any(holders.values()):
            return
        inputs = self._inputs
        singles = [path for path, is_many in holders if not is_many]
        for written in (path for path in singles if holders[path, False]):
            for other in singles:
                pair = sorted({written, other})
                if len(pair) > 1 and by_namespace and all(map(self._has_namespace, pair)):
                    self._differ(*map(self._namespace, pair))
                elif len(pair) > 1:
                    inputs.guard(f"{pair[0]} is not {pair[1]}")
        if len(singles) < len(holders):
            groups = {self._group(h, by_namespace): writes for h, writes in holders.items()}
            ordered = sorted(groups, key=lambda path: not groups[path])
            self._require(marshal.require_distinct, sum(groups.values()), *ordered)

    def dicts(
        self,
        containers: Holders,
        objects: Holders,
        modules: Iterable[dict[str, Any]],
        assigned: Iterable[dict[str, Any]],
    ) -> None:
        """No dict is the `__dict__` of an object, or a module's, if either way changes it.

        The region reads the globals of the `modules`, and writes to those of the `assigned` ones.
        """
        inputs = self._inputs
        dicts = {h: writes for h, writes in containers.items() if isinstance(self._first(h), dict)}
        owners = {h: w for h, w in objects.items() if hasattr(self._first(h), "__dict__")}
        for table, is_written in dicts.items():
            for owner in (owner for owner, writes in owners.items() if writes or is_written):
                if table[1] or owner[1]:
                    groups = self._group(table), self._group(owner)
                    self._require(marshal.require_no_namespace, *groups)
                else:
                    self._differ((table[0], self._first(table)), self._namespace(owner[0]))
        for module in modules:
            for holder in (holder for holder, writes in dicts.items() if writes):
                self._is_not(holder, module, by_namespace=False)
            for holder in (holder for holder, writes in owners.items() if writes):
                self._is_not(holder, module, by_namespace=True)
        for rebound in (inputs.rebound_globals[0], *assigned):
            for holder in {**dicts, **owners} if rebound else ():
                self._is_not(holder, rebound, by_namespace=holder in owners)

    def _is_not(self, holder: Holder, module: dict[str, Any], *, by_namespace: bool) -> None:
        (path, is_many), name = holder, self._inputs.constant_object(module).path
        if is_many:
            self._require(marshal.require_absent, Path(name), self._group(holder, by_namespace))
        else:
            mine = self._namespace(path) if by_namespace else (path, self._first(holder))
            self._differ(mine, (name, module))

    def _first(self, holder: Holder) -> object:
        path, is_many = holder
        if kind := self._classes.get(path):
            return [] if kind is list else object.__new__(kind)
        return (
            next(iter(self._inputs.sample_at(path)), None) if is_many else self._samples.get(path)
        )

    def _has_namespace(self, path: Path) -> bool:
        return hasattr(self._samples.get(path), "__dict__")

    def _namespace(self, path: Path) -> tuple[str, object]:
        return f"{path}.__dict__", self._samples[path].__dict__

    def _differ(self, first: tuple[str, object], second: tuple[str, object]) -> None:
        if first[1] is second[1]:
            raise ContainerUse(_TWO_ROUTES)
        self._inputs.guard(f"{first[0]} is not {second[0]}")

    def _group(self, holder: Holder, by_namespace: bool = False) -> Path:
        path, is_many = holder
        group = path if is_many else self._inputs.derive(marshal.boxed, path)
        if by_namespace and hasattr(self._first(holder), "__dict__"):
            return self._inputs.derive(marshal.namespaces_of, group)
        return group

    def _require(self, *call: Any) -> None:
        try:
            self._inputs.derive(*call)
        except Unsupported:
            raise ContainerUse(_TWO_ROUTES) from None
