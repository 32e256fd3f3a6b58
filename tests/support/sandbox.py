"""A folder in which whole programs are written, and run by Python and by autopar's commands."""

import json
import os
import subprocess
import sys
import textwrap

LIMIT_SECONDS = 120


class Sandbox:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())

    def python(self, *words, typed=None, **environment):
        done = subprocess.run(
            [sys.executable, *words],
            input=typed or "",
            capture_output=True,
            encoding="utf-8",
            cwd=self.folder,
            env=os.environ | environment,
            timeout=LIMIT_SECONDS,
        )
        return done.returncode, done.stdout, done.stderr

    def autopar(self, *words, **settings):
        return self.python("-m", "autopar", *words, **settings)

    def output(self, text, *words):
        """What a script prints, which must end well and with no warning."""
        self.write("job.py", text)
        status, printed, errors = self.python(*words, "job.py")
        assert (status, errors) == (0, "")
        return printed

    def assert_same(self, *words, options=()):
        """Asserts that `autopar run` does what Python does, and returns that."""
        plain = self.python(*words)
        assert self.autopar("run", *options, *words) == plain
        return plain

    def compiled(self, *words, options=()):
        """Asserts that `explain --run` leaves what Python prints; gives the native regions."""
        status, printed, errors = self.python(*words)
        seen = self.autopar("explain", "--run", "--json", "report.json", *options, *words)
        assert (seen[0], seen[1][: len(printed)], seen[2]) == (status, printed, errors)
        report = json.loads((self.folder / "report.json").read_text())
        regions = [region for function in report["functions"] for region in function["regions"]]
        return [region for region in regions if region["target"] == "cpu"]
