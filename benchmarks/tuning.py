"""Measures what `tune` gains on fifteen kernels, against the default and against other searches."""

# The commit whose default schedules the gains are measured against.
BASELINE = "390970643c3929e3cf9b8ca2127e4bf4a4f4533a"

# Named before any search was run: the seven where autopar lost to a peer, and eight where it won.
ARRAY_KERNELS = (
    *("covariance", "vertical_advection", "trmm", "gram_schmidt", "durbin", "spmv", "trisolv"),
    *("heat_3d", "floyd_warshall"),
)
LOOP_KERNELS = ("matmul", "lu", "jacobi", "kmeans_assign")
IRREGULAR_KERNELS = ("histogram", "coo_product")
# One of each suite, for the long search and the random one.
COMPARED = ("covariance", "matmul", "coo_product")
