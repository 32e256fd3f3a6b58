"""The worker side of remote calls: runs a batch with at-most-once semantics.

A worker may decline a batch before its first call. After that every call has an outcome, unless it
was proved pure: that leaves no trace, so the caller can take it over at any point.
"""

from __future__ import annotations

import importlib
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import cloudpickle

from autopar.analysis.concurrency.purity import other_than_data
from autopar.overlap import output, pickling, process_state
from autopar.overlap.changes import ArgumentSnapshot, Edit
from autopar.overlap.executors import note_in_pool
from autopar.overlap.jit_interface import Decorator
from autopar.overlap.pickling import Objects
from autopar.overlap.results import failure

_SHARED_KEPT = 4
_CHANGES = "it changes objects that another process only has copies of"
_DRAWS = "it draws from a random stream that another process does not share"

_received: dict[str, tuple[Any, Objects]] = {}


@dataclass
class Header:
    """What a worker needs to know about all the calls of one step."""

    token: str  # names what the calls of one step share
    is_awaited: bool
    is_pure: bool
    decorator: Decorator | None  # None if the callee has nothing to compile
    is_exact: bool
    has_numpy_stream: bool
    host: dict[str, Any] | None  # None on a cluster
    streams: list[output.StreamInfo]
    probes: dict[str, object]  # what must come out the same in the worker


@dataclass
class CallOutcome:
    value: object = None
    error: BaseException | None = None
    output: output.Output = field(default_factory=list)


@dataclass
class Answer:
    """A worker's reply to one batch."""

    data: bytes = b""  # the outcomes and the edits, or nothing if the calls are left to the caller
    seconds: float = 0.0
    overhead: float = 0.0
    objection: str = ""  # why no more calls should be sent


def ready() -> None:
    """Does nothing. Its completion shows that a worker has started."""


def work(packed_header: bytes, shared: bytes, data: bytes) -> Answer | None:
    """Runs a batch. Returns None if this worker must first be sent the `shared` data."""
    began = time.perf_counter()
    header: Header = pickle.loads(packed_header)
    entry = _received.get(header.token)
    if not entry and not shared:
        return None
    try:
        if header.host:
            process_state.restore(header.host)
        if differing := process_state.failed_probe(header.probes):
            return Answer(objection=f"a worker has another {differing}")
        entry = entry or _received.setdefault(header.token, pickling.load(shared, {}))
        for old in list(_received)[:-_SHARED_KEPT]:
            _received.pop(old, None)
        calls, own = pickling.load(data, entry[1])
        known = pickling.joined(entry[1], own)
        actions = [partial(_compiled(callee, header), *a, **k) for callee, a, k in calls]
        snapshot = ArgumentSnapshot(list(known.values()))
        state = b"" if header.is_pure else _state(calls)
        if header.has_numpy_stream and "numpy" in sys.modules:
            importlib.import_module("numpy.random")
    except Exception as error:
        return Answer(objection=f"a worker cannot load it ({error!r})")
    streams, started = process_state.random_streams(), time.perf_counter()
    outcomes = [_call(action, header, *entry[0][:2]) for action in actions]
    answer = Answer(seconds=time.perf_counter() - started)
    edits = snapshot.edits()
    if header.is_pure:
        _answer_if_plain(answer, outcomes, edits, known)
    else:
        # On a cluster's worker, Dask's own threads draw as well.
        has_drawn = header.host and process_state.has_drawn(streams)
        lost = _DRAWS if has_drawn else _CHANGES if not edits and _state(calls) != state else ""
        if lost:
            _warn(outcomes[0], calls[0][0], lost)
        answer.objection = lost or (_CHANGES if edits else "")
        _answer_in_any_case(answer, outcomes, edits, known)
    if answer.objection:
        _received.pop(header.token, None)
    answer.overhead = time.perf_counter() - began - answer.seconds
    return answer


def _state(calls: object) -> bytes | None:
    """A pickle of the calls, to reveal changes inside library objects that snapshots miss."""
    try:
        state: bytes = cloudpickle.dumps(calls)
    except Exception:
        return None
    return state


def _warn(outcome: CallOutcome, callee: object, loss: str) -> None:
    code = getattr(callee, "__code__", work.__code__)
    name = getattr(callee, "__qualname__", "a function")
    message = f"{name} has run in a worker process, but {loss}"
    warning = message, RuntimeWarning, code.co_filename, code.co_firstlineno
    outcome.output.append(("warning", warning))


def _answer_if_plain(
    answer: Answer, outcomes: list[CallOutcome], edits: list[Edit], known: Objects
) -> None:
    """Answers for pure calls. One that raised or warned is left for the caller to repeat."""
    kept = [None if o.error is not None or o.output else o for o in outcomes]
    if edits:
        answer.objection = _CHANGES
    elif strange := other_than_data(outcome.value for outcome in kept if outcome):
        answer.objection = f"a {type(strange[0]).__name__} in its result would not arrive as it is"
    else:
        answer.data = pickling.dump_reply((kept, []), known)


def _answer_in_any_case(
    answer: Answer, outcomes: list[CallOutcome], edits: list[Edit], known: Objects
) -> None:
    try:
        answer.data = pickling.dump_reply((outcomes, edits), known)
    except Exception as error:
        answer.objection = f"what it gives cannot be pickled ({error})"
        kept = [edit for edit in edits if not _obstacle(edit, known)]
        for outcome in outcomes:
            outcome.output = [item for item in outcome.output if not _obstacle(item, known)]
            if cause := _obstacle(outcome, known) or (len(kept) < len(edits) and str(error)):
                outcome.value = None
                outcome.error = pickle.PicklingError(
                    f"the call was made in a worker, but its outcome cannot be pickled: {cause}"
                )
        answer.data = pickling.dump_reply((outcomes, kept), known)


def _obstacle(thing: object, known: Objects) -> str:
    try:
        pickling.dump_reply(thing, known)
    except Exception as error:
        return repr(error)
    return ""


def _compiled(callee: Any, header: Header) -> Any:
    if header.decorator and isinstance(callee, MethodType):
        return MethodType(_compiled(callee.__func__, header), callee.__self__)
    if header.decorator and isinstance(callee, FunctionType):
        return header.decorator(callee, parallel="never", exact=header.is_exact)
    return callee


def _call(
    action: Callable[[], Any], header: Header, arithmetic: dict[str, Any], filters: list[Any]
) -> CallOutcome:
    outcome = CallOutcome()
    with ExitStack() as stack:
        note_in_pool(True)
        stack.callback(note_in_pool, False)
        process_state.enter(arithmetic, stack)
        if header.host:
            stack.enter_context(output.recording(outcome.output, header.streams, filters))
        else:
            stack.enter_context(output.recording_this_thread(outcome.output, header.streams))
        try:
            value = action()
            outcome.value = _awaited(value) if header.is_awaited else value
        except BaseException as error:
            outcome.error = failure(error).error
    return outcome


def _awaited(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)
