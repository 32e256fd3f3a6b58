"""Fixtures for the tests of target="cuda". They use a real GPU if AUTOPAR_TEST_GPU is set."""

import os
import sys

import pytest

from autopar.backends.cuda import device
from tests.support.agreement import assert_same
from tests.support.stand_in import compiler
from tests.support.stand_in.card import Card
from tests.support.stand_in.library import cupy_on

ON_REAL_GPU = bool(os.environ.get("AUTOPAR_TEST_GPU"))


@pytest.fixture
def card(monkeypatch):
    """The stand-in, which counts what is done with it."""
    if not compiler.COMPILER:
        pytest.skip("the stand-in for a GPU needs a C++ compiler, `c++`")
    card = Card()
    monkeypatch.setitem(sys.modules, "cupy", cupy_on(card))
    device.what_is_missing.cache_clear()
    yield card
    device.what_is_missing.cache_clear()


@pytest.fixture
def cupy(request):
    """CuPy or its stand-in."""
    if not ON_REAL_GPU:
        request.getfixturevalue("card")
    elif missing := device.what_is_missing():
        pytest.skip(f"it {missing}")
    return device.cupy()


def compile_for_sm_90(source, **how):
    pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC comes with the test extra, on Linux")
    return compiler.for_sm_90(source, device.OPTIONS, **how)


def loops_of(report):
    return [loop for region in report["regions"] for loop in region["loops"]]


def assert_same_on_gpu(fn, make_args, **options):
    """As `assert_same`, and that every loop ran on the device, with no replay."""
    report = assert_agrees(fn, make_args, **options)
    for loop in loops_of(report):
        assert loop["target"] == "cuda" or loop["pattern"] == "unrolled", loop
    assert any(region["target"] == "cuda" for region in report["regions"])
    assert not any(region["python_calls"] for region in report["regions"])
    return report


def assert_agrees(fn, make_args, **options):
    # A twin, as a function's kernels stay loaded on the device that they first ran on.
    twin = type(fn)(fn.__code__.replace(), fn.__globals__, None, fn.__defaults__, fn.__closure__)
    return assert_same(twin, make_args, **{"expect": "same", "target": "cuda", **options})
