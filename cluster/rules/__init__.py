"""Rules, which turn a query's rows into alerts and deliver them.

A rule's `spec` names one of the `sources`: a query's `results`, `patterns` of other rules' alerts,
or `silence`. The source reads new `rows`, keeps those that pass the rule's `conditions`, and gives
them to `episodes`, which joins them into alerts. The `evaluator` takes that one step for every kind
of rule, `operations` commits it, and `actions` delivers the alerts.
"""
