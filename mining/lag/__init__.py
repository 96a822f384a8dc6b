"""Finds which series leads which, by how long, and from when to when.

`plan` cuts windows and `tiles` of pairs into `tasks`. In each, a `screen` rules out most pairs and
lags, and `scoring` finds the best lag of the others by `running_sums`, `direct` sums (after
`narrowing`, or with `bounds` from the FFT) or `ranks`. Windows that pass the test for `chance` are
joined into `episodes`, which `episode_plan` follows across tasks and, with checkpoints, across
refreshes.
"""
