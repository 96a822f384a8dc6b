"""Finds what is unusual in a view: episodes of anomalies, and what changed in an incident.

A plan (`scan_plan`, `health_plan`, `changes_plan`) cuts each of the view's `measures` into jobs. A
job runs one method: `history` (with `baselines` and `scoring`), `peers`, `health` (with `symptoms`
and `recurring_gaps`) or `changes`. Flagged cells are joined into `episodes`, each of one
region, which `plan` turns into rows.
"""
