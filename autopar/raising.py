"""Raises a kernel's error in CPython, from frames that show the user's own lines."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from autopar.analysis.ir import Span


def perform_at(span: Span, action: Callable[[], Any]) -> None:
    """Calls the action as if from the span, itself reached through the calls that were inlined."""
    place: Span | None = span
    while place:
        action, place = partial(_caller_at(place), action), place.caller
    action()


def _caller_at(span: Span) -> FunctionType:
    tree = ast.parse("lambda action: action()", mode="eval")
    for node in ast.walk(tree):
        ast.copy_location(node, span.node)
    original = span.source.code
    function: FunctionType = eval(compile(tree, original.co_filename, "eval"), {})
    function.__code__ = function.__code__.replace(
        co_name=original.co_name, co_qualname=original.co_qualname
    )
    return function
