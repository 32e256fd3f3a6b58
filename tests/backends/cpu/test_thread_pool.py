import ctypes
import ctypes.util
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autopar.backends.cpu.runtime import abi
from tests.support.runtime_harness import FOREVER, INNER_BLOCKS, MARK, launch, run_python, script

each_dealing = pytest.mark.parametrize("flags", [0, abi.IN_ORDER, abi.SERIAL])
each_team = pytest.mark.parametrize("threads", [2, 5, 32])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def needing_a_worker():
    """Two chunks. The first waits for the second, which the caller therefore cannot reach."""
    rows = script(2)
    rows["awaited"][0] = 1
    return rows


@each_dealing
@pytest.mark.parametrize("threads", [0, 1, 2, 5, 32])
@pytest.mark.parametrize("chunks", [0, 1, 2, 7, 33, 1000])
def test_every_chunk_runs_once(chunks, threads, flags):
    rows = script(chunks)
    rows["polls"] = 20
    result = launch(rows, threads=threads, flags=flags, repeats=40)
    assert (result.status, result.stopped_at) == (abi.OK, chunks)
    assert (rows["runs"] == 40).all()
    assert len(set(rows["thread"])) <= max(threads, 1)
    assert result.threaded == (MARK if min(threads, chunks) > 1 and flags != abi.SERIAL else 0)


def test_a_negative_number_of_chunks_is_none():
    result = launch(script(0), blocks=-3)
    assert (result.status, result.stopped_at) == (abi.OK, 0)


@each_team
def test_many_short_launches_lose_no_chunk(threads):
    rows = script(40)
    launch(rows, threads=threads, repeats=30_000)
    assert (rows["runs"] == 30_000).all()


def test_32_threads_run_at_once():
    rows = script(64)
    rows["awaited"][:-2:2] = np.arange(2, 64, 2)  # each share's first chunk needs the next one's
    assert launch(rows, threads=32).status == abi.OK
    assert rows["total"][0] == sum(range(0, 64, 2))


def test_workers_wake_however_near_to_sleep_they_are():
    for pause in np.linspace(0, 1e-3, 300):
        rows = needing_a_worker()
        launch(rows, threads=2)
        assert rows["thread"][1] != threading.get_ident()
        until = time.perf_counter() + pause
        while time.perf_counter() < until:
            pass


@each_dealing
@each_team
def test_the_lowest_stopped_chunk_wins(threads, flags):
    random = np.random.default_rng(threads)
    for _ in range(150):
        rows = script(random.integers(1, 200))
        rows["polls"] = random.integers(0, 2000, len(rows))
        stops = random.integers(len(rows), size=random.integers(1, 6))
        rows["status"][stops] = random.choice([abi.FAILED, abi.HIT, abi.NO_MEMORY], len(stops))
        lowest = stops.min()
        rows["polls"][lowest + 1 :][::3] = FOREVER
        result = launch(rows, threads=threads, flags=flags)
        assert (result.status, result.stopped_at) == (rows["status"][lowest], lowest)
        assert result.site == lowest + 1000
        assert result.words == [lowest * 100 + word for word in range(abi.FAILURE_WORD_COUNT)]
        assert rows["finished"][: lowest + 1].all()
        assert rows["runs"].max() == 1
        assert set(rows["polled"]) <= {abi.OK, abi.ABANDONED}


def test_a_later_failure_that_comes_first_in_time_loses():
    rows = needing_a_worker()
    rows["status"] = abi.HIT, abi.FAILED
    result = launch(rows)
    assert (result.status, result.stopped_at, result.site) == (abi.HIT, 0, 1000)


def test_a_serial_launch_starts_nothing_after_a_stop():
    rows = script(10)
    rows["status"][4] = abi.HIT
    launch(rows, flags=abi.SERIAL)
    assert rows["runs"].tolist() == [1] * 5 + [0] * 5
    assert set(rows["thread"][:5]) == {threading.get_ident()}


@each_team
def test_a_single_pass_scan(threads):
    rows = script(500)
    rows["awaited"] = np.arange(500) - 1
    rows["polls"] = 200
    assert launch(rows, threads=threads, flags=abi.IN_ORDER).status == abi.OK
    assert (rows["total"] == np.arange(500).cumsum()).all()


@each_team
def test_a_wait_for_a_chunk_that_gave_up_ends(threads):
    rows, inner = script(100), script(INNER_BLOCKS)
    rows["awaited"] = np.arange(100) - 1
    rows["inner"][40] = inner.ctypes.data
    inner["polls"], inner["status"][5] = 20_000, abi.FAILED
    result = launch(rows, threads=threads, flags=abi.IN_ORDER)
    assert (result.status, result.stopped_at, result.site) == (abi.FAILED, 40, 1005)
    assert rows["finished"].tolist() == [1] * 40 + [0] * 60


@each_dealing
def test_nested_launches(flags):
    rows, inner = script(20), [script(INNER_BLOCKS) for _ in range(20)]
    rows["inner"] = [table.ctypes.data for table in inner]
    result = launch(rows, flags=flags, repeats=50)
    assert all((table["runs"] == 50).all() for table in inner)
    # The inner launches, whose mark is 1, get the pool only if the outer one leaves it free.
    assert result.threaded == (1 if flags == abi.SERIAL else MARK)


def test_a_stop_abandons_the_inner_launches_of_later_chunks():
    rows, both = script(2), script(2 * INNER_BLOCKS)
    both["polls"][INNER_BLOCKS + 1] = FOREVER
    both["awaited"][0] = INNER_BLOCKS
    rows["inner"] = both.ctypes.data, both[INNER_BLOCKS:].ctypes.data
    rows["status"][0] = abi.FAILED
    result = launch(rows)
    assert (result.status, result.stopped_at) == (abi.FAILED, 0)
    assert rows["polled"][1] == abi.ABANDONED
    assert both["finished"][INNER_BLOCKS:].tolist() == [1] + [0] * (INNER_BLOCKS - 1)


def test_many_python_threads_launch_at_once():
    def call(seed):
        rows = script(50 + seed)
        rows["polls"] = 50
        assert launch(rows, repeats=100).status == abi.OK
        assert (rows["runs"] == 100).all()
        rows["status"][seed] = abi.FAILED
        return launch(rows).site

    with ThreadPoolExecutor(12) as executor:
        assert list(executor.map(call, range(48))) == list(range(1000, 1048))


def test_only_a_tiny_serial_kernel_keeps_the_gil():
    assert launch(script(3), flags=abi.SERIAL).held_gil
    assert not launch(script(3), flags=abi.SERIAL, repeats=10_000).held_gil
    assert not launch(script(3)).held_gil


@each_dealing
@pytest.mark.parametrize("polls", [0, FOREVER])
def test_cancellation(flags, polls):
    rows, cancel = script(16), np.zeros(1, np.int64)
    rows["polls"] = polls
    timer = threading.Timer(0.02, cancel.fill, [1])
    timer.start()
    result = launch(rows, flags=flags, cancel=cancel, repeats=FOREVER)
    timer.join()
    assert result.status == abi.CANCELLED


def test_cancellation_wins_over_a_lower_failure():
    rows = needing_a_worker()
    rows["status"] = abi.FAILED, abi.CANCELLED
    result = launch(rows)
    assert (result.status, result.stopped_at) == (abi.CANCELLED, 0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="uses this processor's constants")
def test_workers_share_the_callers_rounding_and_flags():
    libm, upward, overflow = ctypes.CDLL(ctypes.util.find_library("m")), 0x800, 0x8
    rows = needing_a_worker()
    launch(needing_a_worker())
    rows["number"] = 3.0
    libm.fesetround(upward)
    try:
        launch(rows)
    finally:
        libm.fesetround(0)
    assert (rows["number"] == np.nextafter(1 / 3, 1)).all()

    rows = needing_a_worker()
    rows["number"][1] = 5e-324
    libm.feclearexcept(overflow)
    launch(rows)
    assert libm.fetestexcept(overflow)


def test_ctrl_c_reaches_every_thread():
    printed = run_python("""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        entry()
        busy, waiting, short = script(8), script(2), script(8)
        busy["polls"] = FOREVER
        waiting["polls"][1] = FOREVER
        waiting["polls"][0] = 1_000_000
        cases = (busy, 0), (busy, abi.SERIAL), (waiting, 0), (short, 0), (short, abi.SERIAL)
        for rows, flags in cases:
            rows["polled"] = 0
            try:
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                launch(rows, flags=flags, repeats=FOREVER)
            except KeyboardInterrupt:
                print(set(rows["polled"]) <= {0, abi.INTERRUPTED})
        print(launch(script(8)).threaded == MARK)
    """)
    assert printed == ["True"] * 6


def test_a_signal_handler_may_call_a_kernel_and_let_the_first_carry_on():
    printed = run_python("""
        import signal
        entry()
        rows = script(4)
        rows["awaited"][:3] = 3
        def handler(*_):
            inner = script(100)
            print(launch(inner).status, inner["runs"].sum())
            rows["finished"][3] = 1
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        print(launch(rows, blocks=3).status, rows["finished"].sum())
    """)
    assert printed == ["0", "100", "0", "4"]


def test_a_forked_child_gets_a_fresh_pool_even_while_the_old_one_is_busy():
    printed = run_python("""
        import os, signal, threading, time
        entry()
        busy, cancel = script(4), np.zeros(1, np.int64)
        busy["polls"] = FOREVER
        def fork():
            if (child := os.fork()) == 0:
                signal.alarm(60)
                rows = script(2)
                rows["awaited"][0] = 1
                os._exit(launch(rows).threaded)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        launch(script(8))
        time.sleep(0.02)
        fork()
        thread = threading.Thread(target=lambda: launch(busy, cancel=cancel))
        thread.start()
        while not busy["runs"].all():
            time.sleep(0.001)
        fork()
        cancel[0] = 1
        thread.join()
    """)
    assert printed == [str(MARK)] * 2


def test_a_running_kernel_on_a_daemon_thread_does_not_spoil_exit():
    printed = run_python("""
        import threading, time
        rows = script(8)
        rows["polls"] = FOREVER
        threading.Thread(target=launch, args=[rows], daemon=True).start()
        while not rows["runs"].any():
            time.sleep(0.001)
        print("leaving")
    """)
    assert printed == ["leaving"]


@linux_only
def test_workers_start_lazily_block_signals_and_sleep():
    printed = run_python("""
        import os, re, signal, time
        entry()
        before = set(os.listdir("/proc/self/task"))
        def workers():
            started = set(os.listdir("/proc/self/task")) - before
            return [Path(f"/proc/self/task/{thread}/status").read_text() for thread in started]
        for chunks, threads in (1, 8), (3, 8), (100, 8), (100, 2):
            launch(script(chunks), threads=threads)
            print(len(workers()))
        while not all("(sleeping)" in status for status in workers()):
            time.sleep(0.01)
        masks = [int(re.search(r"SigBlk:\\s*(\\w+)", status)[1], 16) for status in workers()]
        print(all(mask >> (signal.SIGINT - 1) & 1 for mask in masks))
        print(signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """)
    assert printed == ["0", "2", "7", "7", "True", "False"]


@linux_only
def test_a_launch_makes_do_when_threads_cannot_be_started():
    printed = run_python("""
        import resource
        entry()
        rows = script(100)
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        for room in 8 << 20, 80 << 20:
            resource.setrlimit(resource.RLIMIT_AS, (size + room, hard))
            print(launch(rows, threads=32).threaded, rows["runs"].sum())
    """)
    assert printed == ["0", "100", str(MARK), "200"]
