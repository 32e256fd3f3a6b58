"""Plan dump: a kernel's loops as they are after every pass, for `--dump plan`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autopar.analysis.ir import Span
from autopar.backends.schedule.options import LoopNote, Schedule


def plan_text(notes: Sequence[LoopNote], spans: Sequence[Span], schedule: Schedule) -> str:
    lines = [f"threads {schedule.threads}, grain {schedule.grain}"]
    for note in notes:
        span, indent = spans[note.span], "    " * note.depth
        lines.append(f"{indent}line {span.line}: {span.text:.80}")
        lines += (f"{indent}  - {fact}" for fact in _facts(note, spans, schedule))
    return "\n".join(lines)


def _facts(note: LoopNote, spans: Sequence[Span], schedule: Schedule) -> Iterator[str]:
    def lines_of(numbers: Sequence[int]) -> str:
        return ", ".join(dict.fromkeys(f"line {spans[number].line}" for number in numbers))

    way = "on one thread" if note.threaded_bit is None else "in chunks"
    yield f"{' + '.join(note.patterns) or 'loop'}, color {note.color}, {note.effect}, {way}"
    if note.after:
        yield f"after {lines_of(note.after)}"
    if note.fused:
        yield f"fused with {lines_of(note.fused)}"
    if note.reason:
        yield f"{note.reason} [{note.reason.code.value}]"
    yield from (f"{gene}={value}" for gene, value in schedule.of(note.span).genes.items())
