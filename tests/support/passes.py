"""Runs one pass on a small function, after those that come before it in the pipeline."""

from dataclasses import replace

from autopar.analysis.ir.traversal import is_same
from autopar.analysis.ir.verify import verify
from autopar.analysis.passes.manager import as_passes
from autopar.backends import pipeline
from autopar.backends.schedule.options import Schedule
from tests.support.lowering import loops, lower, lowered


def changed_by(transform, fn, *arguments, **options):
    """The programs before and after the pass, which must differ."""
    before, after = _around(transform, fn, arguments, **options)
    assert not is_same(after.body, before.body), f"{transform.__name__} changed nothing"
    return before, after


def is_left_alone(transform, fn, *arguments, **options):
    before, after = _around(transform, fn, arguments, **options)
    assert loops(before), "there is no loop to leave alone"
    return is_same(after.body, before.body)


def _job(fn, arguments, *, exact=True, force_parallel=True, **genes):
    """The program and its schedule, which asks for the genes at every loop."""
    schedule = Schedule(threads=4, force_parallel=force_parallel)
    for span in lowered(fn, *arguments, exact=exact).spans if genes else ():
        schedule = schedule.with_genes(span.number, **genes)
    return lower(fn, *arguments, exact=exact), schedule


def _around(transform, fn, arguments, **options):
    program, schedule = _job(fn, arguments, **options)
    for passes in (pipeline.CPU_PASSES, pipeline.CUDA_PASSES):
        if split := _split_at(transform, passes):
            before = pipeline.optimise(program, schedule, split[0])
            return before, pipeline.optimise(before, schedule, [replace(split[1], if_changed=())])
    earlier, own = _split_at(transform, pipeline.PLANNING_PASSES)
    program = pipeline.optimise(program, schedule)
    seen = []

    def record(program, context):
        verify(program, is_planned=True)
        seen.append(program)
        return program

    pipeline.plan(program, schedule, [*earlier, record, own, record])
    return tuple(seen)


def _split_at(transform, entries):
    passes = list(as_passes(entries))
    places = (k for k, each in enumerate(passes) if each.transform is transform)
    return next(((passes[:k], passes[k]) for k in places), None)


def planned(fn, *arguments, **options):
    """What the whole pipeline makes of the function for the CPU."""
    program, schedule = _job(fn, arguments, **options)
    program = pipeline.optimise(program, schedule)
    plan = pipeline.plan(program, schedule)
    verify(replace(program, body=plan.body), is_planned=True)
    return plan
