"""`autopar explain` runs a script as Python would, and then reports."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

# It is never called, so these scripts need no compile.
DECORATES = """
from autopar import autopar

@autopar
def total(items):
    return sum(x * x for x in items)  # é
"""


@pytest.fixture
def command(tmp_path):
    def run(*words, script=None, **environment):
        if script is not None:
            (tmp_path / "job.py").write_text(script, encoding="utf-8")
        return subprocess.run(
            [sys.executable, "-m", "autopar", *words],
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            env=os.environ | environment,
        )

    return run


def test_it_reports_on_a_local_function_that_is_gone(command, tmp_path):
    script = textwrap.dedent("""
        import gc, os
        import numpy as np
        from autopar import autopar

        def main():
            @autopar(parallel="always", threads=2)
            def double(a):
                for i in range(len(a)):
                    a[i] *= 2.0
            double(np.ones(1000))
            print("done")

        main()
        gc.collect()
        os.chdir("..")
    """)
    outputs = ["--html", "page.html", "--json", "report.json", "--dump", "cpu"]
    done = command("explain", *outputs, "job.py", script=script)
    [function] = json.loads((tmp_path / "report.json").read_text())["functions"]

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("done\n")
    assert "^ parallel; " in done.stdout
    assert "define " in done.stdout
    assert "\x1b" not in done.stdout
    assert function["function"] == "main.<locals>.double"
    assert [region["parallel"] for region in function["regions"]] == [True]
    assert "main.&lt;locals&gt;.double" in (tmp_path / "page.html").read_text()


def test_the_script_sees_what_python_would_show_it(command, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "job.py").write_text(
        "import autopar, pickle, sys, threading\n"
        "print(threading.active_count(), 'numpy' in sys.modules, end=' ')\n"
        "class Point: pass\n"
        "print(__name__, __file__, __spec__, sys.argv, sys.path[0], pickle.dumps(Point()))\n"
    )
    words = ["src/job.py", "--", "--html", "x", "--h", "--version", "-5"]
    plain = subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=tmp_path)
    done = command("explain", *words)

    assert done.stdout.splitlines()[0] == plain.stdout.strip()
    assert "decorated no function" in done.stdout
    assert done.returncode == 0


@pytest.mark.parametrize(
    "ending", ["raise SystemExit(7)", "raise SystemExit('gave up')", "exit()", "[][1]"]
)
def test_the_script_ends_as_it_would_and_is_still_explained(command, tmp_path, ending):
    done = command("explain", "job.py", script=DECORATES + ending)
    plain = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True, cwd=tmp_path)

    assert (done.returncode, done.stderr) == (plain.returncode, plain.stderr)
    assert "not run yet" in done.stdout


def test_an_interrupted_script_is_explained(command):
    done = command("explain", "job.py", script=DECORATES + "raise KeyboardInterrupt")

    assert done.returncode == 130
    assert "def total" in done.stdout


def test_a_syntax_error_gets_one_line(command):
    done = command("explain", "job.py", script="def broken(:\n")

    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "autopar explain: error: job.py, line 1: SyntaxError: invalid syntax\n"


def test_the_report_survives_a_redirected_and_narrow_stdout(command):
    script = DECORATES + "import io, sys\nsys.stdout = io.StringIO()"
    done = command("explain", "job.py", script=script, PYTHONIOENCODING="ascii")

    assert (done.returncode, done.stderr) == (0, "")
    assert "# \\xe9" in done.stdout


def test_a_terminal_gets_colour(command):
    done = command("explain", "job.py", script=DECORATES, FORCE_COLOR="1", TERM="xterm")

    assert "\x1b[" in done.stdout


def test_no_color_is_respected(command):
    settings = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": "1"}
    done = command("explain", "job.py", script=DECORATES, **settings)

    assert set(re.findall(r"\x1b\[([\d;]*)m", done.stdout)) <= {"0", "1", "2"}  # bold and dim


def test_a_closed_pipe_is_no_error_to_print(tmp_path):
    (tmp_path / "job.py").write_text(DECORATES, encoding="utf-8")
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "autopar", "explain", "job.py"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writing)

    assert done.stderr == b""


def test_it_dumps_the_syntax_tree(command):
    done = command("explain", "--dump", "ast", "job.py", script=DECORATES)

    assert "--- ast of total ---\nFunctionDef(name='total'" in done.stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "name the script"),
        (["absent.py"], "cannot read absent.py: No such file"),
        (["--run", "."], ". is a directory"),
        (["--verify", "job.py"], "does not import autopar, so --verify needs --run"),
        (["absent:main"], "cannot import absent: ModuleNotFoundError"),
        (["absent.py:main"], "cannot read absent.py"),
        (["json:absent"], "json has no absent"),
        (["json:JSONDecoder"], "is not a function"),
        (["json:loads(1, 2)"], "cannot call json:loads(1, 2): TypeError"),
        (["json:loads(nothing)"], "NameError"),
        (["--verify", "json:loads"], "--verify needs a call"),
        (["--html", "other.py", "job.py"], "does not go in a .py file"),
        (["--html", "absent/page.html", "job.py"], "cannot write absent/page.html"),
        (["--html", "page.html", "--json", ".", "job.py"], "cannot write .: Is a directory"),
        (["--json", "job.py", "job.py"], "it is also the script"),
        (["--html", "out", "--json", "out", "job.py"], "another output"),
        (["--dump", "ptx", "job.py"], "invalid choice"),
    ],
)
def test_a_bad_request_is_refused_before_the_script_runs(command, tmp_path, words, complaint):
    done = command("explain", *words, script="print('ran')")

    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "job.py": "print('ran')"
    }


def test_version_and_help(command):
    assert command("--version").stdout == f"autopar {importlib.metadata.version('autopar')}\n"
    assert "explain" in command("--help").stdout
    assert "--html FILE" in command("explain", "--help").stdout
