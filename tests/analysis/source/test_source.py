"""Finding a function's source, and refusing source that is not what runs."""

import ast
import functools
import json
import linecache
import os
import warnings
from pathlib import Path

import pytest

from autopar.analysis.source.functions import is_user_code, original_of, source_of
from autopar.api.decorator import autopar
from tests.support.fake_sites import Declining, decorating_with

load = decorating_with(Declining)


def body_of(function):
    return ast.unparse(source_of(function).node.body)


def test_source_has_real_positions_and_is_cached(load):
    module = load("\n\ndef same(f): return f\n@same\ndef f(x):\n    return x + 1\n")
    source = source_of(module.f)
    assert source is source_of(module.f)
    assert (source.code, source.filename) == (module.f.__code__, module.__file__)
    assert source.lines[source.node.body[0].lineno - 1] == "    return x + 1\n"


def test_lambdas_on_one_line_are_told_apart(load):
    module = load("fs = (lambda x: x + 1, lambda x: x - 1, lambda x: lambda y: x * y, lambda: z)")
    assert [body_of(f) for f in (*module.fs, module.fs[2](1))] == [
        "return x + 1",
        "return x - 1",
        "return lambda y: x * y",
        "return z",
        "return x * y",
    ]


def test_private_names_are_mangled_by_the_nearest_class(load):
    module = load("""
        class Outer:
            class _Inner:
                def __method(self, __x):
                    return self.__y + __x + self.__len__() + f(__keyword=1)
    """)
    method = module.Outer._Inner._Inner__method
    assert body_of(method) == "return self._Inner__y + _Inner__x + self.__len__() + f(__keyword=1)"
    assert source_of(method).node.name == "__method"


@pytest.mark.parametrize(
    "text",
    [
        b"# coding: latin-1\r\ndef f():\r\n    return '\xe9'\r\n",
        b"\xef\xbb\xbfdef f():\n    return '\xc3\xa9'",
        "from __future__ import annotations\ndef f() -> missing:\n\x0c    return 'é'\n".encode(),
    ],
)
def test_encodings_line_endings_and_futures(load, text):
    assert body_of(load(text).f) == "return 'é'"


@pytest.mark.parametrize("edit", ["def f(x):\n    return x - 1\n", "def f(:", ""])
def test_a_file_edited_after_import_is_not_trusted(load, edit):
    module = load("def f(x):\n    return x + 1\n")
    Path(module.__file__).write_text(edit)
    assert source_of(module.f) is None


def test_a_reloaded_file_is_read_again(load):
    module = load("def f(x):\n    return x + 1\n")
    assert source_of(module.f)
    Path(module.__file__).write_text("def f(x):\n    return x + 200\n")
    module.__spec__.loader.exec_module(module)
    assert body_of(module.f) == "return x + 200"


def test_a_notebook_cell_is_compiled_a_statement_at_a_time(monkeypatch):
    text = "import math\nawait setup()\ndef f(x):\n    return math.sin(x)\n"
    name = "<cell 1>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    namespace = {}
    exec(compile(ast.Module(ast.parse(text).body[2:], []), name, "exec"), namespace)
    assert body_of(namespace["f"]) == "return math.sin(x)"


def test_a_function_made_by_eval_has_no_source():
    assert source_of(eval("lambda x: x")) is None


def test_syntax_warnings_are_not_repeated(load):
    with pytest.warns((SyntaxWarning, DeprecationWarning)):
        module = load("def f(x):\n    return g(x is 1, '\\d')\n")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        assert autopar(module.f).__code__ is not module.f.__code__
        assert warnings.filters == filters
    assert not seen


def test_wrappers_are_never_seen_through(load):
    module = load("def f(x):\n    return x * x\ndef wrapper(x):\n    return -f(x)\n")
    fast = autopar(module.f)
    wrapper = functools.wraps(fast)(module.wrapper)
    assert body_of(wrapper) == "return -f(x)"
    assert original_of(wrapper) is wrapper
    assert original_of(fast) is module.f
    assert source_of(fast) is source_of(module.f)


def test_the_original_has_the_defaults_that_the_decorated_function_has_now(load):
    module = load("def f(x=2):\n    return x * x\n")
    fast = autopar(module.f)
    fast.__defaults__ = (3,)
    assert original_of(fast).__code__ is module.f.__code__
    assert (original_of(fast)(), module.f()) == (9, 4)


def test_user_code_is_outside_libraries_or_in_the_home_package(load):
    home = load("def f(): pass").f
    assert is_user_code(body_of, home)
    for function in (json.dumps, os.path.join, pytest.approx, original_of):
        assert not is_user_code(function, home)
    assert is_user_code(json.decoder.py_scanstring, json.dumps)
