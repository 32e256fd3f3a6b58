"""Stored verdicts: what compiling a region came to, so that no later process pays for it again."""

from __future__ import annotations

import hashlib
import marshal
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache as remembered
from functools import lru_cache
from types import CodeType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from autopar.analysis.source import overloads
from autopar.analysis.source.functions import FunctionSource, is_installed, is_own_file
from autopar.analysis.source.regions import RegionStart
from autopar.base.options import Options, default_threads
from autopar.compiler import cache

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite

Stamp = tuple[str, int, int]  # a file, its size and its time
Position = tuple[str, int, int]  # a file, a line and a column
_MOST_KEPT = 8

_loaded_schedules: set[str] = set()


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
    nanoseconds: float = 0  # that it took to reach; of a kernel, an estimate for its conversions
    scale: int = 0  # of the inputs for which a kernel was made
    converts: bool = False  # whether that kernel's conversions may cost what it gains
    warnings: tuple[tuple[str, str], ...] = ()  # the name of a category, and a message
    is_lasting: bool = True  # a refusal that is due to a flag holds for this process alone
    blockers: tuple[Position, ...] = ()  # of a call that never compiles, and the calls around it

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
    first = start.statements[0]
    place = start.first, first.lineno, first.col_offset, start.is_head, start.handled
    parts = _function_key(start.source, rewritten.options), rewritten.is_independent, place
    return hashlib.sha256(repr((parts, overloads.digest)).encode()).hexdigest()


def key_of_code(code: CodeType) -> str:
    """For a function that has no sites yet."""
    return hashlib.sha256(ascii((code.co_filename, code.co_qualname)).encode()).hexdigest()


@lru_cache(maxsize=64)
def _function_key(source: FunctionSource, options: Options) -> bytes:
    code = source.code
    lines = source.lines[min(code.co_firstlineno, source.node.lineno) - 1 : source.node.end_lineno]
    schedules = _stamp.__wrapped__(str(cache.directory().with_name("schedules")))
    setting = cache.compiler_fingerprint(), sys.version, sys.flags.optimize, default_threads()
    parts = (
        setting,
        schedules,
        sorted(_loaded_schedules - {""}),
        options,
        source.filename,
        code.co_qualname,
        lines,
    )
    return hashlib.sha256(ascii(parts).encode()).digest()


def note_schedules(loaded: str) -> None:
    """The tuned schedules have changed, on disk or by what is `loaded` for this process alone."""
    _loaded_schedules.add(loaded)
    _function_key.cache_clear()


def context_of(start: RegionStart) -> str:
    """What a kernel takes for granted of its place. That depends on what global names hold."""
    exits = start.visible_on_return, start.visible_on_exception
    jumps = start.visible_on_break, start.visible_on_continue
    after = ((start.visible_at_head,) if start.is_head else ()) + start.visible_after
    names = map(
        sorted, (start.maybe_unbound, start.captured, start.variables, *exits, *jumps, *after)
    )
    return ascii((start.inputs, start.in_loop, *names))


def load(key: str) -> History:
    if entry := cache.load(key):
        verdicts, *rest = marshal.loads(entry[1])
        return History(tuple(Verdict(*fields) for fields in verdicts), *rest)
    return History()


def store(key: str, history: History) -> None:
    lasting = [tuple(verdict) for verdict in history.verdicts if verdict.is_lasting]
    cache.store(key, {}, marshal.dumps((lasting, *history[1:])))


def signature_of(inputs: Iterable[object]) -> str:
    """The inputs' types, roughly. It needs no compiler, and runs none of the user's code."""
    return " ".join(map(_type_of, inputs))


def scale_of(inputs: Iterable[object]) -> int:
    """Grows with the logarithms of the inputs' sizes."""
    array, scale = getattr(sys.modules.get("numpy"), "ndarray", None), 0
    tables = [getattr(sys.modules.get("pandas"), name, None) for name in ("DataFrame", "Series")]
    things: Iterable[Any] = inputs
    for thing in things:
        if type(thing) in (list, tuple, dict, set, str, bytes, *tables):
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
