"""`autopar run` does what Python does, and compiles what turns out hot."""

import re
import zipfile

import pytest

ALWAYS = ("--parallel", "always")

SURROUNDINGS = """
import pickle, sys
class Point: pass
print(__name__, __file__, __spec__ and __spec__.name, __package__, sys.argv, sys.path[0])
print(sorted(globals()), pickle.dumps(Point()))
"""


@pytest.mark.parametrize("program", [["src/job.py"], ["-m", "src.job"], ["-m", "src"], ["app.zip"]])
def test_a_program_sees_what_python_would_show_it(sandbox, program):
    sandbox.write("src/__init__.py", "import sys; print(sys.argv)")
    sandbox.write("src/job.py", SURROUNDINGS)
    sandbox.write("src/__main__.py", SURROUNDINGS)
    with zipfile.ZipFile(sandbox.folder / "app.zip", "w") as archive:
        archive.writestr("__main__.py", SURROUNDINGS)
    status, printed, _ = sandbox.assert_same(*program, "--exact", "-m", "x", "--", "--h", "-5")
    assert (status, "'--exact', '-m', 'x', '--', '--h', '-5']" in printed) == (0, True)


def test_hot_code_of_every_kind_is_compiled_and_cold_code_is_not(sandbox):
    sandbox.write(
        "model.py",
        """
        TABLE = 0
        for k in range(1_500_000):
            TABLE += k % 7
        class Base:
            def __init__(self): self.bias = 3
        class Model(Base):
            def __init__(self, n, *, step=5):
                super().__init__()
                total = 0
                for k in range(n):
                    total += k % step + self.bias
                self.total = total
        """,
    )
    sandbox.write(
        "job.py",
        """
        import sys, threading
        from model import Model, TABLE
        def cold(n):
            return sum(k * k for k in range(n))
        def outer(n):
            def inner():
                total = 0
                for k in range(n):
                    total += k % 7
                print(total)
            thread = threading.Thread(target=inner)
            thread.start()
            thread.join()
        def warming(n):
            total = 0
            for k in range(n):
                total += k % 7
            return total
        if __name__ == "__main__":
            n = int(sys.argv[1])
            print(cold(10), TABLE, Model(n).total, sum(map(warming, [2000] * 1500)))
            outer(n)
            for small in range(3):
                print(small)
            squares = sum(k * k % 7 for k in range(n))
            print(squares, k if "k" in globals() else "no k")
        """,
    )
    regions = sandbox.compiled("job.py", "1500000")
    assert sorted((r["function"], r["file"].rpartition("/")[2]) for r in regions) == [
        ("<module>", "job.py"),
        ("<module>", "model.py"),
        ("Model.__init__", "model.py"),
        ("outer.<locals>.inner", "job.py"),
        ("warming", "job.py"),
    ]


@pytest.mark.usefixtures("in_background")
def test_cold_code_loads_no_compiler_and_shows_no_sign_of_a_stub(sandbox):
    sandbox.write(
        "job.py",
        """
        import asyncio, functools, inspect, pickle, sys, types, warnings
        def every(a, b=2, /, c=3, *rest, d, e=5, **more):
            "Documented."
            return [x for x in (a, b, c, rest, d, e, more)]
        def numbers(n):
            while n: n -= yield n
        async def later(n): return [k for k in range(n)]
        async def stream(n):
            for k in range(n): yield k
        @types.coroutine
        def pause(n):
            for _ in range(n): yield
        async def main():
            await pause(1)
            return await later(2), [k async for k in stream(2)]
        def old(n):
            for _ in range(n): warnings.warn("old", stacklevel=2)
        square = lambda x: x * x + 1
        print(every(1, d=4), every(1, 2, 3, 4, d=5, a=6), square(2), asyncio.run(main()))
        print(inspect.signature(every), every.__doc__, inspect.getsource(every))
        print(pickle.loads(pickle.dumps(every)) is every, vars(every), square.__doc__)
        print(inspect.isgeneratorfunction(numbers), inspect.iscoroutinefunction(later))
        countdown = numbers(5)
        print(next(countdown), countdown.send(2), countdown.__qualname__)
        old(1)
        try:
            every()
        except TypeError as error:
            print(error)
        print({"numpy", "llvmlite", "rich"} & set(sys.modules))
        """,
    )
    assert sandbox.assert_same("job.py")[1].endswith("set()\n")


def test_recursion_goes_as_deep_as_in_python(sandbox):
    sandbox.write(
        "job.py",
        """
        def hidden(function):
            return [function]
        @hidden
        def depth(path):
            return depth[0](path[1:]) + 1 if path else 0
        print(depth[0]("x" * 900))
        """,
    )
    assert sandbox.assert_same("job.py")[1] == "900\n"


def test_module_variables_are_as_python_leaves_them(sandbox):
    sandbox.write(
        "job.py",
        """
        import sys
        import numpy as np
        this = sys.modules[__name__]
        def by_name(): return scale * 2
        def by_module(): return this.scale * 3
        def counted(x):
            global calls
            calls += 1
            return x
        a, scale, total, calls = np.zeros(8), 1, 0, 0
        for i in range(8):
            a[i] = last = i * 0.5
            if i > 99:
                never = 1
        print(i, last, a, "never" in globals())
        for scale in range(5):
            total += by_name()
        for scale in range(5):
            total += by_module()
        for k in range(5):
            total += counted(k) + calls
        for k in range(5):
            calls += 2
            total += counted(k)
        for k in range(5):
            total += globals()["k"] + len(dir()) + eval("k")
        makers = [lambda: k for _ in range(2)]
        for k in range(3):
            def late(): return k
        print(total, calls, makers[0](), makers[0].__qualname__, late.__qualname__)
        try:
            for j in range(20):
                a[j] += 1
        except IndexError as error:
            print(j, a, error)
        for j in range(3):
            if j == 5:
                missing = 1
            total += missing
        """,
    )
    regions = sandbox.compiled("job.py", options=ALWAYS)
    assert {12, 17, 19, 21, 23} <= {region["lines"][0] for region in regions}


def test_a_top_level_loop_shares_its_variables_with_its_helpers(sandbox):
    sandbox.write(
        "job.py",
        """
        import json
        import numpy as np
        def force(): return -u * t + step
        def advance():
            global t, u, late
            t += 0.25
            if step % 3: u = u * 0.5
            if step > 250: late = step
        def below():
            k = 0
            while k < limit:
                yield k
                k += 1
        u, t, last, limit, total = np.arange(5.0), 0, 2.0, 3, 0
        def previous(): return last
        for step in range(300):
            u = u + 0.01 * force() + previous()
            advance()
            t, last = t * 0.5, t
            if step % 100 == 99:
                print(json.dumps([t, u[0]]))
                late = 0
        for k in below():
            limit += k < 5
            total += k
        print(u, t, last, late, limit, total)
        """,
    )
    regions = sandbox.compiled("job.py", options=ALWAYS)
    assert {17, 24} <= {region["lines"][0] for region in regions}


def test_a_handler_in_a_caller_sees_what_python_would_leave(sandbox):
    sandbox.write(
        "job.py",
        """
        import numpy as np
        def fill(a, at):
            for i in range(len(at)):
                a[i] += at[at[i]]
        a, at = np.zeros(4000), np.arange(4000)
        fill(a, at)
        at[100] = 9999
        try:
            fill(a, at)
        except IndexError:
            print(a.sum())
        """,
    )
    assert sandbox.compiled("job.py", options=(*ALWAYS, "--threads", "2"))


FAILING = """
def inner(n):
    for k in range(n): n += 10 // (5 - k)
def outer(n):
    return [inner(k) for k in range(n)]
"""


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("outer(9)", ()),
        ("for n in range(9):\n    eval('outer(n)')", ()),
        ("import broken", ()),
        ("import failing", ()),
        ("for n in range(9):\n    raise SystemExit(n + 259)", ALWAYS),
        ("raise SystemExit('gave up')", ()),
        ("raise KeyboardInterrupt", ()),
        ("def broken(:", ()),
    ],
)
def test_a_program_ends_as_it_would(sandbox, ending, options):
    sandbox.write("broken.py", "def broken(:")
    sandbox.write("failing.py", FAILING + "outer(9)")
    sandbox.write("job.py", FAILING + ending)
    assert sandbox.assert_same("job.py", options=options)[0] != 0


@pytest.mark.parametrize("call", ["inner(n)", "n += 1\n    inner(n)"])
def test_a_kernels_error_shows_only_the_programs_own_lines(sandbox, call):
    sandbox.write("job.py", f"{FAILING}for n in range(9):\n    {call}")

    def places(result):
        return re.findall(r'File "(.*)", line (\d+), in (.*)', result[2])

    plain = places(sandbox.python("job.py"))
    seen = places(sandbox.autopar("run", *ALWAYS, "job.py"))
    assert seen[-len(plain) :] == plain
    assert len(seen) <= len(plain) + 1  # the line at which the region began
    assert {file for file, _, _ in seen} == {plain[0][0]}


def test_a_file_left_open_is_flushed_at_exit(sandbox):
    sandbox.write(
        "job.py",
        """
        def log(n):
            for k in range(n): out.write(str(k))
            if n < 0: return sum(k * k for k in range(n))
        out = open("log.txt", "w")
        log(3)
        for k in range(2): log(k + 1)
        """,
    )
    assert sandbox.autopar("run", *ALWAYS, "job.py") == (0, "", "")
    assert (sandbox.folder / "log.txt").read_text() == "012001"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_processes_work_and_are_compiled_too(sandbox, method):
    sandbox.write(
        "job.py",
        """
        import multiprocessing, sys
        def work(n):
            total = 0
            for k in range(n):
                total += k % 7
            return total, "llvmlite" in sys.modules
        def task(n):
            return work(n)
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.map(task, [7_000_000]))
        """,
    )
    expected = "[(21000000, True)]\n"
    assert sandbox.autopar("run", "job.py", method) == (0, expected, "")


def test_installed_code_is_left_alone_unless_it_is_included(sandbox):
    sandbox.write("vendor/tool.py", "def total(n): return sum(k % 7 for k in range(n))")
    sandbox.write("vendor/tool-1.0.dist-info/RECORD", "tool.py,,")
    sandbox.write(
        "job.py", "import sys; sys.path.append('vendor')\nimport tool\nprint(tool.total(9))"
    )
    assert not sandbox.compiled("job.py", options=ALWAYS)
    assert sandbox.compiled("job.py", options=(*ALWAYS, "--include", "tool"))


@pytest.mark.usefixtures("in_background")
def test_decorated_functions_keep_their_options_and_explain_sees_the_others(sandbox):
    sandbox.write(
        "job.py",
        """
        from autopar import autopar, explain
        def helper(n): return sum(k % 7 for k in range(n))
        @autopar(parallel="always")
        def mine(n): return print(helper(n))
        mine(9), helper(9)
        for function in mine, helper:
            report = explain(function).to_dict()
            print(report["options"], [region["target"] for region in report["regions"]])
        """,
    )
    expected = "22\n{'parallel': 'always'} ['cpu']\n{'exact': True} ['python']\n"
    assert sandbox.autopar("run", "--exact", "job.py") == (0, expected, "")


def test_a_module_that_hides_one_of_the_compilers_costs_a_warning(sandbox):
    sandbox.write("llvmlite.py", "")
    sandbox.write("job.py", "print(sum(k for k in range(9)))")
    status, printed, errors = sandbox.autopar("run", *ALWAYS, "job.py")
    assert (status, printed) == (0, "36\n")
    assert re.search("CompilerFault: autopar could not load its compiler.*llvmlite", errors)


def test_it_can_be_turned_off(sandbox):
    script = "import sys\nprint(sum(k for k in range(9)), 'llvmlite' in sys.modules)"
    done = sandbox.autopar("run", *ALWAYS, "-", typed=script, AUTOPAR_DISABLE="1")
    assert done == (0, "36 False\n", "")


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        (["run", "--threads", "0", "job.py"], 2, "--threads: must be an integer of at least 1"),
        (["run", "--include", "a/b", "job.py"], 2, "a name that can be imported"),
        (["run", "-m"], 2, "name the module"),
        (["run", "-m", "absent"], 1, "No module named absent"),
        (["run", "latin.py"], 1, "is not utf-8 on line 3"),
        (["explain", "--exact", "job.py"], 2, "--exact needs --run"),
    ],
)
def test_a_bad_request_names_its_cause(sandbox, words, status, complaint):
    sandbox.write("job.py", "print('ran')")
    sandbox.write("latin.py", b"print('ran')\n\n# caf\xe9\n")
    done = sandbox.autopar(*words)
    assert (done[0], done[1]) == (status, "")
    assert complaint in done[2]
