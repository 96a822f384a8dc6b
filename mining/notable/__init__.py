"""Tells a miner's findings from the rows that chance, or the nature of a series, explains.

`plan` runs the miner and reads its cells or events. `pairs` then judges correlations and leads,
`episodes` anomalies, and `patterns` co-occurrences. Each gives a reason for a row, or None.
"""
