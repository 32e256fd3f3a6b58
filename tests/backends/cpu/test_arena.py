import ctypes
import functools
import random
import sys
from ctypes import c_int32, c_int64
from types import SimpleNamespace

import pytest

from autopar.backends.cpu.runtime import abi, arena
from autopar.backends.llvm import jit
from autopar.backends.llvm.builder import PTR, Module
from tests.support.runtime_harness import install_runtime, run_python

libc = ctypes.CDLL(None)
libc.free.argtypes = [ctypes.c_void_p]
MEGABYTE = 1 << 20


@functools.cache
def native():
    install_runtime()
    signatures = {
        "begin": (None, 3),
        "end": (None, 1),
        "allocate": (c_int64, 5),
        "grow": (c_int32, 2),
    }
    module = Module()
    for name in signatures:
        module.declare(f"autopar_{name}", "void", [])
        with module.function(name, PTR, [], exported=True) as f:
            f.ret(f.symbol(f"autopar_{name}"))
    getters = jit.load(jit.compile_object(module.text()), *signatures)
    functions = SimpleNamespace()
    for getter, (name, (result, arity)) in zip(getters, signatures.items(), strict=True):
        address = ctypes.PYFUNCTYPE(c_int64)(getter)()
        setattr(functions, name, ctypes.PYFUNCTYPE(result, *[c_int64] * arity)(address))
    return functions


def member(record, field):
    return c_int64.from_address(record + field.offset)


def data(buffer):
    return member(buffer, abi.DATA).value


def capacity(buffer):
    return member(buffer, abi.CAPACITY).value


class Task:
    def __enter__(self):
        self.memory = ctypes.create_string_buffer(abi.TASK_BYTES)
        self.address = ctypes.addressof(self.memory)
        native().begin(self.address, 1, 0)
        return self

    def __exit__(self, *_):
        native().end(self.address)

    def allocate(self, size, *live, zeroed=False):
        roots = (c_int64 * len(live))(*live)
        return native().allocate(self.address, size, zeroed, ctypes.addressof(roots), len(live))

    def buffers(self):
        found, buffer = [], member(self.address, abi.ARENA).value
        while buffer:
            found.append(buffer)
            buffer = member(buffer, abi.NEXT_BUFFER).value
        return found


@pytest.fixture
def task():
    with Task() as task:
        yield task


def test_only_dead_buffers_are_reused(task):
    first = task.allocate(1000)
    memory = data(first)
    second = task.allocate(1000, 0, 12345, first)
    assert second != first
    member(first, abi.LENGTH).value = 7
    assert task.allocate(900, second) == first
    assert (data(first), member(first, abi.LENGTH).value) == (memory, 0)


def test_a_time_loop_settles_on_a_few_buffers(task):
    grid, seen = task.allocate(MEGABYTE), set()
    for _ in range(50):
        scratch = task.allocate(100, grid)
        grid = task.allocate(MEGABYTE, grid, scratch)
        seen.add(data(grid))
    assert len(seen) == 2
    assert len(task.buffers()) == 3


@pytest.mark.parametrize("size", [1, 1000, 5 * MEGABYTE])
def test_zeroed_memory_is_zero_wherever_it_comes_from(size):
    for _ in range(2):
        with Task() as task:
            for _ in range(2):
                memory = data(task.allocate(size, zeroed=True))
                assert ctypes.string_at(memory, size) == bytes(size)
                ctypes.memset(memory, 0xFF, size)


def test_no_bytes_still_have_an_address(task):
    assert data(task.allocate(0))


@pytest.mark.parametrize("size", [2**60, 2**63 - 1, -1])
@pytest.mark.parametrize("zeroed", [False, True])
def test_an_impossible_size_gives_null(task, size, zeroed):
    task.allocate(100)
    assert task.allocate(size, zeroed=zeroed) == 0
    assert capacity(task.allocate(100)) >= 100


def test_a_small_request_does_not_take_a_large_buffer(task):
    task.allocate(MEGABYTE)
    assert capacity(task.allocate(100)) == 100


def test_dead_misfits_go_before_a_large_buffer_is_made(task):
    live = task.allocate(MEGABYTE)
    task.allocate(2 * MEGABYTE, live)
    large = task.allocate(8 * MEGABYTE, live)
    assert {buffer for buffer in task.buffers() if data(buffer)} == {live, large}


def test_random_use_keeps_contents_and_stays_bounded(task):
    choose, live = random.Random(0), {}
    for step in range(4000):
        while len(live) > choose.randrange(6):
            buffer = choose.choice(list(live))
            contents = live.pop(buffer)
            assert ctypes.string_at(data(buffer), len(contents)) == contents
        size = int(2 ** choose.uniform(0, 19))
        buffer = task.allocate(size, *live)
        assert buffer not in live
        assert size <= capacity(buffer) <= 1.5 * size + 8192
        live[buffer] = bytes([step % 256]) * size
        ctypes.memmove(data(buffer), live[buffer], size)
    assert len(task.buffers()) <= 6 + arena.MOST_DEAD_BUFFERS


def test_ever_larger_requests_stay_bounded(task):
    for size in range(100, 200_000, 100):
        task.allocate(size)
    assert len(task.buffers()) <= arena.MOST_DEAD_BUFFERS


@pytest.mark.parametrize("size", [0, 1000, 5 * MEGABYTE])
def test_memory_may_be_taken_over(task, size):
    for _ in range(20):
        buffer = task.allocate(size)
        assert data(buffer)
        libc.free(data(buffer))
        member(buffer, abi.DATA).value = member(buffer, abi.CAPACITY).value = 0
    assert task.buffers() == [buffer]


def test_growth_doubles_and_keeps_contents():
    record = ctypes.create_string_buffer(abi.BUFFER_BYTES)
    buffer = ctypes.addressof(record)
    assert native().grow(buffer, 0) == abi.OK
    ctypes.memmove(data(buffer), b"kept", 4)
    while (before := capacity(buffer)) < 16 * MEGABYTE:
        assert (native().grow(buffer, before), capacity(buffer)) == (abi.OK, before)
        assert native().grow(buffer, before + 1) == abi.OK
        assert capacity(buffer) >= 2 * before
    assert native().grow(buffer, 2**60) == abi.NO_MEMORY
    assert (capacity(buffer), ctypes.string_at(data(buffer), 4)) == (before, b"kept")
    libc.free(data(buffer))


def test_the_next_call_gets_a_large_temporary_back():
    with Task() as task:
        ctypes.memmove(data(task.allocate(40 * MEGABYTE)) + 4096, b"warm", 4)
    with Task() as task:
        assert ctypes.string_at(data(task.allocate(40 * MEGABYTE)) + 4096, 4) == b"warm"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_process_keeps_no_more_than_the_cache_and_gives_that_up_in_need():
    printed = run_python("""
        import resource
        from tests.backends.cpu.test_arena import MEGABYTE, Task, arena, native
        def size():
            return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        rows = script(16)
        rows["number"] = 1.0  # these chunks allocate
        launch(rows, repeats=2000)
        native()
        before = size()
        launch(rows, repeats=20_000)
        for megabytes in range(40, 200, 7):
            with Task() as task:
                task.allocate(megabytes * MEGABYTE)
        # malloc reserves 64 MB for each worker that it has not met before.
        print(size() - before < arena.CACHE_BYTES + 3 * 64 * MEGABYTE)
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (size() + 20 * MEGABYTE, hard))
        with Task() as task:
            print(task.allocate(100 * MEGABYTE) != 0)
    """)
    assert printed == ["True", "True"]
