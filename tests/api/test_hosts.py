"""autopar inside other people's programs: their threads, processes, clusters and Numba."""

import pytest

PRELUDE = """
import numpy as np
from autopar import autopar, explain

def targets(function):
    return [region["target"] for region in explain(function).to_dict()["regions"]]

@autopar(parallel="always", threads=2)
def total(a):
    t = 0
    for i in range(len(a)):
        t += a[i] * a[i] % 7
    return t
"""


def test_many_threads_race_for_first_calls_and_then_share_kernels(sandbox):
    script = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
def words(text):
    return [ascii(word) for word in text.split()]
def mixed(a, text):
    count = 0
    for _ in range(20):
        count += len(words(text))
    return count + total(a)
together = threading.Barrier(8)
def work(number):
    a = np.arange(50_000 + number, dtype=[np.int64, np.int32][number % 2]) % 1000
    together.wait()
    results = {autopar(mixed)(a, "a b c") for _ in range(60)}
    return results == {60 + (a * a % 7).sum()}
with ThreadPoolExecutor(8) as pool:
    print(set(pool.map(work, range(8))), "cpu" in targets(total) + targets(autopar(mixed)))
"""
    assert sandbox.output(PRELUDE + script) == "{True} True\n"


def test_a_fork_while_other_threads_import_compile_and_run(sandbox):
    script = """
import os, signal, threading, time
a = np.arange(200_000) % 1000
def busy():
    for dtype in np.int64, np.int32, np.uint32:
        total(a.astype(dtype))
    while not done:
        total(a)
done, children = False, []
thread = threading.Thread(target=busy)
thread.start()
for delay in 0.02, 0.1, 0.1, 0.5:
    time.sleep(delay)
    if not (child := os.fork()):
        signal.alarm(60)
        is_right = total(a) == (a * a % 7).sum() and total(a[:99].astype(np.uint16)) == 196
        os._exit(0 if is_right and explain(total).to_dict()["regions"][0]["parallel"] else 1)
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children])
done = True
"""
    words = ("-W", "ignore::DeprecationWarning")  # later Pythons warn of any fork among threads
    assert sandbox.output(PRELUDE + script, *words) == "[0, 0, 0, 0]\n"


def test_multiprocessing_pickles_it_by_name(sandbox):
    script = """
import multiprocessing
if __name__ == "__main__":
    total(np.arange(99))
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(total, [np.arange(99)]), pool.apply(targets, (total,)))
"""
    words = ("-W", "ignore::DeprecationWarning")
    assert sandbox.output(PRELUDE + script, *words) == "196 ['cpu']\n" * 2


BY_VALUE = """
SHIFT = 1
def rest(k): return k % 7 + SHIFT
def make(scale):
    @autopar
    def closure(n):
        t = 0
        for k in range(n):
            t += rest(k) * scale
        return t
    return closure
def task(function, argument):
    return int(function(argument)), targets(function)
JOBS = [(total, np.arange(99)), (make(2), 7_000_000), (make(3), 7)]
"""
BY_VALUE_RESULTS = "[(196, ['cpu']), (56000000, ['cpu']), (84, "


def test_joblib_pickles_it_by_value_and_the_worker_compiles_it(sandbox):
    pytest.importorskip("joblib")
    script = """
from joblib import Parallel, delayed
print(Parallel(2)(delayed(task)(*job) for job in JOBS))
"""
    assert sandbox.output(PRELUDE + BY_VALUE + script).startswith(BY_VALUE_RESULTS)


def test_joblib_under_autopar_run(sandbox):
    pytest.importorskip("joblib")
    script = """
        import sys
        from joblib import Parallel, delayed
        SHIFT = 1
        def work(n):
            return sum(k % 7 + SHIFT for k in range(n)), "llvmlite" in sys.modules
        def twice():
            return Parallel(2)([delayed(work)(7_000_000)])
        print(twice(), work(7_000_000), twice())
    """
    result = (28_000_000, True)
    expected = f"{[result]} {result} {[result]}\n"
    assert sandbox.output(script, "-m", "autopar", "run") == expected


def test_dask(sandbox):
    pytest.importorskip("distributed")
    script = """
import dask.array, logging
from distributed import Client, LocalCluster
if __name__ == "__main__":
    blocks = dask.array.arange(99, chunks=10).map_blocks(lambda b: total(b)[None], chunks=(1,))
    print(blocks.sum().compute(scheduler="threads"))
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=2, processes=True, host="127.0.0.1",
            dashboard_address=None, silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        print(client.gather([client.submit(task, *job) for job in JOBS]))
"""
    printed = sandbox.output(PRELUDE + BY_VALUE + script)
    assert printed.startswith("196\n" + BY_VALUE_RESULTS)


def test_beside_numba_and_under_autopar_run(sandbox):
    pytest.importorskip("numba")
    script = """
def plain(a):
    t = 0
    for i in range(len(a)):
        t += a[i] % 3
    return t
a = np.arange(1_000_000)
first = plain(a), total(a)
import numba
@numba.njit(parallel=True)
def theirs(a):
    t = 0
    for i in numba.prange(len(a)):
        t += a[i] * a[i] % 7
    return t
@autopar(parallel="always")
def both(a):
    return theirs(a) - total(a)
print(first == (numba.njit(plain)(a), theirs(a)), {int(both(a)) for _ in range(20)}, targets(total))
"""
    assert sandbox.output(PRELUDE + script, "-m", "autopar", "run") == "True {0} ['cpu']\n"


def test_a_file_left_open_is_flushed_at_exit(sandbox):
    sandbox.output(PRELUDE + "out = open('log.txt', 'w')\nout.write(str(total(np.arange(99))))")
    assert (sandbox.folder / "log.txt").read_text() == "196"
