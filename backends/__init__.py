"""How code runs: schedules, and the kernels made from them."""
