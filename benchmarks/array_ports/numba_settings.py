"""How the Numba ports are compiled."""

import numba

# Sums may be regrouped and fused with products; infinities, NaN and division stay exact.
REGROUP = {"reassoc", "nsz", "contract"}

serial = numba.njit(error_model="numpy", cache=True, fastmath=REGROUP)
parallel = numba.njit(error_model="numpy", cache=True, fastmath=REGROUP, parallel=True)
parallel_exact = numba.njit(error_model="numpy", cache=True, parallel=True)
