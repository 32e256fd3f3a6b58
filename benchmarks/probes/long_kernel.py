"""Says when it is about to start a kernel that would run for hours, and when that is stopped."""

import json
import math
import signal
import time

from autopar import autopar, explain


@autopar(parallel="always")
def sum_of_sines(n):
    total = 0.0
    for i in range(n):
        total += math.sin(i * 1e-9)
    return total


# A process that a shell starts in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
sum_of_sines(1_000_000)
assert any(region["target"] == "cpu" for region in explain(sum_of_sines).to_dict()["regions"])
try:
    print(json.dumps("starting"), flush=True)
    sum_of_sines(10**13)
except KeyboardInterrupt:
    print(json.dumps({"stopped at": time.monotonic()}))
