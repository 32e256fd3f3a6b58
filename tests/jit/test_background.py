"""The default tiering, in whole programs: measure, compile in a helper, and store the verdict."""

import os
import subprocess
import sys
import textwrap
import time

import pytest

PRELUDE = """
import os, sys, time
from autopar import autopar
from autopar.api.decorator import program_of
from autopar.jit import helper

helper._NICENESS = 0  # or other tests would starve it
forks = []
sys.addaudithook(lambda event, _: forks.append(event) if event == "os.fork" else None)

def specialisations(function):
    return [each for site in program_of(function).sites for each in site.specialisations]

def kernel_calls(function):
    return sum(each.native_calls for each in specialisations(function))

def until(is_done, function, *arguments):
    '''Calls it as a patient user would, and checks each answer.'''
    expected = function.__wrapped__(*arguments)
    while not is_done(function):
        assert function(*arguments) == expected
        time.sleep(0.01)
    return expected

def has_compiler():
    return "autopar.jit.specialise" in sys.modules
"""
TOTAL = """
@autopar
def total(n):
    s = 0
    for i in range(n):
        s += i * i % 7
    return s
"""
OPAQUE = """
@autopar
def joined(n):
    text = ""
    for i in range(n):
        text = os.path.join(text[-3:], str(i))
    return text
"""


@pytest.fixture
def run(sandbox):
    def output(*parts, mode="background", words=()):
        text, path = "".join(map(textwrap.dedent, (PRELUDE, *parts))), sandbox.folder / "job.py"
        if not (path.exists() and path.read_text() == text):  # an edit ends the stored refusals
            path.write_text(text)
        settings = {"AUTOPAR_COMPILE": mode, "AUTOPAR_CACHE_DIR": str(sandbox.folder / "cache")}
        status, printed, errors = sandbox.python(*words, "job.py", **settings)
        assert (status, errors) == (0, "")
        return printed.split()

    return output


def test_cold_code_forks_nothing_and_loads_nothing(run):
    shown = 'print(total(10), len(forks), has_compiler(), "numpy" in sys.modules)'
    assert run(TOTAL, shown) == ["19", "0", "False", "False"]


def test_a_hot_function_gets_a_kernel_though_its_process_loads_no_compiler(run):
    shown = "print(until(kernel_calls, total, 70_000), has_compiler())"
    assert run(TOTAL, shown) == ["140000", "False"]


def test_a_kernel_takes_over_in_mid_loop(run):
    """CPython would not finish within the sandbox's limit."""
    assert run(TOTAL, "print(total(2_100_000_000), has_compiler())") == ["4200000000", "False"]


def test_a_kernel_takes_over_in_a_while_loop_under_autopar_run(run):
    script = """
    def count(n):
        s = 0
        while n:
            s, n = s + n % 3, n - 1
        return s
    print(count(3_000_000_000))
    """
    assert run(script, words=("-m", "autopar", "run")) == ["3000000000"]


def test_a_comprehension_that_runs_once_gets_a_kernel_for_the_next_process(run):
    script = """
    from autopar.base import overhead
    overhead.credit(1e12)

    class Square:
        def __init__(self, side):
            self.side = side

    class Cube(Square):
        pass

    @autopar
    def total(shapes):
        return sum(shape.side * k % 7 for shape in shapes for k in range(7000))

    print(total([kind(side) for side in range(700) for kind in (Square, Cube)]), end=" ")
    print(kernel_calls(total))
    while helper.is_busy():
        time.sleep(0.05)
    print(any("analysis.lowering" in name for name in sys.modules))
    """
    assert run(script) == ["25200000", "0", "False"]
    assert run(script) == ["25200000", "1", "False"]


def test_a_kernel_whose_errors_are_raised_by_lambdas_is_loaded(run):
    script = """
    import heapq
    @autopar
    def drained(n):
        heap, total = [k * 7 % 1000 for k in range(n)], 0
        heapq.heapify(heap)
        for k in range(n if n > 3 else 4):
            total += heapq.heappop(heap) * k
        return total
    until(kernel_calls, drained, 50_000)
    print(any("analysis.lowering" in name for name in sys.modules))
    try:
        drained(3)
    except IndexError as error:
        print(error)
    """
    assert run(script) == ["False", "index", "out", "of", "range"]


def test_a_compile_that_the_end_cut_off_is_not_begun_again(run):
    script = """
    from autopar.base import overhead
    from autopar.jit import promotion
    overhead.credit(1e12)
    promotion._LONG_COMPILE, promotion._MUCH_LONGER = 0, 1e9
    promotion.Promoter._compile = lambda *_: time.sleep(600)
    total(5_000_000)
    print(len(forks))
    """
    assert run(TOTAL, script) == ["1"]
    assert run(TOTAL, script) == ["0"]


def test_quick_calls_are_not_followed_while_their_regions_wait(run):
    script = """
    from autopar.jit.call_site import CallSite
    helper.start(lambda: time.sleep(600), print)
    followed, clone = [], CallSite._clone
    CallSite._clone = lambda *given: followed.append(1) or clone(*given)

    def leaves(depth, width=4):
        count = int(not depth)
        for _ in range(width if depth else 0):
            count += leaves(depth - 1)
        return count

    @autopar
    def forest(count):
        return [leaves(6) for _ in range(count)]

    print(sum(forest(400)), len(followed) < 400 * 4**6 // 10)
    """
    assert run(script) == ["1638400", "True"]


def test_a_cancelled_helper_ends_with_no_reply_and_no_blame(run):
    script = """
    replies = []
    helper.start(lambda: time.sleep(600), replies.append)
    helper.cancel()
    while helper.is_busy():
        time.sleep(0.01)
    print(replies, helper._state.failures)
    """
    assert run(script) == ["[]", "0"]


def test_the_helper_takes_none_of_autopars_threads_for_the_programs(run):
    script = """
    from autopar.jit.transactions import contention
    contention.start_own_thread(lambda: time.sleep(600))
    replies = []
    def survey():
        time.sleep(0.1)
        return repr(contention.survey()[1]).encode()
    time.sleep(0.1)
    helper.start(survey, replies.append)
    while helper.is_busy():
        time.sleep(0.01)
    print(replies[0].decode())
    """
    assert run(script) == ["False"]


def test_a_kernel_takes_over_in_mid_recursion(run):
    script = """
    @autopar
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
    print(fibonacci(46))
    """
    assert run(script) == ["1836311903"]


@pytest.mark.parametrize("mode", ["background", "wait"])
def test_a_warm_start_needs_neither_helper_nor_compiler(run, mode):
    script = TOTAL, "until(kernel_calls, total, 2_000_000)\nprint(len(forks), has_compiler())"
    run(*script, mode="wait")
    assert run(*script, mode=mode) == ["0", "False"]


def test_a_refusal_is_stored_with_its_reason(run):
    script = """
    until(specialisations, joined, 3000)
    refusal = specialisations(joined)[0]
    print(min(len(forks), 1), refusal.reason.code.value, "os.path.join" in refusal.reason_span.text)
    """
    cold, warm = run(OPAQUE, script), run(OPAQUE, script)
    assert (cold[0], warm[0]) == ("1", "0")
    assert cold[1:] == warm[1:] and cold[2] == "True"


def test_one_helper_answers_for_every_loop_around_a_call_that_never_compiles(run):
    script = """
    from autopar.base import overhead
    overhead.credit(1e12)
    @autopar
    def joined(n):
        for i in range(n):
            for j in range(300):
                text = os.path.join(str(i), str(j))
        return text
    loops = [site for site in program_of(joined).sites if site.head]
    until(lambda _: all(site.specialisations for site in loops), joined, 30)
    print(len(loops), len(forks))
    """
    assert run(script) == ["2", "1"]


def test_a_refusal_for_a_flag_that_is_on_is_not_stored(run):
    script = """
    @autopar
    def total(n, is_verbose):
        s = 0
        for i in range(n):
            s += i * i % 7
            if is_verbose:
                os.path.join("a", "b")
        return s

    is_verbose = not os.path.exists("ran")
    open("ran", "w").close()
    until(specialisations, total, 20_000, is_verbose)
    print(specialisations(total)[0].kernel is not None)
    """
    assert (run(script), run(script)) == (["False"], ["True"])


CHANGES = {
    "helper": "def weight(i): return i * {}",
    "default": "def weight(i, by={}): return i * by",
    "keyword default": "def weight(i, *, by={}): return i * by",
    "method": "class W:\n def __call__(self, i): return i * {}\nweight = W()",
    "enum": "import enum\nclass W(enum.Enum):\n BY = {}\ndef weight(i): return i * W.BY.value",
    "field": (
        "import dataclasses\n@dataclasses.dataclass\nclass W:\n by: int = {}\n"
        "def weight(i): return i * W().by"
    ),
}


@pytest.mark.parametrize("source", CHANGES.values(), ids=CHANGES)
def test_a_stored_kernel_is_not_used_for_changed_code(run, sandbox, source):
    script = """
    from weights import weight
    @autopar
    def total(n):
        s = 0
        for i in range(n):
            s += weight(i)
        return s
    print(total(1_000_001), kernel_calls(total) > 0, has_compiler())
    """
    for factor, compiles in ((2, True), (2, False), (30, True)):
        sandbox.write("weights.py", source.format(factor))
        expected = [str(factor * 500_000_500_000), "True", str(compiles)]
        assert run(script, mode="wait") == expected


def test_a_stored_kernel_is_not_used_where_the_same_code_means_something_else(run):
    pytest.importorskip("scipy")
    script = """
    import abc, numpy, scipy.special
    def new_class():
        class Local: pass
        return Local
    class Base(abc.ABC): pass
    First, Second, expm1 = new_class(), new_class(), scipy.special.expm1
    class Plain: pass
    if os.path.exists("later"):
        Second, expm1 = First, numpy.expm1
    else:
        Base.register(Plain)
        open("later", "w").close()

    @autopar(parallel="never")
    def aliased(n):
        return sum(i if First is Second else i % 3 for i in range(n))
    @autopar(parallel="never")
    def registered(n, thing=Plain()):
        return sum(i if isinstance(thing, Base) else i % 3 for i in range(n))
    @autopar(parallel="never")
    def namesake(n):
        return sum(float(expm1(i % 97 * 0.037)) * 2.0**53 % 1024 for i in range(n))
    for function, n in ((aliased, 2_000_000), (registered, 2_000_000), (namesake, 400_000)):
        print(function(n) == function.__wrapped__(n) and kernel_calls(function) > 0)
    """
    assert run(script, mode="wait") + run(script, mode="wait") == ["True"] * 6


def test_loading_a_kernel_keeps_none_of_its_inputs(run):
    script = """
    import gc, weakref
    class Job:
        size = 2_000_000
    @autopar
    def total(job):
        return sum(i * i % 7 for i in range(job.size))
    gc.disable()
    job = Job()
    watch = weakref.ref(job)
    total(job)
    del job
    print(kernel_calls(total), has_compiler(), watch() is None)
    """
    run(script, mode="wait")
    assert run(script, mode="wait") == ["1", "False", "True"]


@pytest.mark.parametrize(
    "mishap",
    [
        "def ban(): raise PermissionError\nos.fork = ban\n",
        "sys.addaudithook(lambda event, _: 1 / (event != 'os.fork'))\n",
        "helper._step_aside = lambda _: os._exit(1)\n",
    ],
    ids=["banned", "audited", "crashes"],
)
def test_without_a_helper_the_answers_stay_right(run, mishap):
    script = """
    print(until(lambda f: not helper.is_available() or specialisations(f), total, 70_000))
    print(total(70_000), kernel_calls(total))
    """
    assert run(mishap, TOTAL, script) == ["140000", "140000", "0"]


def test_the_program_does_not_notice_the_helper(run, sandbox):
    script = """
    import gc, signal, tempfile, threading
    log = open("log.txt", "w")
    log.write("once")
    signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
    gc.disable()
    garbage = [tempfile.TemporaryDirectory()]
    garbage.append(garbage)
    folder = garbage[0].name
    del garbage
    until(kernel_calls, total, 70_000)
    try:
        os.wait()
    except ChildProcessError:
        print("childless")
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    print(threading.active_count(), os.path.isdir(folder), gc.isenabled(), len(blocked))
    """
    assert run(TOTAL, script, words=("-W", "ignore")) == ["childless", "1", "True", "False", "0"]
    assert (sandbox.folder / "log.txt").read_text() == "once"


@pytest.mark.parametrize(
    "hook",
    [
        "os.register_at_fork(after_in_child=lambda: print(flush=True))",
        "os.register_at_fork(before=lock.acquire, after_in_parent=lock.release)",
    ],
)
def test_the_programs_fork_hooks_are_not_run(run, hook):
    script = f"""
    import asyncio, concurrent.futures.thread, functools, logging, random, threading
    os.register_at_fork(after_in_child=functools.cache(random.seed).cache_clear)  # as in Matplotlib
    print(helper.is_available())
    lock = threading.Lock()
    {hook}
    with lock:
        for _ in range(20):
            total(200_000)
    print(len(forks))
    """
    assert run(TOTAL, script) == ["True", "0"]


def test_a_slow_first_iteration_buys_no_compile(run):
    script = """
    helper.is_available = lambda: False
    @autopar
    def total(n):
        s = 0
        for i in range(n):
            s += i if i else time.sleep(0.1) or 0
        return s
    print(total(5000), has_compiler())
    """
    assert run(script) == ["12497500", "False"]


def test_the_helper_finalises_nothing_that_other_threads_hold(run, sandbox):
    script = """
    import concurrent.futures, tempfile, threading
    class Own(threading.local): pass
    logs, folders = threading.local(), Own()
    def prepare():
        logs.file, folders.one = open("log.txt", "w"), tempfile.TemporaryDirectory()
        logs.file.write("once")
        return folders.one.name
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        folder = pool.submit(prepare).result()
        until(lambda _: forks, total, 70_000)
        print(os.path.isdir(folder))
    """
    assert run(TOTAL, script) == ["True"]
    assert (sandbox.folder / "log.txt").read_text() == "once"


def test_a_file_that_takes_the_number_of_the_helpers_pipe_is_left_alone(run):
    script = """
    helper.start(lambda: time.sleep(0.2) or b"done", lambda reply: None)
    time.sleep(0.05)
    os.closerange(3, 100)
    files = [open("job.py") for _ in range(4)]
    while helper.is_busy():
        time.sleep(0.01)
    print({file.read(7).strip() for file in files})
    """
    assert run(script) == ["{'import'}"]


def test_autopars_threads_take_no_signal_and_call_no_mock(run):
    script = """
    import signal
    naps, sleep, woken = [], time.sleep, []
    time.sleep = naps.append
    helper.after_a_nap(lambda: woken.append(sleep(0.2)))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    while not woken:
        sleep(0.01)
    print(signal.sigwait([signal.SIGUSR1]).name, len(naps))
    """
    assert run(script) == ["SIGUSR1", "0"]


@pytest.mark.parametrize(
    "step", ["function.plan_regions", "function.rewrite", "verdicts.os.scandir"]
)
def test_a_timeout_is_not_lost_in_autopars_own_work(run, step):
    script = f"""
    import signal
    from autopar.jit import function, verdicts
    def time_out(*_):
        raise TimeoutError
    def interrupted(*arguments, step={step}, **keywords):
        signal.raise_signal(signal.SIGALRM)
        return step(*arguments, **keywords)
    signal.signal(signal.SIGALRM, time_out)
    {step} = interrupted
    def total(n):
        return sum(i * i % 7 for i in range(n))
    try:
        total = autopar(total)
        for _ in range(20):
            total(100_000)
    except TimeoutError:
        print("timed out")
    """
    assert run(script) == ["timed", "out"]


def test_a_while_loop_survives_its_head_being_switched_off_by_another_thread(run):
    script = """
    @autopar
    def halved(n):
        while n > 1:
            n //= 2
    head = program_of(halved).sites[0].head
    print(head.due, head.resume(8))
    """
    assert run(script) == ["False", "None"]


LEFT_AT_EXIT = {
    "generator": "def g(n):\n for i in range(n):\n  yield sum(range(i))\nkept = g(9)\nnext(kept)",
    "closure": (
        "def make(n):\n def f(k):\n  for i in range(k): k += i * n\n"
        " for i in range(n): f(i)\n return f\nkept = make(3)"
    ),
    "traceback": (
        "def f(n):\n for i in range(n): n += 1 // (i - 3)\n"
        "try: f(9)\nexcept Exception as error: kept = error"
    ),
    "typing": "import typing\nclass A:\n def f(self): pass\ntyping.Optional[A]",
    "finaliser": "class A:\n def __del__(self):\n  for i in range(3): i += 1\nkept = A()",
}


@pytest.mark.parametrize("source", LEFT_AT_EXIT.values(), ids=LEFT_AT_EXIT)
def test_a_file_left_open_is_flushed_whatever_else_is_left(sandbox, source):
    sandbox.write("job.py", f"log = open('log.txt', 'w')\nlog.write('kept')\n{source}")
    assert sandbox.autopar("run", "job.py", AUTOPAR_COMPILE="background") == (0, "", "")
    assert (sandbox.folder / "log.txt").read_text() == "kept"


@pytest.mark.parametrize("size", [20_000, 2_000_000])
def test_a_file_left_open_is_flushed_though_the_helper_is_at_work(run, sandbox, size):
    script = f"""
    log = open("log.txt", "w")
    log.write("kept")
    while not helper.is_busy():
        total({size})
    """
    run(TOTAL, script)
    assert (sandbox.folder / "log.txt").read_text() == "kept"


def test_tiering_up_keeps_no_input_alive(run):
    script = """
    import gc, weakref
    import numpy as np

    @autopar
    def doubled(values):
        for i in range(len(values)):
            values[i] *= 2

    gc.disable()
    kept = 0
    while kernel_calls(doubled) < 2:
        values = np.ones(20_000)
        doubled(values)
        reference, values = weakref.ref(values), None
        kept += reference() is not None
    print(kept)
    """
    assert run(script) == ["0"]


def test_the_helper_ends_with_a_program_that_is_killed(sandbox):
    script = """
    from autopar.jit.promotion import Promoter
    def stall(*_):
        with open("pid.partial", "w") as file:
            file.write(str(os.getpid()))
        os.rename("pid.partial", "pid")
        time.sleep(1000)
    Promoter._compile = stall
    until(lambda _: os.path.exists("pid"), total, 70_000)
    os.kill(os.getpid(), 9)
    """
    sandbox.write("job.py", PRELUDE + TOTAL + textwrap.dedent(script))
    cache = str(sandbox.folder / "cache")
    assert sandbox.python("job.py", AUTOPAR_COMPILE="", AUTOPAR_CACHE_DIR=cache)[0] == -9
    command = ["ps", "-o", "stat=", "-p", (sandbox.folder / "pid").read_text()]
    for _ in range(600):
        state = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        if state[:1] in ("", "Z"):
            break
        time.sleep(0.1)
    assert state[:1] in ("", "Z")


def test_a_kernel_that_loses_is_retired_and_stays_so(run):
    script = """
    sites = program_of(total).sites
    def is_decided(_):
        for each in specialisations(total):
            if each.kernel and not hasattr(each, "is_slowed"):
                each.is_slowed = True
                each.run_through(lambda *a, run=each.kernel.run: time.sleep(0.2) or run(*a))
        is_plain = total.__code__ is total.__wrapped__.__code__
        return is_plain and not any(site.is_asleep for site in sites)
    while not is_decided(total):
        total(20_000)
    reasons = [*(site.why_retired for site in sites), *(s.reason for s in specialisations(total))]
    print(any(r and r.code.value == "slower" for r in reasons), kernel_calls(total) > 0, forks > [])
    """
    assert run(TOTAL, script) == ["True", "True", "True"]
    assert run(TOTAL, script) == ["True", "False", "False"]


def test_a_step_of_microseconds_gets_its_plain_code_back(run):
    script = """
    while total.__code__ is not total.__wrapped__.__code__:
        total(3)
    print(kernel_calls(total), has_compiler())
    """
    assert run(TOTAL, script) == ["0", "False"]


def test_a_fault_in_the_helper_gives_one_warning(run):
    script = """
    import warnings
    from autopar.analysis import pipeline
    pipeline.specialise = None
    @autopar
    def twice(n):
        s = 0
        for i in range(n):
            s += i % 7
        print(end=str(object())[:0])
        for i in range(n):
            s += i % 5
        return s
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        until(lambda f: len({each.site for each in specialisations(f)}) > 1, twice, 50_000)
    print(*(warning.category.__name__ for warning in caught))
    """
    assert run(script) == ["CompilerFault"]


def test_processes_that_share_a_cache_compile_a_kernel_once(tmp_path):
    script = """
    import sys, time
    from autopar.compiler import cache
    def make():
        print("made")
        time.sleep(1)
        return {}, b"code"
    assert cache.made_once("ab" * 32, make) == ({}, b"code")
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    environment = os.environ | {"AUTOPAR_CACHE_DIR": str(tmp_path)}
    crowd = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(3)]
    assert b"".join(process.communicate()[0] for process in crowd).split() == [b"made"]
    assert [process.returncode for process in crowd] == [0] * 3


def test_an_unknown_mode_is_named(sandbox):
    sandbox.write("job.py", PRELUDE + TOTAL)
    status, _, errors = sandbox.python("job.py", AUTOPAR_COMPILE="later")
    assert status == 1
    assert "AUTOPAR_COMPILE must be 'background' or 'wait', not 'later'" in errors


TIGHT = """
class Pages:
    def __iter__(self):
        return iter(range(3))
    def __del__(self):
        print("freed")

def tight(items, stop):
    seen, n = [], 0
    for page in Pages():
        print(page, sorted(locals()))
    for item in items:
        if item % 3 == 0:
            continue
        if item == stop:
            break
        seen.append(item.__add__(1))
    while (n := n + 1) < 400_000:
        if n % 3 == 0:
            continue
        if n == stop:
            break
        yield n.__add__(item)
    yield sum(seen), seen[-1], item, n

for items in (range(600_000), range(600_000, 0, -2), list(range(600_000)), iter(range(600_000))):
    for stop in (350_002, -1):
        print(hash(tuple(tight(items, stop))))
"""


def test_short_loops_that_stay_in_cpython_keep_their_meaning(run):
    assert run(TIGHT, words=("-m", "autopar", "run")) == run(TIGHT)


WATCHED = """
import collections, itertools, traceback
from autopar.base import overhead
overhead.credit(1e10)

class Multi(dict):
    def items(self):
        return [(key, values[0]) for key, values in super().items()]
    def __iter__(self):
        return iter(sorted(super().keys()))

class Tickets:
    numbers = itertools.count(5)
    def count(self):
        return self.numbers

ordered, table, members, tickets = collections.OrderedDict(a=1, b=2), {1: 1}, {1, 2}, Tickets()
ordered.move_to_end("a")
shadowed = collections.Counter(a=1)
shadowed.items = None

def from_afar():
    for n in itertools.count(10**20):
        return n
def in_strides():
    for n in itertools.count(0, -(10**18)):
        if n < -(10**20):
            return n
def endless():
    for n in range(10**400):
        if n.real > 300_000:
            return n
def bases_items():
    for pair in dict.items(Multi(b=[1], a=[2])):
        yield pair
def bases_keys():
    for key in dict.keys(Multi(b=[1], a=[2])):
        yield key
def bases_values():
    for value in dict.values(ordered):
        yield value
def hidden_items():
    for pair in dict.items(shadowed):
        yield pair
def shared():
    for n in tickets.count():
        if n > 8:
            return next(tickets.numbers)
class Noisy:
    def __getattr__(self, name):
        print("asked for", name)
    def __iter__(self):
        return self
    def __next__(self):
        raise StopIteration
    def __del__(self):
        print("freed")
def released(items):
    for k, item in zip(range(3), items):
        items[k] = None
    for k, item in enumerate(Noisy()):
        pass
def emptied(items, k=0):
    for item in items:
        items[k], k = None, k + 1
        print(k)
def growing():
    for key in table:
        table[key + 1] = 1
def shrinking():
    for member in members:
        members.discard(member)

sys.modules["pandas"] = None
released([Noisy() for _ in range(3)])
emptied([Noisy() for _ in range(20)])
print(from_afar(), in_strides(), endless(), shared())
print(*bases_items(), *bases_keys(), *bases_values(), *hidden_items())
for function in (growing, shrinking):
    try:
        function()
    except RuntimeError as error:
        print(error, *traceback.extract_tb(error.__traceback__))
"""


def test_a_loop_that_is_being_timed_gets_the_same_items(run):
    assert run(WATCHED, words=("-m", "autopar", "run")) == run(WATCHED)


def test_a_function_that_the_budget_turned_away_is_compiled_later(run):
    script = """
    from autopar.base import overhead
    from autopar.jit import registry

    def total(n):
        return sum(i * i % 7 for i in range(n))

    overhead.charge("losing", 1e12)
    print({total(7_000) for _ in range(300)}, len(registry.all_units()))
    overhead.charge("losing", -1e12)
    sites = lambda: (site for unit in registry.all_units() for site in unit.sites)
    while not any(each.native_calls for site in sites() for each in site.specialisations):
        assert int(str(total(7_000))) == 14_000 and os.getpid()
    """
    assert run(script, words=("-m", "autopar", "run")) == ["{14000}", "0"]


ROWS = """
import pandas as pd
from autopar.base import overhead

overhead.credit(1e9)  # a loaded machine would use up the budget

@autopar
def flagged(frame):
    return frame.apply(lambda row: row["x"] > 9 and row["day"].month == 2, axis=1).sum()

frame = pd.DataFrame({"x": range(8000), "day": pd.date_range("2020", periods=8000)})
print(flagged(frame), kernel_calls(flagged))
while helper.is_busy():
    time.sleep(0.01)
print(has_compiler())
"""


def test_a_loop_of_pandas_that_runs_once_has_its_kernel_in_the_next_process(run):
    total, *first = run(ROWS)
    assert (first, run(ROWS)) == (["0", "False"], [total, "1", "False"])


def test_autopar_run_finds_the_apply_of_a_function_that_is_called_once(run):
    script = ROWS.replace("@autopar\n", "")
    total, *_ = run(script, words=("-m", "autopar", "run"))
    assert run(script, words=("-m", "autopar", "run")) == [total, "1", "False"]
