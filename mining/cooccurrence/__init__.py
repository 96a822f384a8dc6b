"""Finds the sets of items that keep turning up together in different streams.

A `spec` becomes one of the `plans`, which hands stretches of the log to the `miner`. That builds an
`index`: in one task, or by `shards` that exchange data through `shuffle` files. The exact `search`
then takes each item's `neighbours`, and grows sets by joining `occurrences`, in a `projection` of
the index where that pays. `dfcp` is the paper's alternative, which indexes the subsets of
`segments`. Both write `records`, which become rows.
"""
