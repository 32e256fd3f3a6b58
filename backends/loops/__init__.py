"""Loop-nest transforms: tiling, skewing, unroll-and-jam, distribution and array staging."""
