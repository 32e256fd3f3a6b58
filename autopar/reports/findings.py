"""Report construction: groups loop instances into nests, with one record for each source loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import TYPE_CHECKING

from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.source.functions import NO_SOURCE, FunctionSource, why_no_source
from autopar.api.decorator import DecoratedFunction
from autopar.base.options import Options, default_threads
from autopar.jit.registry import MOST_COPIES, MOST_UNITS
from autopar.reports import account
from autopar.reports.collect import LoopInstance, LoopInstances
from autopar.reports.outline import (
    SourceRange,
    last_write_and_first_read,
    loops_around,
    loops_in,
    place_of,
    reading_order,
    whole,
)
from autopar.reports.own_times import with_own_times
from autopar.reports.records import Excerpt, ExitRecord, Findings, LoopRecord, Quote, RegionRecord
from autopar.reports.savings import Saving, savings_of
from autopar.reports.site_reasons import (
    COLD,
    UNDECIDED,
    Explanation,
    explanation_of,
    most_informative,
)
from autopar.reports.static.reach import Body
from autopar.tuning.history import histories_of

if TYPE_CHECKING:
    from autopar.jit.specialisation import Specialisation

_NOT_RUN = Code.NOT_RUN("not run yet")
_DISABLED = Code.OPTION("AUTOPAR_DISABLE is set")
_COULD = "it could be parallelised, but"
_DEEP = 2  # loops around another


def findings_of(program: DecoratedFunction) -> Findings:
    name = getattr(program.function, "__qualname__", None) or repr(program.function)
    defaults = vars(Options())
    options = {key: value for key, value in vars(program.options).items() if value != defaults[key]}
    if program.source is None:
        function = program.function
        why = why_no_source(function) if isinstance(function, FunctionType) else ""
        cause = "Its source is not available" if why in ("", NO_SOURCE) else f"It {why}"
        notice = f"{cause}, so it runs in CPython as it is."
        return Findings(name, options, notice)
    if program.is_closed:
        notice = (
            f"It has made way for newer functions, as autopar keeps {MOST_COPIES} loadings of one "
            f"def and {MOST_UNITS:,} in all, so it runs in CPython as it is."
        )
        return Findings(name, options, notice)
    measured = account.of_function(program)
    index = _NestIndex(program, program.source)
    regions = index.regions()
    if program.overlaps:
        from autopar.reports.overlaps import with_overlaps

        regions = with_overlaps(regions, program.overlaps)
    notice = ""
    if not program.enabled:
        notice = f"{_DISABLED}, so it runs in CPython as it is."
    elif not regions and hasattr(program.function, "py_func"):
        notice = _why_left_to_numba(program)
    elif not regions:
        so_far = "" if index.instances.has_run or not program.sites else " It has not run yet."
        notice = f"No loop or array computation was found.{so_far}"
    searches = (search for source in index.sources for search in histories_of(source))
    return Findings(
        *(name, options, notice, regions, index.excerpts(regions), tuple(searches)),
        account=measured if measured.seconds else None,
        is_timed=program.options.is_timed,
        waits=program.options.waits,
    )


def _why_left_to_numba(program: DecoratedFunction) -> str:
    specialisation = most_informative(
        [specialisation for site in program.sites for specialisation in site.specialisations]
    )
    if specialisation is None:
        return "It has not run yet."
    place = f" (line {specialisation.reason_span.line})" if specialisation.reason_span else ""
    return (
        f"Numba's own code runs it, on one thread unless its loops are proved to have no race: "
        f"{specialisation.reason}{place}."
    )


class _NestIndex:
    """Groups a function's source ranges into loop nests, each keyed by its outermost range."""

    def __init__(self, program: DecoratedFunction, source: FunctionSource) -> None:
        self.program = program
        self.instances = LoopInstances(program.sites)
        self._namespaces = {
            site.start.source: site.rewritten.function.__globals__ for site in list(program.sites)
        }
        # Each nest's places, with their depth and their native copies: none for one in CPython.
        self._nests: dict[SourceRange, dict[SourceRange, tuple[int, list[LoopInstance]]]] = (
            defaultdict(dict)
        )
        others = [place.source for place in self.instances.specialisations_at]
        others += [instance.place.source for instance in self.instances.native]
        self.sources = list(dict.fromkeys([source, *others]))
        for instance in self.instances.native:
            self._add_native(instance)
        self._native = {instance.place for instance in self.instances.native}
        written = [loop for source in self.sources for loop in loops_in(source)]
        for place in sorted({*written, *self.instances.specialisations_at}, key=reading_order):
            if place not in self._native and place not in self.instances.compiled:
                self._add_interpreted(place)
        self._kernels = list(
            dict.fromkeys(instance.specialisation for instance in self.instances.native)
        )
        self._savings: dict[SourceRange, dict[Specialisation, list[Saving]]] = defaultdict(dict)
        for specialisation in self._kernels:
            for saving in savings_of(specialisation):
                self._add_saving(specialisation, saving)

    def regions(self) -> tuple[RegionRecord, ...]:
        def order(outermost: SourceRange) -> tuple[object, ...]:
            return self.sources.index(outermost.source), reading_order(outermost)

        regions = {place: self._region(place) for place in sorted(self._nests, key=order)}
        return tuple(with_own_times(regions, self.instances.sites_at, list(self.program.sites)))

    def excerpts(self, regions: Sequence[RegionRecord]) -> tuple[Excerpt, ...]:
        lines = {(loop.file, loop.line) for region in regions for loop in region.loops}
        root, *helpers = map(whole, self.sources)
        shown = [root]
        for helper in sorted(helpers, key=reading_order):
            has_loops = any(
                file == helper.file and helper.line <= line <= helper.last_line
                for file, line in lines
            )
            if has_loops and not any(other.holds(helper) for other in shown):
                shown.append(helper)
        return tuple(map(_excerpt, shown))

    def _add_native(self, instance: LoopInstance) -> None:
        # The source decides, as peeling and interchange change which loop a kernel has outermost.
        around = loops_around(instance.place, instance.caller)
        chain = [*(loop for loop in around if loop in self.instances.compiled), instance.place]
        _, copies = self._nests[chain[0]].setdefault(instance.place, (len(chain) - 1, []))
        copies.append(instance)

    def _add_interpreted(self, place: SourceRange) -> None:
        chain = [*loops_around(place), place]
        outermost = next((loop for loop in chain if loop in self._nests), chain[0])
        self._nests[outermost][place] = len(chain) - 1 - chain.index(outermost), []

    def _add_saving(self, specialisation: Specialisation, saving: Saving) -> None:
        """Credits a saved temporary to its own nest, or the one that computes its elements."""
        notes = {
            outermost: [
                s.note
                for s in self._copies_in(outermost)
                if s.specialisation is specialisation and s.note
            ]
            for outermost in sorted(self._nests, key=reading_order)
        }
        own = [outermost for outermost in notes if notes[outermost]]
        holders = (o for place in saving.route for o in own if o.holds(place))
        consumers = (o for o in own if any(saving.spans.intersection(n.computes) for n in notes[o]))
        later = (o for o in own if reading_order(o) > reading_order(saving.route[0]))
        for outermost in [*holders, *consumers, *later, *own][:1]:
            self._savings[outermost].setdefault(specialisation, []).append(saving)

    def _copies_in(self, outermost: SourceRange) -> list[LoopInstance]:
        return [instance for _, copies in self._nests[outermost].values() for instance in copies]

    def _region(self, outermost: SourceRange) -> RegionRecord:
        nest = self._nests[outermost]
        places = sorted(nest, key=lambda p: (p != outermost, *self._position(p, nest[p][1])))
        loops = [self._loop(place, *nest[place]) for place in places]
        copies, specialisations = (
            self._copies_in(outermost),
            self.instances.specialisations_at.get(outermost, []),
        )
        python_calls = sum(specialisation.python_calls for specialisation in specialisations)
        sites = self.instances.sites_at.get(outermost, [])
        if not any(site.waits for site in sites):  # then no specialisation counts the misses
            runs = sum(site.stopwatch.runs or bool(site.stopwatch.total) for site in sites)
            python_calls = max(python_calls, runs)
        namespace = self._namespaces.get(outermost.source)
        region = RegionRecord(
            function=outermost.source.code.co_qualname,
            file=outermost.file,
            lines=(outermost.line, outermost.last_line),
            loops=tuple(loops),
            representative=loops[0],
            calls=python_calls,
            python_calls=python_calls,
            python_seconds=self._python_seconds(outermost) if python_calls or not copies else 0.0,
            origin=None if namespace is None else (Body(outermost.source, namespace), outermost),
        )
        if not copies:
            return region
        # A small loop deep inside is not why the nest ran on one thread.
        telling = [c for c in copies if c.was_threaded or nest[c.place][0] < _DEEP]
        best = max(telling or copies, key=_rank)
        savings = self._savings[outermost].get(best.specialisation, [])
        saved = [size for saving in savings for size in saving.sizes]
        statements = dict.fromkeys(saving.route[0] for saving in savings)
        return replace(
            region,
            representative=loops[places.index(best.place)],
            calls=_native_calls(nest[outermost][1]),
            seconds=sum(instance.seconds for instance in copies),
            fallback=self._loop(outermost, 0, []) if python_calls else None,
            threads=best.specialisation.schedule.threads,
            tuned=best.specialisation.is_tuned,
            temporaries_saved=len(saved),
            bytes_saved=sum(saved),
            absorbed=tuple(
                Quote.of(s) for s in statements if s not in self._native and not outermost.holds(s)
            ),
        )

    def _python_seconds(self, place: SourceRange) -> float:
        """By its sites' stopwatches, so with all that ran inside it."""
        sites = self.instances.sites_at.get(place, [])
        return sum(site.stopwatch.measured for site in sites) / 1e9

    def _position(self, place: SourceRange, copies: Sequence[LoopInstance]) -> list[object]:
        """A sort key that puts a helper's loop where the helper is called."""
        route, caller = [place], copies[0].caller if copies else None
        while caller:
            route.append(place_of(caller))
            caller = caller.caller
        return [reading_order(step) for step in reversed(route)]

    def _loop(self, place: SourceRange, depth: int, copies: Sequence[LoopInstance]) -> LoopRecord:
        if not copies:
            found = self._explanation(place)
            reason, span = found or (self._why_never_offered(place), None)
            return replace(
                LoopRecord.bare(place, depth, "python", reason),
                cause=Quote.of(place_of(span)) if span else None,
                python_seconds=self._python_seconds(place),
            )
        best = max(copies, key=_rank)
        record = LoopRecord.bare(place, depth, "cpu", self._why_one_thread(best))
        record = replace(record, exits=() if depth else _exits(place, best))
        if best.note is None:
            return replace(
                record, pattern="unrolled", kernel=self._kernels.index(best.specialisation)
            )
        # The axes of an array expression, or the clauses of a comprehension, each add a pattern.
        parts = [
            c
            for c in copies
            if c.specialisation is best.specialisation and bool(c.calls) == bool(best.calls)
        ]
        notes = [c.note for c in parts if c.note] if place.kind != "loop" else [best.note]
        patterns = dict.fromkeys(pattern for note in notes for pattern in note.patterns)
        assert best.specialisation.kernel
        target, why_not_elsewhere = best.specialisation.kernel.placement(best.note)
        return replace(
            record,
            target=target,
            reason=why_not_elsewhere or record.reason,
            pattern=" + ".join(patterns) or record.pattern,
            color=best.note.color,
            parallel=best.was_threaded,
            conflict=_conflict(best),
            fused_into=Quote.of(best.fused_into) if best.fused_into else None,
            effect=best.note.effect,
            after=tuple(map(Quote.of, best.after)),
            kernel=self._kernels.index(best.specialisation),
            schedule=best.specialisation.schedule.of(best.note.span).genes,
        )

    def _explanation(self, place: SourceRange) -> Explanation | None:
        """With no verdict of its own, a loop has that of a loop inside it which stayed there."""
        sites_at = self.instances.sites_at
        found = explanation_of(sites_at.get(place, []))
        if (found and found.reason != UNDECIDED) or self.program.options.waits:
            return found
        inner = (p for p in sites_at if place.repeats(p) and p not in self._native)
        others = filter(None, (explanation_of(sites_at[p]) for p in inner))
        return next((other for other in others if other.holds_further_out), found)

    def _why_one_thread(self, instance: LoopInstance) -> Reason:
        note, options = instance.note, self.program.options
        if instance.was_threaded:
            return NO_REASON
        if note is None:
            return Code.NO_LOOP_LEFT("it was short, unused, or merged into the code around it")
        if note.threaded_bit is None:
            return note.reason
        if not instance.calls:
            return Code.NOT_RUN(f"{_COULD} no call has reached it")
        if options.parallel == "never":
            return Code.OPTION(f'{_COULD} parallel="never" is set')
        if (options.threads or default_threads()) == 1:
            return Code.OPTION(f"{_COULD} there is only one thread to use")
        if note.is_guarded and not note.reason:
            return Code.MAY_OVERLAP(
                "threads need a check that no iteration writes what another uses; "
                "it failed, or the work was too small"
            )
        return note.reason or Code.SMALL_WORK(f"{_COULD} its work was too small")

    def _why_never_offered(self, place: SourceRange) -> Reason:
        if not self.program.enabled:
            return _DISABLED
        cold = (site.start for site in list(self.program.sites) if site.has_run or site.why_retired)
        if any(SourceRange.of(start.source, start.statements[0]).holds(place) for start in cold):
            return COLD
        has_run = self.instances.has_run or not self.program.sites
        if place in self.instances.specialisations_at or not has_run:
            return _NOT_RUN
        return Code.NESTED_SCOPE(
            "it lies in a statement or nested function that is left to CPython"
        )


def _rank(instance: LoopInstance) -> tuple[bool, bool, bool, bool, bool]:
    """Orders the instances of a loop, or the loops of a nest. The highest represents them all."""
    note = instance.note
    return (
        instance.was_threaded,
        note is not None,
        instance.calls > 0,
        note is not None and note.threaded_bit is not None,
        instance.fused_into is None,
    )


def _exits(loop: SourceRange, instance: LoopInstance) -> tuple[ExitRecord, ...]:
    found = (
        ExitRecord(reason, Quote.of(place_of(span)))
        for reason, span in instance.specialisation.side_exits
        if span.caller and loop in loops_around(place_of(span.caller), span.caller.caller)
    )
    return tuple(dict.fromkeys(found))


def _conflict(instance: LoopInstance) -> tuple[Quote, Quote] | None:
    note = instance.note
    if note is None or note.conflict is None:
        return None
    first, second = (place_of(instance.specialisation.spans[number]) for number in note.conflict)
    if first == second and first.kind == "loop":
        # A variable that is only moved, as in a swap, is copied by the loop itself in the IR.
        first, second = last_write_and_first_read(first, note.reason.split("`")[1::2]) or (
            first,
            second,
        )
    return Quote.of(first), Quote.of(second)


def _native_calls(copies: Iterable[LoopInstance]) -> int:
    """A loop's native calls, summed over kernels and call sites but not the compiler's copies."""
    by_route: dict[tuple[int, int], list[LoopInstance]] = defaultdict(list)
    for instance in copies:
        by_route[id(instance.specialisation), id(instance.caller)].append(instance)
    return sum(
        max((s.calls for s in route if s.note), default=route[0].calls)
        for route in by_route.values()
    )


def _excerpt(function: SourceRange) -> Excerpt:
    source = function.source
    first_line = source.code.co_firstlineno  # of its decorators
    lines = (line.rstrip() for line in source.lines[first_line - 1 : function.last_line])
    return Excerpt(source.code.co_qualname, function.file, first_line, tuple(lines))
