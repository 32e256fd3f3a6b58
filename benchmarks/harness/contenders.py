"""What runs inside a worker: NumPy, autopar, and the part that every peer shares."""

import os
import pickle
import time
from pathlib import Path

import numpy as np

from benchmarks.array_kernels import KERNELS
from benchmarks.harness.measure import TOLERANCE, agree

SINGLE_TOLERANCE = 1e-4
SEED = 2718


class Contender:
    """Holds one kernel, and its arguments and NumPy's answer at one size."""

    def version(self):
        raise NotImplementedError

    def port(self, kernel):
        """The function to time."""
        raise NotImplementedError

    def run(self, arguments):
        """The result, the arguments afterwards, and the seconds that the call took."""
        start = time.perf_counter()
        result = self.function(*arguments)
        return result, arguments, time.perf_counter() - start

    def select(self, name):
        self.kernel = next(kernel for kernel in KERNELS if kernel.name == name)
        self.function = self.port(self.kernel)

    def load(self, size, answer_file):
        self.arguments = self.make(size)
        self.want, self.changed = pickle.loads(Path(answer_file).read_bytes())

    def make(self, size):
        return self.kernel.make(np.random.default_rng(SEED), *size)

    def unload(self):
        self.arguments = self.want = self.changed = None

    def time(self, calls):
        """The best time of some calls, and the worst of their verdicts."""
        times, verdicts = zip(*(self._checked_call() for _ in range(calls)), strict=True)
        return min(times), max(verdicts, key=["same bits", "close", "wrong"].index)

    def _checked_call(self):
        arguments = [a.copy() if i in self.changed else a for i, a in enumerate(self.arguments)]
        result, after, seconds = self.run(arguments)
        want = (self.want, *self.changed.values())
        got = (result, *(after[i] for i in self.changed))
        if agree(want, got, tolerance=0):
            return seconds, "same bits"
        tolerance = SINGLE_TOLERANCE if is_single(self.arguments) else TOLERANCE
        return seconds, "close" if agree(want, got, tolerance) else "wrong"


class NumPy(Contender):
    def version(self):
        return np.__version__

    def port(self, kernel):
        return kernel.plain

    def publish(self, size, answer_file):
        """Writes the answer for the others, and returns the bytes that any program must move."""
        self.arguments = self.make(size)
        after = [a.copy() if isinstance(a, np.ndarray) else a for a in self.arguments]
        self.want = self.function(*after)
        self.changed = {
            i: a for i, a in enumerate(after) if not np.array_equal(a, self.arguments[i])
        }
        results = self.want if isinstance(self.want, tuple) else (self.want,)
        outputs = [a for a in (*results, *self.changed.values()) if a is not None]
        # Infinities on both sides would agree, and prove nothing.
        assert all(np.isfinite(a).all() for a in outputs), "NumPy's answer is not finite"
        Path(answer_file).write_bytes(pickle.dumps((self.want, self.changed)))
        moved = _bytes(results) + self.kernel.touched * _bytes([*after, *self.changed.values()])
        return {"bytes": moved, "single": is_single(after)}


class Autopar(Contender):
    exact = True

    def use_arithmetic(self, exact):
        self.exact = exact

    def use_cache(self, folder):
        os.environ["AUTOPAR_CACHE_DIR"] = folder

    def port(self, kernel):
        from autopar import autopar

        return autopar(kernel.plain, exact=self.exact)

    def regions(self):
        from autopar import explain

        return explain(self.function).to_dict()["regions"]


def is_single(arguments):
    """Whether the elements are four bytes wide, which doubles the lanes of a vector."""
    return all(a.itemsize == 4 for a in arguments if hasattr(a, "itemsize"))


def _bytes(values):
    return sum(a.nbytes for a in values if isinstance(a, np.ndarray))
