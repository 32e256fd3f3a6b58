"""Runs a generated program while signals arrive, or while a second thread shares its data."""

import bisect
import contextlib
import dis
import io
import random
import signal
import sys
import threading
import warnings
from collections import defaultdict

import numpy as np

from autopar import autopar
from autopar.base.errors import CompilerFault
from tests.support.generated.comparison import how_it_ran, load
from tests.support.generated.keyed import by_owner

_SIZES = ((67, 5), (150, 2))
_ROUNDS = 12


class _Interrupt(BaseException):
    pass


class _TracedOutput(io.StringIO):
    """`print` runs signal handlers between its writes, which a tracer sees only if in Python."""

    def write(self, text):
        return super().write(text)


class _Run:
    """One call, with all that a signal handler could see of it."""

    def __init__(self, program, size, output=io.StringIO):
        self._arguments, self._printed = program.arguments.make(*size), output()
        self._draws = "random." in program.source
        random.seed(0)
        np.random.seed(0)

    def call(self, fn, watching):
        with contextlib.redirect_stdout(self._printed), warnings.catch_warnings(record=True) as got:
            warnings.simplefilter("default")
            with contextlib.suppress(Exception, _Interrupt), watching:
                fn(*self._arguments)
        assert not [str(w.message) for w in got if w.category is CompilerFault]

    def state(self):
        parts = [*map(_digest, self._arguments), self._printed.getvalue()]
        if self._draws:
            _, key, *rest = np.random.get_state()
            parts += [random.getstate(), key.tobytes(), *rest]
        return hash(tuple(parts))


def _digest(value):
    if not isinstance(value, np.ndarray):
        return repr(value)
    return np.where(value == value, value, np.nan).tobytes()


def _history(program, fn, size):
    """When CPython is in each state in which it could run a handler, and its last state."""
    run = _Run(program, size, _TracedOutput)
    times, clock = defaultdict(list), iter(range(sys.maxsize))

    def note(*_):
        times[run.state()].append(next(clock))

    has_called = False

    def trace(frame, event, _):
        """A handler also runs after each call, and a profiler sees none of Cython's."""
        nonlocal has_called
        frame.f_trace_opcodes = True
        if has_called or event != "opcode":
            note()
        has_called = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("CALL")
        return trace

    @contextlib.contextmanager
    def tracing():
        sys.settrace(trace)
        sys.setprofile(note)
        try:
            yield
        finally:
            sys.setprofile(None)
            sys.settrace(None)

    run.call(fn, tracing())
    note()
    return times, run.state()


@contextlib.contextmanager
def _signals(handler, pause):
    """The timer is set anew after each signal, so that the program gets on however slow it is."""
    is_on = [True]

    def handle(*_):
        if is_on:
            handler()
            signal.setitimer(signal.ITIMER_REAL, pause())

    previous = signal.signal(signal.SIGALRM, handle)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, pause())
            yield
        finally:
            is_on.clear()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def compare_under_signals(program, folder, chance, **options):
    """Handlers must see CPython's states, in its order. One that raises must leave such a state."""
    fn, path = load(program, folder)
    decorated = autopar(**options)(fn)
    for size in _SIZES:
        times, last = _history(program, fn, size)
        _Run(program, size).call(decorated, contextlib.nullcontext())
        for number in range(_ROUNDS):
            raises_at = chance.randint(1, 4) if number % 3 else 0
            seen = _states_seen(_Run(program, size), decorated, chance, raises_at)
            where, now = f"size {size}, {raises_at=}{program}", 0
            for state in seen:
                later = times[state][bisect.bisect_left(times[state], now) :]
                assert later, f"{'an earlier' if times[state] else 'an unknown'} state, {where}"
                now = later[0]
            is_cut_short = 0 < raises_at < len(seen)
            assert is_cut_short or seen[-1] == last, f"it ended in another state, {where}"
    path.unlink()
    return how_it_ran(decorated)


def _states_seen(run, decorated, chance, raises_at):
    seen = []

    def handler():
        seen.append(run.state())
        if len(seen) == raises_at:
            raise _Interrupt

    longest = chance.choice((1e-4, 4e-4, 2e-3))
    run.call(decorated, _signals(handler, lambda: chance.uniform(2e-5, longest)))
    return [*seen, run.state()]


def compare_with_a_second_thread(program, folder, chance, **options):
    """For a keyed program. The second thread runs it too, plain or compiled."""
    fn, path = load(program, folder)
    decorated = autopar(**options)(fn)
    for n, calls in ((200, 12), (4000, 3)):
        want, got = program.arguments.make(n), program.arguments.make(n)
        wanted, results = [[], []], [[], []]
        with contextlib.redirect_stdout(io.StringIO()):
            for who in (0, 1):
                _call_often(fn, want, who, calls, wanted[who])
            _call_often(decorated, program.arguments.make(n), 0, 1, [])
            other = chance.choice((fn, decorated))
            second = threading.Thread(target=_call_often, args=(other, got, 1, calls, results[1]))
            with _switching_often():
                second.start()
                _call_often(decorated, got, 0, calls, results[0])
                second.join()
        assert results == wanted, f"{n=} {results=} {wanted=}{program}"
        assert by_owner(got) == by_owner(want), f"{n=}{program}"
    path.unlink()
    return how_it_ran(decorated)


def _call_often(fn, shared, who, calls, results):
    for _ in range(calls):
        try:
            results.append(fn(*shared, who))
        except Exception as error:
            results.append(repr(error))


@contextlib.contextmanager
def _switching_often():
    previous = sys.getswitchinterval()
    sys.setswitchinterval(2e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(previous)
