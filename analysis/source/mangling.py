"""Name mangling: rewrites private names as the compiler will, `__bias` to `_Filter__bias`."""

from __future__ import annotations

import ast
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)
_Function = TypeVar("_Function", bound=ast.FunctionDef | ast.AsyncFunctionDef)

_MANGLED_FIELD: dict[type[ast.AST], str] = {
    ast.Name: "id",
    ast.Attribute: "attr",
    ast.arg: "arg",
    ast.FunctionDef: "name",
    ast.AsyncFunctionDef: "name",
    ast.ExceptHandler: "name",
    ast.MatchAs: "name",
    ast.MatchStar: "name",
    ast.MatchMapping: "rest",
}


class PrivateClassError(Exception):
    """A class with a private name is bound under one spelling and named by another."""


def mangled_copy(function: _Function, class_name: str) -> _Function:
    """A deep copy of a function found inside the class `class_name`, or inside none."""
    copy = _copy(function, class_name)
    copy.name = function.name
    return copy


def _mangle(name: str, class_name: str) -> str:
    prefix = class_name.lstrip("_")
    if prefix and name.startswith("__") and not name.endswith("__") and "." not in name:
        return f"_{prefix}{name}"
    return name


def _copy(node: _Node, class_name: str) -> _Node:
    fields: dict[str, Any] = {}
    for field, value in vars(node).items():
        inside = node.name if isinstance(node, ast.ClassDef) and field == "body" else class_name
        if isinstance(value, ast.AST):
            value = _copy(value, inside)
        elif isinstance(value, list):
            value = [_copy(item, inside) if isinstance(item, ast.AST) else item for item in value]
        fields[field] = value
    if class_name:
        _mangle_fields(node, fields, class_name)
    return type(node)(**fields)


def _mangle_fields(node: ast.AST, fields: dict[str, Any], class_name: str) -> None:
    if (field := _MANGLED_FIELD.get(type(node))) and fields.get(field):
        fields[field] = _mangle(fields[field], class_name)
    elif isinstance(node, ast.Global | ast.Nonlocal):
        fields["names"] = [_mangle(name, class_name) for name in node.names]
    elif isinstance(node, ast.alias):
        fields["name"] = _mangle(node.name, class_name)
        fields["asname"] = node.asname and _mangle(node.asname, class_name)
    elif isinstance(node, ast.ClassDef) and _mangle(node.name, class_name) != node.name:
        raise PrivateClassError(node.name)
