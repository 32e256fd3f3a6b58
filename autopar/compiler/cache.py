"""The on-disk compilation cache. Any failure here costs a compile, and nothing more."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import sleep, time  # the program may patch the module
from typing import Any, TypeAlias

Entry: TypeAlias = tuple[dict[str, Any], bytes]  # metadata and code

SIZE_LIMIT = 512 * 2**20

# An entry is this header, the checksum, one line of JSON, and the code.
_HEADER = b"autopar kernel 1\n"
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_ENTRY_SUFFIX = ".kernel"
_PARTIAL_SUFFIX = ".partial"
_SECONDS_BETWEEN_TRIMS = 60
_SECONDS_UNTIL_ABANDONED = 3600
_SECONDS_FOR_A_TURN, _SECONDS_BETWEEN_TRIES = 20, 0.02


def directory() -> Path:
    """Where entries are kept: a folder of their own, whose permissions are ours to choose."""
    if chosen := os.environ.get("AUTOPAR_CACHE_DIR"):
        return Path(os.path.expanduser(chosen), "kernels")
    import platformdirs

    return Path(platformdirs.user_cache_dir("autopar", appauthor=False), "kernels")


def load(key: str) -> tuple[dict[str, Any], bytes] | None:
    """The metadata and code stored under a hex digest, or None."""
    path = _path(key)
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            header, checksum = file.read(len(_HEADER)), file.read(_CHECKSUM_SIZE)
            contents = file.read()
    except OSError:
        return None
    if header != _HEADER or checksum != _checksum(key, contents):
        return None
    with suppress(OSError):
        os.utime(path)  # entries are dropped in the order of their last use
    metadata, _, code = contents.partition(b"\n")
    return json.loads(metadata), code


def store(key: str, metadata: dict[str, Any], code: bytes) -> None:
    """Saves an entry if it can. Readers see all of it or none, however many processes write."""
    path = _path(key)
    contents = json.dumps(metadata).encode() + b"\n" + code
    partial = path.with_name(f"{key}.{os.urandom(8).hex()}{_PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(partial, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(_HEADER + _checksum(key, contents) + contents)
        partial.replace(path)
        _trim_if_due(path.parent)
    except OSError:
        with suppress(OSError):
            partial.unlink()


def made_once(key: str, make: Callable[[], Entry]) -> Entry:
    """The entry, made and stored if need be. Of several processes, the others wait for one."""
    if entry := load(key):
        return entry
    with _turn(key):
        if (entry := load(key)) is None:
            entry = make()
            store(key, *entry)
    return entry


@contextmanager
def _turn(key: str) -> Iterator[None]:
    """Holds a lock on the key where one can be had in time. A stopped process may hold it."""
    with ExitStack() as stack:
        with suppress(OSError):
            directory().mkdir(mode=0o700, parents=True, exist_ok=True)
            file = stack.enter_context(open(directory() / "locks", "ab"))
            for _ in range(int(_SECONDS_FOR_A_TURN / _SECONDS_BETWEEN_TRIES)):
                with suppress(BlockingIOError):
                    # Unlike `flock`, this belongs to the process, so no forked child keeps it.
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(key[:7], 16))
                    break
                sleep(_SECONDS_BETWEEN_TRIES)
        yield


def trim(folder: Path, limit: int) -> None:
    """Drops the least recently used entries beyond `limit` bytes, and abandoned writes."""
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):  # another process may be trimming too
            status = path.stat()
            if path.suffix == _ENTRY_SUFFIX:
                entries.append((status.st_mtime, status.st_size, path))
            elif path.suffix == _PARTIAL_SUFFIX and _age(status) > _SECONDS_UNTIL_ABANDONED:
                path.unlink()
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            with suppress(OSError):
                path.unlink()


@functools.cache
def compiler_fingerprint() -> str:
    """A digest of the sizes and times of autopar's files, so that a change misses the cache."""
    stamps, folders = [], [os.path.dirname(os.path.dirname(__file__))]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name.endswith((".py", ".pyc")):
                    status = entry.stat()
                    stamps.append((entry.name, status.st_size, status.st_mtime_ns))
                elif entry.name != "__pycache__" and entry.is_dir():  # in a checkout, by a link
                    folders.append(entry.path)
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest()


@functools.cache
def source_digest() -> str:
    """A digest of autopar's source, which is the same on every machine that has this version."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for path in (Path(folder, name) for name in sorted(names)):
            if path.suffix in (".py", ".pyc"):
                with suppress(OSError):
                    digest.update(os.fsencode(path.relative_to(package)) + b"\0")
                    digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()


def _path(key: str) -> Path:
    if not re.fullmatch("[0-9a-fA-F]+", key):
        raise ValueError(f"a cache key is a hex digest, not {key!r}")
    return directory() / f"{key}{_ENTRY_SUFFIX}"


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + b"\n" + contents).digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are machine code, so one that another user could have written is never loaded."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _age(status: os.stat_result) -> float:
    return abs(time() - status.st_mtime)


def _trim_if_due(folder: Path) -> None:
    marker = folder / "last-trim"
    with suppress(FileNotFoundError):
        if _age(marker.stat()) < _SECONDS_BETWEEN_TRIMS:
            return
    marker.touch()
    trim(folder, SIZE_LIMIT)
