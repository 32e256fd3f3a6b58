"""Static import analysis: whether a program could reach `@autopar`, without running it."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from autopar.analysis.source.functions import is_installed, no_syntax_warnings


def parse(text: bytes, file: str) -> ast.Module:
    with no_syntax_warnings():
        return ast.parse(text, file)


def imports_autopar(script: Path, text: bytes) -> bool:
    """Whether a script imports autopar, directly or through files that are not installed."""
    folders = [str(script.resolve().parent), *sys.path[1:]]
    waiting, seen = [(script, text)], {script}
    while waiting:
        file, text = waiting.pop()
        try:
            tree = parse(text, str(file))
        except (SyntaxError, ValueError, RecursionError):
            return True  # running it will say what is wrong
        for level, name in _imports(tree):
            if not level and name.partition(".")[0] == "autopar":
                return True
            homes = [str(parent) for parent in file.resolve().parents[level - 1 : level]]
            for found in set(_files_of(name, homes if level else folders)) - seen:
                seen.add(found)
                waiting.append((found, found.read_bytes()))
    return False


def _imports(tree: ast.Module) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)


def _files_of(name: str, folders: Sequence[str]) -> Iterator[Path]:
    """The source files of a module and of the packages around it."""
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None or (spec.origin and is_installed(spec.origin)):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield Path(spec.origin)
        folders = [f"{folder}/{part}" for folder in folders if Path(folder, part).is_dir()]
