"""What target="cuda" moves, launches and reports, and what it does when something is lacking."""

import asyncio
import importlib
import os
import sys
from dataclasses import replace

import numpy as np
import pytest

from autopar import autopar, explain, independent
from autopar.api.decorator import program_of
from autopar.backends.cuda import device
from autopar.backends.cuda.streams import LaunchQueue
from autopar.compiler import driver
from autopar.targets import cuda
from tests.support import ROOT
from tests.support.on_gpu import assert_agrees, assert_same_on_gpu, compile_for_sm_90, loops_of
from tests.support.stand_in import card as cards
from tests.support.stand_in import compiler
from tests.support.stand_in.library import cupy_on


def on_gpu(fn, **options):
    """Decorates a twin, as a function's kernels stay on the device that they first ran on."""
    twin = type(fn)(fn.__code__.replace(), fn.__globals__)
    return autopar(twin, **{"target": "cuda", "parallel": "always", **options})


def diffuse(plate, steps):
    for _ in range(steps):
        around = plate[2:, 1:-1] + plate[:-2, 1:-1] + plate[1:-1, 2:] + plate[1:-1, :-2]
        plate[1:-1, 1:-1] = around / 4
    return plate


def plate(rows=9, columns=11):
    return np.random.default_rng(0).random((rows, columns))


def test_a_time_loop_moves_its_data_once_each_way(card):
    grid = plate(40, 50)
    assert on_gpu(diffuse)(grid, 20) is grid
    assert np.array_equal(grid, diffuse(plate(40, 50), 20))
    assert card.counts["uploaded"] == card.counts["downloaded"] == grid.nbytes


def test_long_runs_of_small_launches_replay_as_a_graph(card):
    assert np.array_equal(on_gpu(diffuse)(plate(), 400), diffuse(plate(), 400))
    assert 1 <= card.counts["graphs"] <= 2
    assert card.counts["launches"] < len(card.launched) / 4


def probed(field, steps):
    trace = []
    for step in range(steps):
        field *= 0.5
        field[7] += step
        trace.append(field[7])
    return trace


def test_single_elements_are_moved_singly(card):
    assert_same_on_gpu(probed, lambda: (np.ones(40_000), 4))
    assert card.counts["downloaded"] < 2 * (320_000 + 1000)


def evolve(population, generations, rng):
    for _ in range(generations):
        children = population + 0.1 * rng.random(population.shape)
        is_better = (children**2).sum(axis=1) < (population**2).sum(axis=1)
        population = np.where(is_better[:, None], children, population)
    return population


def test_a_population_stays_on_the_device(card):
    assert_same_on_gpu(evolve, lambda: (plate(64, 40) - 0.5, 12, np.random.default_rng(3)))
    assert card.counts["uploaded"] + card.counts["downloaded"] < 2 * 3 * 64 * 40 * 8
    assert card.peak < 10 * 64 * 40 * 8


def scaled(a, out):
    out[:] = a * 2
    squares = out * out
    return squares, squares[::-2], out, out[1:], squares.sum(), [float(x) for x in out[:2, 0]]


def test_cupy_in_gives_cupy_out(cupy):
    a, out = cupy.asarray(plate())[::-1, ::2], cupy.asarray(np.zeros((6, 9))).T
    want = scaled(plate()[::-1, ::2], np.zeros((6, 9)).T)
    got = on_gpu(scaled)(a, out)
    for mine, theirs in zip(got[:4], want, strict=False):
        assert type(mine) is cupy.ndarray and mine.strides == theirs.strides
        assert np.array_equal(mine.get(), theirs)
    assert got[2] is out and got[3].data.ptr == out[1:].data.ptr
    assert got[1].data.ptr == got[0][::-2].data.ptr
    assert got[4] == pytest.approx(want[4]) and got[5] == want[5]


def test_cupy_arrays_are_neither_copied_nor_waited_for_and_use_the_callers_stream(card):
    cupy = device.cupy()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        grid = cupy.asarray(plate())
        on_gpu(diffuse)(grid, 3)
        assert not (card.counts["uploaded"] or card.counts["downloaded"] or card.counts["waits"])
        assert np.array_equal(grid.get(), diffuse(plate(), 3))
    assert {used for _, _, used in card.launched} == {stream}


def projected(a, w):
    total = 0.0
    for _ in range(3):
        a = a * 0.5 + 1
        total += (a @ w @ w.T * 2).sum()
    return total


def test_a_library_call_on_the_host_sees_what_the_device_wrote(cupy):
    a, w = np.arange(6000.0).reshape(200, 30), np.eye(30)
    fast = on_gpu(projected)
    assert fast(a, w) == pytest.approx(projected(a, w))
    assert [region["target"] for region in explain(fast).to_dict()["regions"]] == ["cuda"]


def chained(a):
    a *= 2
    for i in range(1, len(a)):
        a[i] = np.sin(a[i - 1]) + a[i]
    return a + 1


def test_a_serial_loop_over_a_cupy_array_runs_on_the_host(cupy):
    want, given = plate()[0], cupy.asarray(plate()[0])
    fast = on_gpu(chained)
    assert np.allclose(fast(given).get(), chained(want)) and np.allclose(given.get(), want)
    (serial,) = (loop for loop in loops_of(explain(fast).to_dict()) if loop["kind"] == "loop")
    assert serial["target"] == "cpu" and serial["reason"].startswith("not on the GPU, as each")


def cubed(a, start):
    for i in range(len(a)):
        a[i] += (start + i) ** 3 % 7


def test_a_replay_finds_cupy_inputs_as_they_are_before_its_iteration(card):
    given = device.cupy().asarray(np.arange(600.0))
    with pytest.raises(TypeError):  # from the stand-in's array, to which CPython cannot assign
        on_gpu(cubed)(given, 2**21 - 300)
    want = np.arange(600.0)
    cubed(want[:300], 2**21 - 300)
    assert card.launched and np.array_equal(given.get(), want)


def fill(a, value):
    a[...] = a * 0 + value


def test_the_bytes_between_a_views_elements_are_not_written_back(card, monkeypatch):
    whole, upload = np.zeros(100), device.cupy().cuda.runtime.memcpyAsync

    def as_another_thread_writes(*arguments):
        upload(*arguments)
        whole[1::2] = 7

    monkeypatch.setattr(device.cupy().cuda.runtime, "memcpyAsync", as_another_thread_writes)
    on_gpu(fill)(whole[::2], 3.0)
    assert whole.tolist() == [3, 7] * 50


def in_stages(a, steps):
    a += 1
    b = np.cumsum(a)
    for _ in range(steps):
        b = b[::-1] + a
    a -= b
    return b[b % 3 == 0]


@pytest.mark.parametrize("arrays", [0, 1.5, 2.5, 3.5])
def test_running_out_of_device_memory_loses_nothing(card, arrays):
    card.capacity = int(arrays * 80_000)
    report = assert_agrees(in_stages, lambda: (np.arange(10_000), 3))
    assert bool(card.launched) == (arrays > 0) and card.peak <= card.capacity
    assert arrays > 3 or any("ran out of memory" in loop["reason"] for loop in loops_of(report))
    card.collect()
    assert card.used == 0


def long_series(xs, terms):
    out = np.empty(len(xs))
    for i in range(len(xs)):
        total = 0.0
        for k in range(terms):
            total += xs[i] / (k + 1)
        out[i] = total
    return out


def light(xs):
    return xs * 2 + 1


def test_auto_offloads_only_what_gains_with_its_copies_counted(card, monkeypatch):
    monkeypatch.setattr(cuda, "LONG_WITH_CUPY", 1e4)
    options = {"target": "auto", "threads": 1}
    assert_agrees(light, lambda: (np.ones(200_000),), **options)
    assert not card.launched
    assert_same_on_gpu(long_series, lambda: (np.arange(500.0), 600), **options)


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_after_a_fork_auto_goes_back_to_the_cpu(card, monkeypatch):
    monkeypatch.setattr(cuda, "LONG_WITH_CUPY", 1e4)
    fast, xs = on_gpu(long_series, target="auto", threads=1), np.arange(500.0)
    want, launches = fast(xs, 600), len(card.launched)
    if not (child := os.fork()):
        try:
            os._exit(not (np.allclose(fast(xs, 600), want) and len(card.launched) == launches))
        finally:
            os._exit(2)
    assert launches and os.waitpid(child, 0)[1] == 0


def test_small_work_stays_on_the_host_unless_forced(card):
    report = assert_agrees(light, lambda: (np.ones(50),), parallel="auto", strict=True)
    assert not card.launched and "too small" in report["regions"][0]["reason"]
    assert_same_on_gpu(long_series, lambda: (np.arange(500.0), 90), parallel="auto", strict=True)


def test_few_long_rows_are_launched_one_by_one(card):
    assert_agrees(long_series, lambda: (np.arange(2.0), 60_000), parallel="auto", strict=True)
    assert [name.endswith("_join") for name, _, _ in card.launched] == [False, True] * 4


def test_the_schedule_sets_the_block_and_the_lanes(card):
    fast, xs = on_gpu(long_series), np.arange(70.0)
    fast(xs, 50)
    job = next(v for site in program_of(fast).sites for v in site.specialisations if v.kernel).job
    offers = driver.build(job).offers
    assert {"block", "lanes", "device"} <= {gene for _, gene in offers}
    span = next(span for span, gene in offers if gene == "lanes")
    inputs = [xs if hasattr(given, "array") else 50 for given in job.program.inputs]
    for genes, blocks in [
        ({"block": 64, "lanes": 4}, [(64,)]),
        ({"device": False}, [(256,)] * 140),
    ]:
        card.launched.clear()
        kernel = driver.build(replace(job, schedule=job.schedule.with_genes(span, **genes))).kernel
        assert np.allclose(kernel.run(None, *inputs)[2], long_series(xs, 50))
        assert [block for _, block, _ in card.launched] == blocks


def test_the_command_for_a_real_gpu_runs(card, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(sys, "argv", ["gpu", "--no-tests", "--small", "-k", "jacobi_1d"])
    benchmark = importlib.import_module("benchmarks.gpu")
    monkeypatch.setattr(benchmark, "ROUNDS", 1)
    monkeypatch.setattr(benchmark, "jax_on_the_card", None)
    assert benchmark.main() == 0
    assert "x NumPy: the geometric mean of 1 kernels" in capsys.readouterr().out


async def relaxed(grid, steps):
    for _ in range(steps):
        grid = await halved(grid)
    return grid


@independent
async def halved(grid):
    return grid / 2 + 1


def test_cancelling_stops_waiting_for_the_device(card, monkeypatch):
    fast, is_stuck = on_gpu(relaxed), []
    asyncio.run(fast(plate(300, 300), 2))
    monkeypatch.setattr(
        device.cupy().cuda.runtime, "streamQuery", lambda _: is_stuck.append(1) or cards.NOT_READY
    )

    async def main():
        task = asyncio.ensure_future(fast(plate(300, 300), 200))
        while not is_stuck:
            await asyncio.sleep(0.001)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_kernels_are_stopped_by_a_copy_which_needs_no_room_beside_them(card, monkeypatch):
    monkeypatch.delattr(device.cupy().cuda.runtime, "memsetAsync")
    queue = LaunchQueue({}, None)
    flag = queue.allocate(8)
    queue.wait()
    queue.interrupt(flag.ptr)

    assert queue.read(flag.ptr, 1).tolist() == [1]


@pytest.fixture
def fresh_search():
    device.what_is_missing.cache_clear()
    yield
    device.what_is_missing.cache_clear()


def test_without_cupy_the_error_says_what_to_install(monkeypatch, fresh_search):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"needs CuPy.*pip install 'autopar\[cuda\]'"):
        on_gpu(light)(np.ones(3))


def test_without_a_gpu_the_error_says_so(card, monkeypatch):
    def no_driver():
        raise cards.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(device.cupy().cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU.*cudaErrorInsufficientDriver"):
        on_gpu(light)(np.ones(3))


def two_regions(a):
    b = a * a + np.float32(1)
    sys.getrefcount(b)
    return (b * a + b).sum()


def test_the_source_is_one_unit_needs_no_gpu_and_neither_fuses_nor_flushes():
    fast = autopar(two_regions, parallel="always", target="cpu", exact=False)
    fast(np.ones(9, np.float32)), fast(np.ones(9))
    source = explain(fast).source("cuda")
    ptx = compile_for_sm_90(source, as_ptx=True).decode()
    assert ptx.count(".entry") == source.count("__global__") == 6
    assert "fma." not in ptx and ".ftz" not in ptx


def test_cupy_itself_has_what_the_stand_in_has():
    cupy = pytest.importorskip("cupy", reason="CuPy comes with the cuda extra")
    pretended = cupy_on(cards.Card())
    for mine, theirs in ((pretended.cuda, cupy.cuda), (pretended.cuda.runtime, cupy.cuda.runtime)):
        for name, value in vars(mine).items():
            assert not isinstance(value, int) or value == getattr(theirs, name)
            assert hasattr(theirs, name)
    fast = autopar(light, parallel="always", target="cpu")
    fast(np.ones(3))
    kernels = explain(fast).source("cuda").removeprefix(device.prelude())
    assert device.compile_for(kernels, 90).startswith(b"\x7fELF")
    assert b".entry" in device.compile_for(kernels, 999)


FAULTS = {
    "illegal address": "ap::store<i64>(p + 64, 1);",
    "misaligned": "ap::store<i64>(p + 4, 1);",
    "never reach": "if (threadIdx.x) __syncthreads();",
    "outside its mask": "if (threadIdx.x < 4) __shfl_xor_sync(15, 1, 4);",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_stand_in_catches(card, fault):
    head = 'extern "C" __global__ void __launch_bounds__(64)'
    kernels = (f"{head} k{k}(char* p) {{ {text} }}" for k, text in enumerate(FAULTS.values()))
    name = f"k{list(FAULTS).index(fault)}"
    kernel = compiler.for_the_host("\n".join([device.prelude(), *kernels]))[name]
    memory = card.allocate(64)
    card.launch(name, kernel, (1,), (64,), (memory.ptr,), 0, card.default_stream)
    with pytest.raises(RuntimeError, match=fault):
        card.default_stream.synchronize()
