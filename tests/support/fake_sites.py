"""Stand-ins for the region site, to test planning and rewriting without a compiler."""

import ast
import copy
import importlib.util
import textwrap
import uuid

import pytest

from autopar.analysis.source.regions import BREAK, CONTINUE, EXIT, RETURN, STOP, UNBOUND, VALUE
from autopar.analysis.source.scopes import assigned_names, read_names
from autopar.jit.stopwatch import Stopwatch


def load_module(folder, text):
    """Imports source text from a real file, which pytest's assertion rewriting has not touched."""
    path = folder / f"module_{uuid.uuid4().hex}.py"
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def decorating_with(site_class):
    """A fixture that gives a loader of modules, in which `autopar` builds these sites."""

    @pytest.fixture
    def load(monkeypatch, tmp_path):
        def load_with(text, sites=site_class):
            monkeypatch.setattr("autopar.jit.function.RegionSite", sites)
            return load_module(tmp_path, text)

        return load_with

    return load


class Declining:
    """Leaves everything to CPython, and records what it was offered."""

    live = is_promising = True
    has_run = is_compiling = is_asleep = False
    stopwatch = Stopwatch()
    why_retired = profile = None
    specialisations = ()

    def close(self):
        self.live = False

    def forget(self):
        pass

    def is_at_work(self, is_brief):
        return True

    def __init__(self, start, rewritten):
        self.start = start
        self.rewritten = rewritten
        self.offers = []

    def enter(self, *inputs):
        self.offers.append(dict(zip(self.start.inputs, inputs, strict=True)))


class Quitting(Declining):
    """Gives up for good the first time it is entered."""

    def enter(self, *inputs):
        if not self.offers:
            self.rewritten.retire(self)
        super().enter(*inputs)


class _Returned(BaseException):
    pass


class _ReturnsRaise(ast.NodeTransformer):
    def visit_Return(self, node):
        value = node.value or ast.Constant(None)
        return ast.copy_location(
            ast.Raise(ast.Call(ast.Name("_Returned", ast.Load()), [value], [])), node
        )


_OPAQUE_NODES = (
    *(ast.Await, ast.Yield, ast.YieldFrom, ast.Try, ast.With, ast.AsyncWith, ast.AsyncFor),
    *(ast.FunctionDef, ast.Lambda, ast.Global, ast.Nonlocal, ast.Delete),
)
_TEMPLATE = """
def region({parameters}):
    {unbind}
    {declare}
    _exit, _value = None, None
    try:
        for _again in (False, True):
            if _again:
                _exit = {CONTINUE}
                break
            _exit = {BREAK}
            ...
            _exit = None
            break
    except _Returned as _error:
        _exit, _value = {RETURN}, _error.args[0]
    return _stop, _exit, _value, locals()
"""


class Interpreting(Declining):
    """Runs a region's statements with `exec`, and hands back only what the plan calls visible."""

    opaque_names = frozenset({"locals", "vars", "eval", "super", "opaque"})

    def __init__(self, start, rewritten):
        self.start = start
        self.rewritten = rewritten
        self.runs = 0
        self._functions = {}

    def extent(self):
        """How many statements to take this time."""
        start = self.start
        for count, statement in enumerate(start.statements):
            if (
                any(isinstance(node, _OPAQUE_NODES) for node in ast.walk(statement))
                or read_names([statement]) & self.opaque_names
                or assigned_names([statement]) & start.captured
                or (count and read_names([statement]) & start.captured)
                or assigned_names([statement]) - start.variables
            ):
                return count
        return len(start.statements)

    def enter(self, *inputs):
        return None if self.start.handled else self.run(inputs)

    def run(self, inputs):
        start, count = self.start, self.extent()
        if not count:
            return None
        if count not in self._functions:
            self._functions[count] = self._compile(start.statements[:count])
        stop, exit_, value, variables = self._functions[count](*inputs)
        self.runs += 1
        visible = {
            None: start.visible_after[stop - start.first],
            RETURN: start.visible_on_return,
            BREAK: start.visible_on_break,
            CONTINUE: start.visible_on_continue,
        }[exit_]
        assigned = assigned_names(start.statements[: stop - start.first + 1])
        outcome = {name: variables[name] for name in visible & assigned & variables.keys()}
        outcome[STOP] = stop
        if exit_:
            outcome |= {EXIT: exit_, VALUE: value}
        return outcome

    def _compile(self, statements):
        start = self.start
        others = sorted(start.variables - set(start.inputs))
        text = _TEMPLATE.format(
            parameters=", ".join(["_Returned", "_UNBOUND", *start.inputs]),
            unbind="\n    ".join(f"if {name} is _UNBOUND: del {name}" for name in start.inputs),
            declare=f"if False: {' = '.join([*others, '_unused'])} = None",
            RETURN=RETURN,
            BREAK=BREAK,
            CONTINUE=CONTINUE,
        )
        tree = ast.parse(text)
        loop = next(node for node in ast.walk(tree) if isinstance(node, ast.For))
        body = []
        for number, statement in enumerate(statements, start.first):
            body += ast.parse(f"_stop = {number}").body
            body.append(_ReturnsRaise().visit(copy.deepcopy(statement)))
        loop.body[2:3] = body
        namespace = {}
        code = compile(ast.fix_missing_locations(tree), start.source.filename, "exec")
        exec(code, self.rewritten.function.__globals__, namespace)
        return lambda *inputs: namespace["region"](_Returned, UNBOUND, *inputs)
