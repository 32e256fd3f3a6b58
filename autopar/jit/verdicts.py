"""Stored verdicts: what compiling a region came to, so that no later process pays for it again."""

from __future__ import annotations

import hashlib
import marshal
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache as remembered
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from autopar.analysis.source.functions import is_installed, is_own_file
from autopar.base.options import default_threads
from autopar.compiler import cache

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite

Stamp = tuple[str, int, int]  # a file, its size and its time
_MOST_KEPT = 8


class Verdict(NamedTuple):
    """For one signature of the inputs.

    A kernel is checked by its own guards. Any other verdict can only cost speed, and lasts until
    one of the user's files changes.
    """

    kind: Literal["kernel", "refusal", "compile here"]
    signature: str
    code: str = ""  # of the reason
    text: str = ""
    may_have_loops: bool = True
    host: bytes = b""  # see `relocation`
    debug_info: bytes = b""
    files: tuple[Stamp, ...] = ()
    nanoseconds: float = 0  # that it took to reach
    scale: int = 0  # of the inputs for which a kernel was made
    warnings: tuple[tuple[str, str], ...] = ()  # the name of a category, and a message

    @property
    def is_current(self) -> bool:
        return all(_stamp(stamp[0]) == stamp for stamp in self.files)


class History(NamedTuple):
    verdicts: tuple[Verdict, ...] = ()  # newest first
    nanoseconds: float = 0  # that the region took in CPython in one process, or would have
    speedup: float = 0  # of its kernels, if that has been measured

    def with_verdict(self, verdict: Verdict) -> History:
        """A kernel adds to those for its signature, and any other verdict replaces them."""
        is_kernel = verdict.kind == "kernel"
        kept = (
            old
            for old in self.verdicts
            if old.signature != verdict.signature
            or (is_kernel and old.kind == "kernel" and old.host != verdict.host)
        )
        return self._replace(verdicts=(verdict._replace(warnings=()), *kept)[:_MOST_KEPT])


def key_of(site: RegionSite) -> str:
    start, rewritten = site.start, site.rewritten
    first, code = start.statements[0], start.source.code
    lines = start.source.lines[code.co_firstlineno - 1 : start.source.node.end_lineno]
    schedules = _stamp.__wrapped__(str(cache.directory().with_name("schedules")))
    parts = (
        *(cache.compiler_fingerprint(), sys.version, default_threads(), schedules),
        *(rewritten.options, rewritten.is_independent, start.handled, start.is_head, start.inputs),
        *(
            start.source.filename,
            code.co_qualname,
            lines,
            start.first,
            first.lineno,
            first.col_offset,
        ),
        # What is visible after a region hangs on what its function's global names stand for.
        [sorted(names) for names in start.visible_after]
        if not start.is_head
        else sorted(start.visible_at_head),
        *map(sorted, (start.visible_on_return, start.visible_on_exception)),
        len(start.statements),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def load(key: str) -> History:
    if entry := cache.load(key):
        verdicts, *rest = marshal.loads(entry[1])
        return History(tuple(Verdict(*fields) for fields in verdicts), *rest)
    return History()


def store(key: str, history: History) -> None:
    cache.store(key, {}, marshal.dumps((list(map(tuple, history.verdicts)), *history[1:])))


def signature_of(inputs: Iterable[object]) -> str:
    """The inputs' types, roughly. It needs no compiler, and runs none of the user's code."""
    return " ".join(map(_type_of, inputs))


def scale_of(inputs: Iterable[object]) -> int:
    """Grows with the logarithms of the inputs' sizes."""
    array, scale = getattr(sys.modules.get("numpy"), "ndarray", None), 0
    things: Iterable[Any] = inputs
    for thing in things:
        if type(thing) in (list, tuple, dict, set, str, bytes):
            scale += len(thing).bit_length()
        elif type(thing) is int or type(thing) is array:
            scale += int(thing if type(thing) is int else thing.size).bit_length()
    return scale


def _type_of(thing: object, depth: int = 2) -> str:
    kind = type(thing)
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return f"{thing.dtype.char}{thing.ndim}"  # type: ignore[attr-defined]
    if (kind is list or kind is tuple) and depth:
        items: Sequence[object] = thing[:1]  # type: ignore[index]
        return f"{kind.__name__}[{''.join(_type_of(item, depth - 1) for item in items)}]"
    return kind.__name__


def users_files() -> tuple[Stamp, ...]:
    """Of the user's modules that are loaded."""
    paths = set()
    for module in list(sys.modules.values()):
        with suppress(AttributeError, TypeError):  # not `vars`, which would wake a lazy module
            paths.add(object.__getattribute__(module, "__dict__").get("__file__"))
    files = (path for path in paths if isinstance(path, str))
    return tuple(_stamp(f) for f in sorted(files) if not (is_own_file(f) or is_installed(f)))


@remembered
def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return path, 0, 0
    return path, status.st_size, status.st_mtime_ns
