"""Recompilation: gives a function's code object a new body, and keeps all else about it."""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Callable
from types import CodeType

from autopar.analysis.source.functions import (
    FUTURE_FLAGS,
    FunctionSource,
    blank_def,
    compile_quietly,
    nested_code,
)

_LEAVES = frozenset({ast.Name, ast.Constant, ast.Pass, ast.Break, ast.Continue})
_WITHOUT_LOCATIONS = frozenset({str, type(None), ast.Load, ast.Store, ast.Is, ast.In, ast.Eq})


class Constants:
    """Arbitrary objects as constants: compiled as strings, then swapped into `co_consts`.

    The rewritten code thus needs no global or cell of its own.
    """

    def __init__(self) -> None:
        self.by_placeholder: dict[str, object] = {}

    def node(self, value: object) -> ast.Constant:
        placeholder = f"\0autopar constant {id(value)}"
        self.by_placeholder[placeholder] = value
        return ast.Constant(placeholder)

    def restore(self, constant: object) -> object:
        """The object that a compiled constant stands for."""
        return self.by_placeholder.get(constant, constant) if type(constant) is str else constant


def with_nested_code(code: CodeType, replace: Callable[[CodeType], CodeType]) -> CodeType:
    """`code` with the code of each scope directly inside it replaced; itself if none changes."""
    constants = tuple(replace(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    is_same = all(map(operator.is_, constants, code.co_consts))
    return code if is_same else code.replace(co_consts=constants)


def recompile(source: FunctionSource, body: list[ast.stmt], constants: Constants) -> CodeType:
    """Code that runs `body` and can stand in for the code of the source's function."""
    plain = source.code
    compiled = _compile(source, body)
    if compiled.co_freevars != (() if source.is_module_level else plain.co_freevars):
        raise ValueError(f"free variables {plain.co_freevars} became {compiled.co_freevars}")
    originals = _original_nested_code(source)
    outer_name = f"{compiled.co_qualname}.<locals>." if source.is_module_level else None

    def restore(code: CodeType) -> CodeType:
        name = code.co_qualname.removeprefix(outer_name) if outer_name else code.co_qualname
        return code.replace(
            co_consts=tuple(map(restore_constant, code.co_consts)),
            co_qualname=name.replace(compiled.co_qualname, plain.co_qualname, 1),
        )

    def restore_constant(value: object) -> object:
        if isinstance(value, CodeType):
            return originals.get(value) or restore(value)
        return constants.restore(value)

    return restore(compiled).replace(co_name=plain.co_name, co_flags=plain.co_flags)


def _original_nested_code(source: FunctionSource) -> dict[CodeType, CodeType]:
    """The loaded code of each nested scope, by what that scope compiles to outside its module.

    Closures made by the rewritten function then have the very code that the plain one gives them.
    """
    originals: dict[CodeType, CodeType] = {}

    def pair(compiled: CodeType, loaded: CodeType) -> None:
        for inner, original in zip(nested_code(compiled), nested_code(loaded), strict=True):
            originals[inner] = original
            pair(inner, original)

    if nested_code(source.code) and not source.is_module_level:
        pair(_compile(source, source.node.body), source.code)
    return originals


def _fix_missing_locations(node: ast.AST, around: dict[str, int]) -> None:
    """As in `ast`, where it takes as long as all the rest of rewriting."""
    fields = node.__dict__
    if "lineno" in fields:
        if "end_col_offset" not in fields:
            fields.update(around | fields)
        around = {name: fields[name] for name in around}
    elif node._attributes:
        fields.update(around)
    for name in node._fields:
        value = fields.get(name)
        for child in value if type(value) is list else (value,):
            if type(child) in _LEAVES:
                if "lineno" not in child.__dict__:
                    child.__dict__.update(around)
            elif type(child) not in _WITHOUT_LOCATIONS and isinstance(child, ast.AST):
                _fix_missing_locations(child, around)


def _compile(source: FunctionSource, body: list[ast.stmt]) -> CodeType:
    plain, node = source.code, source.node
    if source.is_module_level and plain.co_freevars:
        body = [ast.Global(list(plain.co_freevars)), *body]
    signature = node.args
    function = copy.copy(node)
    # Under its own name, the function would turn its recursive calls into reads of a cell.
    function.name = "<rewritten>"
    function.args = ast.arguments(
        [ast.arg(parameter.arg) for parameter in signature.posonlyargs],
        [ast.arg(parameter.arg) for parameter in signature.args],
        signature.vararg and ast.arg(signature.vararg.arg),
        [ast.arg(parameter.arg) for parameter in signature.kwonlyargs],
        [None] * len(signature.kwonlyargs),
        signature.kwarg and ast.arg(signature.kwarg.arg),
        [],
    )
    function.body, function.decorator_list, function.returns = body, [], None
    function.lineno = plain.co_firstlineno
    if hasattr(function, "type_params"):
        function.type_params = []

    cells = ast.arguments([], [ast.arg(name) for name in plain.co_freevars], None, [], [], None, [])
    module = ast.Module([blank_def("<cells>", cells, [function])], [])
    _fix_missing_locations(module, dict(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0))
    compiled = compile_quietly(module, plain.co_filename, plain.co_flags & FUTURE_FLAGS)
    return nested_code(nested_code(compiled)[0])[0]
