"""JAX as a peer. Moving arguments to its device and results back is not timed."""

import os
import time

import jax
import numpy as np

from benchmarks.array_ports import jax_programs
from benchmarks.harness.contenders import Contender


class Jax(Contender):
    def __init__(self):
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", True)
        jax.config.update(
            "jax_compilation_cache_dir", os.path.join(os.environ["PEER_CACHE"], "jax")
        )
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def version(self):
        return jax.__version__

    def port(self, kernel):
        return getattr(jax_programs, kernel.name)

    def load(self, size, answer_file):
        super().load(size, answer_file)
        self.arguments = [
            jax.device_put(a) if isinstance(a, np.ndarray) else a for a in self.arguments
        ]
        counts = [i for i, a in enumerate(self.arguments) if isinstance(a, int)]
        self.jitted = jax.jit(self.function, static_argnums=counts, donate_argnums=[*self.changed])

    def run(self, arguments):
        jax.block_until_ready(arguments)
        start = time.perf_counter()
        result = jax.block_until_ready(self.jitted(*arguments))
        seconds = time.perf_counter() - start
        if not self.changed:
            return result, arguments, seconds
        after = dict(zip(self.changed, result, strict=False))
        return result[len(after) :] or None, after, seconds
