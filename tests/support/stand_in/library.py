"""The part of CuPy that autopar uses, over the pretended GPU. Nothing else exists."""

import ctypes
import os
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.support.stand_in import card as cards
from tests.support.stand_in import compiler

_NEEDED_OPTIONS = {"--fmad=false", "--ftz=false", "--gpu-architecture=sm_90"}


def cupy_on(card):
    cupy = ModuleType("cupy")
    cupy.ndarray = _array_type(card)
    cupy.asarray, cupy.asnumpy = cupy.ndarray.of, cupy.ndarray.get
    pool = SimpleNamespace(free_all_blocks=lambda: None, total_bytes=lambda: card.peak)
    cupy.get_default_memory_pool = lambda: pool
    cupy.cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            getDeviceProperties=lambda device: {"name": b"a stand-in, whose times mean nothing"},
            memcpyHostToDevice=cards.HOST_TO_DEVICE,
            memcpyDeviceToHost=cards.DEVICE_TO_HOST,
            memcpyAsync=card.copy,
            memsetAsync=card.fill,
            streamQuery=lambda stream: card.streams[stream].query(),
            CUDARuntimeError=cards.CUDARuntimeError,
        ),
        nvrtc=_nvrtc(),
        Device=_Device,
        Module=lambda: _Module(card),
        Stream=lambda non_blocking=False: _new_stream(card),
        get_current_stream=lambda: card.stream_stack[-1],
        alloc=lambda size: cards.MemoryPointer(card.allocate(size), 0),
    )
    return cupy


def _new_stream(card):
    with card.lock:
        number = len(card.streams) + 2
        return card.streams.setdefault(number, cards.Stream(card, number))


class _Device(nullcontext):
    id, compute_capability = 0, "90"


def _nvrtc():
    """Its "cubin" is the source. With STAND_IN_NVRTC set, the real NVRTC must accept that."""
    uses_nvrtc = bool(os.environ.get("STAND_IN_NVRTC"))

    def compile_program(program, options):
        assert set(options) >= _NEEDED_OPTIONS
        if uses_nvrtc:
            compiler.for_sm_90(program[0], options)

    return SimpleNamespace(
        getVersion=lambda: ("stand-in", uses_nvrtc),
        getSupportedArchs=lambda: (75, 80, 90),
        createProgram=lambda source, name, headers, include_names: [source],
        compileProgram=compile_program,
        getProgramLog=lambda program: "",
        getCUBIN=lambda program: program[0].encode(),
        destroyProgram=list.clear,
    )


class _Module:
    def __init__(self, card):
        self._card, self._kernels = card, None

    def load(self, cubin):
        assert type(cubin) is bytes
        self._card.sources.append(cubin.decode())
        self._kernels = compiler.for_the_host(cubin.decode())

    def get_function(self, name):
        card, kernel = self._card, self._kernels[name]

        def function(grid, block, args, shared_mem=0, stream=None):
            card.launch(
                name, kernel, grid, block, args, shared_mem, stream or card.stream_stack[-1]
            )

        return function


def _array_type(card):
    class ndarray:
        """It has no arithmetic, so a region that leaves one to CPython fails its test."""

        device = _Device()

        def __init__(self, shape, dtype=float, memptr=None, strides=None):
            self.shape, self.dtype, self.strides = tuple(shape), np.dtype(dtype), tuple(strides)
            self.data, self.ndim, self.itemsize = memptr, len(shape), self.dtype.itemsize
            layout = self._host_view()
            self.size, self.nbytes = layout.size, layout.nbytes
            names = ("c_contiguous", "f_contiguous", "forc")
            self.flags = SimpleNamespace(**{name: getattr(layout.flags, name) for name in names})

        def _host_view(self):
            address = self.data.ptr ^ cards.DEVICE_BIT
            fields = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
            interface = {**fields, "data": (address, False), "version": 3}
            return np.asarray(SimpleNamespace(__array_interface__=interface))

        def _derived(self, view):
            start = self.data + (view.ctypes.data - self._host_view().ctypes.data)
            return ndarray(view.shape, view.dtype, start, view.strides)

        @classmethod
        def of(cls, array):
            array = np.array(array, order="K")
            memory = cards.MemoryPointer(card.allocate(array.nbytes), 0)
            staged = ctypes.string_at(array.ctypes.data, array.nbytes)
            card.stream_stack[-1].add(
                lambda: ctypes.memmove(card.behind(memory.ptr, len(staged)), staged, len(staged))
            )
            return cls(array.shape, array.dtype, memory, array.strides)

        def get(self):
            card.stream_stack[-1].synchronize()
            return self._host_view().copy("K")

        def copy(self, order="C"):
            return self.of(self.get().copy(order))

        def __array_function__(self, function, types, arguments, keywords):
            if function is not np.copyto:
                return NotImplemented
            return np.copyto(arguments[0]._host_view(), arguments[1].get())

        def __array__(self, *_, **__):
            raise TypeError("Implicit conversion to a NumPy array is not allowed")

        def __len__(self):
            return self.shape[0]

        def __getitem__(self, key):
            assert all(isinstance(part, slice) for part in np.index_exp[key])
            return self._derived(self._host_view()[key])

        @property
        def T(self):
            return self._derived(self._host_view().T)

    return ndarray
