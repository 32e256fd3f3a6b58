#!/usr/bin/env python3
"""Sets up .venv in this checkout, then runs one task in it. Needs only Python.

usage: python3 scripts/run.py TASK [ARGUMENTS]

  example [NAME]   a script from examples/; image_pipeline by default
  test [...]       the tests, on every core; the arguments go to pytest
  test --no-llvm   only those of the IR, the analyses and the passes, which take seconds
  bench [NAME] ... a module from benchmarks/; loops by default
  gpu [...]        on an NVIDIA GPU: the corpus, then the benchmarks against CuPy and JAX
  lint             ruff, mypy and import-linter
"""

# No annotations or new syntax here: an old Python must get as far as the message about its version.
import hashlib
import subprocess
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def choose_script(folder, default, arguments):
    """Splits a leading script name, if there is one, from the arguments meant for the script."""
    if not arguments or arguments[0].startswith("-"):
        return default, arguments
    scripts = (ROOT / folder).glob("*.py")
    names = sorted(path.stem for path in scripts if "__main__" in path.read_text("utf-8"))
    name = Path(arguments[0]).stem
    if name not in names:
        sys.exit(f"{folder}/ has no {name!r}; choose from {', '.join(names)}")
    return name, arguments[1:]


def example_commands(arguments):
    name, rest = choose_script("examples", "image_pipeline", arguments)
    return [[PYTHON, f"examples/{name}.py", *rest]]


def test_commands(arguments):
    workers = [] if "--no-llvm" in arguments else ["-n", "auto"]
    return [[PYTHON, "-m", "pytest", *workers, *arguments]]


def bench_commands(arguments):
    name, rest = choose_script("benchmarks", "loops", arguments)
    return [[PYTHON, "-m", f"benchmarks.{name}", *rest]]


def gpu_commands(arguments):
    return [[PYTHON, "-m", "benchmarks.gpu", *arguments]]


def lint_commands(arguments):
    if arguments:
        sys.exit("lint takes no arguments")
    return [
        [PYTHON, "-m", "ruff", "check", "."],
        [PYTHON, "-m", "ruff", "format", "--check", "."],
        [PYTHON, "-m", "mypy", "--strict", "--package", "autopar"],
        [VENV / "bin" / "lint-imports", "--no-logo"],
    ]


# For each task, what pip installs and what then runs.
TASKS = {
    "example": (".", example_commands),
    "test": (".[test]", test_commands),
    "bench": (".[bench]", bench_commands),
    "gpu": (".[test,cuda,bench-cuda]", gpu_commands),
    "lint": (".[test,lint]", lint_commands),
}


def run(command):
    return subprocess.run([str(word) for word in command], cwd=ROOT).returncode


def set_up(requirement):
    """Installs the checkout, unless .venv has it already from this pyproject.toml."""
    if not (PYTHON.exists() and (VENV / "bin" / "pip").exists()):
        print(f"Making {VENV}", flush=True)
        if run([sys.executable, "-m", "venv", "--clear", VENV]):
            sys.exit("Could not make .venv. On Debian and Ubuntu, install python3-venv first.")

    record = VENV / "installed.txt"
    installed = record.read_text().splitlines() if record.exists() else []
    digest = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    wanted = f"{digest} {requirement}"
    if wanted in installed:
        return
    print(f"Installing {requirement} into {VENV}", flush=True)
    pip = [PYTHON, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    if run([*pip, "install", "--editable", requirement]):
        sys.exit("pip could not install the checkout; its message is above.")
    still_valid = [line for line in installed if line.startswith(digest)]
    record.write_text("\n".join([*still_valid, wanted]) + "\n")


def main(arguments):
    if sys.version_info < OLDEST_PYTHON:
        needed = ".".join(map(str, OLDEST_PYTHON))
        sys.exit(f"autopar needs Python {needed} or later; this is {sys.version.split()[0]}.")
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    if not arguments or arguments[0] not in TASKS:
        sys.exit(__doc__)
    requirement, make_commands = TASKS[arguments[0]]
    commands = make_commands(arguments[1:])
    set_up(requirement)
    # Every command runs, so that one failing check does not hide the next.
    statuses = [run(command) for command in commands]
    return next((status for status in statuses if status), 0)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
