"""Static survey: ranks the code that is worth decorating, without running any of it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autopar.analysis.source.scopes import Comprehension, Loop, NestedFunction, walk_scope
from autopar.api.decorator import autopar
from autopar.reports import wording
from autopar.reports.static.patterns import Guess, Names, guess_about

_MOST_SHOWN = 40
_SKIPPED_FOLDERS = ("__pycache__", "site-packages", "node_modules", "build")
_DECORATORS = ("autopar.autopar", f"{autopar.__module__}.{autopar.__name__}")


@dataclass(frozen=True)
class Candidate:
    """The weightiest loop nest, or the array code, of one function."""

    file: str
    function: str
    line: int
    text: str
    pattern: str  # as far as the text shows
    weight: float  # for ranking: its operations, times ten for each loop around them
    step: str  # what to do
    obstacle: str  # what is likely to keep it in CPython


def files_in(path: Path) -> Iterator[Path]:
    """The Python files at a path, outside hidden or linked folders and virtual environments."""
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        is_ours = not (child.name.startswith(".") or child.name in _SKIPPED_FOLDERS)
        if child.is_dir():
            if is_ours and not (child.is_symlink() or (child / "pyvenv.cfg").exists()):
                yield from files_in(child)
        elif is_ours and child.suffix == ".py":
            yield child


def candidates_in(tree: ast.Module, file: str, *, with_followed: bool) -> Iterator[Candidate]:
    """A module's undecorated candidates. Helpers of decorated functions need `with_followed`."""
    names, scopes = _names_in(tree), list(_scopes(tree, ""))
    covered = {function for function, node in scopes if _is_decorated(node, names)}
    if not with_followed:
        covered = _followed(covered | set(_wrapped(tree, names)), dict(scopes))
    for function, node in scopes:
        if function in covered:
            continue
        loops = [n for n in walk_scope(node.body) if isinstance(n, Loop | Comprehension)]
        guesses = [guess_about([loop], names, function) for loop in loops]
        if not isinstance(node, ast.Module):
            guesses.append(guess_about(_outside_loops(node.body), names, function))
        if worthy := [guess for guess in guesses if guess.is_worthwhile]:
            best = max(worthy, key=lambda guess: (not guess.obstacle, guess.weight))
            yield _candidate(best, file, function)


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: (bool(candidate.obstacle), -candidate.weight))


def survey_text(name: str, candidates: Sequence[Candidate]) -> str:
    if not candidates:
        return f"Nothing in {name} looks worth decorating, by its text alone."
    lines = [f"Worth decorating in {name}, by its text alone. The most promising come first."]
    for rank, found in enumerate(candidates[:_MOST_SHOWN], 1):
        place = f"{wording.short_path(found.file)}:{found.line}, in {found.function}"
        lines += ["", f"{rank:>2}. {place}: {found.pattern}"]
        lines += (f"    {text}" for text in (found.text, found.obstacle, found.step) if text)
    if rest := candidates[_MOST_SHOWN:]:
        lines += ["", f"--json lists {len(rest):,} more."]
    lines += ["", "To measure instead: autopar explain --run script.py [args ...]"]
    return "\n".join(map(wording.printable, lines))


def _is_decorated(node: ast.AST, names: Names) -> bool:
    decorators = [getattr(d, "func", d) for d in getattr(node, "decorator_list", ())]
    return any(names.qualified(decorator) in _DECORATORS for decorator in decorators)


def _wrapped(tree: ast.Module, names: Names) -> Iterator[str]:
    """The functions in `autopar(f)` and `autopar(exact=False)(f)`."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Call(callee) | callee, [ast.Name(function), *_]):
                yield from [function] * (names.qualified(callee) in _DECORATORS)


def _followed(roots: set[str], scopes: Mapping[str, ast.AST]) -> set[str]:
    """These functions, and those of the same file that they call."""
    waiting, found = list(roots), set[str]()
    while waiting:
        if (function := waiting.pop()) in found or function not in scopes:
            continue
        found.add(function)
        for node in ast.walk(scopes[function]):
            match node:
                case ast.Call(ast.Name(callee)):
                    waiting += callee, f"{function}.<locals>.{callee}"
                case ast.Call(ast.Attribute(ast.Name("self"), method)):
                    waiting.append(f"{function.rpartition('.')[0]}.{method}")
    return found


def _candidate(guess: Guess, file: str, function: str) -> Candidate:
    step = f"Put @autopar on `{function}`."
    if function == "<module>":
        step = "Use `autopar run`, or move the loop into a function under @autopar."
    if guess.awaited:
        step += f" Mark `{guess.awaited}` @independent if its calls may overlap."
    text = ast.unparse(guess.node).partition("\n")[0]
    return Candidate(
        file,
        function,
        guess.node.lineno,
        f"{text:.100}",
        guess.pattern,
        guess.weight,
        step,
        guess.obstacle,
    )


def _scopes(
    node: ast.AST, prefix: str
) -> Iterator[tuple[str, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef]]:
    if isinstance(node, ast.Module):
        yield "<module>", node
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield prefix + child.name, child
            yield from _scopes(child, f"{prefix}{child.name}.<locals>.")
        elif isinstance(child, ast.ClassDef):
            yield from _scopes(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _scopes(child, prefix)


def _outside_loops(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    looping = Loop | Comprehension | NestedFunction
    return [s for s in body if not any(isinstance(node, looping) for node in ast.walk(s))]


def _names_in(tree: ast.Module) -> Names:
    meanings = {name: f"builtins.{name}" for name in vars(builtins)}
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                tops = {alias: alias.name.partition(".")[0] for alias in aliases}
                meanings |= {
                    a.asname or top: a.name if a.asname else top for a, top in tops.items()
                }
            case ast.ImportFrom(module, aliases, level):
                home = "." * level + (module or "")
                meanings |= {a.asname or a.name: f"{home}.{a.name}" for a in aliases}
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            and node in tree.body
        ):
            meanings.pop(node.name, None)
    return Names(meanings)
