"""Lowers a Python function to IR, and looks into the result, with no JIT and no LLVM."""

import inspect

import numpy as np

from autopar.analysis import ir, pipeline
from autopar.analysis.ir.algebra import subexpressions
from autopar.analysis.ir.traversal import expressions, walk
from autopar.analysis.lowering.python.region import LoweringRequest, lower_region
from autopar.analysis.source.functions import source_of
from autopar.analysis.source.regions import executable_body, plan_regions


def lowered(fn, *arguments, exact=True):
    """The lowerer's own output for the whole of `fn`, which must compile."""
    source = source_of(fn)
    body = executable_body(source)
    start = plan_regions(source, fn, fn).starts.get(body[0])
    assert start, "no region starts at the first statement; begin with a loop or a constant"
    given = inspect.signature(fn).bind(*arguments).arguments
    request = LoweringRequest(start, fn, exact, objection_to=lambda helper: None)
    result = lower_region(request, [given[name] for name in start.inputs])
    assert result.count == len(body), result.refusal and result.refusal.reason
    return result


def lower(fn, *arguments, exact=True):
    """The program that a target's passes start from, under `np.errstate(all="ignore")`."""
    return pipeline.specialise(
        lowered(fn, *arguments, exact=exact), exact=exact, hoists_checks=True
    )


def floats(*shape):
    return np.random.default_rng(0).random(shape or 100)


def ints(*shape):
    """Small enough to index any sample array."""
    return np.random.default_rng(0).integers(0, 20, shape or 100)


def statements(code, kind):
    """Those of this kind in a program, a loop or a body, each before those inside it."""
    return [s for s in walk(getattr(code, "body", code)) if isinstance(s, kind)]


def loops(code):
    return statements(code, ir.For)


def operations(program):
    """The names of the operations in its expressions."""
    exprs = (expr for s in walk(program.body) for expr in expressions(s))
    return {part.name for expr in exprs for part in subexpressions(expr) if isinstance(part, ir.Op)}


def source_line(span):
    """The line of the test's function, without its indentation."""
    return span.source.lines[span.line - 1].strip()


def outline(code):
    """Only the loops, branches, allocations and writes, as in `new y; for (store y)`."""
    return "; ".join(filter(None, map(_outline, getattr(code, "body", code))))


def _outline(s):
    match s:
        case ir.For():
            return f"for ({outline(s)})"
        case ir.While():
            return f"while ({outline(s)})"
        case ir.Block():
            return outline(s)
        case ir.If():
            then, otherwise = outline(s.then), outline(s.otherwise)
            return (then or otherwise) and f"if ({then})" + (otherwise and f" else ({otherwise})")
        case ir.Allocate():
            return f"{'zeros' if s.zeroed else 'new'} {s.owner.name}"
        case ir.Store():
            return f"store {s.array.name}"
        case ir.Append():
            return "append"
        case ir.Resize():
            return "resize"
    return ""
