"""autopar at a prompt: Python's own, that of `autopar run`, IPython's and a Jupyter kernel's."""

import os
import pty
import select
import subprocess
import sys

import pytest

from tests.support.sandbox import LIMIT_SECONDS

HELPER = "def rest(k):\n    return k % 7\n"
DECORATED = """@autopar(parallel="always")
def total(n):
    t = 0
    for k in range(n):
        t += rest(k)
    return t
"""
SHOW = 'print("got", total(9), [r["target"] for r in explain(total).to_dict()["regions"]])\n'
IMPORT = "from autopar import autopar, explain\n"
SESSION = "\n".join([IMPORT, HELPER, DECORATED, SHOW])

HOT_CELLS = [
    "import sys\n" + HELPER,
    "t = 0\nfor k in range(7_000_000):\n    t += rest(k)\n",
    "print('got', t, k, 'llvmlite' in sys.modules)",
]
HOT_OUTPUT = "got 21000000 6999999 True"


def type_at_a_terminal(sandbox, lines):
    """What `python` shows when each line is typed at its prompt."""
    terminal, other_end = pty.openpty()
    environment = os.environ | {"HOME": str(sandbox.folder), "PYTHON_BASIC_REPL": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
    shown = b""
    with subprocess.Popen([sys.executable, "-q"], env=environment, **streams) as process:
        try:
            for line in [*lines, "exit()"]:
                answer = b""
                while not answer.endswith((b">>> ", b"... ")):
                    assert select.select([terminal], [], [], LIMIT_SECONDS)[0], shown + answer
                    answer += os.read(terminal, 4096)
                shown += answer
                os.write(terminal, f"{line}\n".encode())
            process.wait(LIMIT_SECONDS)
        finally:
            process.kill()
            os.close(terminal)
            os.close(other_end)
    return shown.decode()


def test_the_basic_prompt_has_its_source_in_the_history(sandbox):
    pytest.importorskip("readline")
    # The later text of `rest` is never run, so it must not be taken for the function's.
    decoy = "if False:\n    def rest(k):\n        return 0\n\ndef rest(k):\n    return k +\n"
    # readline leaves out a line that repeats the one before, so this text cannot be recovered.
    repeated = DECORATED.replace("    return", "    t += 1\n    t += 1\n    return")
    session = "\n".join([IMPORT, HELPER, decoy, DECORATED, SHOW, repeated, SHOW])
    shown = type_at_a_terminal(sandbox, session.splitlines())
    assert "got 22 ['cpu']" in shown
    assert "got 24 " in shown


def test_a_command_is_its_own_source(sandbox):
    assert sandbox.python("-c", SESSION) == (0, "got 22 ['cpu']\n", "")


def test_code_with_no_text_runs_as_it_is(sandbox):
    assert sandbox.output(f"exec({SESSION!r})") == "got 22 []\n"
    # To Python both are the file `<string>`, and both define `rest` on the same line.
    other = f"exec({SESSION.replace('% 7', '% 2')!r})"
    assert sandbox.python("-c", SESSION + other)[1] == "got 22 ['cpu']\ngot 4 ['python']\n"


def test_the_console_compiles_and_echoes(sandbox):
    cells = [part for cell in HOT_CELLS for part in cell.split("\n", 1)]
    typed = [*cells, SESSION, "for k in range(2): k\n", "1 // 0", "_", "raise SystemExit(3)"]
    status, printed, errors = sandbox.autopar("run", typed="\n".join(typed))
    assert (status, printed) == (3, f"{HOT_OUTPUT}\ngot 22 ['cpu']\n0\n1\n1\n")
    assert "    1 // 0\n" in errors
    assert "autopar/" not in errors


def test_ipython(sandbox):
    pytest.importorskip("IPython")
    failing = "a = np.zeros(5_000_000)\nfor i in range(6_000_000):\n    a[i] = i + 1\n"
    cells = [
        *(IMPORT + "import numpy as np", "def early(n): return sum(k % 7 for k in range(n))"),
        *("%load_ext autopar", *HOT_CELLS, "early(7_000_000)", "%time " + "x = 1\n", SESSION),
        "print([r['target'] for r in explain(early).to_dict()['regions']])",
        *(failing, "print('left', i, a[-1])", "%unload_ext autopar", "def late(n): [*n, *n]"),
    ]
    printed = sandbox.output(f"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance(colors="nocolor", ipython_dir=".")
        for cell in {cells!r}:
            shell.run_cell(cell, store_history=True)
    """)
    for expected in HOT_OUTPUT, ": 21000000", "got 22 ['cpu']\n['cpu']", "left 5000000 5000000.0":
        assert expected in printed
    assert "----> 3     a[i] = i + 1" in printed
    assert printed.count("Error: ") == 1


def test_a_jupyter_kernel(sandbox, monkeypatch):
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import start_new_kernel

    for name in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR":
        monkeypatch.setenv(name, str(sandbox.folder))
    awaiting = "import asyncio\nawait asyncio.sleep(0)\n"
    messages = []
    manager, client = start_new_kernel(startup_timeout=LIMIT_SECONDS, cwd=str(sandbox.folder))
    try:
        for cell in "%load_ext autopar", *HOT_CELLS, awaiting + SESSION:
            client.execute_interactive(cell, output_hook=messages.append, timeout=LIMIT_SECONDS)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    printed = "".join(message["content"].get("text", "") for message in messages)
    assert printed == f"{HOT_OUTPUT}\ngot 22 ['cpu']\n"
