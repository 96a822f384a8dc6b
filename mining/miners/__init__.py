"""The miners, with their arguments, checks, help and plans. Related ones share a file.

A call goes from the function under `@miner` to a specification, and from that through `plan_of`
to a plan. Every program that opens a cube imports these files, so they import their kernels only
once a query is planned.
"""
