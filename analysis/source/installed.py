"""Tells libraries from the user's code, by where they were installed."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator

_SITE_FOLDERS = ("site-packages", "dist-packages")
_INTERPRETER_FOLDERS = ("python", "pypy", "lib")  # as in `python3.12`, and Windows' `Lib`


@functools.lru_cache(maxsize=1024)
def is_installed(filename: str) -> bool:
    """Whether a file is part of the standard library, or of an installed package.

    That is one in an interpreter's own folders, or one that an installer has recorded elsewhere,
    as `pip --target` does. An editable install records none of its sources.
    """
    if filename.startswith("<"):
        return filename.startswith("<frozen ")
    # This is asked of each module that a program imports, and their folders are few.
    folder, name = os.path.split(filename)
    is_direct = os.path.isabs(folder) and not os.path.islink(filename)
    path = os.path.join(_resolved(folder), name) if is_direct else os.path.realpath(filename)
    if _is_the_interpreters(os.path.dirname(path)):
        return True
    return any(_is_recorded(path, root) for root in _import_roots(path))


@functools.lru_cache(maxsize=1024)
def _is_the_interpreters(folder: str) -> bool:
    path = os.path.join(folder, "_")
    return path.startswith(_standard_library()) or any(map(_is_site_folder, _folders_above(path)))


@functools.cache
def _standard_library() -> str:
    return os.path.join(os.path.dirname(os.path.realpath(functools.__file__)), "")


def _folders_above(path: str) -> Iterator[str]:
    while path != (path := os.path.dirname(path)):
        yield path


def _is_site_folder(folder: str) -> bool:
    """System packages leave no record there, so the place alone decides."""
    parent, name = os.path.split(folder)
    if name not in _SITE_FOLDERS:
        return False
    return os.path.basename(parent).lower().rstrip("0123456789.t") in _INTERPRETER_FOLDERS


def _import_roots(path: str) -> Iterator[str]:
    """The folder that holds the file's package and, for namespace packages, those on `sys.path`."""
    searched = {_resolved(entry) for entry in sys.path if isinstance(entry, str)}
    is_inside = True
    for folder in _folders_above(path):
        is_root = is_inside and not os.path.exists(os.path.join(folder, "__init__.py"))
        is_inside &= not is_root
        if is_root or folder in searched:
            yield folder


@functools.lru_cache(maxsize=256)
def _resolved(entry: str) -> str:
    try:
        return os.path.realpath(entry)
    except (OSError, ValueError):  # the working directory is gone, or this is no path
        return entry


def _is_recorded(path: str, root: str) -> bool:
    try:
        names = _distributions(root, os.stat(root).st_mtime_ns)
    except OSError:
        return False
    relative = path[len(os.path.join(root, "")) :].replace(os.sep, "/")
    package, line = relative.partition("/")[0].lower(), b"\n%b," % os.fsencode(relative)
    likeliest_first = sorted(names, key=lambda name: not name.lower().startswith(package))
    return any(line in _record(os.path.join(root, name)) for name in likeliest_first)


@functools.lru_cache(maxsize=256)
def _distributions(root: str, modified: int) -> list[str]:
    return [name for name in os.listdir(root) if name.endswith(".dist-info")]


@functools.lru_cache(maxsize=256)
def _record(distribution: str) -> bytes:
    """The list of the files that were installed, each after a newline and before a comma."""
    try:
        with open(os.path.join(distribution, "RECORD"), "rb") as file:
            return b"\n" + file.read()
    except OSError:
        return b""
