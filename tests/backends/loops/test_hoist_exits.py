"""Side exits that an inspector finds before the loop runs."""

import json

from autopar.analysis import ir, pipeline
from autopar.analysis.lowering.python.region import LoweringRequest, lower_region
from autopar.analysis.source.functions import source_of
from autopar.analysis.source.regions import plan_regions
from autopar.backends import pipeline as backend
from autopar.backends.loops.hoist_exits import hoist_exits
from autopar.backends.schedule.options import Schedule
from tests.support.lowering import floats, outline, statements


def changed_by(transform, fn, **given):
    """The loops that are left of the slice at the function's first loop head."""
    start = next(iter(plan_regions(source_of(fn), fn, fn).heads.values()))
    request = LoweringRequest(start, fn, True, lambda helper: None, takes_side_exits=True)
    arguments = [*(given[name] for name in start.inputs[:-4]), ("range", 0, 100, 1), 0, 100, None]
    program = pipeline.specialise(lower_region(request, arguments), exact=True, hoists_checks=True)
    after = backend.optimise(program, Schedule(threads=1), [transform])
    return [loop for loop in statements(after, ir.For) if not loop.from_numpy]


def on_a_schedule(u, t):
    for step in range(100):
        u *= 0.5
        t += 0.25
        if step % 50 == 0 or t == 10:
            json.dumps(step)


def by_the_data(u):
    for step in range(100):
        u *= 0.5
        if u[0] < 0.001:
            json.dumps(step)


def test_counters_and_running_values_are_run_ahead():
    inspector, loop = changed_by(hoist_exits, on_a_schedule, u=floats(), t=0.0)
    assert (outline(inspector), outline(loop)) == ("", "for (store u)")
    assert statements(inspector, ir.Check)
    assert not statements(loop, ir.Check)


def test_an_exit_that_reads_memory_stays():
    (loop,) = changed_by(hoist_exits, by_the_data, u=floats())
    assert any(check.ends_slice for check in statements(loop, ir.Check))
