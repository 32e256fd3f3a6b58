"""Source recovery: the syntax tree of a loaded function, and whether it is the user's code."""

from __future__ import annotations
import __future__

import ast
import functools
import operator
import os
import sys
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.limits import excess_of
from autopar.analysis.source.installed import is_installed as is_installed
from autopar.analysis.source.mangling import PrivateClassError, mangled_copy
from autopar.analysis.source.text import possible_texts

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef

# The flag of `nested_scopes` is the one that marks every nested function.
FUTURE_FLAGS: int = functools.reduce(
    operator.or_,
    (
        getattr(__future__, feature).compiler_flag
        for feature in __future__.all_feature_names
        if feature != "nested_scopes"
    ),
)


@dataclass(frozen=True, eq=False)
class FunctionSource:
    """A function's tree, known to compile to `code`.

    Private names in `node` are already mangled, and a lambda appears as a def with one return.
    """

    code: CodeType
    node: Definition
    filename: str
    lines: tuple[str, ...]
    # A statement of a module, dressed as a function whose free variables are the globals it binds.
    is_module_level: bool = False


_MOST_SOURCES_KEPT = 4096

# Code objects compare by value and ignore their file, so these go by identity. Each entry holds
# or watches its code object, so that the id is never reused.
_sources: dict[int, tuple[CodeType, FunctionSource | str]] = {}
_rewrites: dict[int, tuple[weakref.ref[CodeType], CodeType]] = {}

GENERATED_FILE = "<autopar>"
NO_SOURCE = "has no source that compiles to the code that it runs"


def source_of(function: FunctionType) -> FunctionSource | None:
    """The function's source, or None if `why_no_source` has something to say."""
    found = _look_up(function)
    return None if isinstance(found, str) else found


def why_no_source(function: FunctionType) -> str:
    """Words to follow the function's name: that it has no source, or is past one of the limits."""
    found = _look_up(function)
    return found if isinstance(found, str) else ""


def record_rewrite(rewritten: CodeType, plain: CodeType) -> None:
    """Lets `original_of` and `source_of` see through every function that runs `rewritten`."""
    key, forget = id(rewritten), _rewrites.pop
    _rewrites[key] = weakref.ref(rewritten, lambda _: forget(key, None)), plain


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _rewrites


def original_of(function: FunctionType) -> FunctionType:
    """The plain function behind a decorated function or a clone; any other function itself."""
    code = plain_code(function.__code__)
    wrapped = function.__dict__.get("__wrapped__")
    if (
        isinstance(wrapped, FunctionType)
        and wrapped.__code__ is code
        and wrapped.__globals__ is function.__globals__
        and wrapped.__closure__ is function.__closure__
        and wrapped.__defaults__ is function.__defaults__
        and wrapped.__kwdefaults__ is function.__kwdefaults__
    ):
        return wrapped
    return function if code is function.__code__ else with_code(function, code)


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    """A new function that runs `code` with the globals, cells and defaults of `function`."""
    twin = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__qualname__ = function.__qualname__
    return twin


def is_user_code(function: FunctionType, home: FunctionType) -> bool:
    """Whether the function is outside the installed libraries, or in the package of `home`."""
    return _is_users(function.__code__.co_filename, function.__globals__, home)


def is_user_module(module: ModuleType, home: FunctionType) -> bool:
    """`is_user_code`, for a module."""
    namespace = vars(module)
    filename = namespace.get("__file__")
    if not isinstance(filename, str):
        return _top_package(namespace) not in sys.stdlib_module_names
    return _is_users(filename, namespace, home)


def compile_quietly(tree: ast.Module | str, filename: str, flags: int) -> CodeType:
    """Compiles without repeating the warnings that the user saw on import."""
    with no_syntax_warnings():
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return code


def put_on_line(tree: ast.AST, line: int) -> None:
    """Leaves alone the nodes that have no position, which all parsed trees share."""
    for node in ast.walk(tree):
        if "lineno" in node._attributes:
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)


def nested_code(code: CodeType) -> list[CodeType]:
    """The code of the scopes directly inside `code`."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _look_up(function: FunctionType) -> FunctionSource | str:
    code = plain_code(function.__code__)
    entry = _sources.get(id(code))
    if entry is None:
        # A program may go on making functions with `exec` for ever.
        if len(_sources) >= _MOST_SOURCES_KEPT:
            for key in list(_sources)[: _MOST_SOURCES_KEPT // 2]:
                _sources.pop(key, None)
        entry = _sources.setdefault(id(code), (code, _find_source(code, function.__globals__)))
    return entry[1]


def known_source(code: CodeType) -> FunctionSource | None:
    """The source that has been found for equal code from the same file, if any has."""
    found = (source for _, source in list(_sources.values()) if not isinstance(source, str))
    return next((s for s in found if (s.code, s.filename) == (code, code.co_filename)), None)


def plain_code(code: CodeType) -> CodeType:
    """The code that `code` is a rewriting of; any other code itself."""
    entry = _rewrites.get(id(code))
    return entry[1] if entry else code


def _is_users(filename: str, namespace: Mapping[str, Any], home: FunctionType) -> bool:
    package = _top_package(namespace)
    if package == "autopar":
        return False
    if package and package == _top_package(home.__globals__):
        return True
    return not is_installed(filename)


def _top_package(namespace: Mapping[str, Any]) -> str:
    name = namespace.get("__package__") or namespace.get("__name__")
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_own_file(filename: str) -> bool:
    """Whether code is autopar's, or was generated by it."""
    return filename == GENERATED_FILE or filename.startswith(_own_folders())


def _own_folders() -> tuple[str, ...]:
    """An editable install has the three side by side."""
    packages = (sys.modules.get(f"autopar{part}") for part in ("", ".analysis", ".backends"))
    return tuple(os.path.join(package.__path__[0], "") for package in packages if package)


@contextmanager
def no_syntax_warnings() -> Iterator[None]:
    # `catch_warnings` would make Python forget which of the user's warnings it has shown already,
    # and would undo what another thread did to the filters in the meantime.
    filters: Any = warnings.filters
    added = [("ignore", None, kind, None, 0) for kind in (SyntaxWarning, DeprecationWarning)]
    filters[:0] = added
    try:
        yield
    finally:
        for entry in added:
            with suppress(ValueError):
                filters.remove(entry)


def _find_source(code: CodeType, module_globals: dict[str, Any]) -> FunctionSource | str:
    tried: list[tuple[str, ...]] = [()]
    try:
        for lines in map(tuple, possible_texts(code, module_globals)):
            if lines not in tried:
                tried.append(lines)
                if found := _source_in(lines, code):
                    return found
    except (RecursionError, MemoryError):  # the parser's way to say the same
        return "lies in a file that nests too deeply for Python to hand over its syntax tree"
    return NO_SOURCE


def _source_in(lines: tuple[str, ...], code: CodeType) -> FunctionSource | str | None:
    flags = code.co_flags & FUTURE_FLAGS
    tree, module_code = _parse_file(lines, code.co_filename, flags)
    if tree is None:
        return None
    if not _holds(module_code, code):
        # A notebook compiles each statement alone, and the bytecode of a method call depends on
        # what the unit around it imports.
        alone = (
            _try_compile(ast.Module([statement], []), code.co_filename, flags)
            for statement in tree.body
            if _spans(statement, code.co_firstlineno)
        )
        if not any(_holds(unit, code) for unit in alone):
            return None
    found = _definition_of(code, tree)
    if found is None:
        return None
    node, class_name = found
    if excess := excess_of(node):
        return excess
    try:
        definition = mangled_copy(_as_def(node), class_name)
    except PrivateClassError:
        return None
    return FunctionSource(code, definition, code.co_filename, lines)


@functools.lru_cache(maxsize=16)
def _parse_file(
    lines: tuple[str, ...], filename: str, flags: int
) -> tuple[ast.Module | None, CodeType | None]:
    try:
        with no_syntax_warnings():
            tree = ast.parse("".join(lines), filename)
    except (SyntaxError, ValueError):
        return None, None
    # From the text, as a tree may nest less deeply than a text may.
    return tree, _try_compile("".join(lines), filename, flags)


def _try_compile(tree: ast.Module | str, filename: str, flags: int) -> CodeType | None:
    try:
        return compile_quietly(tree, filename, flags)
    except (SyntaxError, ValueError):
        return None


def _holds(unit: CodeType | None, code: CodeType) -> bool:
    return unit is not None and any(
        inner == code or _holds(inner, code) for inner in nested_code(unit)
    )


def _first_line(node: ast.stmt | ast.expr) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return decorators[0].lineno if decorators else node.lineno


def _spans(node: ast.AST, line: int) -> bool:
    if not isinstance(node, ast.stmt | ast.expr):
        return True
    return _first_line(node) <= line <= (node.end_lineno or line)


def _definitions_at(
    line: int, node: ast.AST, class_name: str
) -> Iterator[tuple[Definition | ast.Lambda, str]]:
    """The functions that begin on a line, outermost first, each with the class around it."""
    pending = [(node, class_name)]
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, Definition | ast.Lambda) and _first_line(node) == line:
            yield node, class_name
        for child in reversed(list(ast.iter_child_nodes(node))):
            if _spans(child, line):
                if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt):
                    pending.append((child, node.name))
                else:
                    pending.append((child, class_name))


def _definition_of(code: CodeType, tree: ast.Module) -> tuple[Definition | ast.Lambda, str] | None:
    candidates = [
        (node, class_name)
        for node, class_name in _definitions_at(code.co_firstlineno, tree, "")
        if getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(candidates) > 1:
        candidates = [found for found in candidates if _is_compiled_from(code, found[0])]
    return candidates[-1] if candidates else None


def _is_compiled_from(code: CodeType, node: Definition | ast.Lambda) -> bool:
    """Whether every instruction comes from the body of this lambda, or of one inside it."""
    if not isinstance(node, ast.Lambda):
        return False
    body = node.body
    begin, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    return bool(spans) and all(begin <= first and last <= end for first, last in spans)


def _as_def(node: Definition | ast.Lambda) -> Definition:
    if not isinstance(node, ast.Lambda):
        return node
    definition = blank_def(
        "<lambda>", node.args, [ast.copy_location(ast.Return(node.body), node.body)]
    )
    return ast.copy_location(definition, node)


def blank_def(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    """A def with no decorator and no location. Its fields vary with the version of Python."""
    fields: dict[str, Any] = {"name": name, "args": arguments, "body": body, "decorator_list": []}
    if "type_params" in ast.FunctionDef._fields:
        fields["type_params"] = []
    return ast.FunctionDef(**fields)
