"""Device access: finds CuPy and a GPU, and compiles CUDA C. With `streams`, it wraps CuPy."""

from __future__ import annotations

import functools
import importlib
import os
from pathlib import Path
from typing import Any

# CuPy's own way of compiling adds -ftz=true, which would flush float32's subnormal numbers.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
# Older cards lack the independent scheduling of threads that the kernels' lock counts on.
_OLDEST_ARCHITECTURE = 70

is_lost_to_a_fork = False


@functools.cache
def prelude() -> str:
    return Path(__file__).with_name("prelude.cuh").read_text("utf-8")


def cupy() -> Any:
    return importlib.import_module("cupy")


@functools.cache
def what_is_missing() -> str:
    """What stands in the way of running a kernel, or nothing."""
    if is_lost_to_a_fork:
        return "cannot be used after a fork of a process that has used CUDA: use 'spawn'"
    try:
        cuda = cupy().cuda
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        return f"needs CuPy, which {cause}. Install it with: pip install 'autopar[cuda]'"
    try:
        count = cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"needs an NVIDIA GPU and its driver, and CUDA finds none it can use: {error}"
    if not count:
        return "needs an NVIDIA GPU, and CUDA finds none"
    try:
        known = cuda.nvrtc.getSupportedArchs()
    except (ImportError, OSError, RuntimeError) as error:
        return f"needs NVRTC ({error}). Install it with: pip install 'autopar[cuda]'"
    if (found := architecture()) < _OLDEST_ARCHITECTURE or found < min(known):
        least = max(_OLDEST_ARCHITECTURE, min(known))
        return f"needs a GPU of compute capability {least / 10} or later, not {found / 10}"
    return ""


def _note_fork() -> None:
    global is_lost_to_a_fork
    if what_is_missing.cache_info().currsize and not what_is_missing():
        is_lost_to_a_fork = True
        what_is_missing.cache_clear()


os.register_at_fork(after_in_child=_note_fork)


def architecture() -> int:
    """That of the current device, such as 90."""
    return int(cupy().cuda.Device().compute_capability)


def compiler_version() -> str:
    return repr(cupy().cuda.nvrtc.getVersion())


def compile_for(kernels: str, architecture: int) -> bytes:
    """Machine code or, for a card newer than NVRTC, PTX that its driver will compile."""
    nvrtc = cupy().cuda.nvrtc
    known = max(arch for arch in nvrtc.getSupportedArchs() if arch <= architecture)
    target = f"sm_{known}" if known == architecture else f"compute_{known}"
    program = nvrtc.createProgram(prelude() + kernels, "autopar.cu", (), ())
    try:
        try:
            nvrtc.compileProgram(program, (*OPTIONS, f"--gpu-architecture={target}"))
        except RuntimeError as error:
            raise RuntimeError(f"{error}: {nvrtc.getProgramLog(program)}") from None
        return bytes((nvrtc.getCUBIN if known == architecture else nvrtc.getPTX)(program))
    finally:
        nvrtc.destroyProgram(program)


class DeviceModule:
    """Compiled kernels, loaded on the current device."""

    def __init__(self, image: bytes | None) -> None:
        self._module = cupy().cuda.Module()
        if image:
            self._module.load(image)
        self._functions: dict[str, Any] = {}

    def function(self, name: str) -> Any:
        if name not in self._functions:
            self._functions[name] = self._module.get_function(name)
        return self._functions[name]
