"""RNG resynchronisation: speculates ziggurat draws before their place in the stream is known.

Nearly every draw takes one output, so draws that start at any output soon fall into step with the
true ones. A chunk starts a little before its best guess, draws onto a *tape*, and checkpoints the
states near both ends. In its ordered section it looks for the true state among them. If that is
missing it draws afresh, so a guess never changes a number.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from autopar.analysis.ir import rng_ops
from autopar.analysis.ir.rng_ops import CORE, MOST_SLACK
from autopar.backends.cpu.codegen.random import generator
from autopar.backends.cpu.codegen.random.bit_generators import Bits, Recipe, advance
from autopar.backends.cpu.runtime.abi import Atomic
from autopar.backends.llvm.builder import F64, I32, I64, PTR, WORD, SsaValue

# Other threads read these while they change. What they read is only a guess.
_PROGRESS = Atomic(rng_ops.PROGRESS * WORD)
_STATE = (Atomic(CORE * WORD), Atomic((CORE + 1) * WORD))
_STATE_BYTES = 2 * WORD
# Outputs for each draw on average, and bounds on that figure's error and on one draw's deviation.
_OUTPUTS = {"normal": 1.02199, "exponential": 1.03352}
_ERROR, _DEVIATION = 1e-4, 0.23
_DEVIATIONS, _LEAST_MARGIN = 5, 32


def _own_copy(shared: Bits) -> Bits:
    f, size = shared.f, shared.engine.words * WORD
    own = Bits(shared.engine, f.reserve(f"[{shared.engine.words} x i64]"))
    f.call("memset", PTR, own.record, f.constant(I32, 0), size)
    for k, word in enumerate(_STATE):
        own.word(CORE + k).set(word.load(shared.record))
    own.set_wide(CORE + 2, shared.wide(CORE + 2))
    return own


def _drawer(action: str, own: Bits) -> Callable[[], SsaValue]:
    return partial(
        own.call_helper, action, F64, getattr(generator, action), attributes="alwaysinline"
    )


def _checkpoints(tape: SsaValue, count: SsaValue) -> tuple[SsaValue, SsaValue]:
    """Where the states before the first few draws are kept, and those `count` draws later."""
    heads = tape + (count + MOST_SLACK) * WORD
    return heads, heads + MOST_SLACK * _STATE_BYTES


def _speculate(
    action: str, shared: Bits, tape: SsaValue, first: SsaValue, count: SsaValue
) -> SsaValue:
    """Fills the tape, and gives the slack: at how many places the true draws may begin on it."""
    f, ahead = shared.f, first - _PROGRESS.load(shared.record)
    with f.when(ahead <= 0):
        f.ret(0)
    own, distance = _own_copy(shared), ahead.convert("sitofp", F64)
    uncertainty = f.intrinsic("sqrt", distance) * (_DEVIATIONS * _DEVIATION) + distance * _ERROR
    margin = f.intrinsic(
        "smin", uncertainty.convert("fptosi", I64) + _LEAST_MARGIN, MOST_SLACK // 2
    )
    guess = (distance * _OUTPUTS[action]).convert("fptosi", I64)
    own.call_helper("advance", I64, advance, f.intrinsic("smax", guess - margin, 0))
    slack, draw = margin * 2, _drawer(action, own)
    with f.count(0, count + slack) as k:
        for checkpoints, place in zip(_checkpoints(tape, count), (k, k - count), strict=True):
            with f.when(place.compare("ult", slack), rare=True):
                state = own.word(CORE).address
                f.call("memcpy", PTR, checkpoints + place * _STATE_BYTES, state, _STATE_BYTES)
        (tape + k * WORD).store(draw())
    return slack


def _resynchronise(
    action: str, shared: Bits, tape: SsaValue, first: SsaValue, count: SsaValue, slack: SsaValue
) -> SsaValue:
    """Moves the generator past the chunk's draws, and gives the place of the first on the tape."""
    f, own = shared.f, _own_copy(shared)
    heads, tails = _checkpoints(tape, count)

    def publish(state: SsaValue) -> None:
        for k, word in enumerate(_STATE):
            word.store(shared.record, (state + k * WORD).load(I64))
        _PROGRESS.store(shared.record, first + count)

    with f.count(0, slack) as k:
        low, high = (
            (heads + k * _STATE_BYTES + half * WORD).load(I64).eq(own.word(CORE + half).get())
            for half in range(2)
        )
        with f.when(low & high, rare=True):
            publish(tails + k * _STATE_BYTES)
            f.ret(k)
    draw = _drawer(action, own)
    with f.count(0, count) as k:
        (tape + k * WORD).store(draw())
    publish(own.word(CORE).address)
    return f.constant(I64, 0)


RECIPES: dict[str, Recipe] = {
    "start_resync": lambda bits: _PROGRESS.store(bits.record, 0),
    **{f"sketch_{action}": partial(_speculate, action) for action in _OUTPUTS},
    **{f"resync_{action}": partial(_resynchronise, action) for action in _OUTPUTS},
}
