"""Difference trees, synopses and other reductions of arrays. It knows nothing of cubes or time.

Readings become a synopsis in this order: `hierarchy` makes a binary tree of the series' labels,
`tiling` orders its nodes for the cache, `transform` computes the coefficients, and `top_k` keeps
the largest (`top_k_numpy` for small inputs). `tree` is the interface to these.

`group_sums` turns a synopsis back into sums (`leaf_sums` for single series), with the guarantee
that `synopsis` states. `segments` reduces one series to straight lines.

`compiling`, `simd`, `summation` and `arrays` serve the kernels of every folder.
"""
