"""The interface that overlapped calls need from the JIT, which is a layer above them."""

from __future__ import annotations

import ast
from types import FunctionType
from typing import Protocol, Unpack

from autopar.base.options import Options, OptionValues


class Decorator(Protocol):
    """Puts a function under the JIT. It is pickled by name, for use in worker processes."""

    def __call__(
        self, function: FunctionType, /, **options: Unpack[OptionValues]
    ) -> FunctionType: ...


class InterceptedCall(Protocol):
    """See `jit.call_site.CallSite`."""

    live: bool

    @property
    def reaches_kernels(self) -> bool: ...

    def follow(self, callee: object) -> object: ...


class EnclosingFunction(Protocol):
    """The function that a site is in. See `jit.function.RewrittenFunction`."""

    options: Options
    decorator: Decorator

    def site_at(self, node: ast.Call) -> InterceptedCall | None: ...

    def retire(self, site: object) -> None: ...

    def note_idle_entry(self, *inputs: object) -> None: ...

    def warn(self, task: str, error: Exception) -> None: ...
