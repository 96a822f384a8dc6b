"""Plans views and computes their cells. A view goes through these modules in order:

1. `spec` and `selection` describe it. Its steps are declared in `aggregates` and `transforms`.
2. `planner` binds it to a snapshot as a `pipeline`, with its `groups` of series. `routing` picks
   the `sources` of each stretch of time: `cuboids`, synopses (`approximation`) or readings.
3. `tasks` cuts the pipeline up. In a task, `aggregation` turns sources into `states` and those
   into `cells`, which the later stages transform. `kernels` and `scanning` are compiled loops.
4. `view_plan` makes rows of the cells, `dataset` an xarray Dataset, `matrix` a miner's input, and
   `coefficients` difference trees. `cuboid_writing` stores the states.

A step that needs values from beyond its cells gets them from `neighbours`, as `lookback` plans.
"""
