"""Runs a function plain and decorated, and asserts that nothing tells the two apart."""

import asyncio
import contextlib
import inspect
import io
import random
import re
import sys
import traceback
import warnings

import numpy as np
from compare import difference, sharing

from autopar import autopar, explain
from autopar.api.decorator import program_of
from autopar.base.errors import CompilerFault

NATIVE_TARGETS = {"cpu", "cuda", "cluster"}
EXPECTATIONS = ("parallel", "compiled", "same")


def assert_same(fn, make_args, *, expect="parallel", rtol=None, **options):
    """Asserts that `autopar(**options)(fn)` does what `fn` does; returns explain's dictionary.

    `make_args()` gives a fresh tuple of arguments. `expect` is how some region must have run:
    "parallel", "compiled", or "same" for any way at all. Floats must have the same bits and
    warnings, unless the options loosen them; `rtol` then replaces the default tolerance.
    `parallel` defaults to "always", so that small inputs are compiled. A function that raises
    agrees if the decorated one raises the same, from the same line, and leaves the same state.
    """
    want = observe(fn, make_args, exact=is_exact(options))
    report = assert_reproduces(want, fn, make_args, rtol=rtol, **options)
    missed = shortfall(report, expect)
    assert not missed, missed
    return report


def assert_native(fn, make_args, *, expect="compiled", **options):
    """As `assert_same`, and that no loop at all stayed in CPython or was replayed there."""
    report = assert_same(fn, make_args, expect=expect, **options)
    for region in report["regions"]:
        for loop in region["loops"]:
            assert loop["target"] in NATIVE_TARGETS, f"line {loop['line']}: {loop['reason']}"
        assert not region["python_calls"], region["python_reason"]
    return report


def assert_reproduces(want, fn, make_args, *, rtol=None, **options):
    """Asserts that `fn`, decorated, leaves the observation `want`; returns explain's dictionary."""
    exact = is_exact(options)
    decorated = autopar(**{"parallel": "always", **options})(fn)
    with _standing_in_for(fn, decorated):
        # The first call compiles and the second takes the warm path.
        for call in ("first call", "second call"):
            got = observe(decorated, make_args, exact=exact)
            assert got["raised"] == want["raised"], f"{call}: {got.get('message', 'no error')}"
            found = difference(want, got, 0 if exact else rtol, call)
            assert not found, found
    return explain(decorated).to_dict()


def is_exact(options):
    """Whether these options of the decorator promise CPython's bits and warnings."""
    exact = options.get("exact")
    return options.get("target") != "cuda" if exact is None else exact


def shortfall(report, expect):
    """Why the regions in explain's dictionary do not meet `expect`, or None if they do."""
    if expect not in EXPECTATIONS:
        raise ValueError(f"expect must be one of {EXPECTATIONS}, not {expect!r}")
    regions = report["regions"]
    if expect == "same" or any(region["parallel"] for region in regions):
        return None
    if expect == "compiled" and any(region["target"] in NATIVE_TARGETS for region in regions):
        return None
    reasons = (f"\n  lines {r['lines']} on {r['target']}: {r['reason']}" for r in regions)
    return f"no region is {expect}" + "".join(reasons)


def observe(fn, make_args, *, exact=True):
    """Everything that one call leaves behind and that autopar promises to keep."""
    arguments = make_args()
    random.seed(0)
    np.random.seed(0)
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        warnings.catch_warnings(record=True) as warned,
    ):
        # Recorded, not raised: the function's own handlers could swallow a CompilerFault.
        warnings.simplefilter("default")
        try:
            result = _run_to_the_end(fn, arguments)
        except Exception as error:
            seen = _describe(error, fn)
        else:
            seen = {"raised": None, "result": result, "sharing": sharing((result, arguments))}
    seen["arguments"] = arguments
    seen["random state"] = (random.getstate(), np.random.get_state())
    seen["printed"] = printed.getvalue()
    if exact:
        seen["warnings"] = {str(w.message) for w in warned if w.category is RuntimeWarning}
    for warning in warned:
        if issubclass(warning.category, CompilerFault):
            raise warning.message
    return seen


def _run_to_the_end(fn, arguments):
    if not inspect.iscoroutinefunction(fn):
        result = fn(*arguments)
        return list(result) if inspect.isgenerator(result) else result

    # Boxed, as asyncio.run may take the repr of a large result.
    box = []

    async def main():
        box.append(await fn(*arguments))

    asyncio.run(main())
    return box[0]


def _describe(error, fn):
    own_file = inspect.getfile(inspect.unwrap(fn))
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == own_file]
    return {"raised": type(error).__name__, "message": str(error), "line": lines[-1:]}


@contextlib.contextmanager
def _standing_in_for(fn, decorated):
    """Rebinds the function's global name as the @ syntax does, so that recursion meets it."""
    module = sys.modules.get(fn.__module__)
    if getattr(module, fn.__name__, None) is not fn:
        yield
        return
    setattr(module, fn.__name__, decorated)
    try:
        yield
    finally:
        setattr(module, fn.__name__, fn)


def kernel_calls(decorated, *, at_heads=False):
    """How often kernels were committed: those for whole regions, or those for slices of loops."""
    sites = (site for site in program_of(decorated).sites if site.start.is_head == at_heads)
    return sum(
        specialisation.native_calls for site in sites for specialisation in site.specialisations
    )


def ir_of(fn, *arguments, **options):
    """The optimised IR of the kernels that one call compiles."""
    decorated = autopar(parallel="always", **options)(fn)
    decorated(*arguments)
    return explain(decorated).source("ir")


def top_level_nests(text):
    return re.findall(r"^for .*\n(?: .*\n)+", text, re.MULTILINE)
