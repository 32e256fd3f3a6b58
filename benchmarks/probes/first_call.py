"""Makes one call to a one-loop function, large enough to be compiled at once."""

import json
import time

import numpy as np

x, y = np.ones(2_000_000), np.ones(2_000_000)
has_numpy = time.monotonic()

from autopar import autopar, explain  # noqa: E402


@autopar
def axpy(a, x, y):
    for i in range(len(x)):
        y[i] += a * x[i]


start = time.monotonic()
axpy(2.0, x, y)
finish = time.monotonic()

assert (y == 3.0).all()
assert any(region["target"] == "cpu" for region in explain(axpy).to_dict()["regions"])
reply = {"seconds": finish - start, "since numpy": finish - has_numpy, "finished at": finish}
print(json.dumps(reply))
