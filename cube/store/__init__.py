"""Immutable files, and the catalog that says which of them are current.

A reader takes a `snapshot` under one of the `leases`. A writer holds a lock of the `store`, gathers
a `change`, and commits it to the `catalog`, with its `layout`, `records`, `checksums` and
`migration`. The `files` lie in a `folder`, or in a `bucket`, of which each host keeps `copies`.
The catalog has the series in `series_pages`, and each measure's as its `members`.

Readings go from `staging` to the `tail` by `appending`, or to `chunks` by a `merge`. `flushing`
empties the tail, and `compaction` joins small files. `summarizing` makes `synopses` of finished
blocks. Tables and cuboids are kept as `parts`, and event logs as `events`.
"""
