"""Race diagnostics: the witness of a race in a `prange` loop, and what to do about it."""

from __future__ import annotations

import os

from autopar.backends.parallel.race_instrument import LocationKind
from autopar.racing.witnesses import Race, RacingAccess, Remedy

_FOR_ELEMENTS = {
    Remedy.REDUCE: "give each thread its own copy of `{name}`, and combine the copies afterwards",
    Remedy.PRIVATISE: "create `{name}` inside the loop, so that each iteration has its own",
    Remedy.LAST_WINS: "keep a result for each iteration, and write those to `{name}` in a second "
    "loop, with `range`",
    Remedy.GUARD: "`{other}` and `{name}` share memory in this call, so pass a copy of one, or "
    "test `np.may_share_memory` first",
    Remedy.COLOR: "group the iterations so that none in a group touches what another writes in "
    "`{name}`, and run the groups in turn",
    Remedy.SPLIT: "make two loops, so that one has finished with `{name}` before the other begins",
    Remedy.SERIAL: "each iteration needs what an earlier one left in `{name}`, so use `range`, "
    "and move any work that does not need it to a loop of its own",
}
_FOR_OTHERS = {
    (
        LocationKind.VARIABLE,
        Remedy.SERIAL,
    ): "each thread has its own `{name}`, and Numba combines them "
    "only if the loop does nothing with it but `+=`, `-=`, `*=`, `/=`, `min` or `max`; rewrite it "
    "so, or use `range`",
    (
        LocationKind.VARIABLE,
        Remedy.LAST_WINS,
    ): "what a thread assigns to `{name}` may be lost, so make "
    "it a reduction with `+=`, `min` or `max`, or keep a result for each iteration",
    (
        LocationKind.LENGTH,
        Remedy.SPLIT,
    ): "keep a result for each iteration, and add those to `{name}` in a second loop, with `range`",
    (LocationKind.GENERATOR, Remedy.SPLIT): "draw the numbers before the loop",
}


def place(filename: str, line: int) -> str:
    path = os.path.relpath(filename) if os.path.isabs(filename) else filename
    return f"{filename if path.startswith(os.pardir) else path}:{line}"


def describe(race: Race) -> str:
    loop, first, second = race.loop, race.first, race.second
    advice = _FOR_OTHERS.get((race.location_kind, race.remedy)) or _FOR_ELEMENTS[race.remedy]
    heading = f"race in {loop.source.code.co_qualname}, on {_location(race)}"
    return "\n".join(
        [
            f"{place(loop.source.filename, loop.line)}: {heading}",
            *_access_lines(race, first),
            *_access_lines(race, second),
            f"    remedy ({race.remedy}): {advice.format(name=second.name, other=first.name)}",
        ]
    )


def _location(race: Race) -> str:
    if race.location_kind is LocationKind.ELEMENT:
        return f"{race.array}[{', '.join(map(str, race.cell))}]"
    if race.location_kind is LocationKind.LENGTH:
        return f"the length of {race.array}"
    return race.array if race.location_kind is LocationKind.VARIABLE else "a random generator"


def _access_lines(race: Race, access: RacingAccess) -> list[str]:
    who = f"iteration {access.iteration}"
    if access.iteration is None:
        who = "an iteration" if access is race.first else "the code after the loop"
    span, verb = access.span, "writes" if access.writes else "reads"
    through = f" through {access.name}" * (race.first.name != race.second.name)
    is_elsewhere = span.source.filename != race.loop.source.filename
    line = place(span.source.filename, span.line) if is_elsewhere else f"line {span.line}"
    text = span.source.lines[span.line - 1].strip()
    return [f"    {who} {verb} it{through} on {line}: {text}"]
