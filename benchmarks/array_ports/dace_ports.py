"""DaCe as a peer: builds each program with `auto_optimize`, once for all sizes."""

import hashlib
import inspect
import os
import time
from pathlib import Path

import dace
from dace.sdfg.utils import load_precompiled_sdfg
from dace.transformation.auto.auto_optimize import auto_optimize

from benchmarks.array_ports import dace_programs
from benchmarks.harness.contenders import Contender

# Some arguments are rows of a larger array. They are contiguous, and none overlaps another.
dace.Config.set("compiler", "allow_view_arguments", value=True)


class Dace(Contender):
    def version(self):
        return dace.__version__

    def port(self, kernel):
        self.program = getattr(dace_programs, kernel.name)
        self.built = load_precompiled_sdfg(str(build(self.program)))
        return self.built

    def load(self, size, answer_file):
        super().load(size, answer_file)
        self.names = list(inspect.signature(self.kernel.plain).parameters)
        self.symbols = {}
        for name, argument in zip(self.names, self.arguments, strict=True):
            declared = getattr(self.program.f.__annotations__.get(name), "shape", ())
            for symbol, length in zip(declared, getattr(argument, "shape", ()), strict=False):
                if isinstance(symbol, dace.symbol):
                    self.symbols[symbol.name] = length

    def unload(self):
        super().unload()
        # Temporaries persist between calls, with the shapes of the first one.
        self.built.finalize()

    def run(self, arguments):
        named = dict(zip(self.names, arguments, strict=True)) | self.symbols
        start = time.perf_counter()
        result = self.built(**named)
        return result, arguments, time.perf_counter() - start


def build(program):
    """The folder of the program's build, which is made unless an earlier run left one."""
    recipe = [dace.__version__, *map(inspect.getsource, (program.f, *_helpers(program.f)))]
    recipe.append(str(program.f.__annotations__))
    digest = hashlib.sha256("\n".join(recipe).encode()).hexdigest()[:12]
    folder = Path(os.environ["PEER_CACHE"], "dace", f"{program.f.__name__}-{digest}")
    if not (folder / "finished").exists():
        sdfg = auto_optimize(program.to_sdfg(simplify=True), dace.DeviceType.CPU)
        sdfg.build_folder = str(folder)
        sdfg.compile()
        (folder / "finished").touch()
    return folder


def _helpers(function):
    for name in function.__code__.co_names:
        helper = function.__globals__.get(name)
        if inspect.isfunction(helper := getattr(helper, "f", helper)):
            yield helper
