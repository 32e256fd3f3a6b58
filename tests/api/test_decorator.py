"""What `@autopar` accepts, keeps and refuses."""

import functools
import inspect
import pickle
import subprocess
import sys

import pytest

from autopar.api.decorator import autopar, program_of
from autopar.base.options import Options, cgroup_quotas, default_threads
from tests.support.fake_sites import Declining, decorating_with

load = decorating_with(Declining)

MODULE = """
from autopar.api.decorator import autopar
@autopar
def plain(x: int, /, y: float = 2, *, z=3) -> float:
    "Documented."
    return x * y * z
@autopar(exact=True)
async def coroutine(x): return x * x
@autopar()
def generator(x): yield x * x + x
class Holder:
    @autopar
    def method(self, x): return x * x
    @autopar
    @staticmethod
    def static(x): return x * x
    @autopar
    @classmethod
    def named(cls, x): return cls.__name__ * x
    def bare(self, x): return x * x
def factory(k): return autopar(lambda x: x * k)
"""


def test_the_function_keeps_its_identity(load, monkeypatch):
    module = load(MODULE)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    fast = module.plain
    assert fast(1) == 6
    assert fast.__code__ is not fast.__wrapped__.__code__
    assert (fast.__name__, fast.__doc__, fast.__module__) == (
        "plain",
        "Documented.",
        module.__name__,
    )
    signature = inspect.signature(fast, follow_wrapped=False)
    assert str(signature) == "(x: int, /, y: float = 2, *, z=3) -> float"
    assert pickle.loads(pickle.dumps(fast)) is fast
    assert inspect.iscoroutinefunction(module.coroutine)
    assert inspect.isgeneratorfunction(module.generator)


def test_methods_of_every_kind(load):
    holder = load(MODULE).Holder()
    methods = [holder.method, holder.static, holder.named, autopar(holder.bare)]
    assert [method(2) for method in methods] == [4, 4, "HolderHolder", 4]
    assert all(program_of(method).sites[0].offers for method in methods)


def test_closures_of_one_factory_share_code_and_sites(load):
    module = load(MODULE)
    double, triple = module.factory(2), module.factory(3)
    assert (double(5), triple(5), program_of(triple).function(5)) == (10, 15, 15)
    assert double.__code__ is triple.__code__
    assert program_of(double).sites is program_of(triple).sites


def test_decorating_twice_keeps_the_earlier_options(load):
    fast = load(MODULE).coroutine
    assert autopar(fast) is fast
    again = autopar(fast, threads=2)
    assert program_of(again).options == Options(exact=True, threads=2)
    assert again.__wrapped__ is fast.__wrapped__


@pytest.mark.parametrize("function", [eval("lambda x: abs(x)"), functools.partial(max, 2), abs])
def test_what_has_no_source_runs_as_it_is(function):
    fast = autopar(function)
    assert fast(-2) == 2
    program = program_of(fast)
    assert (program.function, program.source, program.sites) == (function, None, [])


def test_disabling(load, monkeypatch):
    monkeypatch.setenv("AUTOPAR_DISABLE", "1")
    fast = load(MODULE).plain
    assert fast.__code__ is fast.__wrapped__.__code__
    assert (fast(1), program_of(fast).sites, program_of(fast).enabled) == (6, [], False)


def test_wrong_arguments_name_their_cause(load):
    fast = load(MODULE).plain
    for value in (None, 3, "cpu"):
        with pytest.raises(TypeError, match="decorates a function"):
            autopar(value)
    with pytest.raises(TypeError, match="plain is not decorated"):
        program_of(fast.__wrapped__)
    with pytest.raises(TypeError, match="only wraps"):
        program_of(functools.wraps(fast)(lambda: None))
    with pytest.raises(TypeError, match="expected a function"):
        program_of(3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"target": "tpu"},
            ValueError,
            "'target' must be 'auto', 'cpu', 'cuda' or 'cluster', not 'tpu'",
        ),
        ({"parallel": True}, TypeError, "'parallel' must be 'auto', 'always' or 'never'"),
        ({"threads": 0}, ValueError, "'threads' must be None or an integer of at least 1"),
        ({"threads": True}, TypeError, "'threads'"),
        ({"threads": 2.0}, TypeError, "'threads'"),
        ({"exact": 1}, TypeError, "'exact' must be True, False or None"),
        ({"strict": None}, TypeError, "'strict'"),
        ({"concurrency": -1}, ValueError, "'concurrency'"),
        ({"thread": 2}, TypeError, "no option 'thread'; the options are target, parallel, threads"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        autopar(**options)


def test_subclasses_are_good_options():
    class Count(int):
        pass

    assert Options(threads=Count(2)).threads == 2


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, [1.5]),
        ("0::/host/path", {"cpu.max": "200000 100000"}, [2]),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, [0.5]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("nonsense", {"cpu.max": "5 0"}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quotas):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path / "membership", tmp_path)) == quotas
    assert default_threads() >= 1


def test_decorating_loads_no_heavy_library(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"{MODULE}\nimport sys\n"
        "print({'llvmlite', 'islpy', 'rich', 'numba', 'typeguard'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"
