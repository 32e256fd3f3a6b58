import ctypes
import gc
import math
import re
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_double, c_int64

import llvmlite
import pytest

from autopar.backends.cpu.runtime import native_library
from autopar.backends.llvm import jit
from autopar.backends.llvm.builder import F64, I64, PTR, VOID, Module
from tests.support.runtime_harness import install_runtime, run_python


def function(ir_text, result, *parameters, optimise=True):
    (address,) = jit.load(jit.compile_object(ir_text, optimise=optimise), "entry")
    return ctypes.PYFUNCTYPE(result, *parameters)(address)


def returning(number):
    return function(f"define i64 @entry() {{ ret i64 {number} }}", c_int64)


def axpy():
    module = Module()
    with module.function("entry", VOID, [F64, PTR, PTR, I64], exported=True) as f:
        a, x, y, n = f.arguments
        with f.count(0, n) as i:
            (y + i * 8).store(a * (x + i * 8).load(F64) + (y + i * 8).load(F64))
    return module.text()


def test_objects_with_the_same_names_load_from_many_threads_and_stay():
    with ThreadPoolExecutor(8) as executor:
        functions = list(executor.map(returning, range(24)))
    gc.collect()
    assert [each() for each in functions] == list(range(24))


def test_loops_are_vectorised():
    assert re.search(r"fmul <(vscale x )?\d+ x double>", jit.optimised_text(axpy()))
    assert "entry" in jit.assembly(axpy())


@pytest.mark.parametrize("optimise", [True, False])
def test_products_are_rounded_before_they_are_added(optimise):
    entry = function(axpy(), None, c_double, *[ctypes.c_void_p] * 2, c_int64, optimise=optimise)
    a = 1 + 2**-30
    x, y = (c_double * 100)(*[a] * 100), (c_double * 100)(*[-(a * a)] * 100)
    entry(a, x, y, 100)
    assert set(y) == {0.0}


def test_libm_cpython_and_compiler_helpers_are_linked():
    module = Module()
    with module.function("entry", PTR, [I64, I64], exported=True) as f:
        wide, divisor = (argument.convert("sext", "i128") for argument in f.arguments)
        quotient = ((wide << 64) / divisor).convert("sitofp", F64)
        f.ret(f.call("PyFloat_FromDouble", PTR, f.call("log", F64, quotient)))
    entry = function(module.text(), ctypes.py_object, c_int64, c_int64)
    assert entry(5, 3) == math.log(float((5 << 64) // 3))


def test_what_cannot_be_linked_raises():
    unresolved = "declare void @absent() define void @entry() { call void @absent() ret void }"
    code = jit.compile_object(axpy())
    for broken, name in (jit.compile_object(unresolved), "entry"), (code, "other"), (b"?", "entry"):
        with pytest.raises(jit.LinkError):
            jit.load(broken, name)
    assert returning(7)() == 7


@pytest.mark.parametrize("text", ["nonsense", "define i64 @f() { %a = add i64 %a, 1 ret i64 %a }"])
def test_invalid_ir_raises(text):
    with pytest.raises(RuntimeError):
        jit.compile_object(text)


def test_the_signature_is_stable_across_processes():
    assert llvmlite.__version__ in jit.host_signature()
    assert run_python("print(jit.host_signature())") == jit.host_signature().split()


def test_installing_twice_does_nothing():
    install_runtime()
    native_library.install(b"not looked at")
    assert native_library.installed()


def test_a_child_forked_during_a_compile_can_compile():
    printed = run_python("""
        import os, signal, threading, time
        from tests.backends.llvm.test_jit import returning
        started, done = threading.Event(), threading.Event()
        def keep_compiling():
            while not done.wait(0.001):
                returning(1)
                started.set()
        thread = threading.Thread(target=keep_compiling)
        thread.start()
        started.wait()
        for number in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(returning(number)())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        done.set()
        thread.join()
    """)
    assert printed == ["0", "1", "2", "3", "4"]
