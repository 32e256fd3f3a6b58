"""Deferred warnings: gives NumPy's floating-point warnings for a kernel, without a replay.

Under the usual filters a warning is shown once for each line. A kernel stops at the first, so that
CPython gives it at the right moment. It may pass the later ones, which it only notes. The host then
gives each of those once, and Python's own machinery decides whether it is shown.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autopar.analysis.common.fp_errors import ErrorState, FpError, error_state
from autopar.backends.cpu.runtime import abi
from autopar.compiler.host_code import Stop

_last: tuple[list[Any], str] = ([], "default")


def _strictest_action() -> str:
    """Of "ignore", "default" and "always": the most that the filters make of such a warning."""
    global _last
    if warnings.filters != _last[0]:
        actions = set(_actions())
        is_each_seen = not actions <= {"ignore", "default", "module", "once"}
        action = "always" if is_each_seen else "ignore" if actions == {"ignore"} else "default"
        _last = list(warnings.filters), action
    return _last[1]


def _actions() -> Iterator[str]:
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category):
            yield action
            if not (message or module or line):
                return
    yield getattr(warnings, "defaultaction", "default")


def may_be_merged(state: ErrorState) -> bool:
    """Whether nothing is raised, and giving a warning twice shows no more than giving it once."""
    return not state.acted_on and _strictest_action() != "always"


def are_ignored(state: ErrorState) -> bool:
    return not state.acted_on and _strictest_action() == "ignore"


class _Unhashable(str):
    __hash__ = None  # type: ignore[assignment]


def _filters_version() -> object:
    """The version of the warning filters. Python forgets what it has shown when that changes."""
    # Python stamps the registry first, and then fails to enter this text there, or to show it.
    registry: dict[Any, Any] = {}
    with suppress(TypeError):
        warnings.warn_explicit(_Unhashable(), RuntimeWarning, "", 0, "", registry)
    return registry.get("version")


class WarningTable:
    """The part of a kernel's control record that says which warnings it may pass."""

    def __init__(self, stops: Sequence[Stop]) -> None:
        self._entries = {
            number * abi.WARNING_KINDS + kind: (kind, stop.warning)
            for number, stop in enumerate(stops)
            if stop.warning
            for kind in FpError
        }
        words = abi.CONTROL_WORDS + (max(self._entries, default=-1) + 8) // 8
        self._version: object = None  # of the filters, once `_known` passes any
        self.strict, self._known, self.lenient = (np.zeros(words, np.int64) for _ in range(3))
        _table_in(self.lenient)[:] = abi.PASS_WARNING

    def __bool__(self) -> bool:
        return bool(self._entries)

    def known(self) -> np.ndarray[Any, Any]:
        """A control record that lets the kernel pass the warnings that were already shown."""
        if self._version is not None and self._version != _filters_version():
            self._known, self._version = self.strict.copy(), None
        return self._known

    def learn(self) -> bool:
        """Adds the warnings that Python has shown since, and returns whether there were any."""
        if not may_be_merged(error_state()):
            return False
        table, version = _table_in(self.known()), _filters_version()
        before = np.count_nonzero(table)
        for place, (kind, (operation, namespace, _, line)) in self._entries.items():
            registry = namespace.get("__warningregistry__", {})
            is_shown = registry.get((kind.message(operation), RuntimeWarning, line))
            if is_shown and registry.get("version") == version:
                table[place], self._version = abi.PASS_WARNING, version
        return bool(np.count_nonzero(table) > before)

    def give(self, control: np.ndarray[Any, Any]) -> None:
        """Issues each warning that the kernel passed."""
        table = _table_in(control).tobytes()
        place = table.find(abi.PASSED_WARNING)
        while place >= 0:
            kind, (operation, namespace, filename, line) = self._entries[place]
            warnings.warn_explicit(
                kind.message(operation),
                RuntimeWarning,
                filename,
                line,
                namespace.get("__name__", "<string>"),
                namespace.setdefault("__warningregistry__", {}),
            )
            place = table.find(abi.PASSED_WARNING, place + 1)


def _table_in(control: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return control[abi.CONTROL_WORDS :].view(np.uint8)
