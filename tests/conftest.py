"""Settings for the whole test run."""

import compileall
import sys
import tempfile

import pytest

pytest.register_assert_rewrite("tests.support.agreement", "tests.support.sandbox")
pytest_plugins = ["tests.support.on_gpu"]


# The tests that stop short of machine code, which `--no-llvm` selects.
WITHOUT_LLVM = (
    "analysis/ir",
    "analysis/dataflow",
    "analysis/dependence",
    "analysis/passes",
    "backends/loops",
    "backends/parallel",
    "backends/test_pipeline.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--no-llvm",
        action="store_true",
        help="only the tests of the IR, the analyses and the passes; importing llvmlite fails",
    )


def pytest_ignore_collect(collection_path, config):
    places = (config.rootpath / "tests" / place for place in WITHOUT_LLVM)
    is_wanted = any(
        collection_path.is_relative_to(place) or place.is_relative_to(collection_path)
        for place in places
    )
    return True if config.getoption("no_llvm") and not is_wanted else None


def pytest_configure(config):
    if config.getoption("no_llvm"):
        assert "llvmlite" not in sys.modules, "importing autopar has loaded LLVM"
        sys.modules["llvmlite"] = None

    # Otherwise a crash in the compiler would pass as a fall back to CPython.
    config.addinivalue_line("filterwarnings", "error::autopar.base.errors.CompilerFault")

    # Set here and not in a fixture, as test modules decorate functions when they are imported.
    cache = tempfile.TemporaryDirectory(prefix="autopar-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv("AUTOPAR_CACHE_DIR", cache.name)
    environment.setenv("AUTOPAR_COMPILE", "wait")
    environment.setenv("AUTOPAR_PASSES", "verify")
    environment.delenv("AUTOPAR_DISABLE", raising=False)

    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package anew.
    for folder in ("autopar", "analysis", "backends"):
        compileall.compile_dir(config.rootpath / folder, quiet=2)


@pytest.fixture
def sandbox(tmp_path):
    from tests.support.sandbox import (
        Sandbox,  # after its asserts have been registered for rewriting
    )

    return Sandbox(tmp_path)


@pytest.fixture
def in_background(monkeypatch):
    """The default tiering, in which the clock decides when a kernel takes over."""
    monkeypatch.delenv("AUTOPAR_COMPILE")


@pytest.fixture
def short_slices(monkeypatch):
    """Has loops that take microseconds run in slices, as those that take seconds do."""
    for name in ("_SLICE", "_URGENT_SLICE"):
        monkeypatch.setattr(f"autopar.jit.transactions.time_slicing.{name}", 200)
    monkeypatch.setattr("autopar.jit.transactions.time_slicing._OVERHEADS_A_SLICE", 0)
