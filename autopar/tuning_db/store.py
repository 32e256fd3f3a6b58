"""The schedule store: a file for each entry, so that processes never write the same one."""

from __future__ import annotations

import hashlib
import os
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autopar.base.errors import ScheduleWarning
from autopar.compiler import cache
from autopar.tuning_db.file_format import Damaged, Entry, as_text, parse

# Those of `load_schedules`, by identity. They last as long as the process.
loaded: dict[str, Entry] = {}
_warned: set[str] = set()


def directory() -> Path:
    return cache.directory().with_name("schedules")


def warn_once(subject: str, reason: str) -> None:
    message = f"autopar ignores {subject}: {reason}"
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, ScheduleWarning, stacklevel=2)


def files(function: str | None = None) -> list[Path]:
    prefix, folder = "" if function is None else f"{_stem(function)}-", directory()
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [folder / n for n in sorted(names) if n.startswith(prefix) and n.endswith(".json")]


def entries(function: str | None = None) -> list[Entry]:
    """The entries for functions of this name, or else all. A damaged file costs a warning."""
    found = dict(loaded)
    for path in files(function):
        try:
            found |= {entry.identity: entry for entry in read(path)}
        except FileNotFoundError:
            continue  # another process has just removed it
        except (OSError, Damaged) as error:
            warn_once(str(path), getattr(error, "strerror", None) or str(error))
    return [entry for entry in found.values() if function in (None, entry.function)]


def read(path: Path) -> list[Entry]:
    sound, faults = parse(path.read_bytes())
    if faults:
        warn_once(f"{'part of ' * bool(sound)}{path}", "; ".join(faults))
    return sound


def save(entry: Entry) -> None:
    """Writes an entry. If the disk refuses, raises, but keeps the entry for this process."""
    try:
        directory().mkdir(parents=True, exist_ok=True)
        write(_path(entry), [entry])
    except OSError:
        loaded[entry.identity] = entry
        raise


def remove(entry: Entry) -> None:
    loaded.pop(entry.identity, None)
    with suppress(OSError):
        _path(entry).unlink()


def write(path: Path, contents: Iterable[Entry]) -> None:
    """Writes entries atomically: readers see the old file or the new one."""
    text, path = as_text(contents), Path(os.path.realpath(path))
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        path.write_text(text)
        return
    partial = path.with_name(f".{path.name}.{os.urandom(8).hex()}.partial")
    try:
        partial.write_text(text)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def export(path: Path) -> int:
    """Writes all entries, less this machine's folders. Overwrites only a file of schedules."""
    if path.is_file() and (contents := path.read_bytes()).strip():
        try:
            parse(contents)
        except Damaged as damage:
            raise FileExistsError(f"{path} is not a file of schedules: {damage}") from None
    found = [replace(entry, file=os.path.basename(entry.file)) for entry in entries()]
    write(path, sorted(found, key=lambda entry: entry.identity))
    return len(found)


def _stem(function: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", function)[-80:]


def _path(entry: Entry) -> Path:
    key = hashlib.sha256(entry.identity.encode()).hexdigest()[:20]
    return directory() / f"{_stem(entry.function)}-{key}.json"
