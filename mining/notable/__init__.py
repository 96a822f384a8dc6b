"""Tells a miner's findings from the rows that chance, or the nature of a series, explains.

The `plan` hands the rows over: correlations and leads to `pairs`, anomalies to `episodes`,
and co-occurrences to `patterns`. Each gives a reason for every row, or None for a notable one.
"""
