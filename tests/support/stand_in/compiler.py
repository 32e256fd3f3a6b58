"""Compiles CUDA C for the host, and for sm_90 with the real NVRTC."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
COMPILER = shutil.which("c++")
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-w")
_KERNEL = re.compile(r'extern "C" __global__ void __launch_bounds__\((\d+)\) (\w+)\(([^)]*)\)')


def _folder():
    root = os.environ.get("AUTOPAR_CACHE_DIR") or _temporary_folder().name
    folder = Path(root, "stand-in")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


_temporary_folder = functools.cache(tempfile.TemporaryDirectory)


def _library(source, *flags):
    path = _folder() / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()}.so"
    if not path.exists():
        partial = path.with_suffix(f".{os.urandom(8).hex()}")
        command = [COMPILER, *_FLAGS, *flags, "-x", "c++", "-", "-o", partial]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        partial.replace(path)
    return str(path)


@functools.cache
def scheduler():
    path = _library((HERE / "scheduler.cpp").read_text(), "-O2")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.stand_in_launch.restype = ctypes.c_char_p
    pointer, number = ctypes.c_void_p, ctypes.c_long
    library.stand_in_launch.argtypes = [pointer, pointer, pointer, number, pointer, number]
    return library


def for_the_host(source):
    """By name: each kernel's address, the number of its parameters, and its most threads."""
    found, callers = {}, []
    for most_threads, name, listed in _KERNEL.findall(source):
        types = [parameter.split()[0] for parameter in listed.split(",")]
        # CuPy passes each Python int as eight bytes, and checks nothing.
        assert set(types) <= {"i64", "char*"}, f"{name} has a parameter of another size"
        given = ", ".join(f"({kind})words[{k}]" for k, kind in enumerate(types))
        callers.append(f'extern "C" void call_{name}(const i64* words) {{ {name}({given}); }}')
        found[name] = len(types), int(most_threads)
    scheduler()
    library = ctypes.CDLL(_library("\n".join([(HERE / "device.h").read_text(), source, *callers])))
    return {name: (library[f"call_{name}"], *limits) for name, limits in found.items()}


def for_sm_90(source, options, *, as_ptx=False):
    """Raises RuntimeError with the log if NVRTC refuses it, and ImportError without NVRTC."""
    from cuda.bindings import nvrtc

    words = [word.encode() for word in options if not word.startswith("--gpu-architecture")]
    words.append(b"--gpu-architecture=" + (b"compute_90" if as_ptx else b"sm_90"))
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"autopar.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(words), words)
        what = "ProgramLog" if status else "PTX" if as_ptx else "CUBIN"
        output = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, output)
        if status:
            raise RuntimeError(output.decode())
        return bytes(output)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
