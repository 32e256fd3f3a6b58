"""The peak resident memory of one call under autopar, in a worker's fresh process. Linux only."""

import time
from pathlib import Path

import numpy as np

from benchmarks.harness.contenders import Autopar
from benchmarks.harness.measure import agree

WARM_UP_SECONDS = 3.0
ROWS_A_CHECK = 100


class Footprint(Autopar):
    def measure_rows(self, name, size, rounds):
        """For a kernel whose row i of output depends on row i of its first argument."""
        self.select(name)
        # The compiler's memory is no part of the call's. Warming up on the small input leaves no
        # large buffer behind, which the baseline would hide.
        small, deadline = self.make(self.kernel.small), time.monotonic() + WARM_UP_SECONDS
        while time.monotonic() < deadline:
            self.function(*small)
        baseline = reset_peak_memory()
        arguments = self.make(size)
        result = self.function(*arguments)
        peak = memory_status("VmHWM")

        # In bands, as NumPy's temporaries for the whole might not fit in memory.
        first, *rest = arguments
        bands = (slice(i, i + ROWS_A_CHECK) for i in range(0, len(first), ROWS_A_CHECK))
        if not all(agree(self.kernel.plain(first[band], *rest), result[band]) for band in bands):
            raise AssertionError("the result differs from NumPy's")
        return {
            "seconds": min(self.run(arguments)[2] for _ in range(rounds)),
            "needed bytes": sum(np.asarray(a).nbytes for a in (*arguments, result)),
            "peak bytes": peak - baseline,
            "baseline bytes": baseline,
        }


def reset_peak_memory():
    """Gives the resident bytes, from which the high-water mark starts again."""
    Path("/proc/self/clear_refs").write_text("5")
    return memory_status("VmRSS")


def memory_status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
