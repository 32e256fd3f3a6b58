"""Specialisation: lowers a region for one call's inputs, and chooses its target and schedule."""

from __future__ import annotations

import ast
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis import pipeline
from autopar.analysis.common.fp_errors import NOTICED, ErrorState, FpError, error_state
from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.ir import Assign, ExternalCall, Op, Span
from autopar.analysis.ir.traversal import has_loop, walk
from autopar.analysis.lowering.core.inputs import Inputs
from autopar.analysis.lowering.core.refusals import ExactBits, RunsInSlices, Unsupported
from autopar.analysis.lowering.python.region import Lowered, LoweringRequest, lower_region
from autopar.analysis.source import overloads
from autopar.analysis.source.functions import is_user_code
from autopar.analysis.source.regions import RegionStart
from autopar.analysis.source.scopes import Comprehension, Loop, target_names, walk_scope
from autopar.backends.cpu.runtime import native_library
from autopar.backends.schedule.options import Schedule
from autopar.base.errors import CompilerFault, ScheduleWarning
from autopar.base.options import Options, default_threads
from autopar.base.targets import AUTO, CPU
from autopar.compiler import driver, guard_codegen, ir_pickling, loader
from autopar.compiler.host_code import DebugInfo
from autopar.compiler.relocation import NotRelocatable
from autopar.compiler.target import Job, automatic_choice, target_named
from autopar.jit.compiled import CompiledSpecialisation
from autopar.jit.decorated import compilation_units
from autopar.jit.fallback import Fallback
from autopar.jit.specialisation import (
    MOST_SPECIALISATIONS,
    SlicedSpecialisation,
    Specialisation,
    observers,
)
from autopar.jit.verdicts import Position, Verdict, context_of, scale_of, users_files
from autopar.tuning_db import lookup

if TYPE_CHECKING:
    from autopar.jit.region_site import RegionSite


# Later specialisations keep their checks, so that they suit more inputs.
_MOST_SPECIALISED = 4
_LONG_FORMULA, _STEPS_IN_A_CALL = 64, 4  # operations on floats
_OPERATIONS = (ast.Call, ast.BinOp, ast.Compare, ast.For, ast.While, ast.GeneratorExp, ast.ListComp)
_QUICK_IN_NUMPY = frozenset(
    {"all", "any", "argmax", "argmin", "astype", "copy", "count_nonzero", "dot", "roll"}
)


def specialise_for(site: RegionSite, arguments: Sequence[Any], *, is_hot: bool) -> Specialisation:
    """A specialisation that suits the arguments. A fault in the compiler costs only a warning.

    It gets a kernel if the region `is_hot` by measurement, or if the estimated work is worth one.
    """
    target_named(_first_target(site.rewritten.options)).require()
    if len(site.specialisations) >= MOST_SPECIALISATIONS:
        text = f"its inputs have changed in kind {MOST_SPECIALISATIONS} times"
        return Specialisation(site, Code.CHANGING_INPUTS(text))
    state = error_state()
    try:
        with np.errstate(all="ignore"):
            return _specialise(site, arguments, state, is_hot)
    except RecursionError:
        return Specialisation(site, Code.TOO_LARGE("it nests too deeply"))
    except ScheduleWarning:  # which the user has made an error
        raise
    except Exception as error:
        name = site.start.source.code.co_qualname
        site.warn_of_fault(f"autopar could not compile part of {name}: {error!r}")
        return Specialisation(site, Code.FAULT(f"autopar has a fault: {error!r}"))


def verdict_for(site: RegionSite, arguments: Sequence[Any], signature: str) -> Verdict:
    """Compiles a hot region for another process."""
    began = time.process_time_ns()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        site.rewritten.faults.clear()
        made = specialise_for(site, arguments, is_hot=True)
    ours = (CompilerFault, ScheduleWarning)
    given = tuple((w.category.__name__, str(w.message)) for w in caught if w.category in ours)
    if verdict := kernel_verdict(made, arguments, signature):
        return verdict._replace(warnings=given)
    if made.kernel:  # its code is in the cache, so only the lowering is done again
        cost = time.process_time_ns() - began
        return Verdict("compile here", signature, files=users_files(), nanoseconds=cost)
    reason = made.reason or Code.COLD("it runs in slices, from the head of its loop")
    span = None if made.count else made.reason_span
    where = ir_pickling.packed(DebugInfo((span,), {}), site.start.source) if span else b""
    is_blocked = reason.code is Code.OPAQUE_CALL and not made.rests_on_a_flag
    return Verdict(
        "refusal",
        signature,
        reason.code.value,
        str(reason),
        made.may_have_loops,
        debug_info=where,
        files=users_files(),
        warnings=given,
        is_lasting=not made.rests_on_a_flag,
        blockers=_positions(span) if is_blocked else (),
    )


def _positions(span: Span | None) -> tuple[Position, ...]:
    if span is None:
        return ()
    return (span.source.filename, span.node.lineno, span.node.col_offset), *_positions(span.caller)


def kernel_verdict(
    made: Specialisation, arguments: Sequence[Any], signature: str
) -> Verdict | None:
    """None unless it has a kernel for this machine's processor that can be relocated."""
    if not (isinstance(made, CompiledSpecialisation) and made.compiled and made.host.target == CPU):
        return None
    from autopar.compiler import reference_pickler  # which imports cloudpickle

    host, site = made.host, made.site
    constants = [*host.constants.values(), *(s.warning.namespace for s in host.stops if s.warning)]
    compared = {id(host.constants[name]) for name in host.compared}
    roots = site.rewritten.function, *arguments
    try:
        stored = reference_pickler.dumps((host, made.compiled.entry), roots, constants, compared)
        debug_info = ir_pickling.packed(made.debug_info, site.start.source)
        platform = loader.digest(context_of(site.start)).encode()
    except (NotRelocatable, RecursionError):
        return None
    except Exception as error:
        name = site.start.source.code.co_qualname
        site.warn_of_fault(f"autopar could not store a kernel of {name}: {error!r}")
        return None
    return Verdict(
        "kernel",
        signature,
        host=platform + stored,
        debug_info=debug_info,
        scale=scale_of(arguments),
        converts=made.converts,
        nanoseconds=made.first_entry_cost,
    )


def _refusal(
    site: RegionSite,
    inputs: Inputs,
    reason: Reason,
    span: Span | None = None,
    kind: type[Specialisation] = Specialisation,
) -> Specialisation:
    steps = guard_codegen.without_conversions(inputs.steps)
    source = guard_codegen.guarded_source(len(site.start.inputs), steps, ["return interpret()"])
    refusal = kind(site, reason, span, source, inputs.constants)
    refusal.rests_on_a_flag = inputs.rests_on_a_flag
    return refusal


def _specialise(
    site: RegionSite, arguments: Sequence[Any], state: ErrorState, is_hot: bool
) -> Specialisation:
    rewritten, fallback = site.rewritten, site.fallback
    options = rewritten.options
    noticed = state.reported if options.is_exact else state.acted_on
    # A remote target's floating-point flags are out of reach.
    if options.traits.is_remote or not native_library.FP_FLAGS or not noticed >= NOTICED:
        fallback = fallback._replace(checks_each=True)
    request = LoweringRequest(
        site.start,
        rewritten.function,
        options.is_exact,
        partial(_why_not_inlined, site),
        fp_errors=noticed,
        has_fp_flags=not fallback.checks_each,
        sliced_loops=rewritten.unit.sliced_loops,
        takes_device_arrays=options.traits.uses_gpu,
        is_remote=options.traits.is_remote,
        is_independent=site.start.may_suspend and rewritten.is_independent,
        takes_side_exits=True,
    )
    if FpError.under in noticed:
        refusal = ExactBits("np.errstate asks for underflow to be noticed")
        lowered = Lowered(Inputs(()), 0, refusal=refusal)
    else:
        lowered = _lower(site, request, arguments)
    site.covered = lowered.count
    inputs = lowered.inputs
    inputs.guard(f"{inputs.constant(error_state)}() is {inputs.constant(state)}")
    try:
        specialisation = _from_lowered(
            site, lowered, fallback, is_exact=options.is_exact or bool(noticed), is_hot=is_hot
        )
    finally:
        inputs.release()
    if specialisation is None:
        site.fallback = fallback._replace(checks_each=True)
        try:
            return _specialise(site, arguments, state, is_hot)
        finally:
            site.fallback = Fallback()
    return specialisation


def _lower(site: RegionSite, request: LoweringRequest, arguments: Sequence[Any]) -> Lowered:
    """Lowers the region. String inputs are constants, until they have had too many values."""
    is_idle = site.start.in_loop and not all(v.may_have_loops for v in site.specialisations)
    is_idle = is_idle or _takes_a_string_from_a_loop(site.start, arguments)
    if (is_idle or len(site.specialisations) >= _MOST_SPECIALISED) and str in map(type, arguments):
        lowered = lower_region(replace(request, takes_options=False), arguments)
        if lowered.count:
            return lowered
    return lower_region(request, arguments)


def _takes_a_string_from_a_loop(start: RegionStart, arguments: Sequence[Any]) -> bool:
    """Such a string, as the key of a group is, will be another at the next entry."""
    texts = {
        name for name, given in zip(start.inputs, arguments, strict=True) if type(given) is str
    }
    loops = (node for node in walk_scope(start.source.node.body) if isinstance(node, ast.For))
    return bool(start.in_loop and texts) and any(
        texts & target_names(loop.target) and start.statements[0] in walk_scope(loop.body)
        for loop in loops
    )


def _from_lowered(
    site: RegionSite, lowered: Lowered, fallback: Fallback, *, is_exact: bool, is_hot: bool
) -> Specialisation | None:
    """The specialisation; or None if a remote target needs a lowering without FP flags."""
    options, inputs, refusal = site.rewritten.options, lowered.inputs, lowered.refusal
    if refusal and not lowered.count:
        kind = SlicedSpecialisation if isinstance(refusal, RunsInSlices) else Specialisation
        return _refusal(site, inputs, refusal.reason, refusal.span, kind)
    is_forced = options.parallel == "always" or options.strict or inputs.has_device_arrays
    is_idle = _only_looks_up(lowered) or not (is_forced or lowered.has_work)
    is_idle |= not has_loop(lowered.body) or lowered.is_only_text
    if is_idle and not _is_a_long_formula(site, lowered):
        specialisation = _refusal(site, inputs, Code.NO_LOOP_LEFT("it has no loop"))
        specialisation.may_have_loops = False
        return specialisation
    if not is_forced and _is_best_left_to_numpy(lowered):
        return _refusal(site, inputs, Code.LIBRARY("by itself, this runs as fast in NumPy"))
    try:
        program = pipeline.specialise(
            lowered, exact=is_exact, hoists_checks=len(site.specialisations) < _MOST_SPECIALISED
        )
    except Unsupported as unsuited:
        return _refusal(site, inputs, unsuited.reason)
    threads = 1 if options.parallel == "never" else options.threads or default_threads()
    schedule = Schedule(threads, force_parallel=options.parallel == "always")
    for span in lowered.spans:
        if isinstance(span.node, ast.For) and span.node.iter in lowered.pranges:
            schedule = schedule.with_genes(span.number, unproved=True, split=True)
    program = replace(program, is_journaled=fallback.is_journaled)
    job = Job(program, schedule, _first_target(options), inputs.has_device_arrays)
    samples = [inputs.sample_at(path) for path in inputs.native]
    if options.target == AUTO and options.parallel != "never" and not fallback.is_journaled:
        job = replace(job, target=automatic_choice(job, samples))
        if job.traits.is_remote and program.reads_fp_flags:
            return None
    tuned, compiled = lookup.apply(site.start, lowered, job, samples)
    if compiled is None and any(observer.insists_on(site) for observer in observers):
        compiled = driver.find(job) or driver.build(job)
    host = guard_codegen.host_code(
        lowered, tuned, site.start, checks_each=fallback.checks_each, is_tuned=tuned is not job
    )
    native = CompiledSpecialisation(
        site, host, DebugInfo(lowered.spans, lowered.temporaries, tuned, job)
    )
    native.first_entry_cost = native.entry_cost(samples)
    is_wanted = is_hot or native.is_worth_compiling(samples)
    compiled = compiled or driver.find(tuned)
    if compiled is None and is_wanted and native.would_run(samples):
        compiled = driver.build(tuned)
    if compiled:
        native.load(compiled)
    for observer in observers:
        observer.watch(site, native)
    return native


def _first_target(options: Options) -> str:
    """The name of the target, before "auto" has looked at the work."""
    has_nothing_to_send = options.traits.is_distributed and options.parallel == "never"
    return CPU if options.target == AUTO or has_nothing_to_send else options.target


def _only_looks_up(lowered: Lowered) -> bool:
    """Whether its loops merely copy a dict in and search it, as for a lone `totals[key] += 1`."""
    works = (isinstance(span.node, Loop | Comprehension | ast.Call) for span in lowered.spans)
    return lowered.inputs.hashes and not any(works)


def _is_a_long_formula(site: RegionSite, lowered: Lowered) -> bool:
    """Whether it has no loop but much arithmetic, as the function that a solver calls may have."""
    if site.start.in_loop or has_loop(lowered.body):
        return False
    statements = list(walk(lowered.body))
    values = (s.value for s in statements if isinstance(s, Assign))
    steps = sum(isinstance(value, Op) and value.kind.is_inexact for value in values)
    return (
        steps + _STEPS_IN_A_CALL * sum(type(s) is ExternalCall for s in statements) >= _LONG_FORMULA
    )


def _is_best_left_to_numpy(lowered: Lowered) -> bool:
    """Whether it is one call with nothing to fuse, which NumPy ends early or does as fast."""
    nodes = (span.node for span in lowered.spans)
    match [node for node in nodes if isinstance(node, _OPERATIONS)]:
        case [ast.Call(ast.Attribute(_, name))]:
            return name in _QUICK_IN_NUMPY
    return False


def _why_not_inlined(site: RegionSite, function: FunctionType) -> str | None:
    """The reason why a callee must not be inlined into this region, if there is one."""
    unit = compilation_units.get(function)
    if unit is None:
        is_followed = is_user_code(function, site.rewritten.root_function)
        return None if is_followed or overloads.is_beside_a_body(function) else "is not compiled"
    is_stricter = unit.options.is_exact and not site.rewritten.options.is_exact
    return "keeps CPython's bits, which its caller does not" if is_stricter else None
