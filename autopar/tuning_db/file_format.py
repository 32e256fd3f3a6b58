"""The JSON format of tuned schedules, and its validation. See docs/reference/tuning.md.

A reader skips keys that it does not know, so keys may be added. Any other change needs a new
version, and the old versions must still be read.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, field
from typing import Any, get_args

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.backends.schedule.options import LARGEST_NUMBER, NUMERIC_GENES, LoopSchedule, Scatter

FORMAT, VERSION = "autopar schedules", 1

# The least value of each gene that is a number.
_COUNTS = dict.fromkeys([*NUMERIC_GENES, "unroll", "block", "lanes", "rows"], 1) | {"vectors": 0}
_NAMES = {"scatter": get_args(Scatter)}
_KINDS = {str: "a string", int: "an integer", dict: "an object", list: "a list"}


class Damaged(ValueError):
    """A document or an entry is invalid. The message says how."""


@dataclass(frozen=True)
class Hardware:
    cpu: str
    threads: int
    gpu: str = ""


@dataclass(frozen=True)
class TunedLoop:
    position: str
    genes: Mapping[str, Any]
    text: str = ""  # for the reader
    pattern: str = ""  # by which the search finds similar loops


@dataclass(frozen=True)
class Entry:
    """The schedule of one region, for one class of sizes on one kind of machine."""

    function: str
    file: str
    source: str  # the digest of the function's normalised source
    region: str  # the position of its first statement
    size_class: int
    hardware: Hardware
    loops: tuple[TunedLoop, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # those that change the code
    helpers: Mapping[str, str] = field(default_factory=dict)  # the digest of each that is inlined
    speedup: float = 1.0

    @property
    def identity(self) -> str:
        """The key of the entry: a newer one with the same key replaces it."""
        parts = self.function, self.source, self.region, self.size_class, asdict(self.hardware)
        return json.dumps([*parts, self.options], sort_keys=True)


def as_text(entries: Iterable[Entry]) -> str:
    document = {"format": FORMAT, "version": VERSION, "entries": [asdict(e) for e in entries]}
    return json.dumps(document, indent=2) + "\n"


def parse(contents: bytes) -> tuple[list[Entry], list[str]]:
    """The sound entries, and what is wrong with each of the others."""
    try:
        document = json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"it is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Damaged(f'it lacks "format": "{FORMAT}"')
    if (version := _field(document, "version", int)) != VERSION:
        raise Damaged(f"it is of version {version}, and this autopar reads version {VERSION}")
    entries, faults = [], []
    for number, fields in enumerate(_field(document, "entries", list), 1):
        try:
            entries.append(_entry(fields))
        except Damaged as damage:
            faults.append(f"in entry {number}, {damage}")
    return entries, faults


def _entry(fields: object) -> Entry:
    hardware, helpers = _field(fields, "hardware", dict), _field(fields, "helpers", dict, {})
    assert isinstance(fields, dict)
    speedup = fields.get("speedup")
    return Entry(
        function=_field(fields, "function", str),
        file=_field(fields, "file", str, ""),
        source=_field(fields, "source", str),
        region=_field(fields, "region", str),
        size_class=_field(fields, "size_class", int),
        hardware=Hardware(
            _field(hardware, "cpu", str),
            _field(hardware, "threads", int),
            _field(hardware, "gpu", str, ""),
        ),
        loops=tuple(map(_loop, _field(fields, "loops", list))),
        options=_field(fields, "options", dict, {}),
        helpers={name: _field(helpers, name, str) for name in helpers},
        speedup=speedup if isinstance(speedup, float) and math.isfinite(speedup) else 1.0,
    )


def _loop(fields: object) -> TunedLoop:
    genes = _field(fields, "genes", dict)
    for gene, value in genes.items():
        _check_gene(gene, value)
    notes = (_field(fields, key, str, "") for key in ("text", "pattern"))
    return TunedLoop(_field(fields, "position", str), genes, *notes)


def _check_gene(gene: str, value: object) -> None:
    if gene not in vars(LoopSchedule()):
        raise Damaged(f"there is no gene {gene!r}")
    if gene in _COUNTS:
        allowed = f"an integer from {_COUNTS[gene]} to {LARGEST_NUMBER}"
        is_sound = type(value) is int and _COUNTS[gene] <= value <= LARGEST_NUMBER
    elif gene in _NAMES:
        allowed, is_sound = f"one of {', '.join(_NAMES[gene])}", value in _NAMES[gene]
    else:
        allowed, is_sound = "true or false", type(value) is bool
    if not is_sound:
        raise Damaged(f"{gene!r} must be {allowed}, not {json.dumps(value):.40}")


def _field(fields: object, key: str, kind: type, default: object = None) -> Any:
    if not isinstance(fields, dict):
        raise Damaged(f"{json.dumps(fields):.40} should be an object")
    value = fields.get(key, default)
    if type(value) is not kind:
        raise Damaged(f"{key!r} must be {_KINDS[kind]}")
    return value
